//! Tells the model what the sandbox stopped, so that it asks for a grant instead of trying again.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Access, Reach};

const MOST_REPORTED: usize = 8;
/// Each complaint costs a few looks at the disk, and the last ones say why a command ended.
const MOST_EXAMINED: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Complaint {
    Denied,
    Missing,
    NoDns,
}

const PHRASES: [(&str, Complaint); 11] = [
    ("permission denied", Complaint::Denied),
    ("read-only file system", Complaint::Denied),
    ("operation not permitted", Complaint::Denied),
    ("device or resource busy", Complaint::Denied),
    ("resource busy", Complaint::Denied),
    ("no such file", Complaint::Missing),
    ("directory nonexistent", Complaint::Missing),
    ("could not resolve host", Complaint::NoDns),
    ("temporary failure in name resolution", Complaint::NoDns),
    ("getaddrinfo eai_again", Complaint::NoDns),
    ("getaddrinfo enotfound", Complaint::NoDns),
];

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
    let complaints = complaints(output);
    let last = complaints.values().skip(complaints.len().saturating_sub(MOST_EXAMINED));
    distinct(last.filter_map(|&(line, complaint)| confirm(line, complaint, cwd, access)))
}

/// The lines that read like a program's error, by where they start. Prose and code that only mention one do not.
fn complaints(output: &str) -> BTreeMap<usize, (&str, Complaint)> {
    let lower = output.to_ascii_lowercase();
    let opens_message = |&(at, _): &(usize, &str)| {
        at == 0 || [": ", "] ", ") ", " (", "\n"].iter().any(|mark| lower[..at].ends_with(mark))
    };
    let mut found = BTreeMap::new();
    // `contains` is several times faster than a search for positions, and ordinary output ends there.
    for (phrase, complaint) in PHRASES.into_iter().filter(|(phrase, _)| lower.contains(phrase)) {
        for (at, _) in lower.rmatch_indices(phrase).filter(opens_message).take(MOST_EXAMINED) {
            let start = output[..at].rfind('\n').map_or(0, |end| end + 1);
            found.entry(start).or_insert_with(|| (output[start..].lines().next().unwrap_or_default(), complaint));
        }
    }
    found
}

/// What the sandbox stopped, if the disk bears the complaint out.
fn confirm(line: &str, complaint: Complaint, cwd: &Path, access: &Access) -> Option<Blocked> {
    if complaint == Complaint::NoDns {
        return Some(Blocked::NameLookup);
    }
    // A line may open with the program's own path. A bare name lies in the working folder.
    let message = line.split_once(": ").map(|(_, rest)| rest).filter(|rest| rest.contains(": ")).unwrap_or(line);
    let mut words = message.rsplit(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
    let word = words.find(|word| (word.contains('/') || word.starts_with('.')) && !word.starts_with("//"));
    let path = meant(crate::access::normalize(&cwd.join(word.unwrap_or("."))), access);
    let (denied, folder) = (complaint == Complaint::Denied, path.parent()?);
    let is_real = path.exists()
        || if denied {
            // `mkdir -p` and git name the end of a path whose first new folder was refused.
            folder.is_dir() || tried_to_create(line)
        } else {
            // A folder that is out of sight makes a write into it look like a missing file.
            tried_to_create(line) && folder.is_dir() && !access.workspace.starts_with(folder)
        };
    match access.reach(&path) {
        _ if !is_real || path.starts_with("/proc") || path.starts_with("/sys") => None,
        Reach::Hidden => Some(Blocked::Path(path)),
        Reach::ReadOnly if denied => Some(Blocked::Write(path)),
        Reach::Protected if denied => Some(Blocked::Protected(path)),
        _ => None,
    }
}

/// Bash words a failed redirection as it does a missing program, so that counts too.
fn tried_to_create(line: &str) -> bool {
    ["not create", "cannot touch", "mkdir", "bash: line "].iter().any(|phrase| line.contains(phrase))
}

/// A file that is missing from the private home or tmp, but is in the real one, was most likely the real one.
fn meant(named: PathBuf, access: &Access) -> PathBuf {
    let seen = access.host_path(&named);
    let real = named.strip_prefix(access.private_home()).map_or_else(|_| named.clone(), |rest| access.home.join(rest));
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
