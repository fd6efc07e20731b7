//! Checking the whole log in one pass.

use std::collections::HashMap;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use serde::Serialize;
use xr_protocol::{Entry, Result};

use super::header::{Header, content_digest};
use super::merkle::{Frontier, Hash};
use super::{Checkpoint, Head, Verifier};
use crate::Store;
use crate::database::Outcome;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Verdict {
    Intact { entries: u64, erased: u64 },
    Broken { entry: u64, reason: String },
}

impl Store {
    /// With a checkpoint, the log must also extend it.
    pub fn verify(&self, checkpoint: Option<&Checkpoint>) -> Result<Verdict> {
        self.read(|sql| verify(sql, &self.verifier(), checkpoint))
    }
}

#[derive(Default)]
struct Walk {
    size: u64,
    last: Hash,
    frontier: Frontier,
    erased: u64,
    /// For each run, its first entry without content that no later erasure accounts for.
    unexplained: HashMap<String, u64>,
    keys: Vec<Verifier>,
    header: Vec<u8>,
    nodes: Vec<Hash>,
}

fn verify(sql: &Connection, key: &Verifier, checkpoint: Option<&Checkpoint>) -> Outcome<Verdict> {
    let broken = |entry: u64, reason: &str| Ok(Verdict::Broken { entry, reason: reason.to_owned() });
    let mut walk = Walk::default();
    let mut select = sql.prepare("SELECT seq, at, run, kind, digest, nodes, salt, content FROM log ORDER BY seq")?;
    let mut rows = select.query([])?;
    let mut root_at_checkpoint = None;
    while let Some(row) = rows.next()? {
        if let Err(reason) = walk.step(row) {
            return broken(walk.size + 1, reason);
        }
        if checkpoint.is_some_and(|checkpoint| checkpoint.size == walk.size) {
            root_at_checkpoint = Some(walk.frontier.root());
        }
    }
    if let Some(&entry) = walk.unexplained.values().min() {
        return broken(entry, "its content was removed, and the log records no erasure");
    }
    let Some(head) = Head::load(sql)?.filter(|head| head.is_signed_by(key)) else {
        return broken(walk.size, "the head of the log is missing, or was not signed with this home's key");
    };
    if head.size > walk.size {
        return broken(walk.size + 1, &format!("the log was cut off here: its signed head has {} entries", head.size));
    }
    if head.size < walk.size {
        return broken(head.size + 1, "it was added without a signature");
    }
    if (head.frontier, head.last) != (walk.frontier, walk.last) {
        return broken(1, "the log was rewritten, here or later: it does not match its signed head");
    }
    match checkpoint {
        Some(checkpoint) if !walk.keys.iter().any(|key| checkpoint.is_signed_by(key)) => {
            broken(1, "the checkpoint was altered, or belongs to another log")
        }
        Some(checkpoint) if checkpoint.size > walk.size => {
            broken(walk.size + 1, &format!("the log was rolled back: the checkpoint has {} entries", checkpoint.size))
        }
        Some(checkpoint) if root_at_checkpoint != Some(checkpoint.root) => {
            broken(1, &format!("the first {} entries differ from those that the checkpoint covers", checkpoint.size))
        }
        _ => Ok(Verdict::Intact { entries: walk.size, erased: walk.erased }),
    }
}

impl Walk {
    fn step(&mut self, row: &Row) -> Result<(), &'static str> {
        const EDITED: &str = "it was edited, or moved from another place";
        const ALTERED: &str = "its content was altered";
        let column = |index: usize| row.get_ref(index).map_err(|_| EDITED);
        let text = |index| column(index)?.as_str_or_null().map(Option::unwrap_or_default).map_err(|_| EDITED);
        let blob = |index| column(index)?.as_blob().map_err(|_| EDITED);

        let seq = self.size + 1;
        if column(0)? != ValueRef::Integer(seq as i64) {
            return Err("it is missing");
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
            (ValueRef::Blob(salt), ValueRef::Text(content))
                if salt.try_into().is_ok_and(|salt| content_digest(salt, content) == *digest) =>
            {
                if matches!(kind, "erasure" | "key") {
                    self.note(serde_json::from_slice(content).map_err(|_| ALTERED)?);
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
