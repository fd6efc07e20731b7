//! What xr can do to the world, as people and the log see it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "effect", rename_all = "snake_case")]
pub enum Effect {
    Read {
        path: String,
    },
    /// Listing or searching everything under a path.
    Search {
        path: String,
    },
    Write {
        path: String,
        diff: String,
        sha256: String,
    },
    Command {
        command: String,
        confined: bool,
    },
    JobInput {
        job: u32,
        text: String,
    },
    StopJob {
        job: u32,
    },
    Connect {
        host: String,
        port: u16,
    },
    Fetch {
        url: String,
    },
    Grant {
        grant: Grant,
        reason: String,
    },
    /// A request that xr makes for itself, such as asking a local server for its models.
    Service {
        url: String,
    },
    Download {
        name: String,
        bytes: u64,
    },
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read { path } => write!(f, "read {path}"),
            Self::Search { path } => write!(f, "search {path}"),
            Self::Write { path, .. } => write!(f, "write {path}"),
            Self::Command { command, confined: true } => write!(f, "run: {command}"),
            Self::Command { command, confined: false } => write!(f, "run outside the sandbox: {command}"),
            Self::JobInput { job, text } => write!(f, "type into job {job}: {text}"),
            Self::StopJob { job } => write!(f, "stop job {job}"),
            Self::Connect { host, port } => write!(f, "connect to {host}:{port}"),
            Self::Fetch { url } | Self::Service { url } => write!(f, "fetch {url}"),
            Self::Grant { grant, .. } => write!(f, "allow {grant}"),
            Self::Download { name, bytes } => write!(f, "download {name} ({})", Size(*bytes)),
        }
    }
}

/// One widening of the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub kind: GrantKind,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    Host,
    /// A path to read and write.
    Dir,
    /// A path to read only.
    Read,
    Env,
    Socket,
    /// A command that runs outside the sandbox.
    Command,
}

impl GrantKind {
    pub const ALL: [Self; 6] = [Self::Host, Self::Dir, Self::Read, Self::Env, Self::Socket, Self::Command];

    /// As in `--allow-NAME`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Dir => "dir",
            Self::Read => "read",
            Self::Env => "env",
            Self::Socket => "socket",
            Self::Command => "command",
        }
    }

    pub fn of(self, value: impl Into<String>) -> Grant {
        Grant { kind: self, value: value.into() }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = &self.value;
        match self.kind {
            GrantKind::Host => write!(f, "connections to {value}"),
            GrantKind::Dir => write!(f, "changes under {value}"),
            GrantKind::Read => write!(f, "reading {value}"),
            GrantKind::Env => write!(f, "the variable {value}"),
            GrantKind::Socket => write!(f, "the socket {value}"),
            GrantKind::Command => write!(f, "`{value}` outside the sandbox"),
        }
    }
}

/// Who let an effect happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approver {
    /// It needed no question.
    Policy,
    /// A flag, a setting or a remembered answer.
    Grant,
    YesFlag,
    User,
}

/// A file that a run changed. A hash is the SHA-256 of the content, in hex.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub change: ChangeKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// Ordered by how much a reader should care.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Deleted,
    Modified,
    Created,
}

/// A number of bytes, shown in the nearest decimal unit.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|(unit, _)| self.0 as f64 >= *unit) {
            Some((unit, name)) => write!(f, "{:.1} {name}", self.0 as f64 / unit),
            None => write!(f, "{} bytes", self.0),
        }
    }
}
