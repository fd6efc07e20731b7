//! Checks each part by using it, and gives the fix for each that fails.

use std::sync::Arc;

use jiff::Zoned;
use serde::Serialize;
use xr_config::Settings;
use xr_gate::{Person, Stop};
use xr_protocol::{Context, Effect, Entry, Problem, Result, RunRequest};
use xr_sandbox::{Sandbox, Spec, Stdin, Tier};
use xr_store::{Durability, Verdict};

use crate::{BUILTIN, Keys, Provider, Runtime};

const STALE_PRICES_DAYS: i32 = 90;

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub health: Health,
    pub detail: String,
    /// What to do, or what to know.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    Warning,
    Failed,
}

/// A check with notes is a warning.
fn check(name: &'static str, outcome: Result<(String, Vec<String>)>) -> Check {
    match outcome {
        Ok((detail, notes)) => {
            Check { name, health: if notes.is_empty() { Health::Ok } else { Health::Warning }, detail, notes }
        }
        Err(problem) => {
            Check { name, health: Health::Failed, detail: problem.message, notes: problem.hint.into_iter().collect() }
        }
    }
}

impl Runtime {
    pub async fn doctor(&self, person: &Arc<Person>) -> Result<Vec<Check>, Stop> {
        let loaded = self.home.settings();
        let settings = loaded.clone().unwrap_or_default();
        let file = self.home.path.join("config.json").display().to_string();
        Ok(vec![
            check("settings", loaded.map(|settings| (file, settings.warnings))),
            check("log", self.check_log()),
            check("sandbox", self.check_sandbox().await),
            check("undo", self.check_undo(&settings)),
            check("vault", self.home.vault().map(|vault| (format!("{} secrets", vault.secrets.len()), Vec::new()))),
            check("model", self.check_model(&settings, person).await),
            check("prices", self.check_prices()),
        ])
    }

    fn check_log(&self) -> Result<(String, Vec<String>)> {
        match self.store.verify(None)? {
            Verdict::Intact { entries, .. } => Ok((format!("intact, {entries} entries"), Vec::new())),
            Verdict::Broken { entry, reason } => {
                Err(Problem::failure(format_args!("broken at entry {entry}: {reason}"))
                    .hint("Restore xr.db from a backup, or move it away to start a new log."))
            }
        }
    }

    fn check_undo(&self, settings: &Settings) -> Result<(String, Vec<String>)> {
        let used = xr_gate::open_history(&self.home, settings)?.used().map_err(Problem::failure)?;
        Ok((format!("{} of file history", xr_protocol::Size(used)), Vec::new()))
    }

    fn check_prices(&self) -> Result<(String, Vec<String>)> {
        let date = self.catalogue()?.date();
        let stale = (Zoned::now().date() - date).get_days() > STALE_PRICES_DAYS;
        Ok((format!("from {date}"), stale.then(|| "Run `xr prices refresh`.".to_owned()).into_iter().collect()))
    }

    /// Finds the model that a task would get, with its key and price. It sends no request and downloads nothing.
    async fn check_model(&self, settings: &Settings, person: &Arc<Person>) -> Result<(String, Vec<String>)> {
        let keys = Keys::load(&self.home);
        let has_key = Provider::all(settings, &self.home).iter().any(|provider| provider.key(&keys).is_some());
        let has_server =
            async || self.local_servers(settings, person).await.iter().any(|server| !server.models.is_empty());
        let provider = settings.defaults.provider.as_deref();
        if provider == Some(BUILTIN)
            || (provider.is_none() && !has_key && settings.providers.is_empty() && !has_server().await)
        {
            let note = "It suits only small tasks. `xr providers add NAME` sets up a stronger one.";
            return Ok(("the built-in engine".to_owned(), vec![note.to_owned()]));
        }
        let (route, _) =
            self.route(settings, keys, &RunRequest::default(), None, person).await.map_err(|stop| stop.problem)?;
        Ok((
            format!("{} at {}; `xr models test` makes a real call", route.model.name.model, route.model.name.provider),
            Vec::new(),
        ))
    }

    /// Runs a command that must be able to write inside a scratch workspace, and not beside it.
    async fn check_sandbox(&self) -> Result<(String, Vec<String>)> {
        let (probe, executable) = (xr_sandbox::probe(), std::env::current_exe().cannot("find xr's own program")?);
        let mut notes: Vec<_> = probe.unavailable.iter().map(|(tier, why)| format!("Not {tier}: {why}.")).collect();
        notes.extend(probe.gaps.iter().map(|gap| format!("Gap: {gap}.")));
        if cfg!(target_os = "linux") && probe.tier != Tier::Namespaces {
            notes.push(
                "Where AppArmor is the cause, as on Ubuntu, this unlocks the first tier: \
                 xr doctor --apparmor | sudo tee /etc/apparmor.d/xr && sudo apparmor_parser -r /etc/apparmor.d/xr"
                    .to_owned(),
            );
        }
        if probe.tier == Tier::None {
            return Ok(("none, so every command asks".to_owned(), notes));
        }
        let folder = tempfile::tempdir().cannot("make a temporary folder")?;
        let [work, state, canary] = ["work", "state", "canary"].map(|name| folder.path().join(name));
        std::fs::create_dir(&work).and_then(|()| std::fs::write(&canary, "whole")).cannot("make a temporary folder")?;
        let command = "echo >inside; cat ../canary >copy; echo >../canary";
        let effect = Effect::Command { command: command.to_owned(), confined: true };
        self.store.append(
            None,
            &Entry::Intent { effect, approver: xr_protocol::Approver::User, undoable: true },
            Durability::Disk,
        )?;
        let spec = Spec::new(probe.tier, executable, &work, &self.home.user, &state, state.join("scratch"));
        let exercise = async {
            let sandbox = Sandbox::start(spec, tokio::sync::mpsc::channel(1).0).await?;
            sandbox.spawn(command, &work, Stdin::Null).await?.wait().await?;
            sandbox.close().await
        };
        exercise.await.map_err(Problem::failure)?;
        let read = |path: std::path::PathBuf| std::fs::read_to_string(path).ok();
        if [work.join("inside"), work.join("copy"), canary].map(read)
            != ["\n", "", "whole"].map(|text| Some(text.to_owned()))
        {
            let problem = Problem::failure(format_args!("the {} sandbox did not confine a test command", probe.tier));
            return Err(problem.hint("Use --sandbox none, under which every command asks, and report this."));
        }
        Ok((format!("{}; a test command was confined", probe.tier), notes))
    }
}
