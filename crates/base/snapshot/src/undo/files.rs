//! The single reads and writes of a restore.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Reason;
use crate::disk::{self, Place, reachable};
use crate::state::Inode;
use crate::store::Store;
use crate::store::content::{self, copy_hashing};
use crate::{Change, ContentHash, Error, Kind, State};

const SET_ID: u32 = 0o6000;

pub(super) enum Failure {
    Spare(Reason),
    Io(io::Error),
    Store(Error),
}

pub(super) type Attempt<T = ()> = Result<T, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged(_) => Self::Spare(Reason::Failed(error.to_string())),
            error => Self::Store(error),
        }
    }
}

pub(super) struct Files<'a> {
    pub store: &'a Store,
    /// The name under which an entry is made, beside its place. It is fixed, so that a resumed restore can clear it.
    pub scratch_name: String,
    pub sync_singly: bool,
}

impl Files<'_> {
    /// The state at the place, with a hash if that could match either side of the change.
    pub fn observe(&self, place: &Place, change: &Change) -> io::Result<Option<State>> {
        let Some(mut found) = place.state()? else { return Ok(None) };
        let comparable = |state: &State| state.hash.is_some() && (state.kind, state.bytes) == (found.kind, found.bytes);
        if !change.before.iter().chain(&change.after).any(comparable) {
            return Ok(Some(found));
        }
        if found.kind == Kind::Symlink {
            found.hash = Some(ContentHash::of(&place.read_link()?));
            return Ok(Some(found));
        }
        // If the run took away the right to read this very file, giving it back shows whether the content is intact.
        if let Some(wanted) = change.after.filter(|wanted| wanted.same_content(&found))
            && change.before.is_some_and(|now| now.hash.is_none() && now.mode == found.mode)
        {
            reachable(self.set_mode(place, wanted.mode))?;
        }
        if let Some((file, _)) = reachable(place.open_file(OFlags::RDONLY))? {
            found.hash = Some(copy_hashing(file, io::sink())?);
        }
        Ok(Some(found))
    }

    pub fn is_intact(&self, path: &Path, wanted: &State) -> bool {
        let change = Change { path: path.to_owned(), before: None, after: Some(*wanted) };
        let found = Place::of(path).and_then(|place| self.observe(&place, &change));
        found.is_ok_and(|found| found.is_some_and(|found| (found.hash, found.mode) == (wanted.hash, wanted.mode)))
    }

    /// Whether the place holds this very thing, of which there is no copy.
    pub fn holds(&self, place: &Place, wanted: &State) -> io::Result<bool> {
        Ok(place.state()?.is_some_and(|found| match wanted.is_folder() {
            true => found.is_folder() && found.inode == wanted.inode,
            false => found.same_content(wanted),
        }))
    }

    /// Whether the file is what an interrupted write of `wanted` leaves.
    pub fn is_start_of(&self, place: &Place, found: &State, wanted: &State) -> Attempt<bool> {
        let both_files = (found.kind, wanted.kind) == (Kind::File, Kind::File);
        let Some(hash) = wanted.hash.filter(|_| both_files && found.bytes < wanted.bytes) else { return Ok(false) };
        let stored = content::open(self.store, hash)?.ok_or(Error::Damaged(hash))?;
        let Some((file, _)) = reachable(place.open_file(OFlags::RDONLY))? else { return Ok(false) };
        Ok(copy_hashing(file, io::sink())? == copy_hashing(stored.take(found.bytes), io::sink())?)
    }

    pub fn set_mode(&self, place: &Place, mode: u32) -> io::Result<()> {
        match place.state()? {
            Some(found) if found.mode != mode && found.kind != Kind::Symlink => place.set_mode(mode),
            _ => Ok(()),
        }
    }

    pub fn open_folder(&self, path: &Path) -> io::Result<()> {
        let place = Place::of(path)?;
        place.state()?.filter(State::is_folder).map_or(Ok(()), |found| self.set_mode(&place, found.mode | 0o700))
    }

    pub fn remove_tree(&self, top: &Path) -> io::Result<()> {
        let mut folders = Vec::new();
        disk::search(top, |path, place, found| {
            if found.is_folder() {
                folders.push(path.to_owned());
                self.set_mode(place, found.mode | 0o700)?;
            } else {
                place.remove_file()?;
            }
            Ok(false)
        })?;
        folders.iter().rev().try_for_each(|folder| Place::of(folder)?.remove_folder())
    }

    /// Makes the entry from the store, and puts it in place in one step.
    pub fn replace(&self, place: &Place, wanted: &State) -> Attempt {
        self.through_scratch(place, |scratch| {
            let mut file = None;
            match wanted.kind {
                Kind::Pipe => scratch.create_pipe()?,
                Kind::Symlink => {
                    let mut target = Vec::new();
                    self.copy_out(wanted, &mut target)?;
                    scratch.create_symlink(target)?;
                }
                _ => self.copy_out(wanted, file.insert(scratch.create_file()?))?,
            }
            // A set-id bit must not pass to a different owner.
            self.set_mode(scratch, if scratch.set_owner(wanted) { wanted.mode } else { wanted.mode & !SET_ID })?;
            Ok(file.map_or(Ok(()), |file| self.sync(&file))?)
        })
    }

    pub fn link(&self, staged: &Place, place: &Place) -> Attempt {
        let inode = |place: &Place| place.state().map(|found| found.map(|found| found.inode));
        if inode(staged)? == inode(place)? {
            return Ok(());
        }
        self.through_scratch(place, |scratch| Ok(staged.link_to(scratch)?))
    }

    /// Makes `staged` a name of the file that a group of hard links is to share, and returns its inode.
    ///
    /// That is the original if one of `hosts` still names it. It is then rewritten in place, which mends its names
    /// outside the roots too, provided that it holds one of the `replaceable` contents.
    pub fn stage_link(
        &self,
        staged: &Path,
        hosts: &[PathBuf],
        replaceable: &[State],
        wanted: &State,
        members: usize,
    ) -> Attempt<Option<Inode>> {
        if members == 0 {
            return Ok(None);
        }
        let place = Place::of(staged)?;
        if place.state()?.is_none() {
            let is_original = |found: State| (found.kind, found.inode) == (Kind::File, wanted.inode);
            let mut hosts = hosts.iter().filter_map(|host| Place::of(host).ok());
            match hosts.find(|host| host.state().is_ok_and(|found| found.is_some_and(is_original))) {
                Some(host) => host.link_to(&place)?,
                None if members == 1 => return Ok(None),
                None => self.replace(&place, wanted)?,
            }
        }
        let change = Change { path: staged.to_owned(), before: replaceable.first().copied(), after: Some(*wanted) };
        let found = self.observe(&place, &change)?.ok_or(Failure::Spare(Reason::ChangedSince))?;
        if found.hash != wanted.hash {
            if !replaceable.iter().any(|now| now.same_content(&found)) && !self.is_start_of(&place, &found, wanted)? {
                return Err(Failure::Spare(Reason::ChangedSince));
            }
            // This write cannot be atomic, so the copy is checked before the file is cut.
            self.copy_out(wanted, io::sink())?;
            reachable(self.set_mode(&place, found.mode | 0o600))?;
            let (file, _) = place.open_file(OFlags::WRONLY | OFlags::TRUNC)?;
            self.copy_out(wanted, &file)?;
            self.sync(&file)?;
        }
        self.set_mode(&place, wanted.mode)?;
        Ok(Some(found.inode))
    }

    fn through_scratch(&self, place: &Place, make: impl FnOnce(&Place) -> Attempt) -> Attempt {
        let scratch = place.folder.at(&self.scratch_name);
        let made = make(&scratch).and_then(|()| Ok(scratch.move_to(place)?));
        if made.is_err() {
            // The first error is the one to report, and a resumed restore clears the name again.
            let _ = scratch.remove_file();
        }
        made
    }

    fn copy_out(&self, wanted: &State, to: impl Write) -> Attempt {
        let hash = wanted.hash.ok_or(Failure::Spare(Reason::NotKept))?;
        let stored = content::open(self.store, hash)?.ok_or(Error::Damaged(hash))?;
        if copy_hashing(stored, to)? == hash { Ok(()) } else { Err(Error::Damaged(hash).into()) }
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.sync_singly { file.sync_all() } else { Ok(()) }
    }
}
