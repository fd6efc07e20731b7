//! The parent of one command. It reports the shell's exit, and ends the whole tree when xr hangs up.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitStatus};
use serde::{Deserialize, Serialize};

use super::children;
use crate::error::During;
use crate::wire;

/// Comes with the write end of the output pipe and, if there is input, the read end of another.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Run on a kill, for a command whose processes are not descendants: a container's.
    pub on_kill: Option<Vec<String>>,
}

/// Sent in one small write, so that a cancelled read never takes half of it.
pub struct Ending {
    pub status: i32,
    pub tree_ended: bool,
}

impl Ending {
    pub const SIZE: usize = 5;

    fn to_bytes(&self) -> [u8; Self::SIZE] {
        let [a, b, c, d] = self.status.to_be_bytes();
        [a, b, c, d, self.tree_ended.into()]
    }

    pub fn from_bytes([a, b, c, d, tree_ended]: [u8; Self::SIZE]) -> Self {
        Self { status: i32::from_be_bytes([a, b, c, d]), tree_ended: tree_ended != 0 }
    }
}

/// Closing `waiting` tells the launcher to fork the next shepherd.
pub fn run(waiting: io::PipeWriter) -> io::Result<()> {
    children::adopt_orphans()?;
    let mut exits = child_exits()?;
    let (channel, fds) = wire::next_caller(io::stdin())?;
    // SAFETY: both are this process's own. It must not hold the door open for a launcher that has died.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDIN_FILENO) };
    let job: Job = wire::receive(&channel)?;
    let started = start(&job, fds);
    drop(waiting);
    // If xr has gone, the loop below sees the hang-up and ends the command.
    let _ = wire::reply(&channel, &started);
    let shell = started?;

    // Where orphans cannot be adopted, the shell's process group stands in for its tree, and has to be polled.
    let adopts = cfg!(target_os = "linux");
    let group_remains = || !adopts && rustix::process::test_kill_process_group(shell).is_ok();
    let interval = (!adopts).then_some(Timespec { tv_sec: 0, tv_nsec: 200_000_000 });
    loop {
        let mut ready = [PollFd::new(&channel, PollFlags::IN), PollFd::new(&exits, PollFlags::IN)];
        let _ = rustix::event::poll(&mut ready, interval.as_ref());
        let hung_up = !ready[0].revents().is_empty();
        let _ = exits.read(&mut [0; 64]);

        let mut status = None;
        let mut note = |pid: Pid, exit: WaitStatus| status = status.or((pid == shell).then_some(exit.as_raw()));
        if hung_up {
            if let Some(argv) = &job.on_kill {
                let _ = command(argv, &job).and_then(|mut command| command.stdin(Stdio::null()).status());
            }
            if group_remains() {
                let _ = rustix::process::kill_process_group(shell, rustix::process::Signal::KILL);
            }
            children::end_all(&mut note);
        }
        let tree_ended = hung_up || !(children::reap(&mut note) || group_remains());
        if let Some(status) = status {
            let _ = (&channel).write_all(&Ending { status, tree_ended }.to_bytes());
        }
        if tree_ended {
            return Ok(());
        }
    }
}

fn command(argv: &[String], job: &Job) -> io::Result<Command> {
    let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&job.env);
    Ok(command)
}

fn start(job: &Job, fds: Vec<OwnedFd>) -> io::Result<Pid> {
    let mut fds = fds.into_iter();
    let output = fds.next().ok_or(io::ErrorKind::InvalidInput)?;
    std::env::set_current_dir(&job.cwd).during(format_args!("entering {}", job.cwd.display()))?;
    let mut command = command(&job.argv, job)?;
    command.stdin(fds.next().map_or_else(Stdio::null, Stdio::from)).stderr(output.try_clone()?).stdout(output);
    // SAFETY: this process has one thread, and both calls are safe after a fork in any case.
    unsafe {
        command.pre_exec(|| {
            super::block_signals(false);
            Ok(rustix::process::setsid().map(drop)?)
        })
    };
    Ok(Pid::from_child(&command.spawn().during(format_args!("running {}", job.argv[0]))?))
}

/// A socket that becomes readable whenever a child exits.
fn child_exits() -> io::Result<UnixStream> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn on_exit(_: libc::c_int) {
        // SAFETY: `write` may be called in a signal handler, and the descriptor is never closed.
        unsafe { libc::write(WRITER.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    writer.set_nonblocking(true)?;
    WRITER.store(writer.as_raw_fd(), Ordering::Relaxed);
    std::mem::forget(writer);
    // SAFETY: the handler makes only that one call.
    unsafe { libc::signal(libc::SIGCHLD, on_exit as *const () as libc::sighandler_t) };
    Ok(reader)
}
