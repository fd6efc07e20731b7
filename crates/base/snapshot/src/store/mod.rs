//! The history's folder: an SQLite index, with one module for each table, and the files too large for it.

pub(crate) mod changes;
pub(crate) mod claims;
mod columns;
pub(crate) mod content;
pub(crate) mod entries;
pub(crate) mod known;
pub(crate) mod pins;

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use rusqlite_migration::{M, Migrations};

use crate::error::failed;
use crate::git::Tracked;
use crate::{Error, History, Result};

const MIGRATIONS: &[M<'static>] = &[M::up(include_str!("schema.sql"))];
const INDEX: &str = "index.db";
const SUBFOLDERS: [&str; 5] = ["content", "incoming", "locks", pins::FOLDER, "running"];

/// A commit always survives the process. A synced one survives the power too, as does every commit before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commit {
    Quick,
    Synced,
}

/// One connection to the history.
pub(crate) struct Store {
    db: Connection,
    pub history: History,
    pub tracked_by_git: RefCell<Tracked>,
}

impl Store {
    pub fn check_format(folder: &Path) -> Result<()> {
        if folder.join(INDEX).exists() {
            connect(folder)?;
        }
        Ok(())
    }

    pub fn open(history: &History) -> Result<Self> {
        let folder = &history.folder;
        let (mut db, format) = connect(folder)?;
        if format < MIGRATIONS.len() {
            // SQLite does not wait for a busy file when it changes the journal mode, so first users queue here.
            let queue = File::open(folder).map_err(failed("open", folder))?;
            queue.lock().map_err(failed("lock", folder))?;
            for name in SUBFOLDERS {
                fs::create_dir_all(folder.join(name)).map_err(failed("create a folder in", folder))?;
            }
            db.execute_batch("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")?;
            Migrations::from_slice(MIGRATIONS).to_latest(&mut db)?;
        }
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")?;
        db.set_prepared_statement_cache_capacity(32);
        Ok(Self { db, history: history.clone(), tracked_by_git: RefCell::default() })
    }

    pub fn subfolder(&self, name: &str) -> PathBuf {
        self.history.folder.join(name)
    }

    /// Runs `write` in one transaction.
    pub fn transact<T>(&self, commit: Commit, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if commit == Commit::Synced {
            self.db.execute_batch("PRAGMA synchronous = FULL")?;
            let outcome = self.transact(Commit::Quick, write);
            self.db.execute_batch("PRAGMA synchronous = NORMAL")?;
            return outcome;
        }
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let value = write()?;
        transaction.commit()?;
        Ok(value)
    }

    /// Empties the write-ahead log, which would otherwise keep copies of erased rows.
    pub fn clear_log(&self) -> Result<()> {
        match self.one("PRAGMA wal_checkpoint(TRUNCATE)", (), |row| row.get(0))? {
            Some(0) => Ok(()),
            _ => Err(Error::Busy(self.history.folder.clone())),
        }
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, read)?.pop())
    }

    fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.db.prepare_cached(sql)?.exists(params)?)
    }
}

fn connect(folder: &Path) -> Result<(Connection, usize)> {
    let db = Connection::open(folder.join(INDEX))?;
    db.busy_timeout(Duration::from_secs(60))?;
    let found: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found as usize > MIGRATIONS.len() {
        return Err(Error::Newer { folder: folder.to_owned(), found });
    }
    Ok((db, found as usize))
}
