//! The history's own hard link to each file that has a name outside the roots.
//!
//! A pin keeps the file within reach after a run has removed its last name inside. It also stands for the outside
//! names: what a step does to the file is recorded under the pin's path too. Where no link can be made, an empty file
//! takes the pin's place, so that undo can still say what it could not reach.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{Store, changes, known};
use crate::disk::{Folder, Place, split, within};
use crate::error::failed;
use crate::state::{Inode, SECOND, now};
use crate::{Result, State};

pub(super) const FOLDER: &str = "pins";

pub(crate) enum Pin {
    Absent,
    Unreachable,
    Holds(Place, State),
}

pub(crate) fn path_of(store: &Store, inode: Inode) -> PathBuf {
    store.subfolder(FOLDER).join(format!("{}-{}", inode.device, inode.number))
}

/// The file that `path` pins, if it is a pin's path.
pub(crate) fn inode_at(store: &Store, path: &Path) -> Option<Inode> {
    let (folder, name) = split(path);
    let (device, number) = name.to_str()?.split_once('-')?;
    let inode = Inode { device: device.parse().ok()?, number: number.parse().ok()? };
    (folder == store.subfolder(FOLDER)).then_some(inode)
}

pub(crate) fn find(store: &Store, inode: Inode) -> Result<Pin> {
    let path = path_of(store, inode);
    let found = Place::of(&path).and_then(|place| Ok((place.state()?, place)));
    Ok(match found.map_err(failed("examine", &path))? {
        (None, _) => Pin::Absent,
        (Some(state), place) if state.inode == inode => Pin::Holds(place, state),
        (Some(_), _) => Pin::Unreachable,
    })
}

/// Pins those of the `linked` files that have a name outside `roots`. Returns the writable ones that it could not.
pub(crate) fn add(store: &Store, roots: &[PathBuf], linked: Vec<(PathBuf, State)>) -> Result<Vec<(PathBuf, State)>> {
    let (mut unreachable, mut any_new) = (Vec::new(), false);
    for (path, state) in linked {
        if matches!(find(store, state.inode)?, Pin::Holds(..)) {
            continue;
        }
        let inside = known::names_of(store, state.inode)?.iter().filter(|(name, _)| within(name, roots)).count();
        let pin = path_of(store, state.inode);
        match link(&path, &pin, inside as u64) {
            Ok(made) => any_new |= made,
            // Read-only links are mostly the objects of a local git clone, and freezing those would stop git.
            Err(_) if !state.is_writable() => {}
            Err(_) => {
                File::options().append(true).create(true).open(&pin).map_err(failed("create", &pin))?;
                unreachable.push((path, state));
            }
        }
    }
    if any_new {
        let folder = store.subfolder(FOLDER);
        File::open(&folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", &folder))?;
    }
    Ok(unreachable)
}

/// Says whether the file needed a pin.
fn link(path: &Path, pin: &Path, names_inside: u64) -> io::Result<bool> {
    let (place, pin) = (Place::of(path)?, Place::of(pin)?);
    if place.link_count()? <= names_inside {
        return Ok(false);
    }
    pin.remove_file()?;
    place.link_to(&pin).map(|()| true)
}

/// Examines up to `most` pins, from an arbitrary one on, and removes those that no undo can need. Call inside a
/// transaction.
pub(crate) fn release(store: &Store, most: usize) -> Result<()> {
    let folder = store.subfolder(FOLDER);
    let names = Folder::open(&folder).and_then(|folder| folder.names()).map_err(failed("list", &folder))?;
    let first = (now() / SECOND).cast_unsigned() as usize % names.len().max(1);
    for name in names[first..].iter().chain(&names[..first]).take(most) {
        let path = folder.join(name);
        if let Some(inode) = inode_at(store, &path)
            && !is_needed(store, &path, inode)?
            && let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(failed("delete", &path)(error));
        }
    }
    Ok(())
}

fn is_needed(store: &Store, path: &Path, inode: Inode) -> Result<bool> {
    let other_names = match find(store, inode)? {
        Pin::Holds(place, _) => Some(place.link_count().map_err(failed("examine", path))?.saturating_sub(1)),
        _ => None,
    };
    if other_names == Some(0) {
        return Ok(false);
    }
    let names = known::names_of(store, inode)?;
    // The disk is asked, since an effect that is under way may have just removed the name that the index has.
    let is_there = |(name, _): &(PathBuf, State)| {
        Place::of(name).and_then(|place| place.state()).is_ok_and(|found| found.is_some_and(|f| f.inode == inode))
    };
    let is_shared = !names.is_empty() && (other_names != Some(1) || !names.iter().all(is_there));
    Ok(is_shared || changes::any_at(store, path)?)
}
