//! Checking the whole log in one pass.

use std::cmp::Ordering;
use std::collections::HashMap;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use serde::Serialize;
use xr_protocol::{Entry, Result};

use super::contents::Contents;
use super::header::{Header, content_digest};
use super::merkle::{Frontier, Hash};
use super::{Checkpoint, Head, Verifier};
use crate::Store;
use crate::database::{Outcome, int};

const ALTERED: &str = "its content was altered";
const MISSING: &str = "it is missing";
const REMOVED: &str = "its content was removed, and the log records no erasure";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Verdict {
    Intact { entries: u64, erased: u64 },
    Broken { entry: u64, reason: String },
}

impl Store {
    /// With a checkpoint, the log must also extend it.
    pub fn verify(&self, checkpoint: Option<&Checkpoint>) -> Result<Verdict> {
        self.read(|sql| Walk::default().verify(sql, &self.verifier(), checkpoint))
    }
}

#[derive(Default)]
pub(super) struct Walk {
    size: u64,
    last: Hash,
    frontier: Frontier,
    erased: u64,
    /// For each run, its first entry without content that no later erasure accounts for.
    unexplained: HashMap<String, u64>,
    keys: Vec<Verifier>,
    root_at_checkpoint: Option<Hash>,
    header: Vec<u8>,
    nodes: Vec<Hash>,
}

fn broken(entry: u64, reason: impl ToString) -> Verdict {
    Verdict::Broken { entry, reason: reason.to_string() }
}

/// Of two faults at one entry, the first given.
fn earlier(faults: [Option<Verdict>; 2]) -> Option<Verdict> {
    let place = |verdict: &Verdict| if let Verdict::Broken { entry, .. } = verdict { *entry } else { u64::MAX };
    faults.into_iter().flatten().min_by_key(place)
}

impl Walk {
    /// Skips the first `size` entries. The signed head shows in the end whether their hashes were the true ones.
    pub fn after(size: u64, last: Hash, frontier: Frontier) -> Self {
        Self { size, last, frontier, ..Self::default() }
    }

    pub fn verify(mut self, sql: &Connection, key: &Verifier, checkpoint: Option<&Checkpoint>) -> Outcome<Verdict> {
        let (stopped, altered) = Contents::check(|contents| self.walk(sql, checkpoint, contents))?;
        let fault = match stopped? {
            Some(reason) => Some(self.first_fault(sql, reason)?),
            None => self.against_head(Head::load(sql)?.filter(|head| head.is_signed_by(key))),
        };
        let fault = earlier([fault, altered.map(|entry| broken(entry, ALTERED))]);
        let fault = fault.or_else(|| self.against_checkpoint(checkpoint?));
        Ok(fault.unwrap_or(Verdict::Intact { entries: self.size, erased: self.erased }))
    }

    /// Returns why it stopped before the last row, if it did.
    fn walk(
        &mut self,
        sql: &Connection,
        checkpoint: Option<&Checkpoint>,
        contents: &mut Contents,
    ) -> Outcome<Option<&'static str>> {
        let mut select = sql
            .prepare("SELECT seq, at, run, kind, digest, nodes, salt, content FROM log WHERE seq >= ? ORDER BY seq")?;
        let mut rows = select.query([if self.size == 0 { i64::MIN } else { int(self.size + 1) }])?;
        while let Some(row) = rows.next()? {
            if let Err(reason) = self.step(row, contents) {
                return Ok(Some(reason));
            }
            if checkpoint.is_some_and(|checkpoint| checkpoint.size == self.size) {
                self.root_at_checkpoint = Some(self.frontier.root());
            }
        }
        Ok(None)
    }

    /// The walk has stopped. Content that was removed before that comes first, unless a later erasure may explain it.
    fn first_fault(&mut self, sql: &Connection, reason: &str) -> Outcome<Verdict> {
        let stop = self.size + 1;
        if reason == MISSING || self.unexplained.is_empty() {
            return Ok(broken(stop, reason));
        }
        let mut select = sql.prepare("SELECT content FROM log WHERE seq >= ? AND kind = 'erasure'")?;
        for content in select.query_map([int(stop)], |row| row.get::<_, String>(0))? {
            match content.ok().and_then(|content| serde_json::from_str(&content).ok()) {
                Some(erasure) => self.note(erasure),
                None => return Ok(broken(stop, reason)),
            }
        }
        Ok(self.silent_removal().unwrap_or_else(|| broken(stop, reason)))
    }

    fn silent_removal(&self) -> Option<Verdict> {
        self.unexplained.values().min().map(|&entry| broken(entry, REMOVED))
    }

    fn against_head(&self, head: Option<Head>) -> Option<Verdict> {
        let fault = match head {
            // Before any removal, since its erasure may be among what was cut off.
            Some(Head { size, .. }) if size > self.size => {
                return Some(broken(
                    self.size + 1,
                    format!("the log was cut off here: its signed head has {size} entries"),
                ));
            }
            None => {
                Some(broken(self.size.max(1), "the head of the log is missing, or was not signed with this home's key"))
            }
            Some(head) if head.size < self.size => Some(broken(head.size + 1, "it was added without a signature")),
            Some(head) if head.frontier != self.frontier || head.last != self.last => {
                let first = self.size.min(head.frontier.shared_leaves(&self.frontier, self.size) + 1);
                Some(broken(first, "the log was rewritten, here or later: it does not match its signed head"))
            }
            Some(_) => None,
        };
        earlier([self.silent_removal(), fault])
    }

    fn against_checkpoint(&self, checkpoint: &Checkpoint) -> Option<Verdict> {
        let size = checkpoint.size;
        if !self.keys.iter().any(|key| checkpoint.is_signed_by(key)) {
            Some(broken(1, "the checkpoint was altered, or belongs to another log"))
        } else if size > self.size {
            Some(broken(self.size + 1, format!("the log was rolled back: the checkpoint has {size} entries")))
        } else {
            (self.root_at_checkpoint != Some(checkpoint.root))
                .then(|| broken(1, format!("the first {size} entries differ from those that the checkpoint covers")))
        }
    }

    fn step(&mut self, row: &Row, contents: &mut Contents) -> Result<(), &'static str> {
        const EDITED: &str = "it was edited, or moved from another place";
        let column = |index: usize| row.get_ref(index).map_err(|_| EDITED);
        // No run is hashed as an empty one, so an empty one must not pass for it.
        let text = |index| match column(index)?.as_str_or_null() {
            Ok(Some("")) | Err(_) => Err(EDITED),
            Ok(text) => Ok(text.unwrap_or_default()),
        };
        let blob = |index| column(index)?.as_blob().map_err(|_| EDITED);

        let seq = self.size + 1;
        match column(0)?.as_i64().map_err(|_| EDITED)?.cmp(&int(seq)) {
            Ordering::Less => return Err("an entry was put before it"),
            Ordering::Greater => return Err(MISSING),
            Ordering::Equal => {}
        }
        let (run, kind, digest) = (text(2)?, text(3)?, blob(4)?.try_into().map_err(|_| EDITED)?);
        let at = column(1)?.as_i64().map_err(|_| EDITED)?;
        let hash = Header { seq, at, previous: &self.last, digest, kind, run }.hash(&mut self.header);
        self.frontier.push(self.size, hash, &mut self.nodes);
        if blob(5)? != self.nodes.as_flattened() {
            return Err(EDITED);
        }
        match (column(6)?, column(7)?) {
            (ValueRef::Null, ValueRef::Null) => {
                self.erased += 1;
                self.unexplained.entry(run.to_owned()).or_insert(seq);
            }
            (ValueRef::Blob(salt), ValueRef::Text(content)) => {
                let salt = salt.try_into().map_err(|_| ALTERED)?;
                match kind {
                    // The walk acts on these, so it checks them itself.
                    "erasure" | "key" if content_digest(&salt, content) != *digest => return Err(ALTERED),
                    "erasure" | "key" => self.note(serde_json::from_slice(content).map_err(|_| ALTERED)?),
                    _ => contents.push(seq, salt, content, *digest),
                }
            }
            _ => return Err(ALTERED),
        }
        (self.size, self.last) = (seq, hash);
        Ok(())
    }

    fn note(&mut self, entry: Entry) {
        match entry {
            Entry::Erasure { of } => drop(self.unexplained.remove(of.as_str())),
            Entry::Key { verifier } => self.keys.extend(verifier.parse::<Verifier>()),
            _ => {}
        }
    }
}
