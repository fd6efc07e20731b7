//! Answers that the user asked xr to remember.

use rusqlite::params;
use xr_protocol::{Context, Entry, Grant, Result, RunId};

use crate::{Durability, Store};

#[derive(Clone, Copy, Debug)]
pub enum GrantScope<'a> {
    Everywhere,
    Workspace(&'a str),
    /// Hosts that may still be reached after the conversation has read untrusted text.
    Conversation(&'a RunId),
}

impl GrantScope<'_> {
    fn key(self) -> String {
        match self {
            Self::Everywhere => "everywhere".to_owned(),
            Self::Workspace(path) => format!("workspace {path}"),
            Self::Conversation(first_run) => format!("conversation {first_run}"),
        }
    }
}

impl Store {
    pub fn grants(&self, scope: GrantScope) -> Result<Vec<Grant>> {
        self.read(|sql| {
            let mut select = sql.prepare_cached("SELECT granted FROM grants WHERE scope = ?")?;
            let rows = select.query_map([scope.key()], |row| row.get::<_, String>(0))?;
            rows.map(|json| Ok(serde_json::from_str(&json?).cannot("read a grant")?)).collect()
        })
    }

    pub fn remember(&self, run: Option<&RunId>, scope: GrantScope, grant: &Grant) -> Result<()> {
        let json = serde_json::to_string(grant).cannot("encode a grant")?;
        self.write(Durability::Disk, |write| {
            write.sql.execute("REPLACE INTO grants VALUES (?, ?)", params![scope.key(), json])?;
            write.append(run, &Entry::Remembered { grant: grant.clone(), scope: scope.key() }).map(drop)
        })
    }

    pub fn revoke(&self, scope: GrantScope, grant: &Grant) -> Result<()> {
        let json = serde_json::to_string(grant).cannot("encode a grant")?;
        self.write(Durability::Disk, |write| {
            write.sql.execute("DELETE FROM grants WHERE scope = ? AND granted = ?", params![scope.key(), json])?;
            write.append(None, &Entry::Revoked { grant: grant.clone(), scope: scope.key() }).map(drop)
        })
    }
}
