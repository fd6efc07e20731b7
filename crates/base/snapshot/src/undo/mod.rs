//! Undo and redo. Both revert an entry of the history, and both become an entry themselves.

mod decide;
mod files;
mod git_rules;
mod journal;
mod links;
mod outside;
mod restore;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;

pub(crate) use journal::resume;

use crate::store::Store;
use crate::store::entries::{self, Entry};
use crate::{Change, Error, Result, State, recovery};
use decide::{Item, Verdict};

/// Starts the names of the files that a restore keeps in the project while it works.
const SCRATCH_PREFIX: &str = ".xr-undo-";

/// Why a path is not put back, or not all the way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    ChangedSince,
    ChangedDuringRun,
    NotEmpty,
    FolderReplaced,
    GitMovedOn,
    NotKept,
    MayBeOnlyCopy,
    /// A file that is too large or unreadable, which undo would have to remove or replace.
    WouldBeLost,
    /// The hard links to it from outside the roots stay as they are, even if the path itself goes back.
    OutsideNames,
    /// The system refused the write, or the stored copy is damaged.
    Failed(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ChangedSince => "it has been changed since",
            Self::ChangedDuringRun => "someone else changed it during the run, so it goes back only to their version",
            Self::NotEmpty => "it holds files that stay",
            Self::FolderReplaced => "its folder has been replaced by something else",
            Self::GitMovedOn => "git has been used since, so its state stays as it is",
            Self::NotKept => "no copy was kept: it was too large or unreadable",
            Self::MayBeOnlyCopy => "it may hold the only copy of something that was not kept",
            Self::WouldBeLost => "it is too large or unreadable, so it has no copy; move or delete it, and try again",
            Self::OutsideNames => "its hard links outside the folder are not put back, and may hold what the run wrote",
            Self::Failed(cause) => cause,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: Reason,
}

/// The changes to revert.
pub(crate) struct Request {
    pub entry: Entry,
    pub from_step: Option<u32>,
    pub path: Option<PathBuf>,
    /// Other people's later changes to the same paths are reverted too.
    pub force: bool,
}

/// Everything that an undo or a redo will do. It holds no lock, so the user can take their time over it.
#[derive(Debug)]
pub struct Plan {
    /// What will happen, deletions first: `before` is there now, and `after` will be.
    pub changes: Vec<Change>,
    pub conflicts: Vec<Conflict>,
    /// Build output that stays as it is now, and may need a rebuild.
    pub build_output: Vec<PathBuf>,
    /// Build output that was deleted, which only a rebuild brings back.
    pub deleted_build_output: Vec<PathBuf>,
    /// Those of `changes` that a redo could not take back, such as the run's own build output.
    pub irreversible: Vec<PathBuf>,
    /// An interrupted undo or redo was finished first, which may have left nothing to do.
    pub resumed: bool,
    source: Source,
}

struct Source {
    store: Store,
    request: Request,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.request.entry.run)
    }
}

/// What an undo or a redo did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    pub changes: Vec<Change>,
    /// The plan's conflicts, and any that arose since.
    pub conflicts: Vec<Conflict>,
}

impl Plan {
    pub(crate) fn new(store: Store, request: Request) -> Result<Self> {
        let resumed = entries::unfinished(&store, &request.entry.roots)?.is_some();
        let _turn = recovery::take_turn(&store, &request.entry.roots)?;
        let items = decide::decide(&store, &request)?;
        let (mut build_output, mut deleted_build_output) = (Vec::new(), Vec::new());
        for item in items.iter().filter(|item| item.skips_build_output) {
            let stays = !item.restores() && item.current.is_some_and(|current| current.is_folder());
            if stays { &mut build_output } else { &mut deleted_build_output }.push(item.path.clone());
        }
        let Applied { changes, conflicts } = outcome(&items);
        let moved: HashSet<_> = links::sources(&changes).into_values().collect();
        let dropped = changes.iter().filter(|change| change.drops_unkept() && !moved.contains(&change.path));
        let irreversible = dropped.map(|change| change.path.clone()).collect();
        let source = Source { store, request };
        Ok(Self { changes, conflicts, build_output, deleted_build_output, irreversible, resumed, source })
    }

    /// The plan that also takes changed paths back to how they were before the run. A redo brings the changes back.
    pub fn forced(self) -> Result<Self> {
        Self::new(self.source.store, Request { force: true, ..self.source.request })
    }

    /// Checks every path again, and does what is still safe. It never does more than the plan listed.
    ///
    /// After a crash or an error, the next call that takes the folder's turn finishes the work.
    pub fn apply(self) -> Result<Applied> {
        let Source { store, request } = &self.source;
        let _turn = recovery::take_turn(store, &request.entry.roots)?;
        let mut items = decide::decide(store, request)?;
        let listed: HashMap<&PathBuf, Option<State>> = self.changes.iter().map(|c| (&c.path, c.after)).collect();
        if named(&items).any(|item| item.restores() && listed.get(&item.path) != Some(&item.wanted)) {
            return Err(Error::Stale);
        }
        let mut spared = journal::carry_out(store, request, &items)?;
        for item in &mut items {
            if let Some(reason) = spared.remove(&item.path) {
                item.verdict = Verdict::Spared(reason);
            }
        }
        let mut applied = outcome(&items);
        applied.conflicts.extend(spared.into_iter().map(|(path, reason)| Conflict { path, reason }));
        Ok(applied)
    }
}

/// The items that are paths of the project, and not pins.
fn named(items: &[Item]) -> impl Iterator<Item = &Item> {
    items.iter().filter(|item| item.pin_of.is_none())
}

fn outcome(items: &[Item]) -> Applied {
    let mut changes: Vec<_> = named(items).filter(|item| item.restores()).map(Item::change).collect();
    changes.sort_by_key(Change::kind);
    let conflict = |item: &Item| {
        let reason = match &item.verdict {
            Verdict::Spared(reason) => reason.clone(),
            Verdict::Restore | Verdict::Settled if item.partial => Reason::ChangedDuringRun,
            _ => return None,
        };
        Some(Conflict { path: item.path.clone(), reason })
    };
    let of_pins = items.iter().filter(|item| conflict(item).is_some()).filter_map(|item| item.pin_of.clone());
    let of_pins = of_pins.map(|path| Conflict { path, reason: Reason::OutsideNames });
    let mut conflicts: Vec<_> = named(items).filter_map(conflict).chain(of_pins).collect();
    // The sort is stable, so a path's own reason is the one that stays.
    conflicts.sort_by(|a, b| a.path.cmp(&b.path));
    conflicts.dedup_by(|later, first| later.path == first.path);
    Applied { changes, conflicts }
}
