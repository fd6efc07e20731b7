//! The signed end of the log, and appending to it.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use xr_protocol::{Context, Entry, Problem, RunId, random};

use super::header::{Header, content_digest};
use super::merkle::{Frontier, Hash};
use super::signing::{Checkpoint, Signer, Verifier};
use crate::database::{Outcome, count, int};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub size: u64,
    pub last: Hash,
    pub frontier: Frontier,
    signer: Verifier,
    signature: [u8; 64],
}

impl Head {
    pub fn load(sql: &Connection) -> Outcome<Option<Self>> {
        let mut select = sql.prepare_cached("SELECT size, last, frontier, signer, signature FROM head")?;
        let head = select.query_row([], |row| {
            let frontier = Frontier(row.get::<_, Vec<u8>>(2)?.as_chunks().0.to_vec());
            let signer = Verifier(row.get(3)?);
            Ok(Self { size: count(row, 0)?, last: row.get(1)?, frontier, signer, signature: row.get(4)? })
        });
        Ok(head.optional()?)
    }

    /// A head that we did not sign is never extended, since our next signature would vouch for it.
    pub fn load_trusted(sql: &Connection, signed: Option<&Self>, key: &Verifier) -> Outcome<Self> {
        let head = Self::load(sql)?.filter(|head| Some(head) == signed || head.is_signed_by(key));
        Ok(head.ok_or_else(untrusted)?)
    }

    pub fn is_unused(sql: &Connection) -> Outcome<bool> {
        Ok(!sql.prepare("SELECT 1 FROM head UNION ALL SELECT 1 FROM log UNION ALL SELECT 1 FROM runs")?.exists([])?)
    }

    /// The head to go on from under a new key: an empty one, or one that its own key signed.
    pub fn adopt(sql: &Connection) -> Outcome<Self> {
        match Self::load(sql)? {
            Some(head) if head.is_signed_by(&head.signer) => Ok(head),
            None if Self::is_unused(sql)? => Ok(Self {
                size: 0,
                last: [0; 32],
                frontier: Frontier::default(),
                signer: Verifier([0; 32]),
                signature: [0; 64],
            }),
            _ => Err(untrusted().into()),
        }
    }

    pub fn is_signed_by(&self, key: &Verifier) -> bool {
        // The signature covers the root alone, which other lists of subtrees also fold into.
        let has_its_shape = self.frontier.0.len() == self.size.count_ones() as usize;
        has_its_shape && self.signer == *key && self.checkpoint().is_signed_by(key)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(&self.signer, self.size, self.frontier.root(), self.signature)
    }

    pub fn append(&mut self, sql: &Connection, now: Timestamp, run: Option<&RunId>, entry: &Entry) -> Outcome<u64> {
        let content = serde_json::to_string(entry).cannot("encode a log entry")?;
        let (seq, at, kind, salt) = (self.size + 1, now.as_millisecond(), entry.kind(), random()?);
        let run = run.map(RunId::as_str);
        let digest = content_digest(&salt, content.as_bytes());
        let header = Header { seq, at, previous: &self.last, digest: &digest, kind, run: run.unwrap_or_default() };
        self.last = header.hash(&mut Vec::new());
        let mut nodes = Vec::new();
        self.frontier.push(self.size, self.last, &mut nodes);
        self.size = seq;
        sql.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
            int(seq),
            at,
            run,
            kind,
            digest,
            nodes.as_flattened(),
            salt,
            content
        ])?;
        Ok(seq)
    }

    pub fn sign_and_save(&mut self, sql: &Connection, signer: &Signer) -> Outcome<()> {
        self.signer = signer.verifier();
        self.signature = signer.sign(&self.checkpoint().body());
        sql.prepare_cached("REPLACE INTO head VALUES (1, ?, ?, ?, ?, ?)")?.execute(params![
            int(self.size),
            self.last,
            self.frontier.0.as_flattened(),
            self.signer.0,
            self.signature
        ])?;
        Ok(())
    }
}

fn untrusted() -> Problem {
    Problem::failure("the head of the log is missing, or was not signed with this home's log.key")
        .hint("Restore xr.db and log.key from one backup, or move xr.db away to start a new log.")
}
