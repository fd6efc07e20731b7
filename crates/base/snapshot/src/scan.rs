//! Compares the disk with the index, for whole roots or for a few paths. The caller holds the turn.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::OFlags;

use crate::batch::{Batch, Credit, Unknown};
use crate::disk::{Folder, Place, is_denied, is_gone, reachable, split, within};
use crate::error::failed;
use crate::state::{Inode, differs};
use crate::store::claims::Author;
use crate::store::pins::{self, Pin};
use crate::store::{Commit, Store, changes, known};
use crate::survey::Survey;
use crate::watch::Watch;
use crate::{Change, Error, Kind, Result, State, build_output};

/// How many names of a folder are compared at a time, which bounds the memory that a huge folder takes.
const PAGE: usize = 1024;

pub(crate) struct Outcome {
    pub changes: Vec<Change>,
    /// Everything seen that undo could not put back, changed or not.
    pub unkept: Vec<(PathBuf, State)>,
    linked: Vec<(PathBuf, State)>,
}

impl Outcome {
    /// Pins the files seen that have names outside `roots`. One that cannot be pinned counts as unkept.
    pub fn pin(&mut self, store: &Store, roots: &[PathBuf]) -> Result<()> {
        self.unkept.extend(pins::add(store, roots, mem::take(&mut self.linked))?);
        Ok(())
    }
}

pub(crate) struct Scan<'a> {
    pub watch: Option<&'a mut Watch>,
    pub stop: Option<&'a AtomicBool>,
    /// Files that are read whatever the stat cache says.
    pub written: BTreeSet<PathBuf>,
    pub batch: Batch<'a>,
    store: &'a Store,
    roots: &'a [PathBuf],
    to_list: Vec<(PathBuf, Unknown)>,
    /// Recorded last, so that a renamed folder can still be recognised by its old rows.
    vanished: Vec<(PathBuf, State)>,
    /// Recorded after their content, so that a crash cannot make that content look new.
    opened: Vec<(PathBuf, Option<State>, State, Unknown)>,
    changed_links: HashSet<Inode>,
    recorded_pins: HashSet<Inode>,
    linked: Vec<(PathBuf, State)>,
    unkept: Vec<(PathBuf, State)>,
}

impl<'a> Scan<'a> {
    pub fn new(store: &'a Store, roots: &'a [PathBuf], credit: Credit) -> Result<Self> {
        Ok(Self {
            watch: None,
            stop: None,
            written: BTreeSet::new(),
            batch: Batch::new(store, roots, credit)?,
            store,
            roots,
            to_list: Vec::new(),
            vanished: Vec::new(),
            opened: Vec::new(),
            changed_links: HashSet::new(),
            recorded_pins: HashSet::new(),
            linked: Vec::new(),
            unkept: Vec::new(),
        })
    }

    pub fn everything(&mut self) -> Result<()> {
        self.walk(self.anchors(self.narrowed(self.roots.iter().cloned())?)?)
    }

    /// Scans these paths, all that is under them, and the other names of any hard link that changed.
    pub fn paths(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        self.walk(self.anchors(self.narrowed(paths)?)?)?;
        let mut other_names = Vec::new();
        for inode in mem::take(&mut self.changed_links) {
            other_names.extend(known::names_of(self.store, inode)?.into_iter().map(|(path, _)| path));
        }
        if !other_names.is_empty() {
            self.batch.flush()?;
            self.walk(self.anchors(other_names)?)?;
        }
        Ok(())
    }

    pub fn commit(self, commit: Commit, also: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        Ok(Outcome { changes: self.batch.commit(commit, also)?, unkept: self.unkept, linked: self.linked })
    }

    fn is_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| root == path)
    }

    /// Replaces each whole root by what may have changed in it.
    fn narrowed(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<PathBuf>> {
        let (whole, mut paths): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| self.is_root(path));
        if !whole.is_empty() {
            let roots: Vec<_> = self.roots.iter().filter(|root| within(root, &whole)).cloned().collect();
            let fenced = self.roots.iter().chain(&self.store.history.excluded).collect();
            paths.extend(Survey { fenced, stop: self.stop }.suspects(self.store, &roots)?);
            paths.extend(self.written.iter().filter(|path| !self.is_root(path)).cloned());
        }
        Ok(paths)
    }

    /// Raises each path until its parent is a protected folder that still exists, and adds the roots under it.
    fn anchors(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<BTreeSet<PathBuf>> {
        let (mut anchors, mut sound_parent) = (BTreeSet::new(), PathBuf::new());
        for mut path in paths.into_iter().filter(|path| within(path, self.roots)) {
            while !self.is_root(&path) && split(&path).0 != sound_parent {
                let parent = split(&path).0;
                if known::get(self.store, parent)?.is_some_and(|known| known.kind == Kind::Folder)
                    && reachable(Folder::open(parent)).map_err(failed("open", parent))?.is_some()
                {
                    sound_parent = parent.to_owned();
                } else {
                    path.pop();
                }
            }
            anchors.extend(self.roots.iter().filter(|root| root.starts_with(&path)).cloned());
            anchors.insert(path);
        }
        Ok(anchors)
    }

    /// Visits no path twice, because the index does not show what is still in the batch. A root inside another is
    /// visited only as a top, since it may lie in build output.
    fn walk(&mut self, tops: BTreeSet<PathBuf>) -> Result<()> {
        for top in &tops {
            let mut below_root = top.ancestors().take_while(|path| !self.is_root(path));
            if !below_root.any(|path| tops.contains(split(path).0)) {
                self.visit_top(top)?;
                while let Some((folder, unknown)) = self.to_list.pop() {
                    self.list(&folder, unknown)?;
                }
            }
        }
        for (path, known, seen, unknown) in mem::take(&mut self.opened).into_iter().rev() {
            self.batch.add(path, known, Some(seen), unknown)?;
        }
        for (path, known) in mem::take(&mut self.vanished) {
            self.replace_content(&path, known, |_| None)?;
            self.add(path, Some(known), None, Unknown::IsNew)?;
        }
        Ok(())
    }

    fn visit_top(&mut self, path: &Path) -> Result<()> {
        let known = known::get(self.store, path)?;
        let first_sight = self.is_root(path)
            && known.is_none_or(|known| known.kind == Kind::BuildOutput)
            && changes::former_folder(self.store, path)?.is_none();
        let unknown = if first_sight { Unknown::InNewRoot } else { Unknown::IsNew };
        match Place::of(path) {
            Ok(place) => self.visit(&place, path.to_owned(), known, unknown),
            Err(error) if is_gone(&error) => {
                self.vanished.extend(known.map(|known| (path.to_owned(), known)));
                Ok(())
            }
            Err(error) => self.out_of_sight(path, error),
        }
    }

    /// A closed folder speaks for what is in it, but a root has nothing above it to do so.
    fn out_of_sight(&self, path: &Path, error: std::io::Error) -> Result<()> {
        if is_denied(&error) && !self.is_root(path) { Ok(()) } else { Err(failed("examine", path)(error)) }
    }

    fn list(&mut self, path: &Path, unknown: Unknown) -> Result<()> {
        let listed = Folder::open(path).and_then(|folder| Ok((folder.names()?, folder)));
        // It was open a moment ago, so a notification of this change is on its way.
        let Some((names, folder)) = reachable(listed).map_err(failed("list", path))? else { return Ok(()) };
        let mut after = OsStr::new("");
        for page in names.chunks(PAGE).chain(names.len().is_multiple_of(PAGE).then_some(&[][..])) {
            let last = page.get(PAGE - 1).map(|name| name.as_os_str());
            let mut rows = known::children_between(self.store, path, after, last)?;
            for name in page {
                if self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
                    return Err(Error::Stopped);
                }
                let (child, known) = (path.join(name), rows.remove(name));
                if !self.is_root(&child) {
                    self.visit(&folder.at(name), child, known, unknown)?;
                }
            }
            for (name, known) in rows {
                let child = path.join(name);
                if !self.is_root(&child) {
                    self.vanished.push((child, known));
                }
            }
            after = last.unwrap_or_default();
        }
        Ok(())
    }

    fn visit(&mut self, place: &Place, path: PathBuf, known: Option<State>, unknown: Unknown) -> Result<()> {
        let seen = match place.state() {
            Ok(Some(seen)) if seen.is_folder() => return self.visit_folder(place, path, known, seen, unknown),
            Ok(Some(seen)) => self.read(place, &path, known, seen)?,
            Ok(None) => None,
            Err(error) => return self.out_of_sight(&path, error),
        };
        match (known, seen) {
            (None, None) => return Ok(()),
            (Some(known), None) => self.vanished.push((path, known)),
            (known, Some(_)) => {
                if let Some(known) = known {
                    self.replace_content(&path, known, |_| None)?;
                }
                self.add(path, known, seen, unknown)?;
            }
        }
        Ok(())
    }

    /// Completes the state of anything but a folder with its hash. `None` if it went away meanwhile.
    fn read(&mut self, place: &Place, path: &Path, known: Option<State>, seen: State) -> Result<Option<State>> {
        if seen.linked
            && seen.is_writable()
            && let Some(watch) = &mut self.watch
        {
            watch.add_linked_file(path);
        }
        let intake = &mut self.batch.intake;
        if let Some(known) = known.filter(|known| known.vouches_for(&seen))
            && if known.hash.is_some() { !self.written.contains(path) } else { !intake.has_room(seen.bytes) }
        {
            return Ok(Some(known));
        }
        let mut state = seen;
        let read = match seen.kind {
            Kind::File => place.open_file(OFlags::RDONLY).map(|(file, opened)| {
                state = opened;
                intake.add_file(file, opened.bytes, path)
            }),
            Kind::Symlink => place.read_link().map(|target| intake.add_bytes(target)),
            _ => return Ok(Some(seen)),
        };
        match read {
            Ok(hash) => Ok(Some(State { hash: hash?, ..state })),
            Err(error) if is_denied(&error) => Ok(Some(seen)),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(failed("read", path)(error)),
        }
    }

    fn visit_folder(
        &mut self,
        place: &Place,
        path: PathBuf,
        known: Option<State>,
        seen: State,
        unknown: Unknown,
    ) -> Result<()> {
        if self.store.history.excluded.contains(&path) {
            return Ok(());
        }
        let seen = match self.kind_of_folder(place, &path, known, seen) {
            Err(Error::Io { source, .. }) if is_gone(&source) => {
                self.vanished.extend(known.map(|known| (path, known)));
                return Ok(());
            }
            kind => State { kind: kind?, ..seen },
        };
        if seen.kind == Kind::Folder {
            if self.was_closed(&path, known, seen)? {
                self.to_list.push((path.clone(), Unknown::InOpenedFolder));
                self.opened.push((path, known, seen, unknown));
                return Ok(());
            }
            let has_baseline = unknown == Unknown::InNewRoot && known.is_some_and(|known| known.kind == Kind::Folder);
            self.to_list.push((path.clone(), if has_baseline { Unknown::IsNew } else { unknown }));
        } else if let Some(known) = known.filter(|known| known.kind == Kind::Folder) {
            let hide = |state: State| match state.kind {
                Kind::BuildOutput => Some(state),
                _ => Some(State { kind: Kind::Hidden, hash: None, linked: false, ..state }),
            };
            self.replace_content(&path, known, hide)?;
        }
        self.add(path, known, Some(seen), unknown)
    }

    /// A folder can become build output only at first sight, so no evidence unprotects what is already there.
    fn kind_of_folder(&self, place: &Place, path: &Path, known: Option<State>, seen: State) -> Result<Kind> {
        let same_output = known.is_some_and(|known| known.kind == Kind::BuildOutput && known.inode == seen.inode);
        let inside = match place.enter().and_then(|inside| inside.reader().map(|_| inside)) {
            Err(error) if is_denied(&error) => {
                return Ok(if same_output { Kind::BuildOutput } else { Kind::ClosedFolder });
            }
            inside => inside.map_err(failed("open", path))?,
        };
        let protected =
            known.is_some_and(|known| matches!(known.kind, Kind::Folder | Kind::ClosedFolder | Kind::Hidden));
        if protected || self.is_root(path) {
            return Ok(Kind::Folder);
        }
        let is_evident = build_output::is_evident(place, &inside).map_err(failed("examine", path))?;
        let left_out = if is_evident && !self.store.tracked_by_git.borrow_mut().includes(path) {
            same_output || !build_output::was_protected(self.store, path)?
        } else {
            // A run that removes the evidence or stages the files has not created them, and must not get the credit.
            same_output && self.batch.author(path, None).is_some()
        };
        Ok(if left_out { Kind::BuildOutput } else { Kind::Folder })
    }

    fn was_closed(&self, path: &Path, known: Option<State>, seen: State) -> Result<bool> {
        Ok(match known {
            Some(known) if known.kind == Kind::ClosedFolder => true,
            Some(known) if known.inode == seen.inode => false,
            _ if self.batch.author(path, None).is_none() => false,
            _ => known::names_of(self.store, seen.inode)?.iter().any(|(_, known)| known.kind == Kind::ClosedFolder),
        })
    }

    /// Replaces every row under `path`, deepest first, so that a crash leaves no row without its folder's.
    fn replace_content(&mut self, path: &Path, known: State, by: impl Fn(State) -> Option<State>) -> Result<()> {
        let has_rows = |state: &State| matches!(state.kind, Kind::Folder | Kind::ClosedFolder | Kind::Hidden);
        if !has_rows(&known) {
            return Ok(());
        }
        let (mut folders, mut next) = (vec![path.to_owned()], 0);
        while let Some(folder) = folders.get(next).cloned() {
            let inner = known::children(self.store, &folder)?.into_iter().filter(|(_, state)| has_rows(state));
            folders.extend(inner.map(|(name, _)| folder.join(name)).filter(|inner| !self.is_root(inner)));
            next += 1;
        }
        for folder in folders.iter().rev() {
            for (name, state) in known::children(self.store, folder)? {
                let child = folder.join(name);
                if !self.is_root(&child) {
                    self.add(child, Some(state), by(state), Unknown::IsNew)?;
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, path: PathBuf, known: Option<State>, seen: Option<State>, unknown: Unknown) -> Result<()> {
        if differs(known, seen) {
            self.changed_links.extend(known.iter().chain(&seen).filter(|state| state.linked).map(|state| state.inode));
            self.record_pin(&path, known, seen)?;
        }
        self.linked.extend(seen.filter(|seen| seen.linked && seen.is_kept()).map(|seen| (path.clone(), seen)));
        if let Some(seen) = seen
            && !seen.is_kept()
            && matches!(seen.kind, Kind::File | Kind::Symlink | Kind::ClosedFolder)
        {
            self.unkept.push((path.clone(), seen));
        }
        self.batch.add(path, known, seen, unknown)
    }

    /// Records what a step has left under the outside names of the file that was at `path`.
    fn record_pin(&mut self, path: &Path, known: Option<State>, seen: Option<State>) -> Result<()> {
        let Some(known) = known.filter(|known| known.linked) else { return Ok(()) };
        let Some(&Author { entry, step, .. }) = self.batch.author(path, seen) else { return Ok(()) };
        if !self.recorded_pins.insert(known.inode) {
            return Ok(());
        }
        let path = pins::path_of(self.store, known.inode);
        let after = match pins::find(self.store, known.inode)? {
            Pin::Holds(place, state) if state.linked => self.read(&place, &path, seen, state)?,
            Pin::Unreachable => None,
            Pin::Holds(..) | Pin::Absent => return Ok(()),
        };
        self.batch.add_for_pin(Change { path, before: Some(known), after }, entry, step);
        Ok(())
    }
}
