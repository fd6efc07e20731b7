//! Tells the model what the sandbox stopped, so that it asks for a grant instead of trying again.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Access, Reach};

const MOST_REPORTED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    /// A path that is out of reach.
    Path(PathBuf),
    /// A path that may be read but not changed.
    Write(PathBuf),
    /// A hook or setting that would later run outside the sandbox.
    Protected(PathBuf),
    /// A host that the proxy was told to refuse.
    Host {
        host: String,
        port: u16,
        reason: String,
    },
    /// A connection that tried to go round the proxy.
    Direct(std::net::SocketAddr),
    /// A service on the host's loopback.
    LocalPort(u16),
    Socket(PathBuf),
    Process(i32),
    NameLookup,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) if path.starts_with("/tmp") => {
                write!(f, "{} is outside the sandbox; temporary files go in $TMPDIR", path.display())
            }
            Self::Path(path) => write!(f, "{} is outside the sandbox", path.display()),
            Self::Write(path) => write!(f, "{} is read-only in the sandbox", path.display()),
            Self::Protected(path) => write!(f, "{} is protected: it would run outside the sandbox", path.display()),
            Self::Host { host, port, reason } => write!(f, "the connection to {host}:{port} was refused: {reason}"),
            Self::Direct(address) => write!(f, "{address} cannot be reached directly, only through HTTPS_PROXY"),
            Self::LocalPort(port) => write!(f, "localhost:{port} is a service outside the sandbox"),
            Self::Socket(path) => write!(f, "the socket {} is outside the sandbox", path.display()),
            Self::Process(id) => write!(f, "process {id} is outside the sandbox"),
            Self::NameLookup => f.write_str("there is no DNS in the sandbox: hosts are reached through HTTPS_PROXY"),
        }
    }
}

/// The kernel reports a refused file access only to the program, so this reads the program's own complaint.
pub(crate) fn infer(output: &str, cwd: &Path, access: &Access) -> Vec<Blocked> {
    const DENIED: [&str; 4] = ["permission denied", "read-only file system", "not permitted", "resource busy"];
    const MISSING: [&str; 2] = ["no such file", "directory nonexistent"];
    const NO_DNS: [&str; 4] = ["could not resolve host", "in name resolution", "eai_again", "enotfound"];
    let mut found = Vec::new();
    for line in output.lines() {
        let lower = line.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let denied = says(&DENIED);
        if says(&NO_DNS) {
            found.push(Blocked::NameLookup);
        } else if denied || says(&MISSING) {
            // A line may open with the program's own path. A bare name lies in the working folder.
            let complaint =
                line.split_once(": ").map(|(_, rest)| rest).filter(|rest| rest.contains(": ")).unwrap_or(line);
            let mut words = complaint.rsplit(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
            let word = words.find(|word| word.contains('/') || word.starts_with('.')).unwrap_or(".");
            let path = meant(crate::access::normalize(&cwd.join(word)), access);
            match access.reach(&path) {
                Reach::Hidden if !path.starts_with("/proc") && !path.starts_with("/sys") => {
                    found.push(Blocked::Path(path));
                }
                Reach::ReadOnly if denied => found.push(Blocked::Write(path)),
                Reach::Protected if denied => found.push(Blocked::Protected(path)),
                _ => {}
            }
        }
    }
    distinct(found)
}

/// A file that is missing from the private home or tmp, but is in the real one, was most likely the real one.
fn meant(named: PathBuf, access: &Access) -> PathBuf {
    let seen = access.host_path(&named);
    let real =
        named.strip_prefix(access.scratch.join("home")).map_or_else(|_| named.clone(), |rest| access.home.join(rest));
    let path = if !seen.exists() && real.exists() { real } else { seen };
    let resolved =
        |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?).components().collect());
    path.ancestors().find_map(resolved).unwrap_or(path)
}

pub(crate) fn distinct(all: impl IntoIterator<Item = Blocked>) -> Vec<Blocked> {
    let mut kept = Vec::new();
    for blocked in all {
        if kept.len() < MOST_REPORTED && !kept.contains(&blocked) {
            kept.push(blocked);
        }
    }
    kept
}
