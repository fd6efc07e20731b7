//! Opening the database, and the one way to write to it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use rusqlite_migration::{M, Migrations};
use xr_protocol::{Context, Entry, Problem, Result, RunId};

use crate::foreign;
use crate::log::{Head, Signer};

const MIGRATIONS: &[M<'static>] =
    &[M::up(concat!("PRAGMA application_id = 0x78726462;", include_str!("migrations/1.sql")))];
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Store {
    pub(crate) home: PathBuf,
    pub(crate) signer: Signer,
    /// Where a database of the TypeScript xr was moved to, if opening found one.
    pub set_aside: Option<PathBuf>,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub connection: Connection,
    durability: Option<Durability>,
    /// The last head that this process signed, which needs no second check.
    signed: Option<Head>,
    /// Entries that go in, first, with the next write.
    pub waiting: Vec<(RunId, Entry)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power cut, as does everything before it.
    Disk,
    /// Survives the death of the process.
    Process,
}

/// A write transaction, which holds the database's one write lock.
pub(crate) struct Write<'a> {
    pub sql: &'a Connection,
    head: Head,
    now: Timestamp,
}

impl Write<'_> {
    /// Returns the entry's position.
    pub fn append(&mut self, run: Option<&RunId>, entry: &Entry) -> Outcome<u64> {
        self.head.append(self.sql, self.now, run, entry)
    }
}

/// Lets `?` carry SQLite's errors and our own to the one place that words them.
pub(crate) enum Fault {
    Sql(rusqlite::Error),
    Problem(Problem),
}

pub(crate) type Outcome<T> = std::result::Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl Fault {
    fn worded(self, home: &Path) -> Problem {
        let error = match self {
            Self::Problem(problem) => return problem,
            Self::Sql(error) => error,
        };
        let hint = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "Free some disk space, then try again.",
            Some(ErrorCode::DatabaseBusy) => "Another process has it locked. Try again when that has finished.",
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                "Check its permissions, or set XR_HOME to another folder."
            }
            Some(ErrorCode::ConstraintViolation) => "Something else has changed it. Run `xr verify-log`.",
            _ => "If the file is damaged, restore it from a backup or move it away. xr has not changed it.",
        };
        Problem::failure(format_args!("cannot use {}: {error}", home.join("xr.db").display())).hint(hint)
    }
}

impl Store {
    /// Opens the database in the folder `home`, creating or migrating it as needed.
    pub fn open(home: &Path) -> Result<Self> {
        Self::connect(home).map_err(|fault| fault.worded(home))
    }

    fn connect(home: &Path) -> Outcome<Self> {
        // Held while opening, so that two first runs never set up, or set aside, the file at once.
        let folder = File::open(home).cannot(format_args!("open {}", home.display()))?;
        folder.lock().cannot(format_args!("lock {}", home.display()))?;

        let path = home.join("xr.db");
        let mut set_aside = foreign::finish_move(home)?;
        let mut connection = open_private(&path)?;
        if foreign::is_foreign(&connection)? {
            drop(connection);
            set_aside = foreign::move_aside(home)?;
            connection = open_private(&path)?;
        }
        let format = known_format(&connection, home)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON; PRAGMA cache_size = -512",
        )?;
        if format < MIGRATIONS.len() {
            match Migrations::from_slice(MIGRATIONS).to_latest(&mut connection) {
                Err(rusqlite_migration::Error::RusqliteError { err, .. }) => return Err(err.into()),
                outcome => outcome.cannot("set up the database")?,
            }
        }
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        connection.set_prepared_statement_cache_capacity(48);

        let (unused, key_path) = (Head::is_unused(&connection)?, home.join("log.key"));
        let kept = Signer::load(&key_path)?;
        let new_key = kept.is_none();
        let signer = kept.map_or_else(Signer::generate, Ok)?;
        let state = Mutex::new(State { connection, durability: None, signed: None, waiting: Vec::new() });
        let store = Self { home: home.to_owned(), signer, set_aside, state };
        if unused || new_key {
            store.adopt_key()?;
        }
        // Saved last: a key that the log never adopted would lock us out, while a lost one is only replaced again.
        if new_key {
            store.signer.save(&key_path).cannot(format_args!("create {}", key_path.display()))?;
        }
        Ok(store)
    }

    /// Starts the log, or carries it on under a new key after the old one was lost.
    fn adopt_key(&self) -> Outcome<()> {
        let entry = Entry::Key { verifier: self.signer.verifier().to_string() };
        let head = |sql: &Connection, _: Option<&Head>| Head::adopt(sql);
        self.transact(Durability::Disk, head, |write| write.append(None, &entry).map(drop))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `query` on one consistent view of the database.
    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> Outcome<T>) -> Result<T> {
        let mut state = self.lock();
        let view = state.connection.transaction().map_err(Fault::from);
        view.and_then(|view| query(&view)).map_err(|fault| fault.worded(&self.home))
    }

    pub(crate) fn write<T>(&self, durability: Durability, change: impl FnOnce(&mut Write) -> Outcome<T>) -> Result<T> {
        let head = |sql: &Connection, signed: Option<&Head>| Head::load_trusted(sql, signed, &self.signer.verifier());
        self.transact(durability, head, change).map_err(|fault| fault.worded(&self.home))
    }

    fn transact<T>(
        &self,
        durability: Durability,
        head: impl FnOnce(&Connection, Option<&Head>) -> Outcome<Head>,
        change: impl FnOnce(&mut Write) -> Outcome<T>,
    ) -> Outcome<T> {
        let state = &mut *self.lock();
        if state.durability != Some(durability) {
            let level = if durability == Durability::Disk { "FULL" } else { "NORMAL" };
            state.connection.pragma_update(None, "synchronous", level)?;
            state.durability = Some(durability);
        }
        let sql = state.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // A newer xr may have migrated the file since this process opened it.
        known_format(&sql, &self.home)?;
        let mut write = Write { head: head(&sql, state.signed.as_ref())?, sql: &sql, now: Timestamp::now() };
        let size = write.head.size;
        for (run, entry) in &state.waiting {
            write.append(Some(run), entry)?;
        }
        let value = change(&mut write)?;
        let mut head = write.head;
        if head.size > size {
            head.sign_and_save(&sql, &self.signer)?;
        }
        sql.commit()?;
        state.signed = Some(head);
        state.waiting.clear();
        Ok(value)
    }

    /// Empties the journal, which still holds the old copy of any erased page.
    pub(crate) fn scrub_journal(&self) -> Result<()> {
        let busy = self.lock().connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        if busy.map_err(|error| Fault::from(error).worded(&self.home))? {
            let problem = Problem::failure("the content is erased, but another process is still reading an old copy");
            return Err(problem.hint("Run the command again when it has finished."));
        }
        Ok(())
    }
}

fn open_private(path: &Path) -> Outcome<Connection> {
    // Only a new file is opened by hand: closing any descriptor of a live database would drop SQLite's locks.
    if !path.exists() {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
            .cannot(format_args!("create {}", path.display()))?;
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Until the file is known to be ours, closing must not fold its journal into it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

/// Refuses a file in a later format than this xr knows.
fn known_format(sql: &Connection, home: &Path) -> Outcome<usize> {
    let format: u32 = sql.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?;
    if format as usize > MIGRATIONS.len() {
        let path = home.join("xr.db");
        let message = format!("{} was written by a newer xr (format {format}), and is untouched", path.display());
        return Err(Problem::failure(message).hint("Upgrade xr, or set XR_HOME to another folder.").into());
    }
    Ok(format as usize)
}

/// SQLite's integers are signed. Counts and money stay far below the top bit, and are clamped if they do not.
pub(crate) fn int(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

pub(crate) fn count(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(|value| value.max(0) as u64)
}
