//! What a dry run changed in its throwaway view of the workspace.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use xr_protocol::{ChangeKind, Context, Event, FileChange, Result};
use xr_sandbox::Sandbox;

use super::{fold_git, unified_diff};
use crate::files::Disk;
use crate::scope::Gate;

const LARGEST_DIFFED: u64 = 1 << 20;

impl Gate {
    /// Only what the overlay's upper layer names can differ, so the cost follows the changes and not the workspace.
    /// Every command has ended, so paths cannot be swapped while they are read.
    pub(crate) fn preview(&self, sandbox: &Sandbox, upper: &Path) -> Result<Vec<FileChange>> {
        let workspace = &self.place.workspace;
        let sides = Sides { real: workspace, view: &Disk::of(sandbox).reachable(workspace), upper };
        let mut found = Vec::new();
        sides.compare(Path::new(""), (true, true), &mut found).cannot("compare the dry run's files")?;
        let changes = fold_git(found.iter().map(|(change, _)| change.clone()).collect());
        for (FileChange { path, .. }, diff) in found.into_iter().filter(|(_, diff)| !diff.is_empty()) {
            self.tell(Event::Diff { path, diff })?;
        }
        Ok(changes)
    }
}

struct Sides<'a> {
    real: &'a Path,
    view: &'a Path,
    upper: &'a Path,
}

impl Sides<'_> {
    /// `is_folder` says on which of the two sides `folder` is one, so that no link above a name is ever followed.
    fn compare(&self, folder: &Path, is_folder: (bool, bool), found: &mut Vec<(FileChange, String)>) -> io::Result<()> {
        let names = |root: &Path, exists: bool| -> io::Result<BTreeSet<PathBuf>> {
            let entries = exists.then(|| fs::read_dir(root.join(folder))).transpose()?;
            entries.into_iter().flatten().map(|entry| Ok(folder.join(entry?.file_name()))).collect()
        };
        let (before, after) = (names(self.real, is_folder.0)?, names(self.view, is_folder.1)?);
        for path in before.union(&after) {
            let (existed, exists) = (before.contains(path), after.contains(path));
            if existed && exists && self.upper.join(path).symlink_metadata().is_err() {
                continue;
            }
            let old = existed.then(|| Node::read(&self.real.join(path))).transpose()?;
            let new = exists.then(|| Node::read(&self.view.join(path))).transpose()?;
            let is_folder = (old == Some(Node::Folder), new == Some(Node::Folder));
            let known = found.len();
            if is_folder.0 || is_folder.1 {
                self.compare(path, is_folder, found)?;
            }
            let only_folders = [&old, &new].iter().all(|node| matches!(node, None | Some(Node::Folder)));
            if old != new && !(only_folders && found.len() > known) {
                found.push(describe(path, only_folders, old, new));
            }
        }
        Ok(())
    }
}

#[derive(PartialEq)]
enum Node {
    Folder,
    Content { mode: u32, bytes: Vec<u8> },
    Large { mode: u32, length: u64, modified: std::time::SystemTime },
}

impl Node {
    fn read(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        let mode = metadata.permissions().mode();
        Ok(if metadata.is_dir() {
            Self::Folder
        } else if metadata.is_symlink() {
            Self::Content { mode, bytes: fs::read_link(path)?.into_os_string().into_encoded_bytes() }
        } else if metadata.is_file() && metadata.len() <= LARGEST_DIFFED {
            Self::Content { mode, bytes: fs::read(path)? }
        } else {
            Self::Large { mode, length: metadata.len(), modified: metadata.modified()? }
        })
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Folder => None,
            Self::Content { bytes, .. } => Some(bytes),
            Self::Large { .. } => Some(b"\0"),
        }
    }
}

fn describe(path: &Path, is_folder: bool, old: Option<Node>, new: Option<Node>) -> (FileChange, String) {
    let change = match (&old, &new) {
        (_, None) => ChangeKind::Deleted,
        (None, _) => ChangeKind::Created,
        _ => ChangeKind::Modified,
    };
    let in_git = path.iter().any(|name| name == ".git");
    let path = format!("{}{}", path.display(), if is_folder { "/" } else { "" });
    let (old, new) = (old.as_ref().and_then(Node::bytes), new.as_ref().and_then(Node::bytes));
    let diff = if in_git { String::new() } else { unified_diff(&path, old, new) };
    (FileChange { path, change, before: None, after: None }, diff)
}
