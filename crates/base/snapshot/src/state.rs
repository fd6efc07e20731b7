//! What a path holds, and when two such states count as the same.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

/// Nanoseconds since 1970, the unit of file timestamps.
pub(crate) type Nanos = i64;
pub(crate) const SECOND: Nanos = 1_000_000_000;

pub(crate) fn nanos(time: SystemTime) -> Nanos {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

pub(crate) fn now() -> Nanos {
    nanos(SystemTime::now())
}

/// The SHA-256 of a file's bytes or a symlink's target. It prints and parses as hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContentHash(pub [u8; 32]);

impl ContentHash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ContentHash {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// The numbers are stored in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File = 0,
    Symlink = 1,
    Folder = 2,
    /// A folder whose permissions keep xr from listing it.
    ClosedFolder = 3,
    /// An entry that went out of sight when a folder above it was closed.
    Hidden = 4,
    /// A folder of build output. Its content is not recorded.
    BuildOutput = 5,
    Pipe = 6,
    /// A socket or a device, which undo can remove but not make.
    Special = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inode {
    pub device: u64,
    pub number: u64,
}

/// What a path held at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub bytes: u64,
    /// Set for a file or symlink whose content is in the store.
    pub hash: Option<ContentHash>,
    pub(crate) user: u32,
    pub(crate) group: u32,
    /// A file with more than one name.
    pub(crate) linked: bool,
    pub(crate) inode: Inode,
    pub(crate) mtime: Nanos,
    pub(crate) ctime: Nanos,
}

impl State {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::ClosedFolder | Kind::BuildOutput)
    }

    /// Whether the history has all that it needs to make this again.
    pub fn is_kept(&self) -> bool {
        self.hash.is_some() || matches!(self.kind, Kind::Folder | Kind::Pipe)
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.mode & 0o222 != 0
    }

    pub(crate) fn is_file_without_copy(&self) -> bool {
        self.kind == Kind::File && !self.is_kept()
    }

    /// Content that was not kept has no hash, and is known by its inode, size and time instead.
    pub(crate) fn same_content(&self, other: &Self) -> bool {
        use Kind::*;
        match (self.kind, other.kind) {
            (File, File) | (Symlink, Symlink) => match (self.hash, other.hash) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => (self.inode, self.bytes, self.mtime) == (other.inode, other.bytes, other.mtime),
            },
            (Folder, Folder) => true,
            (Folder | ClosedFolder, Folder | ClosedFolder) | (BuildOutput, BuildOutput) => self.inode == other.inode,
            (ours, theirs) => ours == theirs,
        }
    }

    /// Whether this index row proves, without a read, that the entry now seen has the same content.
    pub(crate) fn vouches_for(&self, seen: &Self) -> bool {
        self.ctime != 0 && Self { hash: None, ..*self } == *seen
    }

    /// The index row for an entry read at `read_at`. A second write within the same tick of the file system's clock
    /// leaves the timestamps as they are, so a row with a recent one must not vouch for anything.
    pub(crate) fn as_row(&self, read_at: Nanos) -> Self {
        let tick = if self.ctime % SECOND == 0 { 3 * SECOND } else { SECOND / 20 };
        let vouches = !self.is_folder() && self.ctime < read_at - tick;
        Self { ctime: if vouches { self.ctime } else { 0 }, ..*self }
    }
}

/// The same content and mode, or both absent.
pub(crate) fn alike(a: Option<State>, b: Option<State>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.same_content(&b) && (a.mode == b.mode || a.kind == Kind::BuildOutput),
        (a, b) => a.is_none() && b.is_none(),
    }
}

/// Not alike, or a name that joined or left a group of hard links.
pub(crate) fn differs(a: Option<State>, b: Option<State>) -> bool {
    !alike(a, b) || a.zip(b).is_some_and(|(a, b)| (a.linked || b.linked) && a.inode != b.inode)
}

/// Ordered as summaries list them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Deleted,
    Modified,
    Created,
}

/// One path's change. A rename is a deletion and a creation with the same hash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Absolute, with no symlink above it.
    pub path: PathBuf,
    pub before: Option<State>,
    pub after: Option<State>,
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (self.before, self.after) {
            (_, None) => ChangeKind::Deleted,
            (None, _) => ChangeKind::Created,
            _ => ChangeKind::Modified,
        }
    }

    /// Whether it drops something of which the history has no copy: build output, or what is too large or unreadable.
    pub(crate) fn drops_unkept(&self) -> bool {
        let Some(before) = self.before.filter(|before| !before.is_kept()) else { return false };
        !self.after.is_some_and(|after| {
            before.kind == Kind::Hidden
                || before.same_content(&after)
                || (before.kind, after.kind) == (Kind::ClosedFolder, Kind::Folder)
        })
    }
}

/// Changes as they are reported: deletions first, then by path. Build output shows only where it is gone, and not
/// where it was made, rebuilt or moved along with its project.
pub(crate) fn report(mut changes: Vec<Change>) -> Vec<Change> {
    let output = |path: &Path, state: Option<State>| {
        Some((state.filter(|state| state.kind == Kind::BuildOutput)?.inode, path.file_name()?.to_owned()))
    };
    let arrived: HashSet<_> = changes.iter().filter_map(|change| output(&change.path, change.after)).collect();
    changes.retain_mut(|change| {
        if let Some(former) = output(&change.path, change.before)
            && (arrived.contains(&former) || change.after.is_some_and(|state| state.is_folder()))
        {
            change.before = None;
        }
        change.after.take_if(|state| state.kind == Kind::BuildOutput);
        differs(change.before, change.after)
    });
    changes.sort_by(|a, b| (a.kind(), &a.path).cmp(&(b.kind(), &b.path)));
    changes
}
