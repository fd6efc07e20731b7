//! Confines itself once, then forks a shepherd for each command, so that a command pays for no set-up.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::{Plan, shepherd};
use crate::wire;

/// Stdin is the door that xr knocks on, and stdout leads to the warden.
pub fn run() -> io::Result<()> {
    let warden = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: both are this process's own standard descriptors; stderr is the null device.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    let plan: Plan = wire::receive(&warden)?;
    let confined = confine(&plan);
    wire::reply(&warden, &confined)?;
    // A command that held this descriptor could answer its own calls, so it is closed before any is started.
    if let Some(supervised_calls) = confined? {
        wire::send_fds(&warden, &[supervised_calls.as_fd()])?;
    }
    drop(warden);

    // SAFETY: ignoring a signal installs no code. It makes the kernel reap the shepherds.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    loop {
        // One shepherd is always waiting at the door, so that a command does not wait for this fork.
        let (mut taken, waiting) = io::pipe()?;
        // SAFETY: this process has one thread.
        match unsafe { libc::fork() } {
            0 => {
                drop(taken);
                return shepherd::run(waiting);
            }
            ..0 => std::thread::sleep(Duration::from_millis(50)),
            _ => {
                drop(waiting);
                let _ = taken.read(&mut [0]);
                if wire::has_hung_up(io::stdin()) {
                    break;
                }
            }
        }
    }
    // The supervisor tells helpers from commands by their depth, so stay until the last shepherd has gone.
    while !matches!(rustix::process::wait(rustix::process::WaitOptions::empty()), Err(rustix::io::Errno::CHILD)) {}
    Ok(())
}

/// Seatbelt has confined this process already, and Docker confines each command by itself.
fn confine(plan: &Plan) -> io::Result<Option<OwnedFd>> {
    match plan.tier {
        #[cfg(target_os = "linux")]
        crate::Tier::Namespaces | crate::Tier::Landlock => crate::linux::confine(plan).map(Some),
        _ => Ok(None),
    }
}
