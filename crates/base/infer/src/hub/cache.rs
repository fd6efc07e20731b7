//! One repository's part of the standard cache: `blobs/HASH`, linked from `snapshots/COMMIT/NAME`, and `refs/main`.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Error, Result};

pub struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    pub fn partial_blob(&self, hash: &str) -> PathBuf {
        self.blob(hash).with_extension("incomplete")
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn current_snapshot(&self) -> Option<PathBuf> {
        Some(self.snapshot(fs::read_to_string(self.folder.join("refs/main")).ok()?.trim()))
    }

    /// Waits for the lock of a blob or a ref. For a blob it is the file that the hub's Python client locks.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let path = self.locks.join(format!("{name}.lock"));
        let file = open_to_append(&path)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(TryLockError::Error(error)) => return Err(Error::io(&path)(error)),
            }
        }
    }

    /// The caller holds the blob's lock.
    pub fn link(&self, commit: &str, name: &str, hash: &str) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        if path.exists() {
            return Ok(());
        }
        create_parent(&path)?;
        #[cfg(unix)]
        let linked =
            std::os::unix::fs::symlink(format!("{}blobs/{hash}", "../".repeat(1 + name.split('/').count())), &path);
        #[cfg(not(unix))]
        let linked = fs::hard_link(self.blob(hash), &path);
        linked.map_err(Error::io(&path))
    }

    pub async fn set_current(&self, commit: &str) -> Result<()> {
        let _lock = self.lock("main").await?;
        let (draft, path) = (self.folder.join("main.incomplete"), self.folder.join("refs/main"));
        create_parent(&path)?;
        fs::write(&draft, commit).and_then(|()| fs::rename(&draft, &path)).map_err(Error::io(&path))
    }
}

pub fn open_to_append(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::options().create(true).append(true).open(path).map_err(Error::io(path))
}

fn create_parent(path: &Path) -> Result<()> {
    let parent = path.parent().ok_or_else(|| Error::io(path)(io::ErrorKind::InvalidInput.into()))?;
    fs::create_dir_all(parent).map_err(Error::io(parent))
}
