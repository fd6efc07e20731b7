//! The project's files, reached through folder handles. Nothing here follows a symlink, in any part of a path.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{self as sys, AtFlags, Dir, FileType, Mode, OFlags, RawMode, Stat};
use rustix::io::Errno;

use crate::state::{Inode, SECOND};
use crate::{Kind, State};

const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// Not blocking, in case a pipe has taken the file's place.
const FILE: OFlags = NO_FOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
const LIST: OFlags = NO_FOLLOW.union(OFlags::DIRECTORY);
#[cfg(target_os = "linux")]
const PASS: OFlags = LIST.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = LIST;

pub(crate) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

pub(crate) fn within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

pub(crate) fn overlap(ours: &[PathBuf], theirs: &[PathBuf]) -> bool {
    ours.iter().any(|path| within(path, theirs)) || theirs.iter().any(|path| within(path, ours))
}

/// The path is gone, or something else has taken its place.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO))
}

pub(crate) fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Turns "gone" and "denied" into `None`, and keeps real faults.
pub(crate) fn reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_gone(&error) || is_denied(&error) => Ok(None),
        result => result.map(Some),
    }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
fn state_of(stat: &Stat) -> State {
    let kind = match FileType::from_raw_mode(stat.st_mode as RawMode) {
        FileType::RegularFile => Kind::File,
        FileType::Symlink => Kind::Symlink,
        FileType::Directory => Kind::Folder,
        FileType::Fifo if cfg!(target_os = "linux") => Kind::Pipe,
        _ => Kind::Special,
    };
    let time = |seconds: i64, nanos: i64| seconds.wrapping_mul(SECOND).wrapping_add(nanos);
    let has_content = matches!(kind, Kind::File | Kind::Symlink);
    State {
        kind,
        mode: if kind == Kind::Symlink { 0o777 } else { stat.st_mode as u32 & 0o7777 },
        bytes: if has_content { stat.st_size as u64 } else { 0 },
        hash: None,
        user: stat.st_uid,
        group: stat.st_gid,
        linked: kind == Kind::File && stat.st_nlink > 1,
        inode: Inode { device: stat.st_dev as u64, number: stat.st_ino as u64 },
        mtime: if has_content { time(stat.st_mtime as i64, stat.st_mtime_nsec as i64) } else { 0 },
        ctime: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
    }
}

fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as RawMode)
}

#[derive(Clone)]
pub(crate) struct Folder(Rc<OwnedFd>);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        // The one-call form can be missing or filtered, and has a length limit. The loop then finds the true answer.
        #[cfg(target_os = "linux")]
        if let Ok(handle) = sys::openat2(sys::CWD, path, PASS, Mode::empty(), sys::ResolveFlags::NO_SYMLINKS) {
            return Ok(Self(handle.into()));
        }
        let top = Self(sys::open("/", PASS, Mode::empty())?.into());
        path.iter().skip(1).try_fold(top, |folder, name| folder.at(name).enter())
    }

    pub fn at(&self, name: impl Into<OsString>) -> Place {
        Place { folder: self.clone(), name: name.into() }
    }

    /// Fails unless the folder can be both read and searched.
    pub fn reader(&self) -> io::Result<OwnedFd> {
        Ok(sys::openat(&self.0, ".", LIST, Mode::empty())?)
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.reader()?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        names.sort_unstable();
        Ok(names)
    }
}

/// A name in an open folder.
pub(crate) struct Place {
    pub folder: Folder,
    pub name: OsString,
}

impl Place {
    pub fn of(path: &Path) -> io::Result<Self> {
        let (folder, name) = split(path);
        Ok(Folder::open(folder)?.at(name))
    }

    /// The state without a hash. Any folder reads as a plain one.
    pub fn state(&self) -> io::Result<Option<State>> {
        match sys::statat(&self.folder.0, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(state_of(&stat?))),
        }
    }

    #[allow(clippy::unnecessary_cast, reason = "the field's type differs between platforms")]
    pub fn link_count(&self) -> io::Result<u64> {
        Ok(sys::statat(&self.folder.0, &self.name, AtFlags::SYMLINK_NOFOLLOW)?.st_nlink as u64)
    }

    pub fn enter(&self) -> io::Result<Folder> {
        Ok(Folder(self.open(PASS)?.into()))
    }

    /// Opens a regular file, and returns the state of what was opened.
    pub fn open_file(&self, access: OFlags) -> io::Result<(File, State)> {
        let file = self.open(FILE | access)?;
        let state = state_of(&sys::fstat(&file)?);
        if state.kind == Kind::File { Ok((file.into(), state)) } else { Err(Errno::NOENT.into()) }
    }

    pub fn read_link(&self) -> io::Result<Vec<u8>> {
        match sys::readlinkat(&self.folder.0, &self.name, Vec::new()) {
            Err(Errno::INVAL) => Err(Errno::NOENT.into()),
            target => Ok(target?.into_bytes()),
        }
    }

    pub fn create_file(&self) -> io::Result<File> {
        Ok(self.open(FILE | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.into())
    }

    pub fn create_folder(&self) -> io::Result<()> {
        Ok(sys::mkdirat(&self.folder.0, &self.name, Mode::RWXU)?)
    }

    pub fn create_symlink(&self, target: Vec<u8>) -> io::Result<()> {
        Ok(sys::symlinkat(OsString::from_vec(target), &self.folder.0, &self.name)?)
    }

    pub fn create_pipe(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        return Ok(sys::mkfifoat(&self.folder.0, &self.name, mode(0o600))?);
        #[cfg(not(target_os = "linux"))]
        return Err(io::ErrorKind::Unsupported.into());
    }

    pub fn link_to(&self, new: &Self) -> io::Result<()> {
        Ok(sys::linkat(&self.folder.0, &self.name, &new.folder.0, &new.name, AtFlags::empty())?)
    }

    pub fn move_to(&self, new: &Self) -> io::Result<()> {
        Ok(sys::renameat(&self.folder.0, &self.name, &new.folder.0, &new.name)?)
    }

    pub fn remove_file(&self) -> io::Result<()> {
        match sys::unlinkat(&self.folder.0, &self.name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn remove_folder(&self) -> io::Result<()> {
        Ok(sys::unlinkat(&self.folder.0, &self.name, AtFlags::REMOVEDIR)?)
    }

    /// Gives a new entry its former owner, and says whether that was allowed.
    pub fn set_owner(&self, of: &State) -> bool {
        let (user, group) = (sys::Uid::from_raw(of.user), sys::Gid::from_raw(of.group));
        sys::chownat(&self.folder.0, &self.name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    #[cfg(target_os = "linux")]
    pub fn set_mode(&self, bits: u32) -> io::Result<()> {
        use std::os::fd::AsRawFd;
        match self.open(FILE) {
            // Linux's `fchmodat` follows links, and an unreadable entry gives only a handle that `fchmod` refuses.
            Err(error) if is_denied(&error) => {
                let handle = self.open(NO_FOLLOW | OFlags::PATH)?;
                Ok(sys::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode(bits))?)
            }
            handle => Ok(sys::fchmod(handle?, mode(bits))?),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn set_mode(&self, bits: u32) -> io::Result<()> {
        Ok(sys::chmodat(&self.folder.0, &self.name, mode(bits), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let created = if flags.contains(OFlags::CREATE) { mode(0o600) } else { Mode::empty() };
        Ok(sys::openat(&self.folder.0, &self.name, flags, created)?)
    }
}

/// Offers `top` and all that can be reached under it on the same device, each folder before its content, until
/// `found` says yes.
pub(crate) fn search(top: &Path, mut found: impl FnMut(&Path, &Place, &State) -> io::Result<bool>) -> io::Result<bool> {
    let place = Place::of(top)?;
    let Some(top_state) = place.state()? else { return Ok(false) };
    if found(top, &place, &top_state)? {
        return Ok(true);
    }
    let mut folders = vec![top.to_owned()];
    while let Some(path) = folders.pop() {
        let Some(folder) = reachable(Folder::open(&path))? else { continue };
        for name in reachable(folder.names())?.unwrap_or_default() {
            let (path, place) = (path.join(&name), folder.at(name));
            let Some(state) = place.state()? else { continue };
            if state.is_folder() && state.inode.device != top_state.inode.device {
                continue;
            }
            if found(&path, &place, &state)? {
                return Ok(true);
            }
            if state.is_folder() {
                folders.push(path);
            }
        }
    }
    Ok(false)
}
