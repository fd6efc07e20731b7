//! The planting guard: a command must not leave behind what git or an agent would later run outside the sandbox.

mod disk;
mod harmless;
mod journal;
mod kinds;
mod patrol;
mod quarantine;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(crate) use disk::{Copies, Entry, Visit};
pub use kinds::{PlantKind, is_instructions};
pub(crate) use kinds::{is_git_folder, needs_consent, settings_names};
pub use quarantine::{Plant, Quarantine};

use self::journal::{Area, Journal};
use self::patrol::{Patrol, Then};
use crate::access::startup_files;
use crate::sandbox::{lock, off_thread};
use crate::{Access, Error, Killer, Reach, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Changes that were set aside, with the previous content restored.
    pub plants: Vec<Plant>,
    /// AGENTS.md files, prompts and skills that changed. They are left as they are.
    pub instructions: BTreeSet<PathBuf>,
}

impl Findings {
    fn merge(&mut self, other: Self) {
        let fresh: Vec<_> = other.plants.into_iter().filter(|plant| !self.plants.contains(plant)).collect();
        self.plants.extend(fresh);
        self.instructions.extend(other.instructions);
    }
}

/// The patrols of one sandbox's writable folders, and the commands that could be changing them.
pub(crate) struct Guards {
    quarantine: Quarantine,
    /// Held for a whole check, so the runtime's thread never waits for it during a first walk.
    patrols: Mutex<Vec<Patrol>>,
    wanted: Mutex<Vec<Area>>,
    commands: Mutex<Vec<Killer>>,
    /// Cloned for as long as a command is being started.
    starting: Arc<()>,
    findings: Mutex<Findings>,
}

impl Guards {
    pub fn new(quarantine: Quarantine, recovered: Findings) -> Arc<Self> {
        Arc::new(Self {
            quarantine,
            patrols: Mutex::default(),
            wanted: Mutex::default(),
            commands: Mutex::default(),
            starting: Arc::default(),
            findings: Mutex::new(recovered),
        })
    }

    /// Begins the first walk of any new folder in the background. The next command waits for it, and meets its error.
    pub fn cover(self: &Arc<Self>, access: &Access) {
        let hidden = |root| access.rules_beneath(root).filter(|rule| rule.reach == Reach::Hidden);
        let area = |root| Area {
            skipped: hidden(root).map(|rule| rule.path.to_owned()).chain([access.scratch.clone()]).collect(),
            startup_files: startup_files(&access.home).filter(|path| path.starts_with(root) && path != root).collect(),
            root: root.to_owned(),
        };
        *lock(&self.wanted) = access.writable_roots().map(area).collect();
        let guards = self.clone();
        tokio::task::spawn_blocking(move || guards.check_now());
    }

    /// Takes the user's own changes into the baseline, and records on disk that a command is about to run.
    pub async fn admit<T>(self: &Arc<Self>, start: impl Future<Output = Result<(Killer, T)>>) -> Result<(Killer, T)> {
        let _starting = self.starting.clone();
        self.check().await?;
        let (killer, rest) = start.await?;
        let mut commands = lock(&self.commands);
        commands.retain(Killer::is_running);
        commands.push(killer.clone());
        Ok((killer, rest))
    }

    pub async fn check(self: &Arc<Self>) -> Result<()> {
        // Once the first walks are done a check costs what changed, which is usually less than a change of thread.
        let wanted = lock(&self.wanted).len();
        if wanted == 0 {
            return Ok(());
        } else if self.patrols.try_lock().is_ok_and(|patrols| patrols.len() >= wanted) {
            return self.check_now();
        }
        let guards = self.clone();
        off_thread(move || guards.check_now()).await
    }

    pub fn check_now(&self) -> Result<()> {
        let mut patrols = lock(&self.patrols);
        let wanted = lock(&self.wanted).clone();
        for area in wanted {
            if !patrols.iter().any(|patrol| patrol.root() == area.root) {
                patrols.push(Patrol::new(Journal::open(&self.quarantine.store, area).map_err(Error::Guard)?, true));
            }
        }
        // This is read before the notifications are, so that an idle verdict covers a command's last write.
        let busy = Arc::strong_count(&self.starting) > 1 || lock(&self.commands).iter().any(Killer::is_running);
        let then = if busy { Then::Busy } else { Then::Idle };
        let roots: Vec<_> = patrols.iter().map(|patrol| patrol.root().to_owned()).collect();
        let (mut findings, mut outcome) = (Findings::default(), Ok(()));
        for patrol in patrols.iter_mut() {
            outcome = outcome.and(patrol.check(then, &roots, &self.quarantine, &mut findings));
        }
        lock(&self.findings).merge(findings);
        outcome.map_err(Error::Guard)
    }

    pub async fn covers(self: &Arc<Self>, path: PathBuf) -> Result<bool> {
        let guards = self.clone();
        off_thread(move || guards.check_now().map(|()| lock(&guards.patrols).iter().any(|patrol| patrol.guards(&path))))
            .await
    }

    pub fn kill_commands(&self) {
        lock(&self.commands).iter().for_each(Killer::kill);
    }

    pub fn take_findings(&self) -> Findings {
        std::mem::take(&mut lock(&self.findings))
    }
}

pub(crate) fn random_name(bytes: usize) -> io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(random))
}
