//! Narrows a scan of whole roots to the paths that need one. It only reads, so it can use every core.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::disk::{Folder, Place};
use crate::error::failed;
use crate::store::{Store, known};
use crate::{Error, Kind, Result, State};

/// Fewer folders do not repay a thread and its connection to the index.
const FOLDERS_PER_THREAD: usize = 64;
const MOST_THREADS: usize = 8;

#[derive(Default)]
struct Findings {
    /// Unchanged themselves, with their content still to be compared.
    folders: Vec<PathBuf>,
    suspects: Vec<PathBuf>,
}

impl Findings {
    /// Whatever is not plainly unchanged is left to the scan, errors included. So is what the scan has to report or
    /// look at afresh: hard links, build output, and entries that have no copy.
    fn sort(&mut self, path: impl FnOnce() -> PathBuf, known: Option<State>, seen: io::Result<Option<State>>) {
        match known.zip(seen.ok().flatten()) {
            Some((known, seen)) if known.kind == Kind::Folder && known == seen.as_row(0) => self.folders.push(path()),
            Some((known, seen)) if known.vouches_for(&seen) && known.is_kept() && !known.linked => {}
            _ => self.suspects.push(path()),
        }
    }
}

pub(crate) struct Survey<'a> {
    /// Folders that are not entered from above: other roots, and xr's own.
    pub fenced: Vec<&'a PathBuf>,
    pub stop: Option<&'a AtomicBool>,
}

impl Survey<'_> {
    /// The paths at or under `roots` that may differ from the index.
    pub fn suspects(&self, store: &Store, roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut all = Findings::default();
        for root in roots {
            all.sort(|| root.clone(), known::get(store, root)?, Place::of(root).and_then(|place| place.state()));
        }
        while !all.folders.is_empty() {
            for findings in self.level(store, &std::mem::take(&mut all.folders))? {
                all.folders.extend(findings.folders);
                all.suspects.extend(findings.suspects);
            }
        }
        Ok(all.suspects)
    }

    fn level(&self, store: &Store, folders: &[PathBuf]) -> Result<Vec<Findings>> {
        let (next, history) = (AtomicUsize::new(0), &store.history);
        let work = |store: &Store| -> Result<Findings> {
            let mut findings = Findings::default();
            while let Some(folder) = folders.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.compare(store, folder, &mut findings)?;
            }
            Ok(findings)
        };
        let threads = match folders.len() / FOLDERS_PER_THREAD {
            0 | 1 => 1,
            useful => thread::available_parallelism().map_or(1, usize::from).min(useful).min(MOST_THREADS),
        };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, || work(&Store::open(history)?));
            let others: io::Result<Vec<_>> = (1..threads).map(spawn).collect();
            let mut findings = vec![work(store)?];
            for other in others.map_err(failed("start a scan of", &folders[0]))? {
                findings.push(other.join().map_err(|_| Error::Stopped)??);
            }
            Ok(findings)
        })
    }

    fn compare(&self, store: &Store, path: &Path, findings: &mut Findings) -> Result<()> {
        if self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Err(Error::Stopped);
        }
        let Ok((names, folder)) = Folder::open(path).and_then(|folder| Ok((folder.names()?, folder))) else {
            findings.suspects.push(path.to_owned());
            return Ok(());
        };
        let fenced: Vec<_> = self.fenced.iter().filter(|fenced| fenced.parent() == Some(path)).collect();
        let mut rows = known::children(store, path)?;
        for name in names {
            let (known, place) = (rows.remove(&name), folder.at(name));
            if !fenced.iter().any(|fenced| fenced.ends_with(&place.name)) {
                findings.sort(|| path.join(&place.name), known, place.state());
            }
        }
        findings.suspects.extend(rows.into_keys().map(|name| path.join(name)));
        Ok(())
    }
}
