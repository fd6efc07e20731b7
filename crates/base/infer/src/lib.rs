//! The `builtin` provider: chooses, downloads and runs Llama and Qwen3 chat models inside the process.
//!
//! The steps are separate, so that the caller can log and ask between them: [`candidates`] names the defaults,
//! [`Hub::locate`] finds a model on disk, [`Hub::plan`] sizes a download, [`Download::fetch`] performs it, and
//! `Model` (behind the `engine` feature) runs the result.
//!
//! Invariants:
//! - Only `plan` and `fetch` use the network, and the hub's token goes only to the hub's own origin.
//! - A downloaded file appears in the cache only after its hash has matched.
//! - Text from a user or a tool never becomes a control token.
//! - A tool call that is returned matches its tool's schema, apart from keywords that llguidance cannot enforce.
//! - A prompt is never cut.
//! - Decoding is greedy: on one machine, the same prompt gives the same reply.

mod candidates;
#[cfg(feature = "engine")]
mod engine;
mod error;
mod examples;
mod hardware;
mod hub;
mod located;
mod small;

pub use candidates::{Candidate, candidates};
#[cfg(feature = "engine")]
pub use engine::{Model, ModelInfo};
pub use error::{Error, Result};
pub use examples::examples;
pub use hardware::{Gpu, Hardware};
pub use hub::{Download, Hub};
pub use located::{Format, Located};
pub use small::small_model_prompt;

/// How far a download or a conversion has come, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}
