//! Content by hash. Small content is a row, so that it shares its commit with many others. Large content is a file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Store, claims};
use crate::error::failed;
use crate::state::Nanos;
use crate::{ContentHash, Error, Result};

const LARGEST_ROW: u64 = 1 << 20;

/// Copies to the end of `from`, and returns the hash of what passed.
pub(crate) fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<ContentHash> {
    let (mut hasher, mut buffer) = (Sha256::new(), [0; 64 << 10]);
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(ContentHash(hasher.finalize().into())),
            Ok(count) => {
                hasher.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

fn file_of(store: &Store, hash: ContentHash) -> PathBuf {
    store.subfolder("content").join(hash.to_string())
}

pub(crate) fn contains(store: &Store, hash: ContentHash) -> Result<bool> {
    store.exists("SELECT 1 FROM contents WHERE hash = ?", [hash])
}

pub(crate) fn used(store: &Store) -> Result<u64> {
    Ok(store.one("SELECT bytes FROM usage", (), |row| row.get(0))?.map_or(0, i64::cast_unsigned))
}

pub(crate) fn last_pruned(store: &Store) -> Result<Nanos> {
    Ok(store.one("SELECT pruned FROM usage", (), |row| row.get(0))?.unwrap_or(0))
}

pub(crate) fn mark_pruned(store: &Store, at: Nanos) -> Result<()> {
    store.execute("UPDATE usage SET pruned = ?", [at]).map(drop)
}

/// The stored bytes, not yet verified.
pub(crate) fn open(store: &Store, hash: ContentHash) -> Result<Option<Box<dyn Read>>> {
    let row = store.one("SELECT data FROM contents WHERE hash = ?", [hash], |row| row.get::<_, Option<Vec<u8>>>(0))?;
    let Some(data) = row else { return Ok(None) };
    let Some(data) = data else {
        let path = file_of(store, hash);
        return match File::open(&path) {
            Ok(file) => Ok(Some(Box::new(file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Damaged(hash)),
            Err(error) => Err(failed("read", &path)(error)),
        };
    };
    Ok(Some(Box::new(Cursor::new(data))))
}

pub(crate) fn read(store: &Store, hash: ContentHash) -> Result<Option<Vec<u8>>> {
    let Some(stored) = open(store, hash)? else { return Ok(None) };
    let mut bytes = Vec::new();
    let found = copy_hashing(stored, &mut bytes).map_err(failed("read from", &store.history.folder))?;
    if found == hash { Ok(Some(bytes)) } else { Err(Error::Damaged(hash)) }
}

enum Waiting {
    Row(Vec<u8>),
    File(NamedTempFile, u64),
    AlreadyStored,
}

/// Content that has been read, and waits to be committed with the rows that refer to it.
pub(crate) struct Intake<'a> {
    store: &'a Store,
    used: u64,
    waiting: HashMap<ContentHash, Waiting>,
    pub waiting_bytes: u64,
}

impl<'a> Intake<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        Ok(Self { store, used: used(store)?, waiting: HashMap::new(), waiting_bytes: 0 })
    }

    /// Large files stop short of the quota, so that a folder of data cannot crowd out the source code.
    pub fn has_room(&self, bytes: u64) -> bool {
        let limits = self.store.history.limits;
        let quota = if bytes > LARGEST_ROW { limits.quota / 5 * 4 } else { limits.quota };
        bytes <= limits.file && self.used + self.waiting_bytes + bytes <= quota
    }

    /// Returns the hash, or `None` if there is no room.
    pub fn add_bytes(&mut self, data: Vec<u8>) -> Result<Option<ContentHash>> {
        let (hash, bytes) = (ContentHash::of(&data), data.len() as u64);
        if !self.waiting.contains_key(&hash) {
            if !self.has_room(bytes) && !contains(self.store, hash)? {
                return Ok(None);
            }
            self.waiting_bytes += bytes;
            self.waiting.insert(hash, Waiting::Row(data));
        }
        Ok(Some(hash))
    }

    /// Reads at most `bytes`, so that a file which keeps growing cannot hold up the scan.
    pub fn add_file(&mut self, mut file: File, bytes: u64, path: &Path) -> Result<Option<ContentHash>> {
        if bytes > self.store.history.limits.file {
            return Ok(None);
        }
        if bytes <= LARGEST_ROW {
            let mut data = Vec::with_capacity(bytes as usize);
            file.take(bytes).read_to_end(&mut data).map_err(failed("read", path))?;
            return self.add_bytes(data);
        }
        let hash = copy_hashing((&file).take(bytes), io::sink()).map_err(failed("read", path))?;
        if self.waiting.contains_key(&hash) || contains(self.store, hash)? {
            self.waiting.entry(hash).or_insert(Waiting::AlreadyStored);
            return Ok(Some(hash));
        }
        if !self.has_room(bytes) {
            return Ok(None);
        }
        let copy = claims::locked_file_in(&self.store.subfolder("incoming"))?;
        // The copy is hashed again, since the file may have changed between the two reads.
        let hash = (file.rewind())
            .and_then(|()| copy_hashing(file.take(bytes), copy.as_file()))
            .and_then(|hash| copy.as_file().sync_all().map(|()| hash))
            .map_err(failed("keep a copy of", path))?;
        self.waiting_bytes += bytes;
        self.waiting.insert(hash, Waiting::File(copy, bytes));
        Ok(Some(hash))
    }

    /// Call inside a transaction: its lock keeps `sweep` away until the references are in place.
    pub fn commit(&mut self) -> Result<()> {
        let (store, mut added, mut any_file) = (self.store, 0, false);
        for (hash, waiting) in self.waiting.drain() {
            let (bytes, data) = match waiting {
                Waiting::AlreadyStored if contains(store, hash)? => continue,
                Waiting::AlreadyStored => return Err(Error::Busy(store.history.folder.clone())),
                Waiting::Row(data) => (data.len() as u64, Some(data)),
                Waiting::File(copy, bytes) => {
                    let path = file_of(store, hash);
                    copy.persist(&path).map_err(failed("write", &path))?;
                    any_file = true;
                    (bytes, None)
                }
            };
            let params = (hash, bytes.cast_signed(), data);
            added += bytes * store.execute("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)", params)? as u64;
        }
        if any_file {
            let folder = store.subfolder("content");
            File::open(&folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", &folder))?;
        }
        if added > 0 {
            store.execute("UPDATE usage SET bytes = bytes + ?", [added.cast_signed()])?;
        }
        (self.used, self.waiting_bytes) = (self.used + added, 0);
        Ok(())
    }
}

/// Deletes the rows that nothing refers to, and returns their bytes. Call inside a transaction.
///
/// Of the changes with no author, only a git index holds its content: undo reads it to recognise a mere refresh.
pub(crate) fn sweep(store: &Store) -> Result<u64> {
    let sql = "WITH holding AS (
                   SELECT before, after FROM changes
                   WHERE entry IS NOT NULL OR substr(path, -6) = CAST('/index' AS BLOB))
               DELETE FROM contents WHERE hash NOT IN (
                   SELECT substr(state, 1, 32) FROM known
                   UNION ALL SELECT substr(before, 1, 32) FROM holding WHERE before IS NOT NULL
                   UNION ALL SELECT substr(after, 1, 32) FROM holding WHERE after IS NOT NULL)
               RETURNING bytes";
    let freed: i64 = store.all(sql, (), |row| row.get::<_, i64>(0))?.iter().sum();
    store.execute("UPDATE usage SET bytes = bytes - ?", [freed])?;
    Ok(freed.cast_unsigned())
}

/// Deletes the files that have no row, and those that dead processes left. Call inside a transaction.
pub(crate) fn sweep_files(store: &Store) -> Result<()> {
    for folder in ["content", "incoming", "running"].map(|name| store.subfolder(name)) {
        for file in fs::read_dir(&folder).map_err(failed("list", &folder))? {
            let path = file.map_err(failed("list", &folder))?.path();
            let needed = match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                Some(hash) => contains(store, hash)?,
                None => claims::is_locked(&path)?,
            };
            if !needed
                && let Err(error) = fs::remove_file(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(failed("delete", &path)(error));
            }
        }
    }
    Ok(())
}
