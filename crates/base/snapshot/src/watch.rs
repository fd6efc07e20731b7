//! Which paths under a run's roots may have changed since the last look.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use xr_sandbox::{Changes, Watcher};

/// A root has no watcher if its file system can change without this kernel's knowledge.
#[derive(Default)]
pub(crate) struct Watch(Vec<(PathBuf, Option<Watcher>)>);

#[derive(Default)]
pub(crate) struct Dirty {
    /// These are read again even if their timestamps stand still, as they can under a memory map.
    pub written: BTreeSet<PathBuf>,
    /// Anything at or under these may have changed.
    pub trees: Vec<PathBuf>,
}

impl Watch {
    pub fn add(&mut self, root: &Path, excluded: &[PathBuf]) {
        if self.0.iter().all(|(watched, _)| watched != root) {
            self.0.push((root.to_owned(), is_local(root).then(|| Watcher::new(root, excluded))));
        }
    }

    /// A write through another name of a hard link is reported only to those who watch the file itself.
    pub fn add_linked_file(&mut self, path: &Path) {
        if let Some((_, Some(watcher))) = self.0.iter_mut().find(|(root, _)| path.starts_with(root)) {
            watcher.watch_file(path);
        }
    }

    pub fn drain(&mut self) -> Dirty {
        let mut dirty = Dirty::default();
        for (root, watcher) in &mut self.0 {
            match watcher.as_mut().map(Watcher::drain) {
                Some(Changes::Dirty { mut paths, trees }) => {
                    dirty.written.append(&mut paths);
                    dirty.trees.extend(trees);
                }
                _ => {
                    // A watcher cannot see its root come back.
                    watcher.take_if(|_| !root.is_dir());
                    dirty.trees.push(root.clone());
                }
            }
        }
        dirty
    }
}

fn is_local(root: &Path) -> bool {
    const NFS: u32 = 0x6969;
    const FUSE: u32 = 0x6573_5546;
    const PLAN_9: u32 = 0x0102_1997;
    const CIFS: u32 = 0xff53_4d42;
    const SMB2: u32 = 0xfe53_4d42;
    const CEPH: u32 = 0x00c3_6400;
    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between platforms")]
    let kind = rustix::fs::statfs(root).map(|system| system.f_type as u32);
    kind.is_ok_and(|kind| ![NFS, FUSE, PLAN_9, CIFS, SMB2, CEPH].contains(&kind))
}
