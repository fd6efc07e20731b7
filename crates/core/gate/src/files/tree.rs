//! A folder that the model may list and search.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xr_sandbox::Reach;

use super::disk::{Disk, open_in, parts};
use crate::scope::Gate;

pub struct Tree {
    gate: Arc<Gate>,
    disk: Disk,
    root: PathBuf,
    /// The folder of the last file opened, which the next one most likely shares.
    last_folder: Option<(PathBuf, OwnedFd)>,
}

/// A file that a walk found.
pub struct Found {
    resolved: PathBuf,
    /// Below the tree's root, or the bare name if the root is itself the file.
    pub inside: PathBuf,
}

impl Tree {
    pub(super) fn new(gate: Arc<Gate>, disk: Disk, root: PathBuf) -> io::Result<Self> {
        disk.reachable(&root).metadata()?;
        Ok(Self { gate, disk, root, last_folder: None })
    }

    /// The names in the folder, sorted, with a slash after each folder.
    pub fn list(&self) -> io::Result<Vec<String>> {
        use rustix::fs::{Dir, FileType, Mode, OFlags, openat};
        let folder = openat(self.disk.open_folder(&self.root, false)?, ".", OFlags::CLOEXEC, Mode::empty())?;
        let mut names = Vec::new();
        for entry in Dir::new(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if name != "." && name != ".." {
                names.push(format!("{name}{}", if entry.file_type() == FileType::Directory { "/" } else { "" }));
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// The regular files, in order, less `.git` and whatever git ignores. It ends early on an interrupt.
    pub fn files(&self) -> impl Iterator<Item = Found> + use<> {
        let (start, root) = (self.disk.reachable(&self.root), self.root.clone());
        let resolve =
            move |path: &Path| root.iter().chain(path.strip_prefix(&start).unwrap_or(path)).collect::<PathBuf>();
        // A closed path inside the root stays closed, though the user may have opened the root for this one search.
        let closed = self.disk.access.rules().filter(|rule| rule.reach == Reach::Hidden && rule.path != self.root);
        let closed: Vec<_> = closed.map(|rule| rule.path).chain(["/proc", "/dev"].map(Path::new)).collect();
        let closed: Vec<_> = closed.into_iter().map(|path| self.disk.reachable(path)).collect();
        let (gate, root) = (self.gate.clone(), self.root.clone());
        ignore::WalkBuilder::new(self.disk.reachable(&self.root))
            .hidden(false)
            .git_global(false)
            .require_git(false)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(move |entry| entry.file_name() != ".git" && !closed.iter().any(|path| path == entry.path()))
            .build()
            .take_while(move |_| gate.person.check_interrupt().is_ok())
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
            .map(move |entry| {
                let resolved = resolve(entry.path());
                let inside = resolved.strip_prefix(&root).ok().filter(|_| entry.depth() > 0);
                Found { inside: inside.map_or_else(|| entry.file_name().into(), Path::to_owned), resolved }
            })
    }

    /// The path to give the model.
    pub fn show(&self, found: &Found) -> String {
        self.gate.place.show(&found.resolved)
    }

    pub fn open(&mut self, found: &Found) -> io::Result<File> {
        let (folder, name) = parts(&found.resolved)?;
        let handle = match self.last_folder.take() {
            Some((last, handle)) if last == folder => handle,
            _ => self.disk.open_folder(folder, false)?,
        };
        self.gate.secrets.learn(&found.resolved);
        open_in(&self.last_folder.insert((folder.to_owned(), handle)).1, name)
    }
}
