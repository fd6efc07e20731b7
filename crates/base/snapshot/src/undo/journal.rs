//! Writes a revert down before carrying it out, and finishes one that was cut short. The caller holds the turn.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::decide::{Item, Verdict, restored};
use super::restore::{self, Work};
use super::{Reason, Request, git_rules};
use crate::batch::Credit;
use crate::disk::within;
use crate::git::{self, equivalent};
use crate::scan::Scan;
use crate::store::changes::{self, Rows};
use crate::store::entries::{self, Entry, EntryKind};
use crate::store::{Commit, Store, known};
use crate::{Change, Result};

pub(super) type Spared = BTreeMap<PathBuf, Reason>;

/// Returns the paths that turned out to be impossible.
pub(super) fn carry_out(store: &Store, request: &Request, items: &[Item]) -> Result<Spared> {
    let reverted = || items.iter().filter(|item| matches!(item.verdict, Verdict::Restore | Verdict::Settled));
    if reverted().next().is_none() {
        return Ok(Spared::new());
    }
    let mut changes = restored(items);
    changes.extend(folders_to_open(store, &request.entry.roots, &changes)?);
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    let entry = store.transact(Commit::Synced, || {
        let entry = entries::enter_revert(store, &request.entry)?;
        changes.iter().try_for_each(|change| changes::insert(store, Some(entry.id), 0, change))?;
        for item in reverted() {
            changes::mark_reverted(store, request.entry.id, &item.path, item.first_change, entry.id)?;
        }
        Ok(entry)
    })?;
    let git_folders = git::folders_above(store, changes.iter().map(|change| &change.path))?;
    finish(store, &entry, Work { changes, git_folders, spared: Spared::new(), skipped: BTreeSet::new() })
}

/// Folders that the restore must make writable for a while. They are journalled as changes from a state to itself, so
/// that their modes come back after a crash too.
fn folders_to_open(store: &Store, roots: &[PathBuf], changes: &[Change]) -> Result<Vec<Change>> {
    let mut folders: BTreeSet<_> = changes.iter().flat_map(|change| change.path.ancestors().skip(1)).collect();
    changes.iter().for_each(|change| _ = folders.remove(change.path.as_path()));
    let mut to_open = Vec::new();
    for folder in folders.into_iter().filter(|folder| within(folder, roots)) {
        let state = known::get(store, folder)?;
        if state.is_some_and(|state| state.is_folder() && state.mode & 0o700 != 0o700) {
            to_open.push(Change { path: folder.to_owned(), before: state, after: state });
        }
    }
    Ok(to_open)
}

pub(crate) fn resume(store: &Store, id: i64) -> Result<()> {
    let Some(entry) = entries::by_id(store, id)?.filter(|entry| !entry.finished) else { return Ok(()) };
    let journal = changes::by_path(store, id, None, Rows::All)?;
    let git_folders = git::folders_above(store, journal.keys())?;
    // The user may have gone on with git in the meantime, so its rules apply again.
    let mut scan = Scan::new(store, &entry.roots, Credit::To(Vec::new()))?;
    scan.paths(git_folders.iter().cloned())?;
    scan.commit(Commit::Quick, || Ok(()))?;
    let mut items = Vec::new();
    for (path, steps) in journal {
        let mut item = Item::new(path, steps[0].before, steps[0].after, steps[0].id);
        if within(&item.path, &git_folders) {
            let found = known::get(store, &item.path)?.filter(|found| !found.is_folder() && !found.linked);
            if git::only_refreshed(store, &item.path, found, item.current)?
                || git::only_refreshed(store, &item.path, found, item.wanted)?
            {
                item.current = found;
            } else if found.is_some()
                && !equivalent(store, &item.path, found, item.current)?
                && !equivalent(store, &item.path, found, item.wanted)?
                && found.is_some_and(|found| found.bytes > 0)
            {
                item.verdict = Verdict::Spared(Reason::ChangedSince);
            }
        }
        items.push(item);
    }
    for folder in &git_folders {
        git_rules::review(store, folder, &mut items, false)?;
    }
    let changes = items.iter().map(Item::change).collect();
    let mut work = Work { changes, git_folders, spared: Spared::new(), skipped: BTreeSet::new() };
    for item in items {
        match item.verdict {
            Verdict::Restore => {}
            Verdict::Spared(reason) => _ = work.spared.insert(item.path, reason),
            Verdict::Settled | Verdict::Left => _ = work.skipped.insert(item.path),
        }
    }
    finish(store, &entry, work).map(drop)
}

fn finish(store: &Store, entry: &Entry, mut work: Work) -> Result<Spared> {
    let scratch = restore::restore(store, entry.id, &mut work)?;
    // A path that was spared is left for the next scan, which will know whose change it is.
    let restored = work.changes.into_iter().filter(|change| change.before != change.after).map(|change| change.path);
    let mut scan = Scan::new(store, &entry.roots, Credit::Nobody)?;
    scan.paths(restored.filter(|path| !work.spared.contains_key(path)).chain(scratch))?;
    scan.commit(Commit::Synced, || {
        work.spared.keys().try_for_each(|path| changes::withdraw(store, entry.id, path))?;
        if let Some(undo) = entry.reverts.filter(|_| entry.kind == EntryKind::Redo) {
            changes::reinstate(store, undo)?;
        }
        entries::finish(store, entry.id)
    })?;
    Ok(work.spared)
}
