//! Bracketing each changing effect with a snapshot, and describing what changed.

mod preview;

use std::path::{Path, PathBuf};
use std::time::Duration;

use similar::TextDiff;
use xr_config::{Home, Settings};
use xr_protocol::{ChangeKind, Event, FileChange, Problem, Size};
use xr_sandbox::{Access, Tier};
use xr_snapshot::{Change, History, Limits, State, Tracker, Turn};

use crate::Stop;
use crate::confinement::Confined;
use crate::scope::{Gate, lock};

const LONGEST_POLL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(2);

pub fn open_history(home: &Home, settings: &Settings) -> Result<History, Problem> {
    let (usual, bytes) = (Limits::default(), |megabytes: u64| megabytes.saturating_mul(1_000_000));
    let quota = settings.undo.quota_mb.map_or(usual.quota, bytes);
    let file = settings.undo.max_file_mb.map_or(usual.file, bytes);
    let history = History::open(home.path.join("history")).and_then(|history| history.excluding(&home.path));
    Ok(history.map_err(Problem::failure)?.with_limits(Limits { quota, file }))
}

/// The folders whose changes a run must be able to undo, the workspace first.
pub(crate) fn roots(access: &Access) -> Vec<PathBuf> {
    let mut roots: Vec<_> = access.writable_roots().map(Path::to_owned).collect();
    roots.sort_by_key(|root| root != access.workspace());
    roots
}

impl Gate {
    /// Waits for the baseline and for the folder's turn. `writes` are the paths that the effect is known to change.
    pub(crate) async fn take_turn(&self, confined: &Confined, writes: &[PathBuf]) -> Result<Option<Turn>, Stop> {
        let step = self.step.load(std::sync::atomic::Ordering::Relaxed);
        let (mut waited, mut pause) = (Duration::ZERO, Duration::from_millis(1));
        while confined.has_undo() {
            if let Some(turn) = track(confined, |tracker| tracker.try_before(step, writes))? {
                self.seen.note_turn();
                self.freeze_unprotected(confined, &turn).await?;
                return Ok(Some(turn));
            }
            if waited < PATIENCE && waited + pause >= PATIENCE {
                self.tell(Event::notice(
                    "Waiting for the snapshot that undo needs, or for another run in this folder.",
                ))?;
            }
            self.person.unless_interrupted(tokio::time::sleep(pause)).await?;
            (waited, pause) = (waited + pause, LONGEST_POLL.min(pause + Duration::from_millis(1)));
        }
        Ok(None)
    }

    pub(crate) fn end_turn(&self, confined: &Confined, turn: Option<Turn>) -> Result<(), Stop> {
        let Some(turn) = turn else { return Ok(()) };
        let jobs_alive = self.jobs.any_running();
        let changes = track(confined, |tracker| tracker.after(turn, jobs_alive))?;
        changes.iter().for_each(|change| self.secrets.learn(&change.path));
        Ok(())
    }

    /// What undo has no copy of stays read-only, unless the user has granted that very path.
    async fn freeze_unprotected(&self, confined: &Confined, turn: &Turn) -> Result<(), Stop> {
        let granted = &self.confinement.spec.writable;
        let fresh: Vec<_> =
            turn.unprotected.iter().filter(|unprotected| !granted.contains(&unprotected.path)).collect();
        let Some(first) = fresh.first() else { return Ok(()) };
        let others = if fresh.len() > 1 { format!(", as are {} more", fresh.len() - 1) } else { String::new() };
        let beside =
            if self.place.tier == Tier::Landlock { " Commands cannot add or remove files beside it." } else { "" };
        let (path, size) = (self.place.show(&first.path), Size(first.bytes));
        self.tell(Event::warning(format_args!(
            "{path} ({size}) is read-only{others}, since undo cannot keep it.{beside} \
             --allow-dir opens it; for a large file, so can a higher undo.maxFileMb or undo.quotaMb."
        )))?;
        lock(&self.confinement.frozen)
            .extend(fresh.iter().map(|unprotected| (unprotected.path.clone(), unprotected.bytes)));
        let frozen = fresh.iter().map(|unprotected| xr_sandbox::Grant::Frozen(unprotected.path.clone()));
        Ok(confined.sandbox.widen(frozen.collect::<Vec<_>>()).await.map_err(Problem::failure)?)
    }

    /// The baseline decides which files are read-only because undo cannot keep them.
    pub(crate) async fn await_baseline(&self, confined: &Confined) -> Result<(), Stop> {
        if self.seen.had_turn() { Ok(()) } else { self.end_turn(confined, self.take_turn(confined, &[]).await?) }
    }

    /// The read-only paths at or under `path`, and their size in all.
    pub(crate) fn frozen_under(&self, path: &Path) -> (Vec<PathBuf>, Size) {
        let frozen = lock(&self.confinement.frozen);
        let under = || frozen.iter().filter(|(frozen, _)| frozen.starts_with(path));
        (under().map(|(path, _)| path.clone()).collect(), Size(under().map(|(_, bytes)| bytes).sum()))
    }
}

/// The baseline has a thread of its own. The rest costs what changed, which is usually less than a change of thread.
pub(crate) fn track<T>(
    confined: &Confined,
    work: impl FnOnce(&mut Tracker) -> xr_snapshot::Result<T>,
) -> Result<T, Problem> {
    lock(&confined.tracker).as_mut().ok_or(xr_snapshot::Error::Stopped).and_then(work).map_err(Problem::failure)
}

/// Changes as people read them: deletions first, a folder only if it is empty, and each `.git` as one line.
pub fn file_changes(changes: &[Change], workspace: &Path) -> Vec<FileChange> {
    let parents: std::collections::HashSet<_> = changes.iter().filter_map(|change| change.path.parent()).collect();
    let mut listed = Vec::new();
    for change in changes {
        let is_folder = change.after.or(change.before).is_some_and(|state| state.is_folder());
        let hash = |state: Option<State>| Some(state?.hash?.to_string());
        let kind = match change.kind() {
            xr_snapshot::ChangeKind::Deleted => ChangeKind::Deleted,
            xr_snapshot::ChangeKind::Modified => ChangeKind::Modified,
            xr_snapshot::ChangeKind::Created => ChangeKind::Created,
        };
        if !(is_folder && parents.contains(change.path.as_path())) || change.path.ends_with(".git") {
            let path = change.path.strip_prefix(workspace).unwrap_or(&change.path);
            let path = format!("{}{}", path.display(), if is_folder { "/" } else { "" });
            listed.push(FileChange { path, change: kind, before: hash(change.before), after: hash(change.after) });
        }
    }
    fold_git(listed)
}

fn fold_git(changes: Vec<FileChange>) -> Vec<FileChange> {
    let mut folded = std::collections::BTreeMap::new();
    for change in changes {
        match format!("/{}", change.path).find("/.git/").map(|start| &change.path[..start + ".git/".len()]) {
            Some(git) if git != change.path => {
                let state =
                    FileChange { path: git.to_owned(), change: ChangeKind::Modified, before: None, after: None };
                folded.entry(git.to_owned()).or_insert(state);
            }
            _ => drop(folded.insert(change.path.clone(), change)),
        }
    }
    let mut changes: Vec<_> = folded.into_values().collect();
    changes.sort_by_key(|change| change.change);
    changes
}

/// `None` stands for a file that does not exist.
pub fn unified_diff(path: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> String {
    let name = |side, content: Option<_>| content.map_or("/dev/null".to_owned(), |_| format!("{side}/{path}"));
    let (old_name, new_name) = (name("a", before), name("b", after));
    let [old, new] = [before, after].map(|bytes| encoding_rs::UTF_8.decode(bytes.unwrap_or_default()).0);
    if old.contains('\0') || new.contains('\0') {
        return format!("Binary files {old_name} and {new_name} differ\n");
    }
    let diff = TextDiff::configure().timeout(Duration::from_millis(500)).diff_lines(old.as_ref(), new.as_ref());
    diff.unified_diff().header(&old_name, &new_name).to_string()
}
