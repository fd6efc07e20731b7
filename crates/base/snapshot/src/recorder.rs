//! The work behind a tracker: the baseline, and the scans on either side of an effect.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::batch::Credit;
use crate::scan::{Outcome, Scan};
use crate::state::{Nanos, now, report};
use crate::store::claims::{self, Author, Claim};
use crate::store::{Commit, Store, entries, known, pins};
use crate::turn::{self, Held, Locks};
use crate::watch::{Dirty, Watch};
use crate::{Change, Error, History, Result, Turn, Unprotected, prune, recovery};

/// How long the end of a run waits for another run's effect.
const PATIENCE_AT_END: Duration = Duration::from_secs(2);
/// A baseline tidies only some of the pins, since those of every workspace are in one folder.
const PINS_EXAMINED: usize = 256;

pub(crate) struct Recorder {
    store: Store,
    run: String,
    /// As last committed. Its roots are those that have a baseline.
    claim: Claim,
    _presence: NamedTempFile,
    locks: Locks,
    watch: Watch,
    /// A scan failed after it had taken the notifications.
    notifications_lost: bool,
    /// When the last command ended. Only a command can write without raising a notification.
    last_command: Option<Nanos>,
    /// The unkept entries that are reported or are the run's own, with the time of the version meant.
    accounted_for: HashMap<PathBuf, Nanos>,
    unprotected: Vec<Unprotected>,
}

impl Recorder {
    pub fn new(history: &History, run: String) -> Result<Self> {
        let store = Store::open(history)?;
        // Pruning deletes presence files that are not locked yet, and does so inside a transaction.
        let (claim, _presence) = store.transact(Commit::Quick, || Claim::new(&store))?;
        Ok(Self {
            store,
            run,
            claim,
            _presence,
            locks: Locks::default(),
            watch: Watch::default(),
            notifications_lost: false,
            last_command: None,
            accounted_for: HashMap::new(),
            unprotected: Vec::new(),
        })
    }

    pub fn roots(&self) -> &[PathBuf] {
        &self.claim.roots
    }

    pub fn has_turn_out(&self) -> bool {
        self.locks.are_held()
    }

    /// Takes the baseline of those `roots` that have none.
    pub fn take_baseline(&mut self, roots: Vec<PathBuf>, stop: &AtomicBool) -> Result<()> {
        let store = &self.store;
        let added: Vec<_> = roots.iter().filter(|root| !self.roots().contains(root)).cloned().collect();
        store.transact(Commit::Quick, || {
            known::mark_used(store, &added).and_then(|()| pins::release(store, PINS_EXAMINED))
        })?;
        prune::make_room(store)?;
        // Watching comes first, so that a write during the scan is seen by one of the two.
        added.iter().for_each(|root| self.watch.add(root, &store.history.excluded));
        let locks = Locks::open(store, &roots)?;
        let _turn = turn::poll(|| match stop.load(Ordering::Relaxed) {
            true => Err(Error::Stopped),
            false => recovery::try_turn(store, &locks, &roots, Some(&self.claim)),
        })?;
        let mut scan = Scan::new(store, &added, Credit::To(claims::authors(store, &added)?))?;
        (scan.watch, scan.stop) = (Some(&mut self.watch), Some(stop));
        scan.everything()?;
        let mut claim = self.claim.clone();
        claim.cover(roots);
        let mut outcome = scan.commit(Commit::Quick, || claim.save(store))?;
        outcome.pin(store, &claim.roots)?;
        (self.claim, self.locks) = (claim, locks);
        self.account_for(outcome);
        Ok(())
    }

    pub fn before(&mut self, step: u32, hints: &[PathBuf]) -> Result<Option<Turn>> {
        let Some(held) = self.try_turn()? else { return Ok(None) };
        let hints: Vec<PathBuf> = hints.iter().map(|hint| hint.components().collect()).collect();
        let authors = self.authors()?;
        let mut dirty = self.watch.drain();
        dirty.trees.extend(hints.iter().cloned());
        let mut claim = self.claim.clone();
        let commit = if claim.open_for(step) { Commit::Synced } else { Commit::Quick };
        let by_background_jobs = self.record(dirty, authors, claim, commit)?;
        Ok(Some(Turn { unprotected: mem::take(&mut self.unprotected), hints, by_background_jobs, held }))
    }

    pub fn after(&mut self, turn: Turn, jobs_alive: bool) -> Result<Vec<Change>> {
        let Turn { hints, by_background_jobs: mut changes, held: _held, .. } = turn;
        let mut dirty = self.watch.drain();
        if hints.is_empty() || jobs_alive {
            self.last_command = Some(now());
        }
        dirty.written.extend(hints);
        let mut claim = self.claim.clone();
        claim.open = jobs_alive;
        changes.extend(self.record(dirty, self.claim.author().into_iter().collect(), claim, Commit::Quick)?);
        Ok(report(changes))
    }

    pub fn finish(&mut self) -> Result<Vec<Change>> {
        let last_command = if self.claim.open { Some(now()) } else { self.last_command };
        let Some(last_command) = last_command else { return Ok(Vec::new()) };
        let deadline = Instant::now() + PATIENCE_AT_END;
        let turn = turn::poll(|| Ok(self.try_turn()?.map(Some).or((Instant::now() > deadline).then_some(None))))?;
        // If the claim is open, the run that holds the turn records what is left of it.
        let Some(_held) = turn else { return Ok(Vec::new()) };
        let mut closed = self.claim.clone();
        closed.open = false;
        let (authors, dirty) = (self.authors()?, self.watch.drain());
        let rescanned = self.roots().iter().all(|root| dirty.trees.contains(root));
        let mut changes = self.record(dirty, authors, closed.clone(), Commit::Quick)?;
        if !rescanned {
            // What a full scan finds now raised no notification: a write through a short-lived hard link, for one.
            let everything = Dirty { trees: self.roots().to_vec(), ..Dirty::default() };
            let authors = closed.author_until(last_command).into_iter().chain(self.authors()?).collect();
            changes.extend(self.record(everything, authors, closed, Commit::Quick)?);
        }
        Ok(report(changes))
    }

    fn try_turn(&self) -> Result<Option<Held>> {
        recovery::try_turn(&self.store, &self.locks, self.roots(), Some(&self.claim))
    }

    /// Every open claim over the roots, this run's first.
    fn authors(&self) -> Result<Vec<Author>> {
        let mut authors = claims::authors(&self.store, self.roots())?;
        authors.sort_by_key(|author| Some(author.entry) != self.claim.entry);
        Ok(authors)
    }

    /// Records what changed, commits `claim` with it, and returns the changes that are this run's.
    fn record(&mut self, dirty: Dirty, authors: Vec<Author>, mut claim: Claim, commit: Commit) -> Result<Vec<Change>> {
        let (store, roots) = (&self.store, &self.claim.roots);
        let lost = mem::replace(&mut self.notifications_lost, true);
        let paths: Vec<_> =
            if lost { roots.clone() } else { dirty.written.iter().cloned().chain(dirty.trees).collect() };
        let mut scan = Scan::new(store, roots, Credit::To(authors))?;
        (scan.watch, scan.written, scan.batch.reported_entry) = (Some(&mut self.watch), dirty.written, claim.entry);
        scan.paths(paths)?;
        let mut outcome = scan.commit(commit, || {
            if commit == Commit::Synced {
                claim.entry = Some(entries::enter_run(store, &self.run, roots)?);
            }
            if let Some(entry) = claim.entry.filter(|_| self.claim.open) {
                entries::touch(store, entry)?;
            }
            claim.save(store)
        })?;
        self.claim = claim;
        outcome.pin(&self.store, &self.claim.roots)?;
        self.notifications_lost = false;
        Ok(self.account_for(outcome))
    }

    fn account_for(&mut self, Outcome { changes, unkept, .. }: Outcome) -> Vec<Change> {
        let own: HashSet<&Path> = changes.iter().filter(|_| !unkept.is_empty()).map(|change| &*change.path).collect();
        for (path, state) in unkept {
            if self.accounted_for.insert(path.clone(), state.mtime) != Some(state.mtime) && !own.contains(&*path) {
                self.unprotected.push(Unprotected { path, bytes: state.bytes });
            }
        }
        changes
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.claim.open {
            // If this fails, the next turn in the folder removes the claim.
            let _ = self.claim.remove(&self.store);
        }
    }
}
