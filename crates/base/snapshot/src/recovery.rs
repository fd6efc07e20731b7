//! Taking a turn, which starts with finishing whatever a dead process left in the folder.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::batch::Credit;
use crate::scan::Scan;
use crate::store::claims::{self, Claim};
use crate::store::{Commit, Store, entries};
use crate::turn::{self, Held, Locks};
use crate::{Error, Result, undo};

const PATIENCE: Duration = Duration::from_secs(5);

/// Waits a few seconds for the turn, as suits a command that the user typed.
pub(crate) fn take_turn(store: &Store, roots: &[PathBuf]) -> Result<Held> {
    let (locks, deadline) = (Locks::open(store, roots)?, Instant::now() + PATIENCE);
    turn::poll(|| match try_turn(store, &locks, roots, None)? {
        None if Instant::now() > deadline => Err(Error::Busy(roots[0].clone())),
        held => Ok(held),
    })
}

/// `own` is the caller's claim, which is known to be alive.
pub(crate) fn try_turn(store: &Store, locks: &Locks, roots: &[PathBuf], own: Option<&Claim>) -> Result<Option<Held>> {
    loop {
        let Some(held) = locks.try_hold()? else { return Ok(None) };
        // What was left may reach beyond these roots, so it is finished under a turn of its own.
        let finished = if let Some(revert) = entries::unfinished(store, roots)? {
            drop(held);
            with_turn(store, &revert.roots, || undo::resume(store, revert.id))?
        } else if let Some(claim) = dead_claim(store, roots, own)? {
            drop(held);
            record_dead_run(store, &claim)?
        } else {
            return Ok(Some(held));
        };
        if !finished {
            return Ok(None);
        }
    }
}

/// Brings the history up to date for a query, which neither waits nor writes in the project.
pub(crate) fn record_dead_runs(store: &Store, roots: &[PathBuf]) -> Result<()> {
    while entries::unfinished(store, roots)?.is_none()
        && let Some(claim) = dead_claim(store, roots, None)?
        && record_dead_run(store, &claim)?
    {}
    Ok(())
}

fn dead_claim(store: &Store, roots: &[PathBuf], own: Option<&Claim>) -> Result<Option<Claim>> {
    for claim in claims::over(store, roots)? {
        if own.is_none_or(|own| own.tracker != claim.tracker) && !claim.is_alive(store)? {
            return Ok(Some(claim));
        }
    }
    Ok(None)
}

fn record_dead_run(store: &Store, dead: &Claim) -> Result<bool> {
    with_turn(store, &dead.roots, || {
        // Read again under the turn: another process may have got here first.
        let claim = claims::all(store)?.into_iter().find(|claim| claim.tracker == dead.tracker);
        let Some(author) = claim.and_then(|claim| claim.author()) else { return dead.remove(store) };
        let entry = author.entry;
        let mut scan = Scan::new(store, &dead.roots, Credit::To(vec![author]))?;
        scan.everything()?;
        scan.commit(Commit::Quick, || entries::touch(store, entry).and_then(|()| dead.remove(store))).map(drop)
    })
}

fn with_turn(store: &Store, roots: &[PathBuf], work: impl FnOnce() -> Result<()>) -> Result<bool> {
    let Some(_turn) = Locks::open(store, roots)?.try_hold()? else { return Ok(false) };
    work().map(|()| true)
}
