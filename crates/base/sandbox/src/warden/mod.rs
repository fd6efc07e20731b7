//! The resident helper: the same executable, started again with a marker argument.

pub mod children;
mod launcher;
pub mod shepherd;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::{Access, Tier, wire};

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
    pub open_ports: Vec<u16>,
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

fn run() -> io::Result<()> {
    close_inherited_descriptors();
    // Leaving xr's session gives up the terminal, and keeps Ctrl-C from reaching the helpers.
    rustix::process::setsid()?;
    let (channel, _fds) = wire::next_caller(io::stdin())?;
    let setup: Setup = wire::receive(&channel)?;
    let adopted = children::adopt_orphans();
    wire::reply(&channel, &adopted)?;
    adopted?;

    // The door closes when the sandbox ends or xr dies, however it dies.
    while let Ok((channel, fds)) = wire::next_caller(io::stdin()) {
        let Ok(request) = wire::receive(&channel) else { continue };
        let _ = match request {
            Request::Launch(plan) => wire::reply(&channel, &launch(&setup, &plan, fds)),
            _ => Ok(()),
        };
    }
    // Shepherds end their own trees. Only they can end a container's, or any on macOS, so there they get time to.
    if setup.tier == Tier::Docker || !cfg!(target_os = "linux") {
        let deadline = Instant::now() + Duration::from_secs(10);
        while children::reap(|_, _| ()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    children::end_all(|_, _| ());
    Ok(())
}

fn launch(setup: &Setup, plan: &Plan, fds: Vec<OwnedFd>) -> io::Result<UnixStream> {
    let [door] = wire::exactly(fds)?;
    let (launcher, theirs) = UnixStream::pair()?;
    // The file at the executable's path may have been replaced since, perhaps by a command.
    let mut command =
        Command::new(if cfg!(target_os = "linux") { "/proc/self/exe".as_ref() } else { &*setup.executable });
    command.arg(LAUNCHER).stdin(door).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
    command.spawn().during("starting the launcher")?;
    drop(command);
    wire::send(&launcher, plan)?;
    wire::receive::<wire::Reply>(&launcher).during("waiting for the launcher")?.map_err(io::Error::other)?;
    Ok(launcher)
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
fn close_inherited_descriptors() {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let names = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let open: Vec<i32> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(fd) };
    }
}
