//! xr's side of a sandbox: starts the warden, hands it commands, and ends it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::net::unix::pipe;

use crate::access::Worktrees;
use crate::guard::Guards;
use crate::home::{self, Occasion};
use crate::network::Network;
use crate::warden::shepherd::Job;
use crate::warden::{Plan, Request, Setup, WARDEN};
use crate::wire::Door;
use crate::{
    Access, Blocked, Egress, Error, Exit, Findings, Grant, Killer, Output, Process, Quarantine, Result, Spec, Stdin,
    Tier, blocked, docker, environment, listeners,
};

/// Dropping it ends every command and runs the last check, blocking for that moment. Prefer [`Sandbox::close`].
pub struct Sandbox {
    current: Mutex<Arc<Launcher>>,
    widening: tokio::sync::Mutex<()>,
    network: Network,
    /// One datagram for each thing that the supervisor refused.
    refusals: UnixDatagram,
    view: Option<OwnedFd>,
    warden: Arc<Warden>,
}

/// The launcher for one set of grants.
struct Launcher {
    spec: Spec,
    access: Arc<Access>,
    env: BTreeMap<String, String>,
    door: Door,
}

struct Warden {
    door: Arc<Door>,
    process: Mutex<Child>,
    guards: Arc<Guards>,
}

impl Sandbox {
    /// Enforces `spec.tier` in full, or fails. The tiers `None` and `Docker` never use `egress`.
    pub async fn start(spec: Spec, egress: Egress) -> Result<Self> {
        let tier = spec.tier;
        let unavailable = |cause: String| Error::Unavailable { tier, cause };
        if spec.overlay.is_some() && tier != Tier::Namespaces {
            return Err(unavailable("only the namespaces tier can give a throwaway view of the workspace".into()));
        }
        if let Some(cause) = tier.obstacle(spec.landlock_abi_cap) {
            return Err(unavailable(cause));
        }
        let executable = spec.executable.clone();
        let spawning = tokio::task::spawn_blocking(move || Warden::spawn(&executable));
        let (spec, access, quarantine, recovered) = off_thread(move || {
            // Recovery comes first, because the access list follows the workspace's `.git`.
            let quarantine = Quarantine::open(&spec.scratch)?;
            let recovered = quarantine.recover()?;
            let access = Access::of(&spec)?;
            if tier == Tier::Docker && docker::engine(&spec, &access).is_none() {
                return Err(Error::Unavailable { tier, cause: "neither docker nor podman is on the PATH".into() });
            }
            home::furnish(&spec, &access, Occasion::Start)?;
            Ok((spec, access, quarantine, recovered))
        })
        .await?;

        let (door, process) = spawning.await.map_err(|error| Error::Helper(error.into()))??;
        let guards = Guards::new(quarantine, recovered);
        let warden = Arc::new(Warden { door: Arc::new(door), process: process.into(), guards });
        let (refusals, their_refusals) = datagrams().map_err(Error::Helper)?;
        let (listens, their_listens) = datagrams().map_err(Error::Helper)?;
        let overlay = spec.overlay.clone().map(|layers| (access.workspace.clone(), layers));
        let setup = Setup { tier, executable: spec.executable.clone(), overlay };
        let (reply, _) = warden.door.call(&setup, vec![their_refusals, their_listens]).await.map_err(|error| {
            unavailable(format!("{} did not answer as its helper ({error})", spec.executable.display()))
        })?;
        reply.map_err(unavailable)?;

        let warden_id = lock(&warden.process).id();
        let network = Network::start(&spec, egress, &warden.door, warden_id, listens).await?;
        let view = match spec.overlay {
            Some(_) => Some(warden.door.fetch(&Request::View).await.map_err(Error::Helper)?),
            None => None,
        };
        let current = Mutex::new(warden.launch(spec, access, &network).await?);
        Ok(Self { current, widening: tokio::sync::Mutex::default(), network, refusals, view, warden })
    }

    pub fn tier(&self) -> Tier {
        self.launcher().spec.tier
    }

    /// What commands may reach now. xr's file tools obey the same list.
    pub fn access(&self) -> Arc<Access> {
        self.launcher().access.clone()
    }

    /// With an overlay, the workspace as commands see it.
    pub fn view(&self) -> Option<BorrowedFd<'_>> {
        self.view.as_ref().map(AsFd::as_fd)
    }

    /// Gives later commands more. Running ones go on with what they had.
    pub async fn widen(&self, grants: impl IntoIterator<Item = Grant>) -> Result<()> {
        let _one_at_a_time = self.widening.lock().await;
        let mut spec = self.launcher().spec.clone();
        grants.into_iter().for_each(|grant| spec.grant(grant));
        self.check_plants().await?;
        let (access, spec) = off_thread(move || {
            let access = Access::of(&spec)?;
            home::furnish(&spec, &access, Occasion::Widening)?;
            Ok((access, spec))
        })
        .await?;
        self.relaunch(spec, access).await
    }

    /// The user can add or move a worktree during the run, and git must not take that one for deleted either.
    async fn follow_worktrees(&self) -> Result<()> {
        if !self.launcher().access.worktrees.have_changed() {
            return Ok(());
        }
        let _one_at_a_time = self.widening.lock().await;
        self.check_plants().await?;
        let launcher = self.launcher();
        let mut access = Access::clone(&launcher.access);
        access.worktrees = Worktrees::of(&access);
        self.relaunch(launcher.spec.clone(), access).await
    }

    async fn relaunch(&self, spec: Spec, access: Access) -> Result<()> {
        let launcher = self.warden.launch(spec, access, &self.network).await?;
        *lock(&self.current) = launcher;
        Ok(())
    }

    /// Runs `bash -c command`, in a session of its own with no terminal. A relative `cwd` starts at the workspace.
    pub async fn spawn(&self, command: &str, cwd: &Path, stdin: Stdin) -> Result<Process> {
        self.follow_worktrees().await?;
        let launcher = self.launcher();
        let start = async {
            let job = launcher.job(command, cwd).map_err(Error::Helper)?;
            let (output, their_output) = io::pipe().map_err(Error::Helper)?;
            let mut fds = vec![their_output.into()];
            let mut input = None;
            if stdin == Stdin::Pipe {
                let (theirs, ours) = io::pipe().map_err(Error::Helper)?;
                fds.push(theirs.into());
                input = Some(pipe::Sender::from_owned_fd(ours.into()).map_err(Error::Helper)?);
            }
            let output = pipe::Receiver::from_owned_fd(output.into()).map_err(Error::Helper)?;
            let (reply, shepherd) = launcher.door.call(&job, fds).await.map_err(Error::Helper)?;
            reply.map_err(Error::Spawn)?;
            Ok((Killer::new(shepherd), (Output(output), input)))
        };
        let (killer, (output, stdin)) = self.warden.guards.admit(start).await?;
        Ok(Process { output, stdin, exit: Exit::new(killer, self.warden.guards.clone()) })
    }

    /// The connections, sockets, signals and changes of attributes that were refused since the last call.
    pub fn take_blocked(&self) -> Vec<Blocked> {
        let mut message = [0; 8192];
        let mut all = self.network.take_blocked();
        while let Ok(length @ 1..) = self.refusals.recv(&mut message) {
            all.extend(serde_json::from_slice(&message[..length]).ok());
        }
        let host_serves = |port| listeners::tcp("self").is_ok_and(|all| all.iter().any(|server| server.port() == port));
        let mut seen = std::collections::HashSet::new();
        all.retain(|blocked| match *blocked {
            Blocked::LocalPort(port) => seen.insert(port) && !self.network.publishes(port) && host_serves(port),
            _ => true,
        });
        blocked::distinct(all)
    }

    /// A note for the model on any command, failed or not: [`take_blocked`](Self::take_blocked), and the refused
    /// paths that the output names.
    pub fn explain(&self, output: &str, cwd: &Path) -> Option<String> {
        let launcher = self.launcher();
        if launcher.spec.tier == Tier::None {
            return None;
        }
        let inferred = blocked::infer(output, &launcher.access.workspace.join(cwd), &launcher.access);
        let all = blocked::distinct(self.take_blocked().into_iter().chain(inferred));
        let lines: String = all.iter().map(|blocked| format!("\n- {blocked}")).collect();
        (!all.is_empty()).then(|| format!("Blocked by the sandbox:{lines}"))
    }

    /// Sets aside what background jobs have planted so far. Every `spawn` and `wait` does this by itself; call it
    /// before running anything unconfined.
    pub async fn check_plants(&self) -> Result<()> {
        self.warden.guards.check().await
    }

    /// Whether git or an agent would run the file at `path`. Unlike [`Access::reach`], this also knows the files that
    /// a config names, which need not exist yet.
    pub async fn is_guarded(&self, path: &Path) -> Result<bool> {
        self.warden.guards.covers(path.to_owned()).await
    }

    /// Ends the connections that commands have open, so that each must be allowed afresh.
    pub fn cut_connections(&self) {
        self.network.cut_connections();
    }

    /// What recovery and the checks have found since the last call.
    pub fn take_findings(&self) -> Findings {
        self.warden.guards.take_findings()
    }

    /// Ends every process, runs the last check, and returns the findings that were not yet taken.
    pub async fn close(&self) -> Result<Findings> {
        let warden = self.warden.clone();
        off_thread(move || warden.end().map(|()| warden.guards.take_findings())).await
    }

    fn launcher(&self) -> Arc<Launcher> {
        lock(&self.current).clone()
    }
}

impl Launcher {
    fn job(&self, command: &str, cwd: &Path) -> io::Result<Job> {
        let cwd = self.access.workspace.join(cwd);
        if self.spec.tier == Tier::Docker {
            return docker::job(&self.spec, &self.access, &self.env, command, cwd);
        }
        let shells = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];
        let shell = shells.into_iter().find(|shell| Path::new(shell).exists()).unwrap_or("/bin/sh");
        Ok(Job { argv: [shell, "-c", command].map(String::from).into(), cwd, env: self.env.clone(), on_kill: None })
    }
}

impl Warden {
    /// The process waits for its set-up, and exits if the door closes first.
    fn spawn(executable: &Path) -> Result<(Door, Child)> {
        let (door, theirs) = Door::new().map_err(Error::Helper)?;
        // When xr works on its own source, a command can replace the file that xr was started from.
        let is_self = cfg!(target_os = "linux") && is_own_executable(executable);
        let mut command = Command::new(if is_self { Path::new("/proc/self/exe") } else { executable });
        command.arg(WARDEN).env_clear().current_dir("/").stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().map_err(|error| Error::Spawn(format!("{}: {error}", executable.display())))?;
        Ok((door, process))
    }

    async fn launch(&self, spec: Spec, access: Access, network: &Network) -> Result<Arc<Launcher>> {
        let tier = spec.tier;
        let open_ports = network.open(&spec.forwards).await?;
        let plan = Plan { tier, access: access.clone(), landlock_abi_cap: spec.landlock_abi_cap, open_ports };
        let (door, theirs) = Door::new().map_err(Error::Helper)?;
        let (reply, _) = self.door.call(&Request::Launch(Box::new(plan)), vec![theirs]).await.map_err(Error::Helper)?;
        reply.map_err(|cause| Error::Unavailable { tier, cause })?;
        // Under an overlay, nothing reaches the real workspace.
        if tier != Tier::None && spec.overlay.is_none() {
            self.guards.cover(&access);
        }
        let env = environment::for_commands(&spec, &access, network.proxy_url());
        Ok(Arc::new(Launcher { spec, access: Arc::new(access), env, door }))
    }

    fn end(&self) -> Result<()> {
        self.guards.kill_commands();
        self.door.close();
        lock(&self.process).wait().map_err(Error::Helper)?;
        self.guards.check_now()
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        // A failed check leaves its marker, so the next start repeats it.
        let _ = self.end();
    }
}

fn is_own_executable(path: &Path) -> bool {
    let undeleted = |path: &Path| path.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    std::env::current_exe().is_ok_and(|own| undeleted(&own) == undeleted(path))
}

/// Neither end blocks: a full queue drops a report instead of stalling the supervisor.
fn datagrams() -> io::Result<(UnixDatagram, OwnedFd)> {
    let (ours, theirs) = UnixDatagram::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    Ok((ours, theirs.into()))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Helper(error.into()))?
}
