//! One run's handle on the history. It keeps baselines off the caller's thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::error::failed;
use crate::history::resolve;
use crate::recorder::Recorder;
use crate::turn::{self, Held};
use crate::{Change, Error, History, Result};

/// Something that undo could not put back: it is too large, over the quota or unreadable, or it has a name outside the
/// roots and the history cannot link to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unprotected {
    pub path: PathBuf,
    /// Zero for a folder that cannot be listed.
    pub bytes: u64,
}

/// The right to change the run's roots, for one effect. Hand it back with [`Tracker::after`].
///
/// If it is dropped instead, whatever changes until the next turn counts as that effect's.
#[derive(Debug)]
#[must_use]
pub struct Turn {
    /// What must stay read-only unless the user allows it. The first turn lists all of it, and later ones what is new.
    pub unprotected: Vec<Unprotected>,
    pub(crate) hints: Vec<PathBuf>,
    pub(crate) by_background_jobs: Vec<Change>,
    pub(crate) held: Held,
}

/// Records what one run changes. End it with [`Tracker::finish`]. Dropping it never waits for a baseline.
pub struct Tracker {
    history: History,
    run: String,
    roots: Vec<PathBuf>,
    /// Absent until the first baseline ends, and while a later one has it.
    recorder: Option<Recorder>,
    baseline: Option<JoinHandle<(Option<Recorder>, Result<()>)>>,
    stop: Arc<AtomicBool>,
    had_effect: bool,
}

impl Tracker {
    /// Returns at once, and takes the baseline on a background thread. The first root is the workspace.
    pub fn start(history: &History, roots: &[PathBuf], run: &str) -> Result<Self> {
        let mut tracker = Self {
            history: history.clone(),
            run: run.to_owned(),
            roots: Vec::new(),
            recorder: None,
            baseline: None,
            stop: Arc::default(),
            had_effect: false,
        };
        if roots.is_empty() {
            return Err(Error::BadRoot(PathBuf::new()));
        }
        roots.iter().try_for_each(|root| tracker.add_root(root))?;
        tracker.start_baseline()?;
        Ok(tracker)
    }

    /// Covers one more folder from the next turn on, which waits for its baseline.
    pub fn add_root(&mut self, root: &Path) -> Result<()> {
        let root = resolve(root)?;
        if root.parent().is_none() {
            return Err(Error::BadRoot(root));
        }
        if !self.roots.contains(&root) {
            self.roots.push(root);
        }
        Ok(())
    }

    /// Takes the turn for an effect of `step`, or returns `None` while the baseline is being taken or the turn is held,
    /// be it by this run. What changed since the last effect is absorbed as the user's.
    ///
    /// `hints` are the absolute paths that the effect is known to write. A command has none.
    pub fn try_before(&mut self, step: u32, hints: &[PathBuf]) -> Result<Option<Turn>> {
        if self.baseline.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(None);
        }
        self.join_baseline()?;
        match &mut self.recorder {
            Some(recorder) if recorder.has_turn_out() => Ok(None),
            Some(recorder) if recorder.roots() == self.roots => {
                let turn = recorder.before(step, hints)?;
                self.had_effect |= turn.is_some();
                Ok(turn)
            }
            _ => self.start_baseline().map(|()| None),
        }
    }

    /// [`Tracker::try_before`], waiting as long as it takes.
    pub fn before(&mut self, step: u32, hints: &[PathBuf]) -> Result<Turn> {
        turn::poll(|| self.try_before(step, hints))
    }

    /// Records what changed during the turn as the run's, and returns it, deletions first.
    ///
    /// With `jobs_alive`, what changes until the next turn is the run's too, and is returned with that turn's changes.
    pub fn after(&mut self, turn: Turn, jobs_alive: bool) -> Result<Vec<Change>> {
        self.recorder.as_mut().ok_or(Error::Stopped)?.after(turn, jobs_alive)
    }

    /// Ends the run, once its processes are gone. Returns the changes that no turn has reported: those of background
    /// jobs, and writes that raise no notification. A run that had no effect returns at once.
    pub fn finish(mut self) -> Result<Vec<Change>> {
        if !self.had_effect {
            return Ok(Vec::new());
        }
        self.stop.store(true, Ordering::Relaxed);
        // No effect has touched a root whose baseline failed or was cut short, so the failure does not matter now.
        let _ = self.join_baseline();
        self.recorder.as_mut().ok_or(Error::Stopped)?.finish()
    }

    fn start_baseline(&mut self) -> Result<()> {
        let (history, run, roots) = (self.history.clone(), self.run.clone(), self.roots.clone());
        let (recorder, stop) = (self.recorder.take(), self.stop.clone());
        let baseline = move || match recorder.map_or_else(|| Recorder::new(&history, run), Ok) {
            Ok(mut recorder) => {
                let outcome = recorder.take_baseline(roots, &stop);
                (Some(recorder), outcome)
            }
            Err(error) => (None, Err(error)),
        };
        let thread = thread::Builder::new().name("baseline".into()).spawn(baseline);
        self.baseline = Some(thread.map_err(failed("start a snapshot of", &self.roots[0]))?);
        Ok(())
    }

    fn join_baseline(&mut self) -> Result<()> {
        let Some(thread) = self.baseline.take() else { return Ok(()) };
        let (recorder, outcome) = thread.join().map_err(|_| Error::Stopped)?;
        self.recorder = recorder;
        outcome
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
