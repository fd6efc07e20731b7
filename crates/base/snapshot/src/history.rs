//! The handle on the store, and the questions that it answers.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::slice;
use std::time::SystemTime;

use crate::error::failed;
use crate::state::{differs, nanos, report};
use crate::store::changes::{self, Rows};
use crate::store::entries::{self, Entry, EntryKind};
use crate::store::{Store, content, pins};
use crate::{Change, ContentHash, Error, Kind, Plan, Result, git, prune, recovery, undo};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most content that the store holds, in bytes.
    pub quota: u64,
    /// The largest file that it copies, in bytes.
    pub file: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { quota: 10 << 30, file: 512 << 20 }
    }
}

/// An undo that can be taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undo {
    pub id: i64,
    /// The run whose changes it reverted.
    pub run: String,
}

/// The history of every workspace. Any number of threads and processes can use it at once.
#[derive(Clone, Debug)]
pub struct History {
    pub(crate) folder: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) excluded: Vec<PathBuf>,
}

impl History {
    /// Makes `folder` private, and refuses it if a newer xr wrote it. The index is created on first use.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed("create", folder))?;
        let folder = resolve(folder)?;
        Store::check_format(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).map_err(failed("protect", &folder))?;
        Ok(Self { excluded: vec![folder.clone()], folder, limits: Limits::default() })
    }

    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Leaves out xr's own state folder wherever it lies under a root. The history's folder is always left out.
    pub fn excluding(mut self, state_folder: &Path) -> Result<Self> {
        self.excluded.push(resolve(state_folder)?);
        Ok(self)
    }

    /// The net changes of a run, undone or not, deletions first. `path` selects a file or all of a folder.
    ///
    /// Build output shows only if it was deleted, as one folder. A git index that was only refreshed is left out. A run
    /// with no history has no changes.
    pub fn changes(&self, run: &str, from_step: Option<u32>, path: Option<&Path>) -> Result<Vec<Change>> {
        let store = Store::open(self)?;
        let Some(entry) = entries::of_run(&store, run)? else { return Ok(Vec::new()) };
        recovery::record_dead_runs(&store, &entry.roots)?;
        let mut changes = net_changes(&store, &entry, from_step, Rows::All)?;
        if let Some(path) = path.map(|path| entry.locate(path)) {
            changes.retain(|change| change.path.starts_with(&path));
        }
        Ok(changes)
    }

    /// The bytes with this hash, verified, or `None` if they are not kept.
    pub fn content(&self, hash: ContentHash) -> Result<Option<Vec<u8>>> {
        content::read(&Store::open(self)?, hash)
    }

    /// The bytes that count against the quota.
    pub fn used(&self) -> Result<u64> {
        content::used(&Store::open(self)?)
    }

    /// This workspace's last run with changes that are not yet undone.
    pub fn last_run(&self, workspace: &Path) -> Result<Option<String>> {
        Ok(self.last_in_force(workspace, EntryKind::Run)?.map(|entry| entry.run))
    }

    /// This workspace's last undo that is not yet redone.
    pub fn last_undo(&self, workspace: &Path) -> Result<Option<Undo>> {
        Ok(self.last_in_force(workspace, EntryKind::Undo)?.map(|entry| Undo { id: entry.id, run: entry.run }))
    }

    /// Lists what it takes to revert a run: all of it, or `from_step` and later steps, or what lies at `path`.
    /// A relative `path` starts at the run's workspace.
    pub fn plan_undo(&self, run: &str, from_step: Option<u32>, path: Option<&Path>) -> Result<Plan> {
        let store = Store::open(self)?;
        let entry = entries::of_run(&store, run)?.ok_or_else(|| Error::NoHistory(format!("run {run}")))?;
        let path = path.map(|path| entry.locate(path));
        Plan::new(store, undo::Request { entry, from_step, path, force: false })
    }

    /// Lists what it takes to revert an undo.
    pub fn plan_redo(&self, undo: &Undo) -> Result<Plan> {
        let store = Store::open(self)?;
        let entry = entries::by_id(&store, undo.id)?
            .filter(|entry| entry.kind == EntryKind::Undo)
            .ok_or_else(|| Error::NoHistory(format!("the undo of run {}", undo.run)))?;
        Plan::new(store, undo::Request { entry, from_step: None, path: None, force: false })
    }

    /// Drops the history that was last used more than seven days before `now`, and returns the bytes freed.
    /// A tracker does this itself once half of the quota is used.
    pub fn prune(&self, now: SystemTime) -> Result<u64> {
        prune::prune(&Store::open(self)?, nanos(now))
    }

    /// Erases a run's history, its undos, and the content that only they held. Returns the bytes freed.
    pub fn forget(&self, run: &str) -> Result<u64> {
        prune::forget(&Store::open(self)?, run)
    }

    fn last_in_force(&self, workspace: &Path, kind: EntryKind) -> Result<Option<Entry>> {
        let (store, workspace) = (Store::open(self)?, resolve(workspace)?);
        recovery::record_dead_runs(&store, slice::from_ref(&workspace))?;
        for entry in entries::newest_first(&store, &workspace, kind)? {
            // No undo brings build output back, so its deletion would keep a run the last one for ever.
            let can_go_back =
                |change: &Change| change.after.is_some() || change.before.is_some_and(|s| s.kind != Kind::BuildOutput);
            if net_changes(&store, &entry, None, Rows::InForce)?.iter().any(can_go_back) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

pub(crate) fn resolve(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(failed("find", path))
}

fn net_changes(store: &Store, entry: &Entry, from_step: Option<u32>, rows: Rows) -> Result<Vec<Change>> {
    let mut net = Vec::new();
    for (path, steps) in changes::by_path(store, entry.id, from_step, rows)? {
        let (before, after) = (steps[0].before, steps[steps.len() - 1].after);
        if differs(before, after)
            && pins::inode_at(store, &path).is_none()
            && !git::only_refreshed(store, &path, before, after)?
        {
            net.push(Change { path, before, after });
        }
    }
    Ok(report(net))
}
