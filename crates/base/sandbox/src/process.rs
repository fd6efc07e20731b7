//! xr's handles on one running command.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::Pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

use crate::guard::Guards;
use crate::warden::shepherd::Ending;
use crate::{Error, Result, wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdin {
    Null,
    Pipe,
}

/// A running command. The fields can be borrowed or moved apart, to read and wait at once.
///
/// Dropping it ends nothing: the command runs until it is killed or the sandbox ends.
pub struct Process {
    pub output: Output,
    pub stdin: Option<pipe::Sender>,
    pub exit: Exit,
}

impl Process {
    /// See [`Exit::wait`]. A command that fills the pipe blocks until `output` is read.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.exit.wait().await
    }

    pub fn killer(&self) -> Killer {
        self.exit.killer.clone()
    }
}

/// Stdout and stderr, merged in the order written. It ends when the last background child closes it.
pub struct Output(pub(crate) pipe::Receiver);

impl Output {
    /// Whatever is in the pipe now, without waiting. After `wait`, this is the rest of what the shell wrote.
    pub fn take_buffered(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.0)? as usize];
        if !bytes.is_empty() {
            let length = rustix::io::read(&self.0, &mut bytes)?;
            bytes.truncate(length);
        }
        Ok(bytes)
    }
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

pub struct Exit {
    killer: Killer,
    guards: Arc<Guards>,
    status: Option<ExitStatus>,
}

impl Exit {
    pub(crate) fn new(killer: Killer, guards: Arc<Guards>) -> Self {
        Self { killer, guards, status: None }
    }

    /// Resolves once the shell has exited and what it planted is set aside, even if background children remain.
    /// It is safe to cancel and to call again.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        let status = match self.status {
            Some(status) => status,
            None => *self.status.insert(self.killer.ending().await.map_err(Error::Helper)?),
        };
        self.guards.check().await?;
        Ok(status)
    }
}

/// Ends one command's whole tree, daemons included.
#[derive(Clone)]
pub struct Killer(Arc<Tree>);

struct Tree {
    shepherd: UnixStream,
    ended: AtomicBool,
}

impl Killer {
    pub(crate) fn new(shepherd: UnixStream) -> Self {
        Self(Arc::new(Tree { shepherd, ended: AtomicBool::new(false) }))
    }

    /// Returns at once. A `wait` that is still pending resolves when the whole tree is gone.
    pub fn kill(&self) {
        let _ = rustix::net::shutdown(&self.0.shepherd, rustix::net::Shutdown::Write);
    }

    /// Whether the command, or anything that it left in the background, is still running.
    pub fn is_running(&self) -> bool {
        !self.0.ended.load(Ordering::Acquire) && !wire::has_hung_up(&self.0.shepherd)
    }

    async fn ending(&self) -> io::Result<ExitStatus> {
        let mut bytes = [0; Ending::SIZE];
        loop {
            self.0.shepherd.readable().await?;
            match self.0.shepherd.try_read(&mut bytes) {
                Ok(Ending::SIZE) => break,
                // The sandbox ended, and took the shepherd with it.
                Ok(_) => return Ok(ExitStatus::from_raw(libc::SIGKILL)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        let ending = Ending::from_bytes(bytes);
        self.0.ended.store(ending.tree_ended, Ordering::Release);
        Ok(ExitStatus::from_raw(ending.status))
    }
}
