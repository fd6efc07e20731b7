//! Commands that are running, or whose output is still unread.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use xr_protocol::{Problem, Result};
use xr_sandbox::{Exit, Killer, Output, Process};

use super::Ending;
use super::capture::Capture;
use crate::Fault;
use crate::scope::lock;

#[derive(Default)]
pub(crate) struct Jobs {
    listed: Mutex<BTreeMap<u32, Arc<Job>>>,
    last_id: AtomicU32,
}

pub(crate) struct Job {
    pub command: String,
    pub confined: bool,
    pub killer: Killer,
    pub stdin: Option<tokio::sync::Mutex<pipe::Sender>>,
    pub capture: Arc<Mutex<Capture>>,
    ending: watch::Receiver<Option<Result<Ending>>>,
}

impl Jobs {
    pub fn add(&self, job: Arc<Job>) -> u32 {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&self.listed).insert(id, job);
        id
    }

    pub fn get(&self, id: u32) -> Result<Arc<Job>, Fault> {
        lock(&self.listed).get(&id).cloned().ok_or_else(|| Fault::failed(format_args!("There is no job {id}.")))
    }

    pub fn remove(&self, id: u32) {
        lock(&self.listed).remove(&id);
    }

    pub fn all(&self) -> Vec<(u32, Arc<Job>)> {
        lock(&self.listed).iter().map(|(id, job)| (*id, job.clone())).collect()
    }

    pub fn running(&self) -> usize {
        lock(&self.listed).values().filter(|job| job.killer.is_running()).count()
    }

    pub fn any_running(&self) -> bool {
        self.running() > 0
    }
}

impl Job {
    /// Drains the process from now on, so that it never blocks on a full pipe.
    pub fn watch(command: String, confined: bool, process: Process, capture: Capture) -> Arc<Self> {
        let (killer, capture) = (process.killer(), Arc::new(Mutex::new(capture)));
        let (ended, ending) = watch::channel(None);
        tokio::spawn(drain(process.output, process.exit, capture.clone(), ended));
        Arc::new(Self { command, confined, killer, stdin: process.stdin.map(Into::into), capture, ending })
    }

    /// How the shell ended, if it has. Its background children may live on.
    pub fn ending(&self) -> Option<Result<Ending>> {
        self.ending.borrow().clone()
    }

    pub async fn ended(&self) {
        let _ = self.ending.clone().wait_for(Option::is_some).await;
    }
}

async fn drain(
    mut output: Output,
    mut exit: Exit,
    capture: Arc<Mutex<Capture>>,
    ended: watch::Sender<Option<Result<Ending>>>,
) {
    async fn copy(output: &mut Output, capture: &Mutex<Capture>) {
        let mut chunk = Vec::with_capacity(64 << 10);
        while let Ok(1..) = output.read_buf(&mut chunk).await {
            lock(capture).push(&chunk);
            chunk.clear();
        }
    }
    let status = {
        let mut waiting = std::pin::pin!(exit.wait());
        tokio::select! {
            status = &mut waiting => status,
            () = copy(&mut output, &capture) => waiting.await,
        }
    };
    lock(&capture).push(&output.take_buffered().unwrap_or_default());
    let ending = status.map_err(Problem::failure).map(|status| match status.signal() {
        Some(signal) => Ending::Signalled(signal),
        None => Ending::Exited(status.code().unwrap_or_default()),
    });
    ended.send_replace(Some(ending));
    copy(&mut output, &capture).await;
}
