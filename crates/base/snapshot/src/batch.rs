//! Gives each difference that a scan finds an author, and writes them in bounded transactions.
//!
//! Files are read between transactions, so that a large baseline does not keep other workspaces from the index.

use std::path::{Path, PathBuf};

use crate::disk::within;
use crate::state::{Nanos, differs, now};
use crate::store::claims::Author;
use crate::store::content::Intake;
use crate::store::{Commit, Store, changes, known};
use crate::{Change, Kind, Result, State};

const MOST_ROWS: usize = 4096;
const MOST_BYTES: u64 = 2 << 20;

pub(crate) enum Credit {
    /// To the first of these that covers the change, or else to the user.
    To(Vec<Author>),
    /// The changes are on record already.
    Nobody,
}

/// Whether an entry that has no row is new, or was there all along and has only now come into view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    IsNew,
    InNewRoot,
    InOpenedFolder,
}

enum Record {
    RowOnly,
    ByUser,
    ByStep {
        entry: i64,
        step: u32,
    },
    /// A pin has changes, but no row.
    OfPin {
        entry: i64,
        step: u32,
    },
}

pub(crate) struct Batch<'a> {
    pub intake: Intake<'a>,
    /// The entry whose changes `commit` returns.
    pub reported_entry: Option<i64>,
    store: &'a Store,
    roots: &'a [PathBuf],
    credit: Credit,
    began: Nanos,
    rows: Vec<(Change, Record)>,
    reported: Vec<Change>,
    /// The user's changes matter only where a run has something to undo.
    runs_have_changes: Option<bool>,
    holds_users_work: bool,
}

impl<'a> Batch<'a> {
    pub fn new(store: &'a Store, roots: &'a [PathBuf], credit: Credit) -> Result<Self> {
        Ok(Self {
            intake: Intake::new(store)?,
            reported_entry: None,
            store,
            roots,
            credit,
            began: now(),
            rows: Vec::new(),
            reported: Vec::new(),
            runs_have_changes: None,
            holds_users_work: false,
        })
    }

    pub fn author(&self, path: &Path, seen: Option<State>) -> Option<&Author> {
        let Credit::To(authors) = &self.credit else { return None };
        authors.iter().find(|author| within(path, &author.roots) && seen.is_none_or(|seen| seen.ctime <= author.until))
    }

    pub fn add(&mut self, path: PathBuf, known: Option<State>, seen: Option<State>, unknown: Unknown) -> Result<()> {
        let row = seen.map(|seen| seen.as_row(self.began));
        if row == known {
            return Ok(());
        }
        let change = Change { path, before: known, after: row };
        // A step's swap of a file for its equal is never reported, but undo needs it to tell which names were links.
        let swapped = known.zip(seen).is_some_and(|(known, seen)| {
            seen.kind == Kind::File
                && known.inode.number != seen.inode.number
                && self.author(&change.path, Some(seen)).is_some()
        });
        let record = if !differs(known, seen) && !swapped || matches!(self.credit, Credit::Nobody) {
            Record::RowOnly
        } else if known.is_none() && unknown != Unknown::IsNew {
            self.holds_users_work = true;
            Record::RowOnly
        } else if let Some(&Author { entry, step, .. }) = self.author(&change.path, seen) {
            self.reported.extend((self.reported_entry == Some(entry)).then(|| change.clone()));
            Record::ByStep { entry, step }
        } else {
            self.holds_users_work = true;
            if self.runs_have_changes()? { Record::ByUser } else { Record::RowOnly }
        };
        self.rows.push((change, record));
        if self.rows.len() >= MOST_ROWS || self.intake.waiting_bytes >= MOST_BYTES { self.flush() } else { Ok(()) }
    }

    /// Never flushes, so that the change commits together with that of the name, which is added next.
    pub fn add_for_pin(&mut self, change: Change, entry: i64, step: u32) {
        self.rows.push((change, Record::OfPin { entry, step }));
    }

    pub fn flush(&mut self) -> Result<()> {
        let store = self.store;
        store.transact(Commit::Quick, || self.write())
    }

    /// Commits the rest together with `also`. The user's work is always synced, since an effect may destroy it next.
    pub fn commit(mut self, commit: Commit, also: impl FnOnce() -> Result<()>) -> Result<Vec<Change>> {
        let (store, commit) = (self.store, if self.holds_users_work { Commit::Synced } else { commit });
        store.transact(commit, || self.write().and_then(|()| also()))?;
        Ok(self.reported)
    }

    fn write(&mut self) -> Result<()> {
        self.intake.commit()?;
        for (change, record) in self.rows.drain(..) {
            if !matches!(record, Record::OfPin { .. }) {
                known::set(self.store, &change.path, change.after)?;
            }
            match record {
                Record::RowOnly => {}
                Record::ByUser => changes::insert(self.store, None, 0, &change)?,
                Record::ByStep { entry, step } | Record::OfPin { entry, step } => {
                    changes::insert(self.store, Some(entry), step, &change)?
                }
            }
        }
        Ok(())
    }

    fn runs_have_changes(&mut self) -> Result<bool> {
        if self.runs_have_changes.is_none() {
            let answers = self.roots.iter().map(|root| changes::any_by_a_run_under(self.store, root));
            self.runs_have_changes = Some(answers.collect::<Result<Vec<_>>>()?.contains(&true));
        }
        Ok(self.runs_have_changes == Some(true))
    }
}
