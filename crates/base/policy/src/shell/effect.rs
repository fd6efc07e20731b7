//! What a command can do, and how much each effect matters.

use std::fmt;
use std::path::Path;

use serde::Serialize;

/// Ordered from mildest to strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Ordinary,
    Unknown,
    Destructive,
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ordinary => "ordinary",
            Self::Unknown => "unknown",
            Self::Destructive => "destructive",
        })
    }
}

/// A path as far as the text tells it, with any `cd` applied. Symbolic links are not followed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct FilePath {
    pub text: String,
    /// False when `text` holds a pattern, a `~` or a part that is known only at run time.
    pub literal: bool,
    /// It lies inside a temporary folder, or came from `mktemp`.
    pub temporary: bool,
}

impl FilePath {
    /// Whether this absolute path may be inside `folder`, or contain it.
    pub(super) fn may_overlap(&self, folder: &Path) -> bool {
        if !self.text.starts_with('/') {
            return false;
        }
        let path = Path::new(&self.text);
        let holds_folder = match self.text.split_once(['*', '?', '[', '{', '$']) {
            Some((fixed, _)) if !self.literal => folder.to_string_lossy().starts_with(fixed),
            _ => folder.starts_with(path),
        };
        holds_folder || path.starts_with(folder)
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.temporary { " (temporary)" } else { "" })
    }
}

/// One thing that a command does. A `host` is `None` when the text does not name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    Run {
        program: String,
    },
    Read {
        path: FilePath,
    },
    Write {
        path: FilePath,
    },
    Delete {
        path: FilePath,
    },
    /// Truncating, shredding or formatting: the point is to lose the old content.
    Overwrite {
        path: FilePath,
    },
    DiscardGitWork {
        command: String,
        folder: FilePath,
    },
    Push {
        remote: Option<String>,
        refs: Vec<String>,
        force: bool,
        delete: bool,
    },
    Install {
        manager: String,
        packages: Vec<String>,
    },
    Network {
        host: Option<String>,
    },
    Send {
        host: Option<String>,
    },
    Privilege {
        program: String,
    },
    Signal {
        targets: Vec<String>,
    },
    Wait,
    Unknown {
        reason: String,
    },
}

impl Effect {
    /// The risk inside the sandbox, which already stops connections, privilege and signals to other processes.
    pub fn risk(&self) -> Risk {
        match self {
            Self::Delete { path } | Self::Overwrite { path } if !path.temporary => Risk::Destructive,
            Self::Push { force, delete, .. } if *force || *delete => Risk::Destructive,
            Self::DiscardGitWork { .. } => Risk::Destructive,
            Self::Unknown { .. } => Risk::Unknown,
            _ => Risk::Ordinary,
        }
    }

    pub(super) fn lost_path(&self) -> Option<&FilePath> {
        match self {
            Self::Delete { path } | Self::Overwrite { path } => Some(path),
            _ => None,
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { program } => write!(f, "runs {program}"),
            Self::Read { path } => write!(f, "reads {path}"),
            Self::Write { path } => write!(f, "writes {path}"),
            Self::Delete { path } => write!(f, "deletes {path}"),
            Self::Overwrite { path } => write!(f, "wipes the content of {path}"),
            Self::DiscardGitWork { command, .. } => write!(f, "discards git work ({command})"),
            Self::Push { remote, force, delete, .. } => {
                let verb = match (*delete, *force) {
                    (true, _) => "deletes branches or tags on",
                    (false, true) => "force-pushes to",
                    (false, false) => "pushes to",
                };
                write!(f, "{verb} {}", remote.as_deref().unwrap_or("the default remote"))
            }
            Self::Install { manager, packages } if packages.is_empty() => write!(f, "installs packages with {manager}"),
            Self::Install { manager, packages } => write!(f, "installs {} with {manager}", packages.join(", ")),
            Self::Network { host } => write!(f, "connects to {}", host.as_deref().unwrap_or("the network")),
            Self::Send { host } => write!(f, "sends data to {}", host.as_deref().unwrap_or("the network")),
            Self::Privilege { program } => write!(f, "acts as another user through {program}"),
            Self::Signal { targets } => write!(f, "signals processes ({})", targets.join(", ")),
            Self::Wait => f.write_str("waits"),
            Self::Unknown { reason } => write!(f, "cannot be judged: {reason}"),
        }
    }
}
