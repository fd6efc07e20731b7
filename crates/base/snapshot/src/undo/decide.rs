//! Decides, path by path, what reverting an entry does. The caller holds the turn.

use std::collections::{HashMap, HashSet};

use std::path::{Path, PathBuf};

use super::{Reason, Request, git_rules, links, outside};
use crate::batch::Credit;
use crate::disk::{self, Place, reachable, split, within};
use crate::error::failed;
use crate::git::{self, equivalent};
use crate::scan::Scan;
use crate::state::{alike, differs};
use crate::store::changes::{self, ByPath, Recorded, Rows};
use crate::store::{Commit, Store, claims, known, pins};
use crate::{Change, Kind, Result, State};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Restore,
    /// There is nothing to do, now or later.
    Settled,
    Spared(Reason),
    /// Not asked for, or build output that stays.
    Left,
}

pub(super) struct Item {
    pub path: PathBuf,
    pub current: Option<State>,
    pub wanted: Option<State>,
    pub verdict: Verdict,
    /// The first of the changes that the item reverts.
    pub first_change: i64,
    /// The entry has earlier changes to the path, with someone else's in between.
    pub partial: bool,
    pub skips_build_output: bool,
    /// For a pin, the path under which its conflict is reported.
    pub pin_of: Option<PathBuf>,
}

impl Item {
    pub fn new(path: PathBuf, current: Option<State>, wanted: Option<State>, first_change: i64) -> Self {
        let verdict = Verdict::Restore;
        Self { path, current, wanted, verdict, first_change, partial: false, skips_build_output: false, pin_of: None }
    }

    pub fn restores(&self) -> bool {
        self.verdict == Verdict::Restore
    }

    pub fn change(&self) -> Change {
        Change { path: self.path.clone(), before: self.current, after: self.wanted }
    }

    pub fn outcome(&self) -> Option<State> {
        if self.restores() { self.wanted } else { self.current }
    }

    /// Build output is no conflict: undo never promised it.
    fn leave_build_output_or(&mut self, reason: Reason) {
        self.skips_build_output |= is(self.current, Kind::BuildOutput);
        self.verdict = if is(self.current, Kind::BuildOutput) { Verdict::Left } else { Verdict::Spared(reason) };
    }
}

fn is(state: Option<State>, kind: Kind) -> bool {
    state.is_some_and(|state| state.kind == kind)
}

/// `items` are sorted by path.
pub(super) fn find(items: &[Item], path: &Path) -> Option<usize> {
    items.binary_search_by(|item| item.path.as_path().cmp(path)).ok()
}

/// Returns the items sorted by path, so each folder comes before its content.
pub(super) fn decide(store: &Store, request: &Request) -> Result<Vec<Item>> {
    let Request { entry, from_step, path, force } = request;
    let recorded = || changes::by_path(store, entry.id, *from_step, Rows::InForce);
    let paths: Vec<_> = recorded()?.into_keys().collect();
    let git_folders = git::folders_above(store, &paths)?;
    // Git's state goes back whole or not at all, so asking for a part of it asks for all of it.
    let asked = path.as_ref().map(|path| git_folders.iter().find(|git| path.starts_with(git)).unwrap_or(path));
    let is_asked = |path: &Path| asked.is_none_or(|asked| path.starts_with(asked));

    let mut scan = Scan::new(store, &entry.roots, Credit::To(claims::authors(store, &entry.roots)?))?;
    scan.paths(paths.into_iter().chain(git_folders.iter().cloned()).filter(|path| is_asked(path)))?;
    scan.commit(Commit::Quick, || Ok(()))?;

    let mut items = Vec::new();
    let (of_pins, of_names): (ByPath, ByPath) =
        recorded()?.into_iter().partition(|(path, _)| pins::inode_at(store, path).is_some());
    for (path, steps) in of_names {
        let current = known::get(store, &path)?;
        let mut item = judge(store, path, &steps, current)?;
        if *force && (item.partial || item.verdict == Verdict::Spared(Reason::ChangedSince)) {
            item = Item::new(item.path, current, steps[0].before, steps[0].id);
            item.verdict = if differs(current, item.wanted) { Verdict::Restore } else { Verdict::Settled };
        }
        if !is_asked(&item.path) {
            (item.verdict, item.skips_build_output) = (Verdict::Left, false);
        }
        items.push(item);
    }
    include_lookalikes(&mut items);
    spare_recently_used(request, &mut items)?;
    for folder in &git_folders {
        git_rules::review(store, folder, &mut items, *force)?;
    }
    add_missing_folders(store, &entry.roots, &mut items)?;
    // Sparing one path can force the sparing of others.
    loop {
        let restored = items.iter().filter(|item| item.restores()).count();
        spare_unkept(&mut items);
        spare_without_folder(store, &entry.roots, &mut items)?;
        spare_full_folders(store, &mut items)?;
        if restored == items.iter().filter(|item| item.restores()).count() {
            outside::add_pins(store, &entry.roots, of_pins, &mut items)?;
            return Ok(items);
        }
    }
}

pub(super) fn judge(store: &Store, path: PathBuf, steps: &[Recorded], current: Option<State>) -> Result<Item> {
    let same = |a, b| equivalent(store, &path, a, b);
    let mut first = steps.len() - 1;
    while first > 0 && same(steps[first - 1].after, steps[first].before)? {
        first -= 1;
    }
    let wanted = steps[first].before.filter(|wanted| wanted.kind != Kind::Special);
    let left = steps[steps.len() - 1].after;
    // Undo spares a file that has no copy, and the user answers by moving it away.
    let made_way = current.is_none() && left.is_some_and(|left| left.is_file_without_copy()) && !same(left, wanted)?;
    let verdict = if is(wanted, Kind::Hidden) || !differs(current, wanted) || !differs(current, steps[first].before) {
        Verdict::Settled
    } else if made_way || same(current, left)? {
        Verdict::Restore
    } else if same(current, wanted)? || same(left, wanted)? {
        Verdict::Settled
    } else if wanted.iter().chain(&left).all(|state| state.kind == Kind::BuildOutput) {
        Verdict::Left
    } else {
        Verdict::Spared(Reason::ChangedSince)
    };
    let mut partial = false;
    for earlier in &steps[..first] {
        partial = partial || !same(earlier.before, earlier.after)?;
    }
    let skips_build_output = verdict == Verdict::Left;
    Ok(Item { verdict, partial, skips_build_output, ..Item::new(path, current, wanted, steps[first].id) })
}

/// A file that looks right is restored all the same if it has to join or leave a hard link that is being restored.
fn include_lookalikes(items: &mut [Item]) {
    let restored = items.iter().filter(|item| item.restores()).filter_map(|item| item.wanted);
    let links: HashSet<_> = restored.filter(|wanted| wanted.linked).map(|wanted| wanted.inode).collect();
    for item in items.iter_mut().filter(|item| item.verdict == Verdict::Settled && alike(item.current, item.wanted)) {
        if let (Some(now), Some(wanted)) = (item.current, item.wanted)
            && wanted.kind == Kind::File
            && now.inode != wanted.inode
            && (links.contains(&now.inode) || links.contains(&wanted.inode))
        {
            item.verdict = Verdict::Restore;
        }
    }
}

/// A folder whose content is not recorded is removed whole, so nothing in it may be newer than the entry.
fn spare_recently_used(request: &Request, items: &mut [Item]) -> Result<()> {
    let moved: HashSet<_> = links::sources(&restored(items)).into_values().collect();
    for item in items.iter_mut().filter(|item| item.restores() && !moved.contains(&item.path)) {
        if item.current.is_some_and(|current| current.is_folder()) && item.change().drops_unkept() {
            let newer = |_: &Path, _: &Place, state: &State| Ok(state.ctime > request.entry.touched);
            if reachable(disk::search(&item.path, newer)).map_err(failed("list", &item.path))? == Some(true) {
                item.leave_build_output_or(Reason::ChangedSince);
            }
        }
    }
    Ok(())
}

pub(super) fn restored(items: &[Item]) -> Vec<Change> {
    items.iter().filter(|item| item.restores()).map(Item::change).collect()
}

/// What has no copy can come back only by being moved back. If any of it cannot, then nothing else without a copy is
/// dropped, because the run may have made it from the lost one. A file without a copy is never dropped: it may be the
/// user's, added while a command or a job ran.
fn spare_unkept(items: &mut [Item]) {
    let sources = links::sources(&restored(items));
    let moved: HashSet<_> = sources.values().collect();
    for item in items.iter_mut().filter(|item| item.restores() && !sources.contains_key(&item.path)) {
        if !links::needs_source(&item.change()) {
            continue;
        }
        if !is(item.wanted, Kind::BuildOutput) {
            item.verdict = Verdict::Spared(Reason::NotKept);
            continue;
        }
        (item.wanted, item.skips_build_output) = (None, true);
        if item.current.is_none() || is(item.current, Kind::BuildOutput) && !moved.contains(&item.path) {
            item.verdict = Verdict::Settled;
        }
    }
    let is_lost = |item: &Item| {
        matches!(item.verdict, Verdict::Spared(_) | Verdict::Left)
            && !is(item.wanted, Kind::BuildOutput)
            && links::needs_source(&item.change())
    };
    let any_lost = items.iter().any(is_lost);
    let drops_unkept = |item: &Item| item.restores() && !moved.contains(&item.path) && item.change().drops_unkept();
    for item in items.iter_mut().filter(|item| drops_unkept(item)) {
        if any_lost {
            item.leave_build_output_or(Reason::MayBeOnlyCopy);
        } else if is(item.current, Kind::File) {
            item.verdict = Verdict::Spared(Reason::WouldBeLost);
        }
    }
}

/// A path can be asked for alone, or the user can have removed its folder.
fn add_missing_folders(store: &Store, roots: &[PathBuf], items: &mut Vec<Item>) -> Result<()> {
    let needing = items.iter().filter(|item| item.restores() && item.wanted.is_some());
    let folders: HashSet<_> = needing.flat_map(|item| item.path.ancestors().skip(1)).collect();
    let mut missing = HashMap::new();
    for folder in folders.into_iter().filter(|folder| within(folder, roots)) {
        let item = find(items, folder).map(|at| &items[at]);
        if !item.is_some_and(Item::restores) && known::get(store, folder)?.is_none() {
            let wanted = item.and_then(|item| item.wanted).filter(|wanted| wanted.kind == Kind::Folder);
            if let Some(wanted) = wanted.or(changes::former_folder(store, folder)?) {
                missing.insert(folder.to_owned(), wanted);
            }
        }
    }
    items.retain(|item| !missing.contains_key(&item.path));
    items.extend(missing.into_iter().map(|(path, wanted)| Item::new(path, None, Some(wanted), i64::MAX)));
    items.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(())
}

fn spare_without_folder(store: &Store, roots: &[PathBuf], items: &mut [Item]) -> Result<()> {
    for at in 0..items.len() {
        let parent = split(&items[at].path).0;
        if !items[at].restores() || items[at].wanted.is_none() || !within(parent, roots) {
            continue;
        }
        let is_folder = |state: Option<State>| state.is_some_and(|state| state.is_folder());
        let has_folder = match find(items, parent).map(|parent| &items[parent]) {
            // A folder that was to be removed stays instead.
            Some(parent) => is_folder(parent.outcome()) || is_folder(parent.current),
            None => is_folder(known::get(store, parent)?),
        };
        if !has_folder {
            items[at].verdict = Verdict::Spared(Reason::FolderReplaced);
        }
    }
    Ok(())
}

fn spare_full_folders(store: &Store, items: &mut [Item]) -> Result<()> {
    let mut holding = HashSet::new();
    for at in (0..items.len()).rev() {
        let item = &items[at];
        let stays_a_folder = is(item.wanted, Kind::Folder)
            || !links::needs_source(&item.change()) && is(item.wanted, Kind::ClosedFolder);
        if item.restores() && item.current.is_some_and(|current| current.is_folder()) && !stays_a_folder {
            let children = known::children(store, &item.path)?;
            let untouched = children.keys().any(|name| find(items, &item.path.join(name)).is_none());
            if untouched || holding.contains(&item.path) {
                items[at].verdict = Verdict::Spared(Reason::NotEmpty);
            }
        }
        if items[at].outcome().is_some() {
            holding.insert(split(&items[at].path).0.to_owned());
        }
    }
    Ok(())
}
