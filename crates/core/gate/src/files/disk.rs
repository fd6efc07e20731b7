//! Turning a model's path into the file that was judged, and no other.
//!
//! Links are resolved first, so that the verdict is about the real file. It is then opened one folder at a time with
//! links refused, so a command that swaps a link in meanwhile only makes the open fail.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use xr_sandbox::{Access, Reach, Sandbox};

const MOST_LINKS: u32 = 40;
#[cfg(target_os = "linux")]
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// The files as the run's commands see them.
#[derive(Clone)]
pub(crate) struct Disk {
    pub access: Arc<Access>,
    /// In a dry run, the way into the throwaway view of the workspace.
    view: Option<PathBuf>,
}

impl Disk {
    pub fn of(sandbox: &Sandbox) -> Self {
        let view = sandbox.view().map(|view| format!("/proc/self/fd/{}/", view.as_raw_fd()).into());
        Self { access: sandbox.access(), view }
    }

    /// The absolute path, without links, that `path` leads to. It need not exist.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let reversed = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
        let (mut resolved, mut pending, mut links) = (PathBuf::new(), reversed(path), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                resolved.pop();
            } else if name != "." {
                resolved.push(name);
                let host = self.access.meant_path(&resolved);
                if let Some(target) = std::fs::read_link(self.reachable(&host)).ok().filter(|_| !is_kernels(&host)) {
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    resolved.pop();
                    pending.extend(reversed(&target));
                }
            }
        }
        Ok(self.access.meant_path(&resolved))
    }

    pub fn reach(&self, resolved: &Path) -> Reach {
        if is_kernels(resolved) && !resolved.starts_with(self.access.workspace()) {
            return Reach::Hidden;
        }
        self.access.reach(resolved)
    }

    /// The name under which this process finds a resolved path.
    pub fn reachable(&self, resolved: &Path) -> PathBuf {
        let (start, rest) = self.split(resolved);
        start.join(rest)
    }

    fn split<'a>(&'a self, resolved: &'a Path) -> (&'a Path, &'a Path) {
        match (&self.view, resolved.strip_prefix(self.access.workspace())) {
            (Some(view), Ok(inside)) => (view, inside),
            _ => (Path::new("/"), resolved.strip_prefix("/").unwrap_or(resolved)),
        }
    }

    pub fn open_folder(&self, resolved: &Path, create: bool) -> io::Result<OwnedFd> {
        let (start, rest) = self.split(resolved);
        let mut folder = rustix::fs::open(start, FOLDER, Mode::empty())?;
        for name in rest {
            let open = || rustix::fs::openat(&folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty());
            folder = match open() {
                Err(rustix::io::Errno::NOENT) if create => {
                    rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)).and_then(|()| open())
                }
                opened => opened,
            }?;
        }
        Ok(folder)
    }

    pub fn open(&self, resolved: &Path) -> io::Result<File> {
        let (folder, name) = parts(resolved)?;
        open_in(&self.open_folder(folder, false)?, name)
    }
}

/// These describe xr's own process, not a command's, so the file tools stay out of them.
pub(crate) fn is_kernels(path: &Path) -> bool {
    !crate::unprotected() && (path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm")))
}

pub(crate) fn parts(resolved: &Path) -> io::Result<(&Path, &OsStr)> {
    resolved.parent().zip(resolved.file_name()).ok_or_else(|| io::ErrorKind::IsADirectory.into())
}

/// Opens a regular file. A pipe or a device is refused without waiting on it.
pub(crate) fn open_in(folder: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder; use ls")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}
