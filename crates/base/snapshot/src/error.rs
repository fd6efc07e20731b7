use std::io;
use std::path::{Path, PathBuf};

use crate::ContentHash;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the history in {} has format {found}, which a newer xr wrote; upgrade xr", .folder.display())]
    Newer { folder: PathBuf, found: u32 },
    #[error("the history's index failed: {0}; check that its disk has room and can be written")]
    Index(#[from] rusqlite::Error),
    #[error("the history's index could not be set up: {0}; check that its disk has room and can be written")]
    Setup(#[from] rusqlite_migration::Error),
    #[error("could not {action} {}: {source}; fix that and try again", .path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} cannot have a history; choose a folder below the top of the file system", .0.display())]
    BadRoot(PathBuf),
    #[error("another run is using {}; try again when it ends", .0.display())]
    Busy(PathBuf),
    #[error("no file history is kept for {0}: it had no effects, or was pruned or forgotten")]
    NoHistory(String),
    #[error("files changed after they were listed, so nothing was done; try again for a fresh list")]
    Stale,
    #[error("the stored copy {0} is missing or damaged; recover that file from a backup")]
    Damaged(ContentHash),
    #[error("the snapshot was stopped before it was complete; start the run again")]
    Stopped,
}

/// Names the attempt behind an I/O error: `.map_err(failed("read", path))`.
pub(crate) fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Error {
    move |source| Error::Io { action, path: path.to_owned(), source: source.into() }
}
