use std::io;
use std::path::PathBuf;

use crate::Tier;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the {tier} sandbox cannot be enforced here: {cause}. `xr doctor` shows which tiers this system allows")]
    Unavailable { tier: Tier, cause: String },
    #[error("{} cannot be opened to commands: {cause}", path.display())]
    Path { path: PathBuf, cause: String },
    #[error("the command did not start: {0}")]
    Spawn(String),
    #[error("the sandbox's helper process stopped answering ({0}); start a new run")]
    Helper(#[source] io::Error),
    #[error(
        "the check for planted hooks and settings failed: {0}. Mend that, and run `xr quarantine` before using git or an agent in the workspace"
    )]
    Guard(#[source] io::Error),
    #[error("nothing is set aside under the id {0}; list the plants to see their ids")]
    UnknownPlant(String),
    #[error("localhost:{port} cannot be forwarded: {cause}. Stop the command that listens on that port")]
    Forward { port: u16, cause: io::Error },
    #[error("the proxy did not start: {0}")]
    Proxy(#[source] io::Error),
}

/// Adds what was being done to a system error, which by itself names neither the call nor the path.
pub(crate) trait During<T> {
    fn during(self, action: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{action}: {error}"))
        })
    }
}
