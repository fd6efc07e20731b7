//! Running commands, and tending those that go on in the background.

mod capture;
mod jobs;
mod judge;

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use tokio::io::AsyncWriteExt;
use xr_config::Approval;
use xr_policy::grant::{CommandGrant, covers};
use xr_policy::secrets::is_env_file;
use xr_policy::shell::{self, analyse};
use xr_protocol::{Effect, Problem, random};
use xr_sandbox::{Quarantine, Stdin, Tier};

use self::capture::Capture;
use self::jobs::Job;
pub(crate) use self::jobs::Jobs;
use self::judge::Circumstances;
pub use self::judge::{Explanation, explain};
use crate::confinement::Confined;
use crate::files::Disk;
use crate::permit::{Permit, Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::{Fault, Scope};

/// The kernel's limit on one argument is 128 KiB.
const LONGEST_COMMAND: usize = 100_000;
const MOST_JOBS: usize = 32;
const MOST_SPILL_FILES: usize = 32;
/// Long enough for a job to fail at once, or to answer its input.
const MOMENT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// Then the command goes on as a job.
    Awhile(Duration),
    /// Then the command is killed.
    AtMost(Duration),
    /// It is a job from the start, and takes input.
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Running,
}

#[derive(Debug)]
pub struct CommandOutput {
    /// What was written since the last look.
    pub text: String,
    pub ending: Ending,
    /// Set while the command, or something that it started, runs on.
    pub job: Option<u32>,
    /// What xr has to add: what was blocked, set aside or left out.
    pub notes: Vec<String>,
    /// The command sleeps or waits, as a poll does.
    pub waits: bool,
}

impl Scope {
    /// Runs a shell command: confined, unless a grant covers it or `outside` is asked for and approved.
    pub async fn run(&self, command: &str, wait: Wait, outside: bool) -> Result<CommandOutput, Fault> {
        let gate = self.acting()?;
        if command.len() > LONGEST_COMMAND || command.contains('\0') {
            return Err(Fault::failed(
                "A command holds at most 100 kB, and no NUL. Put long text in a file with write.",
            ));
        }
        if gate.jobs.running() >= MOST_JOBS {
            return Err(Fault::failed(format_args!("{MOST_JOBS} jobs are running. Stop one first.")));
        }
        gate.secrets.refuse_markers(command)?;
        let (confined, analysis) = (gate.confined().await?, analyse(command));
        let grants = lock(&gate.confinement.command_grants).clone();
        let quarantine = || Quarantine::open(&gate.confinement.spec.scratch);
        let mut new_remotes = Vec::new();
        if covers(&grants, &analysis) {
            let checked = confined.sandbox.check_plants().await;
            new_remotes = checked.and_then(|()| quarantine()?.new_remotes()).map_err(Problem::failure)?;
        }
        let judgement = Circumstances {
            workspace: &gate.place.workspace,
            folder: &gate.place.folder,
            has_sandbox: gate.place.tier != Tier::None,
            sealed: gate.read_only || gate.dry_run,
            has_undo: confined.has_undo(),
            untrusted: gate.egress.is_untrusted(),
            new_remotes: &new_remotes,
            grants: &grants,
            require_approval: &gate.require_approval,
        }
        .judge(&analysis, outside);
        let inside = judgement.confined;
        let effect = Effect::Command { command: command.to_owned(), confined: inside };
        if gate.only_pretends() && !gate.read_only {
            return Err(gate.pretend(&effect));
        }
        let undoable = inside && gate.can_take_back(&confined);
        let permit = gate
            .permit(Proposal { resolved: command.to_owned(), effect, verdict: judgement.verdict, undoable })
            .await?;

        if judgement.names_new_remotes {
            quarantine().and_then(|quarantine| quarantine.accept_remotes()).map_err(Problem::failure)?;
        }
        let act = async |command| {
            // The proxy cannot tell a running job's connections from the install's.
            let _installing = (!gate.jobs.any_running()).then(|| gate.egress.expect_install(&analysis));
            let job = gate.start(&confined, command, inside, wait).await?;
            let output = gate.attend(&confined, &job, None, wait).await;
            for effect in &analysis.effects {
                if let shell::Effect::Read { path } = effect {
                    gate.secrets.learn(&gate.absolute(&path.text));
                }
            }
            output
        };
        let mut output = gate.perform_in_turn(&confined, permit, act).await?;
        let names = |grant: &&CommandGrant| command.contains(&grant.to_string());
        if let Some(grant) = grants.iter().find(names).filter(|_| inside && output.ending != Ending::Exited(0)) {
            output.notes.push(format!("`{grant}` runs outside the sandbox only as a plain command on its own."));
        }
        output.waits = analysis.waits();
        Ok(output)
    }

    /// Each job's id, whether it still runs, and its command.
    pub fn jobs(&self) -> Vec<(u32, bool, String)> {
        self.gate.jobs.all().into_iter().map(|(id, job)| (id, job.killer.is_running(), job.command.clone())).collect()
    }

    /// A job's new output, after waiting at most `patience` for it to end.
    pub async fn read_job(&self, id: u32, patience: Duration) -> Result<CommandOutput, Fault> {
        let gate = self.acting()?;
        let (confined, job) = (gate.confined().await?, gate.jobs.get(id)?);
        // A shell that has left children behind has ended already, so there is nothing to wait for but time.
        if job.ending().is_some() && job.killer.is_running() {
            gate.person.unless_interrupted(tokio::time::sleep(patience)).await?;
        }
        let output = gate.attend(&confined, &job, Some(id), Wait::Awhile(patience)).await?;
        Ok(CommandOutput { waits: !patience.is_zero(), ..output })
    }

    pub async fn write_to_job(&self, id: u32, text: &str) -> Result<CommandOutput, Fault> {
        let gate = self.acting()?;
        let (confined, job) = (gate.confined().await?, gate.jobs.get(id)?);
        let stdin =
            job.stdin.as_ref().ok_or_else(|| Fault::failed("Only a job started with background takes input."))?;
        gate.secrets.refuse_markers(text)?;
        let undoable = job.confined && gate.can_take_back(&confined);
        let verdict = if !undoable {
            Verdict::ask("what the job does with it cannot be undone", None)
        } else if gate.require_approval.iter().any(|kind| *kind != Approval::Send) {
            Verdict::sensitive("the job may act on it, and security.requireApproval is set")
        } else {
            Verdict::ALLOW
        };
        let effect = Effect::JobInput { job: id, text: text.to_owned() };
        let permit = gate.permit(Proposal { resolved: text.to_owned(), effect, verdict, undoable }).await?;
        let act = async |text: String| {
            let write = async { stdin.lock().await.write_all(text.as_bytes()).await };
            match gate.person.unless_interrupted(tokio::time::timeout(Duration::from_secs(5), write)).await? {
                Ok(Ok(())) => gate.attend(&confined, &job, Some(id), Wait::Not).await,
                _ => Err(Fault::failed("The job is not reading its input.")),
            }
        };
        gate.perform_in_turn(&confined, permit, act).await
    }

    pub async fn stop_job(&self, id: u32) -> Result<CommandOutput, Fault> {
        let gate = self.acting()?;
        let (confined, resolved) = (gate.confined().await?, gate.jobs.get(id)?);
        let effect = Effect::StopJob { job: id };
        let permit = gate.permit(Proposal { resolved, effect, verdict: Verdict::ALLOW, undoable: true }).await?;
        let act = async |job: Arc<Job>| {
            kill(&job).await;
            gate.attend(&confined, &job, Some(id), Wait::Not).await
        };
        gate.perform_in_turn(&confined, permit, act).await
    }
}

impl Gate {
    /// Whether a confined command's changes can be undone, or never reach the real files.
    fn can_take_back(&self, confined: &Confined) -> bool {
        confined.has_undo() || self.read_only || self.dry_run
    }

    async fn perform_in_turn<T, F: Future<Output = Result<CommandOutput, Fault>>>(
        &self,
        confined: &Confined,
        permit: Permit<T>,
        act: impl FnOnce(T) -> F,
    ) -> Result<CommandOutput, Fault> {
        let describe = |output: &CommandOutput| match output.ending {
            Ending::Exited(code) => format!("exit {code}"),
            Ending::Signalled(signal) => format!("signal {signal}"),
            Ending::TimedOut => "timed out".to_owned(),
            Ending::Running => "still running".to_owned(),
        };
        let turn = self.take_turn(confined, &[]).await?;
        let output = self.perform(permit, act, describe).await;
        self.end_turn(confined, turn)?;
        output
    }

    async fn start(&self, confined: &Confined, command: String, inside: bool, wait: Wait) -> Result<Arc<Job>, Fault> {
        let sandbox = if inside || self.place.tier == Tier::None {
            &confined.sandbox
        } else {
            // A background job may have planted a hook since the last command ended.
            confined.sandbox.check_plants().await.map_err(Problem::failure)?;
            &*self.outside(&confined.sandbox).await?
        };
        let stdin = if matches!(wait, Wait::Not) { Stdin::Pipe } else { Stdin::Null };
        let process = sandbox.spawn(&command, &self.place.folder, stdin).await.map_err(|error| match error {
            xr_sandbox::Error::Spawn(_) => Fault::failed(error),
            _ => Problem::failure(error).into(),
        })?;
        let (disk, folder) = (Disk::of(&confined.sandbox), self.confinement.output_folder(&self.run.id));
        let open_spill = move || {
            let handle = disk.open_folder(&folder, true).ok()?;
            if std::fs::read_dir(&folder).ok()?.count() >= MOST_SPILL_FILES {
                return None;
            }
            let name = format!("{}.txt", hex::encode(random::<3>().ok()?));
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = rustix::fs::openat(handle, &name, flags, Mode::from_raw_mode(0o600)).ok()?;
            Some((File::from(file), folder.join(name).to_string_lossy().into_owned()))
        };
        Ok(Job::watch(command, inside, process, Capture::new(Box::new(open_spill))))
    }

    /// Waits on a command, and takes its output. It is listed as a job for as long as any of it runs.
    async fn attend(
        &self,
        confined: &Confined,
        job: &Arc<Job>,
        id: Option<u32>,
        wait: Wait,
    ) -> Result<CommandOutput, Fault> {
        let patience = match wait {
            Wait::Awhile(patience) | Wait::AtMost(patience) => patience,
            Wait::Not => MOMENT,
        };
        // Time that the command spent waiting for the user to allow a host does not count against it.
        let waiting = async {
            while tokio::time::timeout(patience, job.ended()).await.is_err() && self.person.finish_answering().await {}
            self.person.finish_answering().await
        };
        let ended_during_question = match self.person.unless_interrupted(waiting).await {
            Ok(was_asking) => was_asking.then(|| "It ended while the user was being asked about a host.".to_owned()),
            Err(stop) => {
                kill(job).await;
                return Err(stop.into());
            }
        };
        let ending = match (job.ending(), wait) {
            (Some(ending), _) => ending?,
            (None, Wait::AtMost(_)) => {
                kill(job).await;
                Ending::TimedOut
            }
            (None, _) => Ending::Running,
        };
        let runs_on = ending == Ending::Running || job.killer.is_running();
        let (text, spill) = lock(&job.capture).take();
        // A recursive search names each file that it quotes.
        let quoted = text.lines().filter_map(|line| Some(line.split_once(':')?.0)).filter(|path| is_env_file(path));
        quoted.collect::<BTreeSet<_>>().into_iter().for_each(|path| self.secrets.learn(&self.absolute(path)));
        let listed = runs_on.then(|| id.unwrap_or_else(|| self.jobs.add(job.clone())));
        id.filter(|_| !runs_on).into_iter().for_each(|id| self.jobs.remove(id));

        let blocked = job.confined.then(|| confined.sandbox.explain(&text, &self.place.folder)).flatten();
        let blocked = blocked.map(|blocked| format!("{blocked}\nIf the task needs it, ask with request_access."));
        let set_aside = self.report_findings(confined.sandbox.take_findings())?;
        let notes = [spill, blocked, set_aside, ended_during_question].into_iter().flatten().collect();
        Ok(CommandOutput { text, ending, job: listed, notes, waits: false })
    }
}

/// Returns once the whole tree is gone, or after a second if the kernel holds on to some of it.
async fn kill(job: &Job) {
    job.killer.kill();
    let gone = async {
        job.ended().await;
        while job.killer.is_running() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(1), gone).await;
}
