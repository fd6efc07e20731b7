//! Which run answers for the changes that nobody has recorded yet.
//!
//! A claim is opened before an effect, and closed with the record of its changes. Whoever scans a folder under an open
//! claim credits what it finds to that claim's step. That one rule covers background jobs and killed processes.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::NamedTempFile;

use super::Store;
use super::columns::{self, list};
use crate::Result;
use crate::disk::overlap;
use crate::error::failed;
use crate::state::{Nanos, SECOND, now};

const LEASE: Nanos = 60 * SECOND;

static BOOT: LazyLock<Option<String>> = LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok());

#[derive(Clone)]
pub(crate) struct Claim {
    pub tracker: String,
    pub roots: Vec<PathBuf>,
    /// Absent until the run's first effect.
    pub entry: Option<i64>,
    pub step: u32,
    pub open: bool,
    boot: Option<String>,
    /// A sync costs more than the rest of a step, so only one opening a minute is synced. A power cut can lose the
    /// others, and after a reboot the claim therefore counts as open up to this time.
    lease: Nanos,
}

/// A step to which a scan credits changes.
pub(crate) struct Author {
    pub entry: i64,
    pub step: u32,
    pub roots: Vec<PathBuf>,
    /// What was written after this time is not the step's.
    pub until: Nanos,
}

impl Claim {
    /// The claim is alive for as long as the returned file is.
    pub fn new(store: &Store) -> Result<(Self, NamedTempFile)> {
        let presence = locked_file_in(&store.subfolder("running"))?;
        let tracker = presence.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok((Self { tracker, roots: Vec::new(), entry: None, step: 0, open: false, boot: None, lease: 0 }, presence))
    }

    pub fn cover(&mut self, roots: Vec<PathBuf>) {
        (self.roots, self.lease) = (roots, self.lease.min(now()));
    }

    /// Opens the claim, and says whether this opening has to be synced.
    pub fn open_for(&mut self, step: u32) -> bool {
        (self.step, self.open) = (step, true);
        let renew = BOOT.is_none() || self.lease <= now();
        if renew {
            (self.boot, self.lease) = (BOOT.clone(), now() + LEASE);
        }
        renew
    }

    pub fn author_until(&self, until: Nanos) -> Option<Author> {
        Some(Author { entry: self.entry?, step: self.step, roots: self.roots.clone(), until })
    }

    pub fn author(&self) -> Option<Author> {
        match (self.open, &self.boot) {
            (true, _) => self.author_until(Nanos::MAX),
            (false, Some(_)) if self.boot != *BOOT => self.author_until(self.lease),
            (false, _) => None,
        }
    }

    pub fn is_alive(&self, store: &Store) -> Result<bool> {
        is_locked(&store.subfolder("running").join(&self.tracker))
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let params = (&self.tracker, list(&self.roots), self.entry, self.step, self.open, &self.boot, self.lease);
        store.execute("REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?, ?)", params).map(drop)
    }

    pub fn remove(&self, store: &Store) -> Result<()> {
        store.execute("DELETE FROM claims WHERE tracker = ?", [&self.tracker]).map(drop)
    }
}

pub(crate) fn all(store: &Store) -> Result<Vec<Claim>> {
    store.all("SELECT tracker, roots, entry, step, open, boot, lease FROM claims", (), |row| {
        let (tracker, roots, entry, step) = (row.get(0)?, columns::paths(row, 1)?, row.get(2)?, row.get(3)?);
        Ok(Claim { tracker, roots, entry, step, open: row.get(4)?, boot: row.get(5)?, lease: row.get(6)? })
    })
}

pub(crate) fn over(store: &Store, roots: &[PathBuf]) -> Result<Vec<Claim>> {
    let mut claims = all(store)?;
    claims.retain(|claim| overlap(&claim.roots, roots));
    Ok(claims)
}

pub(crate) fn authors(store: &Store, roots: &[PathBuf]) -> Result<Vec<Author>> {
    Ok(over(store, roots)?.iter().filter_map(Claim::author).collect())
}

/// A temporary file that others can tell from the leftover of a dead process.
pub(super) fn locked_file_in(folder: &Path) -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().prefix("").rand_bytes(16).tempfile_in(folder);
    file.and_then(|file| file.as_file().lock().map(|()| file)).map_err(failed("create a file in", folder))
}

pub(crate) fn is_locked(path: &Path) -> Result<bool> {
    match File::open(path).map_err(TryLockError::Error).and_then(|file| file.try_lock_shared()) {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
    }
}
