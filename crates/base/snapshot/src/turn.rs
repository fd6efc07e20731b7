//! Turns to change a folder, across processes.
//!
//! A turn locks each root exclusively and every folder above it shared, so nested folders exclude each other and
//! siblings do not. The lock files are in the history, out of reach of the run's commands.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::error::failed;
use crate::store::Store;
use crate::{ContentHash, Result};

#[derive(Debug)]
struct Lock {
    folder: PathBuf,
    file: File,
    exclusive: bool,
}

/// The open lock files of a set of roots.
#[derive(Default)]
pub(crate) struct Locks(Arc<Vec<Lock>>);

#[derive(Debug)]
pub(crate) struct Held(Arc<Vec<Lock>>);

impl Locks {
    pub fn open(store: &Store, roots: &[PathBuf]) -> Result<Self> {
        let mut folders: BTreeMap<&Path, bool> = BTreeMap::new();
        for root in roots {
            root.ancestors().for_each(|folder| *folders.entry(folder).or_default() |= folder == root);
        }
        let open = |(folder, exclusive): (&Path, bool)| {
            let path = store.subfolder("locks").join(ContentHash::of(folder.as_os_str().as_bytes()).to_string());
            let file = File::options().read(true).append(true).create(true).open(&path);
            Ok(Lock { folder: folder.to_owned(), file: file.map_err(failed("open", &path))?, exclusive })
        };
        Ok(Self(Arc::new(folders.into_iter().map(open).collect::<Result<_>>()?)))
    }

    pub fn are_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// All of the locks or none, so two runs cannot deadlock.
    pub fn try_hold(&self) -> Result<Option<Held>> {
        if self.are_held() {
            return Ok(None);
        }
        let held = Held(self.0.clone());
        for lock in self.0.iter() {
            match if lock.exclusive { lock.file.try_lock() } else { lock.file.try_lock_shared() } {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(failed("take the turn in", &lock.folder)(error)),
            }
        }
        Ok(Some(held))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        for lock in self.0.iter() {
            // Closing the file releases the lock too, at the latest.
            let _ = lock.file.unlock();
        }
    }
}

/// Repeats `attempt` until it gives a value or fails.
pub(crate) fn poll<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut pause = Duration::from_micros(100);
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        thread::sleep(pause);
        pause = (pause + pause / 4).min(Duration::from_millis(10));
    }
}
