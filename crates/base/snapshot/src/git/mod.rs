//! The little that the history knows of git: where its folders are, what it tracks, and when its index only looks changed.

mod index;
mod tracked;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub(crate) use tracked::Tracked;

use crate::state::alike;
use crate::store::{Store, changes, content, known};
use crate::{Result, State};

/// The outermost git folders that hold any of `paths`. Submodules and worktrees count as part of the folder above.
pub(crate) fn folders_above<'a>(store: &Store, paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut folders, mut asked) = (Vec::new(), HashSet::new());
    for path in paths {
        for folder in path.ancestors().skip(1).take_while(|folder| asked.insert(*folder)) {
            if is_git_folder(store, folder)? {
                folders.push(folder.to_owned());
            }
        }
    }
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(folders)
}

fn is_git_folder(store: &Store, folder: &Path) -> Result<bool> {
    if folder.ends_with(".git") {
        return Ok(true);
    }
    for part in ["HEAD", "objects", "refs"].map(|name| folder.join(name)) {
        if known::get(store, &part)?.is_none() && !changes::any_at(store, &part)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether these are two versions of a git index that stage the same things. `git status` rewrites the file to
/// refresh the timestamps in it.
pub(crate) fn only_refreshed(store: &Store, path: &Path, a: Option<State>, b: Option<State>) -> Result<bool> {
    let (Some(a), Some(b)) = (a.and_then(|a| a.hash), b.and_then(|b| b.hash)) else { return Ok(false) };
    if a == b || !path.ends_with("index") {
        return Ok(false);
    }
    let staged = |hash| content::read(store, hash).map(|bytes| index::fingerprint(&bytes?));
    let staged_in_a = staged(a)?;
    Ok(staged_in_a.is_some() && staged_in_a == staged(b)?)
}

/// Whether nobody would call the step from `a` to `b` a change.
pub(crate) fn equivalent(store: &Store, path: &Path, a: Option<State>, b: Option<State>) -> Result<bool> {
    Ok(alike(a, b) || only_refreshed(store, path, a, b)?)
}
