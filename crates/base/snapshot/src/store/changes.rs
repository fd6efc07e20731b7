//! Every recorded change, in the order in which it was seen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::Params;

use super::Store;
use super::columns::{self, bytes, under};
use crate::{Change, Kind, Result, State};

pub(crate) struct Recorded {
    pub id: i64,
    pub before: Option<State>,
    pub after: Option<State>,
}

/// Each path's changes, oldest first. No list is empty.
pub(crate) type ByPath = BTreeMap<PathBuf, Vec<Recorded>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rows {
    All,
    /// Those that no finished undo or redo has reverted.
    InForce,
}

pub(crate) fn insert(store: &Store, entry: Option<i64>, step: u32, change: &Change) -> Result<()> {
    let params = (entry, step, bytes(&change.path), change.before, change.after);
    store.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, NULL)", params).map(drop)
}

fn select(store: &Store, condition: &str, params: impl Params) -> Result<ByPath> {
    let mut by_path = ByPath::new();
    let sql = format!("SELECT path, id, before, after FROM changes WHERE {condition} ORDER BY id");
    store.all(&sql, params, |row| {
        let recorded = Recorded { id: row.get(1)?, before: row.get(2)?, after: row.get(3)? };
        by_path.entry(columns::path(row, 0)?).or_insert_with(|| Vec::with_capacity(1)).push(recorded);
        Ok(())
    })?;
    Ok(by_path)
}

pub(crate) fn by_path(store: &Store, entry: i64, from_step: Option<u32>, rows: Rows) -> Result<ByPath> {
    select(
        store,
        "entry = ? AND step >= ?
         AND (? OR reverted_by IS NULL OR reverted_by IN (SELECT id FROM entries WHERE NOT finished))",
        (entry, from_step.unwrap_or(0), rows == Rows::All),
    )
}

/// Everyone's changes under `folder`, from the change `first` on.
pub(crate) fn since(store: &Store, folder: &Path, first: i64) -> Result<ByPath> {
    let (low, high) = under(folder);
    select(store, "path > ? AND path < ? AND id >= ?", (low, high, first))
}

pub(crate) fn any_at(store: &Store, path: &Path) -> Result<bool> {
    store.exists("SELECT 1 FROM changes WHERE path = ?", [bytes(path)])
}

pub(crate) fn any_by_a_run_under(store: &Store, folder: &Path) -> Result<bool> {
    store.exists("SELECT 1 FROM changes WHERE path > ? AND path < ? AND +entry IS NOT NULL", under(folder))
}

/// The protected folder that was last removed from `path`.
pub(crate) fn former_folder(store: &Store, path: &Path) -> Result<Option<State>> {
    let rows = select(store, "path = ?", [bytes(path)])?.into_values().flatten();
    Ok(rows.filter_map(|row| row.before).rfind(|state| state.kind == Kind::Folder))
}

/// Marks the entry's changes to `path`, from the change `first` on.
pub(crate) fn mark_reverted(store: &Store, entry: i64, path: &Path, first: i64, by: i64) -> Result<()> {
    let sql = "UPDATE changes SET reverted_by = ? WHERE path = ? AND +entry = ? AND id >= ? AND reverted_by IS NULL";
    store.execute(sql, (by, bytes(path), entry, first)).map(drop)
}

/// Takes `path` out of an undo or a redo that had to spare it.
pub(crate) fn withdraw(store: &Store, revert: i64, path: &Path) -> Result<()> {
    let params = (bytes(path), revert);
    store.execute("UPDATE changes SET reverted_by = NULL WHERE path = ? AND reverted_by = ?", params)?;
    store.execute("DELETE FROM changes WHERE path = ? AND +entry = ?", params).map(drop)
}

/// Puts a run's changes back in force, wherever the undo that reverted them has been redone.
pub(crate) fn reinstate(store: &Store, undo: i64) -> Result<()> {
    let sql = "UPDATE changes SET reverted_by = NULL
               WHERE entry = (SELECT reverts FROM entries WHERE id = ?1) AND reverted_by = ?1
               AND path NOT IN (SELECT path FROM changes WHERE entry = ?1 AND reverted_by IS NULL)";
    store.execute(sql, [undo]).map(drop)
}

/// Drops the changes with no author that are older than any run's, and returns the paths of the others.
pub(crate) fn trim_unauthored(store: &Store) -> Result<Vec<PathBuf>> {
    let sql = "DELETE FROM changes
               WHERE entry IS NULL AND id < (SELECT coalesce(min(id), ?) FROM changes WHERE entry IS NOT NULL)";
    store.execute(sql, [i64::MAX])?;
    store.all("SELECT DISTINCT path FROM changes WHERE entry IS NULL", (), |row| columns::path(row, 0))
}

pub(crate) fn drop_unauthored_at(store: &Store, path: &Path) -> Result<()> {
    store.execute("DELETE FROM changes WHERE path = ? AND +entry IS NULL", [bytes(path)]).map(drop)
}
