//! Carries out a journal. Every write looks at the disk first, so the whole can be run again from any point.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::files::{Attempt, Failure, Files};
use super::journal::Spared;
use super::{Reason, SCRATCH_PREFIX, git_rules, links};
use crate::disk::{Folder, Place, is_gone, reachable, split, within};
use crate::error::failed;
use crate::state::Inode;
use crate::store::{Store, known, pins};
use crate::{Change, Kind, Result, State};

/// Above this many changes, one sync of everything is quicker than one for each.
const MOST_SYNCED_SINGLY: usize = 200;

pub(super) struct Work {
    /// Sorted by path.
    pub changes: Vec<Change>,
    pub git_folders: Vec<PathBuf>,
    pub spared: Spared,
    /// Left as they are, with no conflict.
    pub skipped: BTreeSet<PathBuf>,
}

/// Adds what cannot be done to `work.spared`, and returns the scratch paths that it used.
pub(super) fn restore(store: &Store, entry: i64, work: &mut Work) -> Result<Vec<PathBuf>> {
    let Work { changes, git_folders, spared, skipped } = work;
    let sync_singly = changes.len() <= MOST_SYNCED_SINGLY;
    let mut restore = Restore {
        files: Files { store, scratch_name: format!("{SCRATCH_PREFIX}{entry}"), sync_singly },
        changes,
        spared,
        skipped,
        staged: HashMap::new(),
        staged_links: Vec::new(),
        mended: HashSet::new(),
    };
    let may_be_folder = |state: &State| state.is_folder() || state.kind == Kind::Hidden;
    let folders: BTreeSet<_> = changes.iter().map(|change| split(&change.path).0).collect();
    let scratch: Vec<_> = folders.iter().map(|folder| folder.join(&restore.files.scratch_name)).collect();
    for change in changes.iter().filter(|change| change.before.iter().chain(&change.after).any(may_be_folder)) {
        unless_refused(&change.path, restore.files.open_folder(&change.path))?;
    }
    for path in &scratch {
        unless_refused(path, Place::of(path).and_then(|place| place.remove_file()))?;
    }
    restore.stage_moves()?;
    restore.stage_links()?;

    // Git's objects go last, and only if the rest of its state has gone back.
    let (late, early): (Vec<_>, Vec<_>) = changes.iter().partition(|change| restore.drops_object(git_folders, change));
    early.iter().rev().try_for_each(|change| restore.attempt(change, Restore::clear))?;
    early.iter().try_for_each(|change| restore.attempt(change, Restore::put))?;
    if !restore.spared.keys().any(|path| within(path, git_folders)) {
        late.iter().rev().try_for_each(|change| restore.attempt(change, Restore::clear))?;
    }

    let staged = restore.unstage()?;
    if sync_singly {
        for folder in folders {
            let synced = Folder::open(folder).and_then(|folder| Ok(rustix::fs::fsync(folder.reader()?)?));
            unless_refused(folder, synced)?;
        }
    }
    changes.iter().rev().try_for_each(|change| restore.close_folder(change))?;
    if !sync_singly {
        rustix::fs::sync();
    }
    Ok(scratch.into_iter().chain(staged).collect())
}

/// Whether the error may pass by itself or once the user makes room. Such an error leaves the journal to be resumed.
/// Any other becomes a conflict, or else one bad path would bar every later run from the folder.
fn may_pass(error: &io::Error) -> bool {
    let passing = [Errno::NOSPC, Errno::DQUOT, Errno::IO, Errno::NOMEM, Errno::MFILE, Errno::NFILE, Errno::INTR];
    Errno::from_io_error(error).is_some_and(|errno| passing.contains(&errno))
}

/// For steps whose refusal either does not matter or shows in the step that follows.
fn unless_refused(path: &Path, outcome: io::Result<()>) -> Result<()> {
    outcome.or_else(|error| if may_pass(&error) { Err(failed("restore", path)(error)) } else { Ok(()) })
}

struct Restore<'a> {
    files: Files<'a>,
    changes: &'a [Change],
    spared: &'a mut Spared,
    skipped: &'a BTreeSet<PathBuf>,
    /// For a path that needs a particular inode, the scratch name that holds the inode meanwhile.
    staged: HashMap<&'a Path, PathBuf>,
    staged_links: Vec<PathBuf>,
    /// Files that were rewritten in place, and so have changed under all of their names.
    mended: HashSet<Inode>,
}

impl<'a> Restore<'a> {
    fn position(&self, path: &Path) -> Option<usize> {
        self.changes.binary_search_by(|change| change.path.as_path().cmp(path)).ok()
    }

    fn change_at(&self, path: &Path) -> Option<&'a Change> {
        self.position(path).map(|at| &self.changes[at])
    }

    fn is_left(&self, change: &Change) -> bool {
        change.before == change.after || self.spared.contains_key(&change.path) || self.skipped.contains(&change.path)
    }

    fn drops_object(&self, git_folders: &[PathBuf], change: &Change) -> bool {
        let objects = git_folders.iter().find_map(|git| git_rules::object_store_of(git, &change.path));
        change.after.is_none() && objects.is_some_and(|objects| self.lasts(objects))
    }

    /// Whether a folder is there both before and after.
    fn lasts(&self, folder: &Path) -> bool {
        self.change_at(folder).is_none_or(|change| {
            change.before.is_some_and(|now| now.kind == Kind::Folder || !change.drops_unkept() && now.is_folder())
                && change.after.is_some_and(|wanted| wanted.is_folder())
                && !links::needs_source(change)
        })
    }

    fn staging_path(&self, destination: &Path) -> PathBuf {
        let folder = destination.ancestors().skip(1).find(|folder| self.lasts(folder)).unwrap_or(destination);
        folder.join(format!("{}-{}", self.files.scratch_name, self.position(destination).unwrap_or_default()))
    }

    fn attempt(&mut self, change: &Change, step: impl FnOnce(&Self, &Change) -> Attempt) -> Result<()> {
        if !self.is_left(change)
            && let Some(reason) = reason_for(&change.path, step(self, change))?
        {
            self.spared.insert(change.path.clone(), reason);
        }
        Ok(())
    }

    /// Takes aside what has no copy and has to move back, since its folder may be removed before the other is made.
    fn stage_moves(&mut self) -> Result<()> {
        for (destination, source) in links::sources(self.changes) {
            let (Some(change), Some(source)) = (self.change_at(&destination), self.change_at(&source)) else {
                continue;
            };
            let staged = self.staging_path(&destination);
            self.attempt(change, |this, change| {
                let (from, to) = (reachable(Place::of(&source.path))?, Place::of(&staged)?);
                match (from, change.after) {
                    (Some(from), Some(wanted)) if this.files.holds(&from, &wanted)? => Ok(from.move_to(&to)?),
                    _ => Ok(()),
                }
            })?;
            if self.spared.contains_key(&destination) {
                self.spared.insert(source.path.clone(), Reason::MayBeOnlyCopy);
            }
            self.staged.insert(&change.path, staged);
        }
        Ok(())
    }

    /// Gives each group of hard links a scratch name with the right content, for its members to be linked from.
    fn stage_links(&mut self) -> Result<()> {
        let mut names: HashMap<Inode, Vec<(PathBuf, State)>> = HashMap::new();
        for (change, now) in self.changes.iter().filter_map(|change| Some((change, change.before?))) {
            if now.kind == Kind::File && !self.is_left(change) {
                names.entry(now.inode).or_default().push((change.path.clone(), now));
            }
        }
        for (wanted, mut members) in links::groups(self.changes) {
            let staged = self.staging_path(&members[0].path);
            self.staged_links.push(staged.clone());
            members.retain(|member| !self.is_left(member));
            let mut own_names = names.remove(&wanted.inode).unwrap_or_default();
            own_names.retain(|(path, now)| now.is_kept() || members.iter().any(|member| member.path == *path));
            let (mut hosts, replaceable): (Vec<_>, Vec<_>) = own_names.into_iter().unzip();
            // An inode number can have served two files, and then goes to the first group.
            if !self.mended.contains(&wanted.inode) {
                let others = known::names_of(self.files.store, wanted.inode)?.into_iter().map(|(path, _)| path);
                let others = others.chain([pins::path_of(self.files.store, wanted.inode)]);
                hosts.extend(others.filter(|path| self.files.is_intact(path, &wanted)));
                hosts.extend(members.iter().map(|member| member.path.clone()));
            }
            match self.files.stage_link(&staged, &hosts, &replaceable, &wanted, members.len()) {
                Ok(None) => {}
                Ok(Some(inode)) => {
                    self.mended.insert(inode);
                    self.staged.extend(members.iter().map(|member| (member.path.as_path(), staged.clone())));
                }
                Err(failure) => {
                    if let Some(reason) = reason_for(&staged, Err(failure))? {
                        self.spared.extend(members.iter().map(|member| (member.path.clone(), reason.clone())));
                    }
                }
            }
        }
        Ok(())
    }

    /// What is at the place, provided that it is what the plan saw, what it wants, or a stage between the two.
    fn admit(&self, place: &Place, change: &Change) -> Attempt<Option<State>> {
        let Some(found) = self.files.observe(place, change)? else { return Ok(None) };
        let is = |state: State| match state.kind {
            Kind::Hidden => true,
            Kind::ClosedFolder | Kind::BuildOutput => found.is_folder() && found.inode == state.inode,
            _ => state.same_content(&found),
        };
        let admitted = change.before.is_some_and(is)
            || change.after.is_some_and(is)
            || self.mended.contains(&found.inode)
            // After a power cut, a file that was renamed into place can be short.
            || change.after.map_or(Ok(false), |wanted| self.files.is_start_of(place, &found, &wanted))?;
        if admitted { Ok(Some(found)) } else { Err(Failure::Spare(Reason::ChangedSince)) }
    }

    /// Removes what cannot simply be renamed over.
    fn clear(&self, change: &Change) -> Attempt {
        let place = match Place::of(&change.path) {
            Err(error) if is_gone(&error) => return Ok(()),
            place => place?,
        };
        let Some(found) = place.state()? else { return Ok(()) };
        let is_unrecorded = change.before.is_some_and(|now| now.is_folder() && now.inode == found.inode)
            && change.drops_unkept()
            && change.after.is_none_or(|wanted| wanted.inode != found.inode || wanted.is_kept());
        let stays = change.after.is_some_and(|wanted| match (found.is_folder(), wanted.is_folder()) {
            (true, true) => !is_unrecorded && (!links::needs_source(change) || found.inode == wanted.inode),
            (found, wanted) => found == wanted,
        });
        if stays || self.admit(&place, change)?.is_none() {
            return Ok(());
        }
        let is_build_output = is_unrecorded && change.before.is_some_and(|now| now.kind == Kind::BuildOutput);
        match (found.is_folder(), is_build_output) {
            (false, _) => Ok(place.remove_file()?),
            (true, true) => Ok(self.files.remove_tree(&change.path)?),
            (true, false) => place.remove_folder().map_err(|error| match error.kind() {
                io::ErrorKind::DirectoryNotEmpty => Failure::Spare(Reason::NotEmpty),
                _ => error.into(),
            }),
        }
    }

    fn put(&self, change: &Change) -> Attempt {
        let Some(wanted) = change.after else { return Ok(()) };
        let place = Place::of(&change.path)?;
        let found = self.admit(&place, change)?;
        let staged = self.staged.get(change.path.as_path()).map(|staged| Place::of(staged)).transpose()?;
        if !wanted.is_kept() {
            if !self.files.holds(&place, &wanted)? {
                match staged {
                    Some(staged) if staged.state()?.is_some() => staged.move_to(&place)?,
                    _ => return Err(Failure::Spare(Reason::NotKept)),
                }
            }
            return if wanted.is_folder() { Ok(()) } else { Ok(self.files.set_mode(&place, wanted.mode)?) };
        }
        match (staged, found) {
            (Some(staged), _) => self.files.link(&staged, &place),
            (None, Some(_)) if wanted.is_folder() => Ok(()),
            (None, None) if wanted.is_folder() => {
                place.create_folder()?;
                place.set_owner(&wanted);
                Ok(())
            }
            // Changing the mode of a shared file is right only if it is the very file that was there.
            (None, Some(found))
                if (found.kind, found.hash) == (wanted.kind, wanted.hash)
                    && (!found.linked || found.inode == wanted.inode && !self.mended.contains(&found.inode)) =>
            {
                Ok(self.files.set_mode(&place, wanted.mode)?)
            }
            (None, _) => self.files.replace(&place, &wanted),
        }
    }

    /// Removes the scratch links. Something that was to be moved and is still aside has no other name, so it stays.
    fn unstage(&mut self) -> Result<Vec<PathBuf>> {
        for path in &self.staged_links {
            unless_refused(path, Place::of(path).and_then(|place| place.remove_file()))?;
        }
        let paths: BTreeSet<_> = self.staged.values().chain(&self.staged_links).cloned().collect();
        for path in paths.iter().filter(|path| Place::of(path).is_ok_and(|place| matches!(place.state(), Ok(Some(_)))))
        {
            self.spared.insert(path.clone(), Reason::MayBeOnlyCopy);
        }
        Ok(paths.into_iter().collect())
    }

    fn close_folder(&mut self, change: &Change) -> Result<()> {
        let wanted = change.after.filter(|_| !self.is_left(change));
        let Some(state) = [wanted, change.before].into_iter().flatten().find(State::is_folder) else { return Ok(()) };
        let closed = reachable(Place::of(&change.path)).and_then(|place| match place {
            Some(place) if place.state()?.is_some_and(|found| found.is_folder()) => {
                self.files.set_mode(&place, state.mode)
            }
            _ => Ok(()),
        });
        if let Some(reason) = reason_for(&change.path, closed.map_err(Failure::from))? {
            self.spared.entry(change.path.clone()).or_insert(reason);
        }
        Ok(())
    }
}

fn reason_for(path: &Path, attempt: Attempt) -> Result<Option<Reason>> {
    match attempt {
        Ok(()) => Ok(None),
        Err(Failure::Spare(reason)) => Ok(Some(reason)),
        Err(Failure::Store(error)) => Err(error),
        Err(Failure::Io(error)) if may_pass(&error) => Err(failed("restore", path)(error)),
        Err(Failure::Io(error)) if is_gone(&error) => Ok(Some(Reason::FolderReplaced)),
        Err(Failure::Io(error)) => Ok(Some(Reason::Failed(error.to_string()))),
    }
}
