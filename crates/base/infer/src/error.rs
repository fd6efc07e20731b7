//! What can go wrong. Each message gives the cause, then the fix.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a GGUF file, a model folder or a hub id. Check the path, or write the id as OWNER/NAME.")]
    BadSpec(String),

    #[error("{place} holds no model that xr can run: {cause}. Choose another with --model.")]
    NoModel { place: String, cause: String },

    #[error("{0} is not in the model cache, and HF_HUB_OFFLINE is set. Unset it to download the model.")]
    Offline(String),

    /// The hub answered 401, 403 or 404. Another model may still be available.
    #[error("The hub refused {repo} (HTTP {status}). Check the name; a gated or private model needs HF_TOKEN.")]
    Refused { repo: String, status: u16 },

    #[error("Could not download {repo}: {cause}. Check the connection and run again; the download resumes.")]
    Network { repo: String, cause: String },

    #[error("{file} from {repo} does not match its published hash, and was deleted. Run again to fetch it afresh.")]
    HashMismatch { repo: String, file: String },

    #[error("Could not use {}: {source}. Check its permissions and the free disk space.", path.display())]
    Io { path: PathBuf, source: io::Error },

    #[error("Could not load {}: {cause}. Download it again, or choose another model with --model.", path.display())]
    Unusable { path: PathBuf, cause: String },

    #[error(
        "The prompt takes {tokens} tokens, and the model's window holds {window}. \
         Start a new conversation, or choose a model with a larger window."
    )]
    PromptTooLong { tokens: u64, window: u64 },

    #[error("The built-in model failed: {0}. Choose another model with --model.")]
    Inference(String),

    #[error("Cancelled.")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

#[cfg(feature = "engine")]
impl Error {
    pub(crate) fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Unusable { path: path.to_owned(), cause: first_line(cause) }
    }

    pub(crate) fn inference(cause: impl std::fmt::Display) -> Self {
        Self::Inference(first_line(cause))
    }
}

/// candle appends a backtrace to its messages, and llguidance the whole grammar.
#[cfg(feature = "engine")]
fn first_line(cause: impl std::fmt::Display) -> String {
    cause.to_string().lines().next().unwrap_or_default().to_owned()
}
