//! A feed of what changed beneath a folder, so that a step costs what it changed and not the size of the tree.

use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    Dirty {
        /// Entries that were created, written, removed or had their attributes changed.
        paths: BTreeSet<PathBuf>,
        /// Folders that appeared, moved, vanished or cannot be watched: anything beneath them may have changed.
        trees: BTreeSet<PathBuf>,
    },
    /// Notifications were lost, or this system has none: rescan everything.
    Overflow,
}

#[cfg(target_os = "linux")]
pub use inotify::Watcher;

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::{BTreeMap, BTreeSet, HashMap};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Changes;

    /// A write through a memory map raises no event until the file is closed, hence `CLOSE_WRITE`.
    const WRITES: WatchFlags =
        WatchFlags::MODIFY.union(WatchFlags::ATTRIB).union(WatchFlags::CLOSE_WRITE).union(WatchFlags::DONT_FOLLOW);
    const ENTRIES: WatchFlags =
        WRITES.union(WatchFlags::CREATE).union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::ONLYDIR);

    /// Watches a folder and everything beneath it, without following links.
    pub struct Watcher {
        root: PathBuf,
        skipped: Vec<PathBuf>,
        /// Absent once the system has run out of watches.
        inotify: Option<OwnedFd>,
        folders: BTreeMap<PathBuf, i32>,
        /// A file with hard links has several paths for one watch.
        paths: HashMap<i32, Vec<PathBuf>>,
        unreadable: BTreeSet<PathBuf>,
    }

    impl Watcher {
        /// Walks the tree once, leaving out the `skipped` folders. Call it off the runtime's thread.
        pub fn new(root: &Path, skipped: &[PathBuf]) -> Self {
            let mut watcher = Self {
                root: root.to_owned(),
                skipped: skipped.to_vec(),
                inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
                folders: BTreeMap::new(),
                paths: HashMap::new(),
                unreadable: BTreeSet::new(),
            };
            watcher.watch_tree(root);
            watcher
        }

        /// Also reports this file when it is changed through another hard link, which its folder is not told of.
        pub fn watch_file(&mut self, path: &Path) {
            if let Some(watch) = self.add(path, WRITES | WatchFlags::MASK_ADD) {
                let paths = self.paths.entry(watch).or_default();
                if !paths.iter().any(|known| known == path) {
                    paths.push(path.to_owned());
                }
            }
        }

        /// Everything that changed since the last call. The kernel queues an event before the call that caused it
        /// returns, so nothing that an exited command did is still on its way.
        pub fn drain(&mut self) -> Changes {
            let Some((paths, mut trees)) = self.read_events() else {
                if self.inotify.is_some() {
                    *self = Self::new(&self.root.clone(), &std::mem::take(&mut self.skipped));
                }
                return Changes::Overflow;
            };
            trees.append(&mut self.unreadable);
            let mut outermost: Vec<PathBuf> = trees.into_iter().collect();
            outermost.dedup_by(|inner, outer| inner.starts_with(outer));
            // All are forgotten before any is watched, because a moved folder keeps its watch.
            outermost.iter().for_each(|tree| self.forget_tree(tree));
            outermost.iter().for_each(|tree| self.watch_tree(tree));
            Changes::Dirty { paths, trees: outermost.into_iter().collect() }
        }

        fn read_events(&mut self) -> Option<(BTreeSet<PathBuf>, BTreeSet<PathBuf>)> {
            let (mut paths, mut trees) = (BTreeSet::new(), BTreeSet::new());
            let inotify = self.inotify.as_ref()?;
            // Reading only what is queued now keeps a busy background job from holding this call for ever.
            let queued = rustix::io::ioctl_fionread(inotify).ok()? as usize;
            if queued == 0 {
                return Some((paths, trees));
            }
            let mut buffer = vec![MaybeUninit::uninit(); queued + 512];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            loop {
                let event = reader.next().ok()?;
                let flags = event.events();
                if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                    return None;
                }
                let moves = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
                let set =
                    if flags.contains(ReadFlags::ISDIR) && flags.intersects(moves) { &mut trees } else { &mut paths };
                for watched in self.paths.get(&event.wd()).into_iter().flatten() {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                    let path = name.map_or_else(|| watched.clone(), |name| watched.join(name));
                    set.extend((!self.skipped.contains(&path)).then_some(path));
                }
                if flags.contains(ReadFlags::IGNORED) {
                    let gone = self.paths.remove(&event.wd()).unwrap_or_default();
                    if gone.contains(&self.root) {
                        return None;
                    }
                }
                if reader.is_buffer_empty() {
                    return Some((paths, trees));
                }
            }
        }

        fn add(&mut self, path: &Path, flags: WatchFlags) -> Option<i32> {
            match inotify::add_watch(self.inotify.as_ref()?, path, flags) {
                Ok(watch) => return Some(watch),
                Err(Errno::NOENT | Errno::NOTDIR) => {}
                // Giving the watches back leaves some for the user's editor.
                Err(Errno::NOSPC | Errno::NOMEM) => self.inotify = None,
                Err(_) => drop(self.unreadable.insert(path.to_owned())),
            }
            None
        }

        fn watch_tree(&mut self, top: &Path) {
            let mut pending = vec![top.to_owned()];
            while let Some(folder) = pending.pop() {
                if self.skipped.contains(&folder) {
                    continue;
                }
                // The watch comes before the listing, so that an entry made in between is seen by one of them.
                let Some(watch) = self.add(&folder, ENTRIES) else { continue };
                match std::fs::read_dir(&folder) {
                    Ok(entries) => {
                        let inner = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                        pending.extend(inner.map(|entry| entry.path()));
                    }
                    Err(_) => drop(self.unreadable.insert(folder.clone())),
                }
                self.folders.insert(folder.clone(), watch);
                self.paths.insert(watch, vec![folder]);
            }
        }

        fn forget_tree(&mut self, top: &Path) {
            let beneath = self.folders.range(top.to_owned()..).take_while(|(folder, _)| folder.starts_with(top));
            for (folder, watch) in beneath.map(|(folder, &watch)| (folder.clone(), watch)).collect::<Vec<_>>() {
                self.folders.remove(&folder);
                if self.paths.get(&watch).is_some_and(|paths| paths.contains(&folder)) {
                    self.paths.remove(&watch);
                }
            }
        }
    }
}

/// No other system has a feed that is complete at the moment a command exits, so every drain asks for a rescan.
#[cfg(not(target_os = "linux"))]
pub struct Watcher;

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new(_root: &std::path::Path, _skipped: &[PathBuf]) -> Self {
        Self
    }

    pub fn watch_file(&mut self, _path: &std::path::Path) {}

    pub fn drain(&mut self) -> Changes {
        Changes::Overflow
    }
}
