//! Which folders git tracks, read from its index.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::index;
use crate::disk::{Folder, Place, is_gone, reachable};
use crate::{Kind, State};

const LARGEST_READ: u64 = 1 << 30;

/// The folders in each index that has been read, so that a step does not pay for the size of the repository.
#[derive(Default)]
pub(crate) struct Tracked(HashMap<PathBuf, (State, HashSet<Vec<u8>>)>);

impl Tracked {
    /// Whether a repository above `folder` tracks anything in it. An index that cannot be read is taken to.
    pub fn includes(&mut self, folder: &Path) -> bool {
        folder.ancestors().skip(1).any(|top| {
            let inner = folder.strip_prefix(top).unwrap_or(folder);
            self.is_in_index(top, inner).unwrap_or_else(|error| !is_gone(&error))
        })
    }

    fn is_in_index(&mut self, top: &Path, inner: &Path) -> io::Result<bool> {
        let Some(git) = git_folder_of(top)? else { return Ok(false) };
        let folder = Folder::open(&git)?;
        let Some(state) = folder.at("index").state()? else { return Ok(false) };
        if self.0.get(&git).is_none_or(|(cached, _)| *cached != state) {
            self.0.insert(git.clone(), (state, folders_in(&folder)?));
        }
        Ok(self.0[&git].1.contains(inner.as_os_str().as_bytes()))
    }
}

/// In a linked worktree or a submodule, `.git` is a file that names the folder.
fn git_folder_of(top: &Path) -> io::Result<Option<PathBuf>> {
    let Some(place) = reachable(Folder::open(top))?.map(|top| top.at(".git")) else { return Ok(None) };
    let git = match place.state()?.map(|state| state.kind) {
        None => return Ok(None),
        Some(Kind::File) => match read(&place)?.trim_ascii_end().strip_prefix(b"gitdir: ") {
            Some(named) => top.join(OsStr::from_bytes(named)),
            None => return Ok(None),
        },
        Some(_) => top.join(".git"),
    };
    git.canonicalize().map(Some)
}

fn folders_in(git: &Folder) -> io::Result<HashSet<Vec<u8>>> {
    let parse = |name: &str| -> io::Result<index::Listing> {
        let bytes = reachable(read(&git.at(name)))?;
        bytes.and_then(|bytes| index::listing(&bytes)).ok_or_else(|| io::ErrorKind::InvalidData.into())
    };
    let mut listing = parse("index")?;
    if let Some(shared) = listing.shared_index {
        listing.folders.extend(parse(&shared)?.folders);
    }
    Ok(listing.folders)
}

fn read(place: &Place) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    place.open_file(OFlags::RDONLY)?.0.take(LARGEST_READ).read_to_end(&mut bytes)?;
    Ok(bytes)
}
