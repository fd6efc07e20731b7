//! The runs, undos and redos in the history.

use std::path::{Component, Path, PathBuf};

use rusqlite::Params;

use super::Store;
use super::columns::{self, bytes, list};
use crate::Result;
use crate::disk::{overlap, split};
use crate::state::{Nanos, now};

/// The numbers are stored in the index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Run = 0,
    Undo = 1,
    Redo = 2,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub id: i64,
    pub kind: EntryKind,
    pub run: String,
    pub reverts: Option<i64>,
    /// The first is the workspace.
    pub roots: Vec<PathBuf>,
    /// When it last changed anything.
    pub touched: Nanos,
    pub finished: bool,
}

impl Entry {
    /// Spells a path from the user as the history does. The path need not exist, and its last part is not followed.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let mut located = PathBuf::new();
        for part in self.roots[0].join(path).components() {
            // Inside a root, a symlink may stand where the run deleted a folder.
            if !self.roots.iter().any(|root| split(&located).0.starts_with(root)) {
                located = located.canonicalize().unwrap_or(located);
            }
            match part {
                Component::ParentDir => _ = located.pop(),
                part => located.push(part),
            }
        }
        located
    }
}

fn select(store: &Store, condition: &str, params: impl Params) -> Result<Vec<Entry>> {
    let sql = format!("SELECT id, kind, run, reverts, roots, touched, finished FROM entries WHERE {condition}");
    store.all(&sql, params, |row| {
        let kind = match row.get(1)? {
            0 => EntryKind::Run,
            1 => EntryKind::Undo,
            _ => EntryKind::Redo,
        };
        let (id, run, reverts, roots) = (row.get(0)?, row.get(2)?, row.get(3)?, columns::paths(row, 4)?);
        Ok(Entry { id, kind, run, reverts, roots, touched: row.get(5)?, finished: row.get(6)? })
    })
}

pub(crate) fn all(store: &Store) -> Result<Vec<Entry>> {
    select(store, "TRUE", ())
}

pub(crate) fn by_id(store: &Store, id: i64) -> Result<Option<Entry>> {
    Ok(select(store, "id = ?", [id])?.pop())
}

/// The run's own entry, with its undos and redos.
pub(crate) fn concerning(store: &Store, run: &str) -> Result<Vec<Entry>> {
    select(store, "run = ?", [run])
}

pub(crate) fn of_run(store: &Store, run: &str) -> Result<Option<Entry>> {
    Ok(concerning(store, run)?.into_iter().find(|entry| entry.kind == EntryKind::Run))
}

pub(crate) fn newest_first(store: &Store, workspace: &Path, kind: EntryKind) -> Result<Vec<Entry>> {
    select(store, "workspace = ? AND kind = ? ORDER BY touched DESC, id DESC", (bytes(workspace), kind as u8))
}

pub(crate) fn unfinished(store: &Store, roots: &[PathBuf]) -> Result<Option<Entry>> {
    Ok(select(store, "NOT finished", ())?.into_iter().find(|entry| overlap(&entry.roots, roots)))
}

/// Creates the run's entry, or adds the roots to it if the run was resumed or granted a folder.
pub(crate) fn enter_run(store: &Store, run: &str, roots: &[PathBuf]) -> Result<i64> {
    let Some(mut entry) = of_run(store, run)? else { return insert(store, EntryKind::Run, run, None, roots) };
    let added: Vec<_> = roots.iter().filter(|root| !entry.roots.contains(root)).cloned().collect();
    entry.roots.extend(added);
    store.execute("UPDATE entries SET roots = ? WHERE id = ?", (list(&entry.roots), entry.id))?;
    Ok(entry.id)
}

/// Creates the unfinished entry that reverts `target`.
pub(crate) fn enter_revert(store: &Store, target: &Entry) -> Result<Entry> {
    let kind = if target.kind == EntryKind::Run { EntryKind::Undo } else { EntryKind::Redo };
    let id = insert(store, kind, &target.run, Some(target.id), &target.roots)?;
    Ok(Entry { id, kind, reverts: Some(target.id), finished: false, ..target.clone() })
}

fn insert(store: &Store, kind: EntryKind, run: &str, reverts: Option<i64>, roots: &[PathBuf]) -> Result<i64> {
    store.execute(
        "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (kind as u8, run, reverts, bytes(&roots[0]), list(roots), now(), reverts.is_none()),
    )?;
    Ok(store.db.last_insert_rowid())
}

pub(crate) fn touch(store: &Store, id: i64) -> Result<()> {
    store.execute("UPDATE entries SET touched = ? WHERE id = ?", (now(), id)).map(drop)
}

pub(crate) fn finish(store: &Store, id: i64) -> Result<()> {
    store.execute("UPDATE entries SET finished = TRUE, touched = ? WHERE id = ?", (now(), id)).map(drop)
}

/// Its changes lose their author, and with it their hold on any content.
pub(crate) fn remove(store: &Store, id: i64) -> Result<()> {
    store.execute("UPDATE changes SET entry = NULL, step = 0, reverted_by = NULL WHERE entry = ?", [id])?;
    store.execute("DELETE FROM entries WHERE id = ?", [id]).map(drop)
}
