//! The last state seen of every path, and the roots that those paths came from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Store;
use super::columns::{self, bytes, under};
use crate::disk::split;
use crate::state::{Inode, Nanos, now};
use crate::{Kind, Result, State};

pub(crate) fn get(store: &Store, path: &Path) -> Result<Option<State>> {
    let (folder, name) = split(path);
    store.one("SELECT state FROM known WHERE folder = ? AND name = ?", (bytes(folder), bytes(name)), |row| row.get(0))
}

pub(crate) fn set(store: &Store, path: &Path, state: Option<State>) -> Result<()> {
    let (folder, name) = split(path);
    match state {
        Some(state) => store.execute(
            "INSERT INTO known VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET inode = ?3, state = ?4",
            (bytes(folder), bytes(name), state.inode.number.cast_signed(), state),
        ),
        None => store.execute("DELETE FROM known WHERE folder = ? AND name = ?", (bytes(folder), bytes(name))),
    }?;
    Ok(())
}

pub(crate) fn children(store: &Store, folder: &Path) -> Result<BTreeMap<OsString, State>> {
    children_between(store, folder, OsStr::new(""), None)
}

/// The children whose names sort after `after`, up to and including `last`.
pub(crate) fn children_between(
    store: &Store,
    folder: &Path,
    after: &OsStr,
    last: Option<&OsStr>,
) -> Result<BTreeMap<OsString, State>> {
    const BEYOND_ANY_NAME: &[u8] = &[u8::MAX; 1024];
    let rows = store.all(
        "SELECT name, state FROM known WHERE folder = ? AND name > ? AND name <= ?",
        (bytes(folder), bytes(after), last.map_or(BEYOND_ANY_NAME, bytes)),
        |row| Ok((columns::path(row, 0)?.into_os_string(), row.get(1)?)),
    )?;
    Ok(rows.into_iter().collect())
}

pub(crate) fn names_of(store: &Store, inode: Inode) -> Result<Vec<(PathBuf, State)>> {
    let mut rows: Vec<(PathBuf, State)> =
        store.all("SELECT folder, name, state FROM known WHERE inode = ?", [inode.number.cast_signed()], |row| {
            Ok((columns::path(row, 0)?.join(columns::path(row, 1)?), row.get(2)?))
        })?;
    rows.retain(|(_, state)| state.inode == inode);
    Ok(rows)
}

pub(crate) fn mark_used(store: &Store, roots: &[PathBuf]) -> Result<()> {
    for root in roots {
        store.execute("REPLACE INTO roots VALUES (?, ?)", (bytes(root), now()))?;
    }
    Ok(())
}

pub(crate) fn roots(store: &Store) -> Result<Vec<(PathBuf, Nanos)>> {
    store.all("SELECT path, used FROM roots", (), |row| Ok((columns::path(row, 0)?, row.get(1)?)))
}

/// Drops the rows under a root that is out of use, except those under `in_use`. While the root exists, the rows of its
/// folders stay: they are what keeps planted evidence from turning a protected folder into build output.
pub(crate) fn retire(store: &Store, root: &Path, in_use: &[PathBuf]) -> Result<()> {
    let (low, high) = under(root);
    let folders = store.all(
        "SELECT DISTINCT folder FROM known WHERE folder = ? OR folder > ? AND folder < ?",
        (bytes(root), low, high),
        |row| columns::path(row, 0),
    )?;
    let staying = root.exists().then_some([Kind::Folder as u8]);
    for folder in folders.iter().filter(|folder| !in_use.iter().any(|used| folder.starts_with(used))) {
        store.execute(
            "DELETE FROM known WHERE folder = ? AND substr(state, 33, 1) IS NOT ?",
            (bytes(folder), staying),
        )?;
    }
    store.execute("DELETE FROM roots WHERE path = ?", [bytes(root)])?;
    Ok(())
}
