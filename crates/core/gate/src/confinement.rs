//! A run's sandbox and its snapshot: started in the background, used by every effect, and ended together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use xr_config::Home;
use xr_policy::grant::CommandGrant;
use xr_protocol::{Context, Entry, Event, FileChange, Mode, Problem, Result, RunId};
use xr_sandbox::{Findings, Sandbox, Spec, Tier};
use xr_snapshot::{History, Tracker};
use xr_store::{Durability, Store};

use crate::scope::{Gate, lock, off_thread};
use crate::{Stop, Terms, changes, grants, open_history};

/// Where a run works, and what confines it. Paths hold no links.
#[derive(Clone, Debug)]
pub struct Place {
    pub workspace: PathBuf,
    /// Where relative paths and commands start.
    pub folder: PathBuf,
    pub tier: Tier,
    pub landlock_abi_cap: Option<u32>,
    pub docker_image: Option<String>,
}

impl Place {
    /// Relative to the working folder where that is shorter.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.folder) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            inside => inside.unwrap_or(path).to_string_lossy().into_owned(),
        }
    }
}

/// A workspace's private tmp, home, caches and quarantine. The name is short because sockets are made inside it.
pub fn scratch_folder(home: &Home, workspace: &Path) -> PathBuf {
    home.path.join("work").join(hex::encode(&Sha256::digest(workspace.as_os_str().as_encoded_bytes())[..8]))
}

type Environment = BTreeMap<String, String>;

pub(crate) struct Confinement {
    pub spec: Spec,
    /// The user's environment without the provider keys, for commands that run outside.
    outside_env: Environment,
    pub history: History,
    pub command_grants: Mutex<Vec<CommandGrant>>,
    /// What is read-only because undo cannot keep it, with its size.
    pub frozen: Mutex<Vec<(PathBuf, u64)>>,
    started: OnceCell<Result<Arc<Confined>>>,
    outside: Mutex<Vec<(Environment, Arc<Sandbox>)>>,
    instructions_changed: Mutex<BTreeSet<PathBuf>>,
}

pub(crate) struct Confined {
    pub sandbox: Sandbox,
    /// Absent where nothing can change, and where the workspace is too wide to have a history.
    pub tracker: Mutex<Option<Tracker>>,
}

impl Confined {
    pub fn has_undo(&self) -> bool {
        lock(&self.tracker).is_some()
    }
}

impl Confinement {
    pub fn new(home: &Home, run: &RunId, terms: &Terms) -> Result<Self> {
        let Place { workspace, tier, .. } = &terms.place;
        let executable = std::env::current_exe().cannot("find xr's own program")?;
        let mut spec = Spec::new(*tier, executable, workspace, &home.user, &home.path, scratch_folder(home, workspace));
        spec.overlay = (terms.flags.dry_run && *tier == Tier::Namespaces).then(|| preview_folder(&spec.scratch, run));
        spec.read_only = terms.mode != Mode::Agent || (terms.flags.dry_run && spec.overlay.is_none());
        spec.landlock_abi_cap = terms.place.landlock_abi_cap;
        spec.docker_image = terms.place.docker_image.clone();
        let mut outside_env = home.environment.clone();
        outside_env
            .retain(|_, value| crate::unprotected() || !terms.secrets.iter().any(|(_, secret)| secret == value.trim()));
        // A granted variable may come from the vault. Confined commands see only the granted and the harmless ones.
        spec.env = if *tier == Tier::None {
            outside_env.clone()
        } else {
            terms.secrets.iter().cloned().chain(home.environment.clone()).collect()
        };
        // A dry run reaches nothing that could carry an effect out of its throwaway view.
        let grants = terms.grants.iter().filter_map(|grant| grants::for_sandbox(grant, terms.flags.dry_run));
        grants.for_each(|grant| spec.grant(grant));
        Ok(Self {
            spec,
            outside_env,
            history: terms.history.clone(),
            command_grants: Mutex::new(terms.grants.iter().filter_map(grants::for_commands).collect()),
            frozen: Mutex::default(),
            started: OnceCell::new(),
            outside: Mutex::default(),
            instructions_changed: Mutex::default(),
        })
    }

    /// Where long output is kept for the model to page through.
    pub fn output_folder(&self, run: &RunId) -> PathBuf {
        output_folder(&self.spec.scratch, run)
    }
}

fn preview_folder(scratch: &Path, run: &RunId) -> PathBuf {
    scratch.join(format!("preview-{run}"))
}

fn output_folder(scratch: &Path, run: &RunId) -> PathBuf {
    scratch.join(format!("tmp/xr-output-{run}"))
}

/// Ends the runs whose processes have died, so that their holds become spend and their leftovers go.
pub fn recover(store: &Store, home: &Home) -> Result<()> {
    for run in store.recover()? {
        clear_leftovers(&scratch_folder(home, run.workspace.as_ref()), &run.id);
        // Asking records the dead effect's changes now, so that the user's later ones are not taken for them. If it
        // fails, the next run or undo in that folder does the same, and reports why.
        let _ = open_history(home, &home.settings().unwrap_or_default())?.changes(run.id.as_str(), None, None);
    }
    Ok(())
}

/// Removes what only a live run needs.
fn clear_leftovers(scratch: &Path, run: &RunId) {
    let _ = std::fs::remove_dir_all(output_folder(scratch, run));
    let preview = preview_folder(scratch, run);
    // The kernel leaves an overlay's work folder without any permissions.
    let _ = std::fs::set_permissions(preview.join("work/work"), std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let _ = std::fs::remove_dir_all(preview);
}

impl Gate {
    /// Starts the sandbox and the snapshot now, so that the first effect need not wait for them.
    pub async fn prepare(self: &Arc<Self>) {
        if !self.confinement.started.initialized() {
            let gate = self.clone();
            tokio::spawn(async move { gate.start_confinement().await.is_ok() });
            // Lets it hand its work to other threads before this one waits for the disk.
            tokio::task::yield_now().await;
        }
    }

    pub async fn confined(&self) -> Result<Arc<Confined>, Stop> {
        Ok(self.person.unless_interrupted(self.start_confinement()).await??)
    }

    async fn start_confinement(&self) -> Result<Arc<Confined>> {
        let start = async || {
            let spec = self.confinement.spec.clone();
            let sandbox = Sandbox::start(spec, self.egress.requests.clone()).await.map_err(Problem::failure)?;
            // The walks come second: by now the first request has gone, so a large folder cannot delay it.
            self.secrets.start_discovery(&self.place.workspace).await;
            let roots = changes::roots(&sandbox.access());
            let has_history = !roots.is_empty() && roots.iter().all(|root| root.parent().is_some());
            let tracked = has_history && !self.dry_run && !crate::unprotected();
            let tracker = tracked.then(|| Tracker::start(&self.confinement.history, &roots, self.run.id.as_str()));
            let tracker = Mutex::new(tracker.transpose().map_err(Problem::failure)?);
            Ok(Arc::new(Confined { sandbox, tracker }))
        };
        self.confinement.started.get_or_init(start).await.clone()
    }

    /// Starts the commands that the user has let out. It confines nothing, but still ends their whole trees.
    pub async fn outside(&self, inside: &Sandbox) -> Result<Arc<Sandbox>> {
        let Confinement { spec, outside_env, outside, .. } = &self.confinement;
        // Or a confined command could put a `git` of its own first on the PATH. A later grant can narrow it further.
        let env = inside.access().without_writable_paths(outside_env.clone());
        if let Some((_, started)) = lock(outside).iter().find(|(known, _)| *known == env) {
            return Ok(started.clone());
        }
        let Spec { executable, workspace, home, state, scratch, .. } = spec;
        let spec = Spec { env: env.clone(), ..Spec::new(Tier::None, executable, workspace, home, state, scratch) };
        let started = Arc::new(Sandbox::start(spec, self.egress.requests.clone()).await.map_err(Problem::failure)?);
        lock(outside).push((env, started.clone()));
        Ok(started)
    }

    /// Logs and announces what the planting guard found, and returns a note for the model.
    pub fn report_findings(&self, findings: Findings) -> Result<Option<String>> {
        lock(&self.confinement.instructions_changed).extend(findings.instructions);
        if findings.plants.is_empty() {
            return Ok(None);
        }
        let paths: Vec<_> = findings.plants.iter().map(|plant| self.place.show(&plant.path)).collect();
        let text = format!(
            "Set aside, since git or an agent would run it outside the sandbox: {}. `xr quarantine` reviews it.",
            paths.join(", ")
        );
        self.log(Entry::SetAside { paths }, Durability::Process)?;
        self.tell(Event::warning(&text)).map(|()| Some(text))
    }

    /// Ends every process, and returns what the run changed.
    pub async fn dismantle(&self) -> Result<Vec<FileChange>> {
        let outcome = match self.confinement.started.get_or_init(async || Err(Problem::failure("closed"))).await {
            Ok(confined) => self.end_confinement(confined).await,
            // Whatever needed the sandbox has reported this already.
            Err(_) => Ok(Vec::new()),
        };
        clear_leftovers(&self.confinement.spec.scratch, &self.run.id);
        for path in std::mem::take(&mut *lock(&self.confinement.instructions_changed)) {
            let text = format!("{} changed, and later runs will follow it. Read it first.", self.place.show(&path));
            self.tell(Event::warning(text))?;
        }
        outcome
    }

    async fn end_confinement(&self, confined: &Arc<Confined>) -> Result<Vec<FileChange>> {
        let outside = std::mem::take(&mut *lock(&self.confinement.outside));
        for (_, outside) in outside {
            outside.close().await.map_err(Problem::failure)?;
        }
        let findings = confined.sandbox.close().await;
        let tracker = lock(&confined.tracker).take();
        let finished = off_thread(|| tracker.map(Tracker::finish).transpose()).await?;
        self.report_findings(findings.map_err(Problem::failure)?)?;
        if let Some(layers) = &self.confinement.spec.overlay {
            return self.preview(&confined.sandbox, &layers.join("upper"));
        }
        if finished.map_err(Problem::failure)?.is_none() || !self.seen.had_turn() {
            return Ok(Vec::new());
        }
        let changes = self.confinement.history.changes(self.run.id.as_str(), None, None).map_err(Problem::failure)?;
        Ok(changes::file_changes(&changes, &self.place.workspace))
    }

    /// A file tool's change is not a command's, so the guard does not see it.
    pub fn note_written(&self, path: &Path) {
        if xr_sandbox::is_instructions(&self.place.workspace, path) {
            lock(&self.confinement.instructions_changed).insert(path.to_owned());
        }
    }
}
