//! A run's changes: as a diff, and taken back.

use std::path::Path;

use serde::Serialize;
use xr_gate::{file_changes, unified_diff};
use xr_policy::secrets::{Masks, is_env_file, secrets_in_env_file};
use xr_protocol::{Effect, Entry, FileChange, Problem, Result, RunId};
use xr_snapshot::{Change, Conflict, Plan, Reason, State};
use xr_store::{Durability, LogQuery, Run, RunQuery};

use crate::{Keys, Runtime};

const LARGEST_DIFFED: u64 = 8 << 20;

/// An undo or a redo, listed in full before it is applied.
#[derive(Serialize)]
pub struct Reversal {
    pub run: RunId,
    pub redo: bool,
    /// What happens to each file, deletions first.
    pub changes: Vec<FileChange>,
    /// What is spared, and why.
    pub conflicts: Vec<Spared>,
    /// What the run did that no undo can take back.
    pub irreversible: Vec<String>,
    /// Changed or deleted, and not put back, so it may need a rebuild.
    pub build_output: Vec<String>,
    /// Among the changes, those that cannot be taken back in their turn, having no copy.
    pub gone_for_good: Vec<String>,
    #[serde(skip)]
    workspace: String,
    #[serde(skip)]
    plan: Option<Plan>,
}

#[derive(Serialize)]
pub struct Spared {
    pub path: String,
    pub reason: String,
    /// The system refused the write.
    pub failed: bool,
}

impl Reversal {
    fn new(run: Run, redo: bool, plan: Option<Plan>, irreversible: Vec<String>) -> Self {
        let (changes, conflicts, build_output, gone_for_good) = Default::default();
        let workspace = run.workspace;
        let mut reversal = Self {
            run: run.id,
            redo,
            changes,
            conflicts,
            irreversible,
            build_output,
            gone_for_good,
            workspace,
            plan: None,
        };
        if let Some(plan) = &plan {
            reversal.describe(&plan.changes, &plan.conflicts);
            reversal.build_output =
                plan.build_output.iter().chain(&plan.deleted_build_output).map(|path| reversal.show(path)).collect();
            reversal.gone_for_good = plan.irreversible.iter().map(|path| reversal.show(path)).collect();
        }
        Self { plan, ..reversal }
    }

    fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace).unwrap_or(path).to_string_lossy().into_owned()
    }

    fn describe(&mut self, changes: &[Change], conflicts: &[Conflict]) {
        self.changes = file_changes(changes, self.workspace.as_ref());
        let spared = |Conflict { path, reason }: &Conflict| Spared {
            path: self.show(path),
            reason: reason.to_string(),
            failed: matches!(reason, Reason::Failed(_)),
        };
        // A repository's state is spared as a whole, so it reads as one conflict.
        let whole = |Conflict { path, reason }: &Conflict| {
            let git =
                path.ancestors().find(|folder| folder.ends_with(".git")).filter(|_| *reason == Reason::GitMovedOn);
            Conflict { path: git.unwrap_or(path).to_owned(), reason: reason.clone() }
        };
        let mut seen = std::collections::HashSet::new();
        let conflicts: Vec<_> =
            conflicts.iter().map(whole).filter(|conflict| seen.insert(conflict.path.clone())).collect();
        self.conflicts = conflicts.iter().map(spared).collect();
    }
}

impl Runtime {
    /// The workspace's latest run with changes that still stand.
    pub fn last_changing_run(&self, workspace: &Path) -> Result<Option<String>> {
        self.snapshots()?.last_run(workspace).map_err(Problem::failure)
    }

    /// The secrets that a command of the user's should not show: the keys, and those of the workspace's `.env`.
    pub fn masks(&self, workspace: &Path) -> Result<Masks> {
        let mut masks = Masks::new(Keys::load(&self.home).secrets(&self.home.settings()?));
        let env = xr_config::read_text(&workspace.join(".env")).unwrap_or_default();
        secrets_in_env_file(&env).iter().for_each(|(name, value)| masks.add(name, value));
        Ok(masks)
    }

    /// Whether an undo of some of the run still stands.
    pub fn is_undone(&self, run: &Run) -> Result<bool> {
        let query = LogQuery { run: Some(run.id.clone()), kind: Some("undo".to_owned()), ..LogQuery::default() };
        let undos = self.store.records(&query)?;
        let redos = undos.iter().filter(|record| matches!(record.entry, Some(Entry::Undo { redo: true, .. }))).count();
        Ok(undos.len() > 2 * redos)
    }

    /// A run's net changes, each with its diff where that is wanted.
    pub fn changes(&self, run: &Run, path: Option<&Path>, with_diffs: bool) -> Result<Vec<(FileChange, String)>> {
        if run.task.is_none() {
            return Err(Problem::usage(format_args!("run {} was forgotten", run.id)));
        }
        let (history, workspace) = (self.snapshots()?, Path::new(&run.workspace));
        let changes = history.changes(run.id.as_str(), None, path).map_err(Problem::failure)?;
        let by_path: std::collections::HashMap<_, _> =
            changes.iter().map(|change| (change.path.as_path(), change)).collect();
        let content = |state: Option<State>| -> Result<Option<Vec<u8>>> {
            let Some(state) = state.filter(|state| !state.is_folder()) else { return Ok(None) };
            let kept = state.hash.filter(|_| state.bytes <= LARGEST_DIFFED).map(|hash| history.content(hash));
            // What is too large to show, or was not kept, reads as binary.
            Ok(Some(kept.transpose().map_err(Problem::failure)?.flatten().unwrap_or_else(|| vec![0])))
        };
        let (mut masks, mut env_texts) = (self.masks(workspace)?, Vec::new());
        let mut listed = Vec::new();
        for file in file_changes(&changes, workspace) {
            let mut diff = String::new();
            if let Some(change) = by_path.get(workspace.join(&file.path).as_path()).filter(|_| with_diffs) {
                let (before, after) = (content(change.before)?, content(change.after)?);
                if is_env_file(&file.path) {
                    env_texts.extend(
                        [&before, &after].into_iter().flatten().map(|text| String::from_utf8_lossy(text).into_owned()),
                    );
                }
                if let Some((old, new)) = change.before.zip(change.after).filter(|(old, new)| old.mode != new.mode) {
                    diff = format!("mode of {}: {:o} to {:o}\n", file.path, old.mode, new.mode);
                }
                diff += &unified_diff(&file.path, before.as_deref(), after.as_deref());
            }
            listed.push((file, diff));
        }
        env_texts.iter().flat_map(|text| secrets_in_env_file(text)).for_each(|(name, value)| masks.add(&name, &value));
        Ok(listed.into_iter().map(|(file, diff)| (file, masks.mask(&diff).into_owned())).collect())
    }

    /// Plans to take the files back to how they stood after `step`; step 0 is the start.
    pub fn plan_undo(&self, run: Run, step: u32, path: Option<&Path>, force: bool) -> Result<Reversal> {
        if run.is_running() {
            return Err(Problem::usage(format_args!("run {} is still under way", run.id)).hint("Stop it first."));
        }
        let plan = match self.snapshots()?.plan_undo(run.id.as_str(), (step > 0).then(|| step + 1), path) {
            Err(xr_snapshot::Error::NoHistory(_)) => None,
            plan => Some(plan.and_then(|plan| if force { plan.forced() } else { Ok(plan) }).map_err(Problem::failure)?),
        };
        let (mut now, mut irreversible, mut changed_files) = (0, Vec::new(), false);
        for record in self.store.records(&LogQuery { run: Some(run.id.clone()), ..LogQuery::default() })? {
            match record.entry {
                Some(Entry::Message { step, .. }) => now = step,
                Some(Entry::Intent { effect: Effect::Grant { .. } | Effect::Fetch { .. }, .. }) => {}
                Some(Entry::Intent { effect, undoable: false, .. })
                    if now > step && !irreversible.contains(&effect.to_string()) =>
                {
                    irreversible.push(effect.to_string());
                }
                Some(Entry::Start(start)) if start.dry_run => break,
                Some(Entry::End(result)) => changed_files = !result.changes.is_empty(),
                None => changed_files = true,
                _ => {}
            }
        }
        if step > now {
            return Err(Problem::usage(format_args!("run {} has steps 0 to {now}", run.id)));
        } else if plan.is_none() && changed_files {
            return Err(Problem::failure(format_args!("the file history of run {} was pruned or forgotten", run.id)));
        }
        Ok(Reversal::new(run, false, plan, irreversible))
    }

    pub fn plan_redo(&self, workspace: &Path) -> Result<Reversal> {
        let history = self.snapshots()?;
        let undo = history.last_undo(workspace).map_err(Problem::failure)?;
        let undo = undo.ok_or_else(|| Problem::usage("there is no undo to take back in this folder"))?;
        let plan = history.plan_redo(&undo).map_err(Problem::failure)?;
        Ok(Reversal::new(self.store.run(&undo.run)?, true, Some(plan), Vec::new()))
    }

    /// Afterwards `reversal` lists what was really done.
    pub fn apply(&self, reversal: &mut Reversal) -> Result<()> {
        let Some(plan) = reversal.plan.take().filter(|plan| !plan.changes.is_empty()) else { return Ok(()) };
        let entry = Entry::Undo { of: reversal.run.clone(), redo: reversal.redo, changes: reversal.changes.clone() };
        let of = self.store.append(Some(&reversal.run), &entry, Durability::Disk)?;
        let applied = plan.apply().map_err(Problem::failure);
        let outcome = Entry::Outcome { of, ok: applied.is_ok(), detail: String::new() };
        self.store.append(Some(&reversal.run), &outcome, Durability::Process)?;
        applied.map(|applied| reversal.describe(&applied.changes, &applied.conflicts))
    }

    /// The runs of the same conversation that came after `run`, newest first.
    pub fn later_runs(&self, run: &Run) -> Result<Vec<Run>> {
        let all = self.store.runs(&RunQuery { workspace: Some(&run.workspace), containing: None, limit: u64::MAX })?;
        Ok(all
            .into_iter()
            .take_while(|later| later.id != run.id)
            .filter(|later| later.conversation == run.conversation)
            .collect())
    }
}
