//! Entries with the proof that they are in the log, for someone who has no database.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use xr_protocol::{Problem, Result, RunId};

use super::header::{Header, Salt, content_digest};
use super::merkle::{self, Frontier, Hash};
use super::signing::decode;
use super::verify::Walk;
use super::{Checkpoint, Head, Verdict};
use crate::Store;
use crate::database::{Outcome, count, int};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proven {
    pub seq: u64,
    pub at: i64,
    pub kind: String,
    #[serde(with = "hex")]
    previous: Hash,
    #[serde(with = "hex")]
    digest: Hash,
    /// Absent where the content was erased.
    opening: Option<Opening>,
    /// The RFC 6962 audit path, in base64.
    proof: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Opening {
    #[serde(with = "hex")]
    salt: Salt,
    content: String,
}

impl Proven {
    /// The entry's JSON, exactly as it was hashed.
    pub fn content(&self) -> Option<&str> {
        self.opening.as_ref().map(|opening| opening.content.as_str())
    }

    pub fn is_in(&self, checkpoint: &Checkpoint, run: &RunId) -> bool {
        let Self { seq, at, kind, previous, digest, opening, proof } = self;
        let leaf = Header { seq: *seq, at: *at, previous, digest, kind, run: run.as_str() }.hash(&mut Vec::new());
        let Some(proof) = proof.iter().map(|hash| decode(hash)).collect::<Option<Vec<Hash>>>() else { return false };
        opening.as_ref().is_none_or(|opening| content_digest(&opening.salt, opening.content.as_bytes()) == *digest)
            && merkle::proves(leaf, seq.wrapping_sub(1), checkpoint.size, &proof, &checkpoint.root)
    }
}

impl Store {
    /// A run's entries, less the conversation itself, proved against the present head.
    pub fn prove(&self, run: &RunId) -> Result<(Checkpoint, Vec<Proven>)> {
        self.read(|sql| {
            let checkpoint = Head::load_trusted(sql, None, &self.verifier())?.checkpoint();
            let mut tree = StoredTree { sql, seen: HashMap::new() };
            let mut select = sql.prepare(
                "SELECT seq, at, kind, digest, salt, content FROM log
                 WHERE run = ? AND kind NOT IN ('message', 'prompt') ORDER BY seq",
            )?;
            let (mut rows, mut entries) = (select.query([run.as_str()])?, Vec::new());
            while let Some(row) = rows.next()? {
                let seq = count(row, 0)?;
                let index = seq.saturating_sub(1);
                let proof = merkle::inclusion_proof(index, checkpoint.size, |last, level| tree.subtree(last, level))?;
                let salt: Option<Salt> = row.get(4)?;
                let proven = Proven {
                    seq,
                    at: row.get(1)?,
                    kind: row.get(2)?,
                    previous: tree.leaf_before(index)?,
                    digest: row.get(3)?,
                    opening: salt.zip(row.get(5)?).map(|(salt, content)| Opening { salt, content }),
                    proof: proof.iter().map(|hash| BASE64.encode(hash)).collect(),
                };
                if !proven.is_in(&checkpoint, run) {
                    return Err(damaged(seq).into());
                }
                entries.push(proven);
            }
            // A proof cannot show that no entry was hidden from the query. Checking all from the run's start on does.
            let start = entries.first().filter(|first| first.kind == "start").ok_or_else(|| {
                Problem::failure(format_args!("the log has no start of run {run}")).hint("Run `xr verify-log`.")
            })?;
            let size = start.seq - 1;
            let before = Frontier::gather((0, size), |last, level| tree.subtree(last, level))?;
            match Walk::after(size, start.previous, before).verify(sql, &self.verifier(), None)? {
                Verdict::Intact { .. } => Ok((checkpoint, entries)),
                Verdict::Broken { entry, .. } => Err(damaged(entry).into()),
            }
        })
    }
}

struct StoredTree<'a> {
    sql: &'a Connection,
    seen: HashMap<u64, Vec<u8>>,
}

impl StoredTree<'_> {
    fn leaf_before(&mut self, index: u64) -> Outcome<Hash> {
        index.checked_sub(1).map_or(Ok([0; 32]), |last| self.subtree(last, 0))
    }

    fn subtree(&mut self, last: u64, level: u32) -> Outcome<Hash> {
        if !self.seen.contains_key(&last) {
            let mut select = self.sql.prepare_cached("SELECT nodes FROM log WHERE seq = ?")?;
            self.seen.insert(last, select.query_row([int(last + 1)], |row| row.get(0)).map_err(|_| damaged(last + 1))?);
        }
        Ok(*self.seen[&last].as_chunks().0.get(level as usize).ok_or_else(|| damaged(last + 1))?)
    }
}

fn damaged(seq: u64) -> Problem {
    Problem::failure(format_args!("the log is damaged at or near entry {seq}")).hint("Run `xr verify-log`.")
}
