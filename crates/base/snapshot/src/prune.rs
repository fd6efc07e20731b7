//! Removing history: by age, or one run on request.

use std::path::PathBuf;

use crate::batch::Credit;
use crate::disk::within;
use crate::scan::Scan;
use crate::state::{Nanos, SECOND, now};
use crate::store::changes::{self, Rows};
use crate::store::{Commit, Store, claims, content, entries, known, pins};
use crate::{Error, Result, git, recovery};

const HOUR: Nanos = 3600 * SECOND;
const SPARED: Nanos = 7 * 24 * HOUR;

/// Prunes once half of the quota is used, and at most once an hour, since all of the history may be recent.
pub(crate) fn make_room(store: &Store) -> Result<()> {
    let now = now();
    if content::used(store)? > store.history.limits.quota / 2 && content::last_pruned(store)? < now - HOUR {
        prune(store, now)?;
    }
    Ok(())
}

pub(crate) fn prune(store: &Store, now: Nanos) -> Result<u64> {
    let cutoff = now - SPARED;
    sweep_after(store, || {
        let mut claims = Vec::new();
        for claim in claims::all(store)? {
            if claim.author().is_some() || claim.is_alive(store)? { claims.push(claim) } else { claim.remove(store)? }
        }
        let entries = entries::all(store)?;
        // A run stays for as long as any of its undos does.
        let runs_in_use: Vec<&String> = (entries.iter())
            .filter(|entry| {
                entry.touched >= cutoff || !entry.finished || claims.iter().any(|claim| claim.entry == Some(entry.id))
            })
            .map(|entry| &entry.run)
            .collect();
        let mut in_use: Vec<PathBuf> = claims.into_iter().flat_map(|claim| claim.roots).collect();
        for entry in &entries {
            match runs_in_use.contains(&&entry.run) {
                true => in_use.extend(entry.roots.iter().cloned()),
                false => entries::remove(store, entry.id)?,
            }
        }
        let roots = known::roots(store)?;
        in_use.extend(roots.iter().filter(|(_, used)| *used >= cutoff).map(|(root, _)| root.clone()));
        in_use.sort();
        in_use.dedup();
        for (root, _) in roots.iter().filter(|(root, _)| !within(root, &in_use)) {
            known::retire(store, root, &in_use)?;
        }
        content::mark_pruned(store, now)
    })
}

pub(crate) fn forget(store: &Store, run: &str) -> Result<u64> {
    let turn = match entries::of_run(store, run)? {
        Some(entry) => {
            let turn = recovery::take_turn(store, &entry.roots)?;
            if claims::all(store)?.iter().any(|claim| claim.entry == Some(entry.id)) {
                return Err(Error::Busy(entry.roots[0].clone()));
            }
            // The index would otherwise go on holding a file of the run's that the user has since deleted.
            let mut scan = Scan::new(store, &entry.roots, Credit::To(claims::authors(store, &entry.roots)?))?;
            scan.paths(changes::by_path(store, entry.id, None, Rows::All)?.into_keys())?;
            scan.commit(Commit::Quick, || Ok(()))?;
            Some(turn)
        }
        // The sweep still runs, to finish an erasure that was cut short.
        None => None,
    };
    let freed =
        sweep_after(store, || entries::concerning(store, run)?.iter().try_for_each(|e| entries::remove(store, e.id)))?;
    drop(turn);
    store.clear_log()?;
    Ok(freed)
}

/// Runs `remove`, and then deletes all that nothing needs any more.
fn sweep_after(store: &Store, remove: impl FnOnce() -> Result<()>) -> Result<u64> {
    let freed = store.transact(Commit::Synced, || {
        remove()?;
        let unauthored = changes::trim_unauthored(store)?;
        let git_folders = git::folders_above(store, &unauthored)?;
        for path in unauthored.iter().filter(|path| !within(path, &git_folders)) {
            changes::drop_unauthored_at(store, path)?;
        }
        content::sweep(store)
    })?;
    // Files go only once the deletion of their rows is safe, so that no row is ever left without its file.
    store.transact(Commit::Quick, || content::sweep_files(store).and_then(|()| pins::release(store, usize::MAX)))?;
    Ok(freed)
}
