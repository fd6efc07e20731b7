//! The resident helper: the same executable, started again with a marker argument.

pub mod children;
mod launcher;
pub mod shepherd;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;

use crate::error::During;
#[cfg(target_os = "linux")]
use crate::linux;
use crate::{Access, Tier, seatbelt, wire};

pub const WARDEN: &str = "--sandbox-warden";
const LAUNCHER: &str = "--sandbox-launcher";

/// The first request.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub tier: Tier,
    pub executable: PathBuf,
    /// The workspace, and the folder for the overlay's layers.
    pub overlay: Option<(PathBuf, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Starts a launcher behind the door that comes with the request.
    Launch(Box<Plan>),
    /// A TCP socket in the sandbox's network.
    Socket { ipv6: bool },
    /// The overlay's merged folder.
    View,
}

/// What one launcher's commands may reach.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub tier: Tier,
    pub access: Access,
    pub landlock_abi_cap: Option<u32>,
    /// The ports on loopback that are open although no command listens on them: the proxy's and the forwards.
    /// Each comes with the port on which xr takes the connection.
    pub open_ports: std::collections::BTreeMap<u16, u16>,
}

/// Call this first in `main`, before any thread starts. In a sandbox's helper process it never returns.
pub fn run_if_warden() {
    let role = match std::env::args_os().nth(1) {
        Some(marker) if marker == WARDEN => run,
        Some(marker) if marker == LAUNCHER => launcher::run,
        _ => return,
    };
    block_signals(true);
    let status = i32::from(role().is_err());
    // SAFETY: `_exit` has no preconditions. Forked helpers must not run the exit handlers a second time.
    unsafe { libc::_exit(status) }
}

struct Warden {
    setup: Setup,
    view: Option<OwnedFd>,
    #[cfg(target_os = "linux")]
    supervisor: std::sync::Arc<linux::Supervisor>,
}

fn run() -> io::Result<()> {
    forget_inheritance();
    // Leaving xr's session gives up the terminal, and keeps Ctrl-C from reaching the helpers.
    rustix::process::setsid()?;
    let (channel, fds) = wire::next_caller(io::stdin())?;
    let warden = Warden::set_up(wire::receive(&channel)?, fds);
    wire::reply(&channel, &warden)?;
    let warden = warden?;

    // The door closes when the sandbox ends or xr dies, however it dies.
    while let Ok((channel, fds)) = wire::next_caller(io::stdin()) {
        let outcome = wire::receive(&channel).and_then(|request| warden.serve(request, fds));
        if let (Ok(()), Ok(Some(fd))) = (wire::reply(&channel, &outcome), outcome) {
            let _ = wire::send_fds(&channel, &[fd.as_fd()]);
        }
    }
    // Shepherds end their own trees. Only they can end a container's, or any on macOS, so there they get time to.
    if warden.setup.tier == Tier::Docker || !cfg!(target_os = "linux") {
        let deadline = Instant::now() + Duration::from_secs(10);
        while children::reap(|_, _| ()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    children::end_all(|_, _| ());
    Ok(())
}

impl Warden {
    #[cfg(target_os = "linux")]
    fn set_up(setup: Setup, fds: Vec<OwnedFd>) -> io::Result<Self> {
        let [refusals, listens] = wire::exactly(fds)?;
        match setup.tier {
            Tier::Namespaces => linux::namespaces::enter()?,
            // The supervisor acts for commands, so it must have no more power than they do.
            Tier::Landlock => linux::drop_privileges()?,
            _ => {}
        }
        children::adopt_orphans()?;
        let view =
            setup.overlay.as_ref().map(|(workspace, layers)| linux::namespaces::mount_overlay(workspace, layers));
        Ok(Self { view: view.transpose()?, setup, supervisor: linux::Supervisor::new(refusals, listens) })
    }

    #[cfg(not(target_os = "linux"))]
    fn set_up(setup: Setup, _fds: Vec<OwnedFd>) -> io::Result<Self> {
        Ok(Self { setup, view: None })
    }

    fn serve(&self, request: Request, fds: Vec<OwnedFd>) -> io::Result<Option<OwnedFd>> {
        match request {
            Request::Launch(plan) => self.launch(*plan, fds).map(|()| None),
            Request::Socket { ipv6 } => {
                let socket = if ipv6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() };
                socket?.as_fd().try_clone_to_owned().map(Some)
            }
            Request::View => self.view.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone().map(Some),
        }
    }

    fn launch(&self, plan: Plan, fds: Vec<OwnedFd>) -> io::Result<()> {
        let [door] = wire::exactly(fds)?;
        let (launcher, theirs) = UnixStream::pair()?;
        let mut command = self.launcher_command(&plan)?;
        command.arg(LAUNCHER).stdin(door).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        command.spawn().during("starting the launcher")?;
        drop(command);
        wire::send(&launcher, &plan)?;
        wire::receive::<wire::Reply>(&launcher).during("waiting for the launcher")?.map_err(io::Error::other)?;
        #[cfg(target_os = "linux")]
        if matches!(plan.tier, Tier::Namespaces | Tier::Landlock) {
            let [supervised_calls] = wire::exactly(wire::receive_fds(&launcher)?)?;
            self.supervisor.watch(supervised_calls, plan)?;
        }
        Ok(())
    }

    fn launcher_command(&self, plan: &Plan) -> io::Result<Command> {
        if cfg!(target_os = "linux") {
            // The file at the executable's path may have been replaced since, perhaps by a command.
            return Ok(Command::new("/proc/self/exe"));
        }
        let executable = self.setup.executable.canonicalize()?;
        if plan.tier != Tier::Seatbelt {
            return Ok(Command::new(executable));
        }
        let mut command = Command::new(seatbelt::SANDBOX_EXEC);
        command.arg("-p").arg(seatbelt::profile(plan, &executable)).arg(executable);
        Ok(command)
    }
}

/// Helpers take no signal but a child's exit, so that a command's stray `pkill` leaves them standing.
fn block_signals(blocked: bool) {
    // SAFETY: the set is initialised before it is used, and these calls are safe after a fork.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        if blocked {
            libc::sigfillset(&mut signals);
            libc::sigdelset(&mut signals, libc::SIGCHLD);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut());
    }
}

/// Whatever started xr may have left it a terminal or a file, and an open descriptor passes every sandbox.
/// It may have left signals ignored too, as `nohup` does.
fn forget_inheritance() {
    for signal in (1..32).filter(|&signal| signal != libc::SIGPIPE) {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let names = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let open: Vec<i32> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(fd) };
    }
}
