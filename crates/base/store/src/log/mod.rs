//! The log: a hash chain whose links are also the leaves of an RFC 6962 Merkle tree, under a signed head.
//!
//! An entry's header holds the hash of the entry before it and a salted digest of its content. The content can
//! therefore be erased without breaking a proof, and cannot be guessed from what remains.

mod contents;
mod head;
mod header;
mod merkle;
mod proof;
mod seal;
mod signing;
mod verify;

use jiff::Timestamp;
use rusqlite::{Connection, Row, named_params};
use serde::Serialize;
use xr_protocol::{Context, Entry, Result, RunId};

pub(crate) use self::head::Head;

pub use self::proof::Proven;
pub use self::seal::Sealed;
pub(crate) use self::signing::Signer;
pub use self::signing::{Checkpoint, Verifier};
pub use self::verify::Verdict;
use crate::database::{Outcome, count, int};
use crate::{Durability, Store};

#[derive(Clone, Debug, Serialize)]
pub struct Record {
    /// Counted from 1.
    pub seq: u64,
    pub at: Timestamp,
    pub run: Option<RunId>,
    pub kind: String,
    /// Absent once erased.
    pub entry: Option<Entry>,
}

#[derive(Debug, Default)]
pub struct LogQuery {
    pub run: Option<RunId>,
    pub kind: Option<String>,
    pub containing: Option<String>,
    /// Only the newest so many.
    pub limit: Option<u64>,
}

impl Store {
    /// Returns the entry's position.
    pub fn append(&self, run: Option<&RunId>, entry: &Entry, durability: Durability) -> Result<u64> {
        self.write(durability, |write| write.append(run, entry))
    }

    /// Saves a commit, for an entry that only reports what has happened. No later effect can come before it, since the
    /// effect's own intent is a write.
    pub fn append_with_next(&self, run: &RunId, entry: Entry) {
        self.lock().waiting.push((run.clone(), entry));
    }

    /// Writes any such entries now.
    pub fn flush(&self) -> Result<()> {
        let is_waiting = !self.lock().waiting.is_empty();
        if is_waiting { self.write(Durability::Process, |_| Ok(())) } else { Ok(()) }
    }

    /// The matching entries, oldest first.
    pub fn records(&self, query: &LogQuery) -> Result<Vec<Record>> {
        self.read(|sql| records(sql, query))
    }

    pub fn verifier(&self) -> Verifier {
        self.signer.verifier()
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.read(|sql| Ok(Head::load_trusted(sql, None, &self.verifier())?.checkpoint()))
    }
}

pub(crate) fn records(sql: &Connection, query: &LogQuery) -> Outcome<Vec<Record>> {
    // Spelled two ways, since SQLite uses the index only for a plain comparison.
    let run = if query.run.is_some() { "run = :run" } else { ":run IS NULL" };
    let mut select = sql.prepare_cached(&format!(
        "SELECT seq, at, run, kind, content FROM log
         WHERE {run} AND (:kind IS NULL OR kind = :kind) AND (:text IS NULL OR instr(lower(content), lower(:text)))
         ORDER BY seq DESC LIMIT :limit"
    ))?;
    let mut rows = select.query(named_params! {
        ":run": query.run.as_ref().map(RunId::as_str),
        ":kind": query.kind,
        ":text": query.containing,
        ":limit": query.limit.map_or(-1, int),
    })?;
    let mut records = Vec::new();
    while let Some(row) = rows.next()? {
        records.push(record(row)?);
    }
    records.reverse();
    Ok(records)
}

fn record(row: &Row) -> Outcome<Record> {
    let seq = count(row, 0)?;
    let entry = row.get::<_, Option<String>>(4)?.map(|content| serde_json::from_str(&content)).transpose();
    let damaged = |problem: xr_protocol::Problem| problem.hint("Run `xr verify-log`.");
    Ok(Record {
        seq,
        at: Timestamp::from_millisecond(row.get(1)?).cannot(format_args!("read entry {seq}")).map_err(damaged)?,
        run: row.get::<_, Option<String>>(2)?.map(RunId),
        kind: row.get(3)?,
        entry: entry.cannot(format_args!("read entry {seq}")).map_err(damaged)?,
    })
}
