//! A folder's whole state, to compare before and after.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tree(BTreeMap<PathBuf, Entry>);

#[derive(Debug, PartialEq, Eq)]
struct Entry {
    mode: u32,
    owner: (u32, u32),
    /// A file's bytes, or a link's target. Absent if it cannot be read.
    content: Option<Vec<u8>>,
    modified: Option<(i64, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Times {
    Compared,
    Ignored,
}

impl Tree {
    pub fn of(folders: &[&Path], except: Option<&Path>, times: Times) -> Self {
        let (mut tree, mut pending) = (Self::default(), folders.iter().map(PathBuf::from).collect::<Vec<_>>());
        while let Some(path) = pending.pop() {
            let Some(metadata) = path.symlink_metadata().ok().filter(|_| Some(&*path) != except) else { continue };
            let content = if metadata.is_file() {
                fs::read(&path).ok()
            } else {
                fs::read_link(&path).ok().map(|target| target.into_os_string().into_encoded_bytes())
            };
            if metadata.is_dir() {
                pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
            let modified = (times == Times::Compared).then(|| (metadata.mtime(), metadata.mtime_nsec()));
            let owner = (metadata.uid(), metadata.gid());
            tree.0.insert(path, Entry { mode: metadata.mode(), owner, content, modified });
        }
        tree
    }

    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a Path> {
        self.0.keys().chain(other.0.keys()).find(|path| self.0.get(*path) != other.0.get(*path)).map(PathBuf::as_path)
    }
}
