//! Keeps a git folder consistent. Its files are restored like any others, but they refer to each other, so its state
//! goes back whole or not at all, and no object is removed once anyone else has used the repository.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::decide::{Item, Verdict, find};
use super::{Reason, SCRATCH_PREFIX};
use crate::disk::split;
use crate::git::equivalent;
use crate::store::{Store, changes, content, known};
use crate::{Change, Result};

/// The `objects` folder under which `path` lies, in the git folder `git` or in one of its submodules.
pub(super) fn object_store_of<'a>(git: &Path, path: &'a Path) -> Option<&'a Path> {
    let outermost = path.ancestors().skip(1).take_while(|above| above.starts_with(git) && *above != git);
    // A branch can be named `objects/x` too.
    let is_a_name = |store: &&Path| store.strip_prefix(git).is_ok_and(|inner| inner.iter().any(|part| part == "refs"));
    outermost.filter(|above| above.ends_with("objects")).last().filter(|store| !is_a_name(store))
}

/// Nothing refers to these, and background fetches rewrite them all the time.
fn is_scratch(path: &Path) -> bool {
    path.ends_with("FETCH_HEAD") || path.ends_with("COMMIT_EDITMSG")
}

pub(super) fn review(store: &Store, git: &Path, items: &mut [Item], force: bool) -> Result<()> {
    let start = items.partition_point(|item| item.path.as_path() < git);
    let count = items[start..].partition_point(|item| item.path.starts_with(git));
    let items = &mut items[start..start + count];
    if !items.iter().any(Item::restores) {
        return Ok(());
    }
    let foreign = changes_by_others(store, git, items)?;
    let is_state = |item: &&Item| object_store_of(git, &item.path).is_none() && !is_scratch(&item.path);
    let state: Vec<&Item> = items.iter().filter(is_state).collect();
    let mut blocked = state.iter().any(|item| item.partial || matches!(item.verdict, Verdict::Spared(_)));
    let restored: Vec<&Item> = state.into_iter().filter(|item| item.restores()).collect();
    let removes_repository = restored.iter().any(|item| item.wanted.is_none() && item.path.ends_with("objects"));
    for change in &foreign {
        blocked = blocked || removes_repository || (!force && collides(store, git, change, &restored)?);
    }
    for item in items.iter_mut().filter(|item| item.restores()) {
        if blocked {
            let already = equivalent(store, &item.path, item.current, item.wanted)?;
            item.verdict = if already { Verdict::Settled } else { Verdict::Spared(Reason::GitMovedOn) };
        } else if !foreign.is_empty() && item.wanted.is_none() && object_store_of(git, &item.path).is_some() {
            item.verdict = Verdict::Settled;
        }
    }
    Ok(())
}

/// The net changes to files that the items do not revert, since the first change that they do.
fn changes_by_others(store: &Store, git: &Path, items: &[Item]) -> Result<Vec<Change>> {
    let first = items.iter().map(|item| item.first_change).min().unwrap_or(i64::MAX);
    let mut foreign = Vec::new();
    for (path, steps) in changes::since(store, git, first)? {
        let item = find(items, &path).map(|at| &items[at]).filter(|item| item.restores());
        if item.is_some_and(|item| item.first_change == steps[0].id)
            || split(&path).1.as_bytes().starts_with(SCRATCH_PREFIX.as_bytes())
        {
            continue;
        }
        let (before, after) = (steps[0].before, item.map_or_else(|| known::get(store, &path), |item| Ok(item.wanted))?);
        if before.iter().chain(&after).any(|state| !state.is_folder()) && !equivalent(store, &path, before, after)? {
            foreign.push(Change { path, before, after });
        }
    }
    Ok(foreign)
}

/// Whether someone else's change could be at odds with the state that would be restored.
fn collides(store: &Store, git: &Path, change: &Change, restored: &[&Item]) -> Result<bool> {
    let path = &change.path;
    let (folder, inner) = (split(path).0, path.strip_prefix(git).unwrap_or(path));
    if restored.is_empty() {
        return Ok(false);
    }
    if object_store_of(git, path).is_some() {
        return Ok(change.after.is_none());
    }
    let is_branch = inner.ancestors().any(|above| above.ends_with("refs/heads"));
    if is_branch && change.after.is_none()
        || path.ends_with("packed-refs")
        || path.ends_with("shallow")
        || folder.ends_with("reftable")
    {
        return Ok(true);
    }
    if !path.ends_with("HEAD") && !path.ends_with("index") {
        return Ok(false);
    }
    // Work in another worktree or submodule collides only if it stands on a branch that would move.
    let worktree = if folder.ends_with("logs") { split(folder).0 } else { folder };
    if restored.iter().any(|item| item.path.starts_with(worktree)) {
        return Ok(true);
    }
    let Some(head) = known::get(store, &worktree.join("HEAD"))?.and_then(|head| head.hash) else { return Ok(false) };
    let head = content::read(store, head)?.unwrap_or_default();
    let branch = head.trim_ascii_end().strip_prefix(b"ref: ");
    Ok(branch.is_some_and(|branch| restored.iter().any(|item| item.path.as_os_str().as_bytes().ends_with(branch))))
}
