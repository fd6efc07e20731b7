//! Reads and writes guarded files while a background job may be swapping links in underneath.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::During;

#[cfg(target_os = "linux")]
const TRAVERSE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const TRAVERSE: OFlags = OFlags::RDONLY;
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    File {
        digest: String,
        mode: u32,
    },
    Link(OsString),
    /// A pipe, a socket, or another user's unreadable file.
    Opaque {
        inode: u64,
    },
}

/// Copies of guarded files, named by their digests.
pub struct Copies(pub PathBuf);

impl Copies {
    pub fn keep(&self, mut content: impl Read + Seek) -> io::Result<String> {
        let digest = copy_and_hash(&mut content, io::sink())?;
        if self.0.join(&digest).exists() {
            return Ok(digest);
        }
        content.rewind()?;
        let mut copy = tempfile::NamedTempFile::new_in(&self.0)?;
        // The file may have changed between the two readings.
        let digest = copy_and_hash(content, &mut copy)?;
        copy.persist(self.0.join(&digest))?;
        Ok(digest)
    }

    pub fn text(&self, entry: &Entry) -> Option<String> {
        let Entry::File { digest, .. } = entry else { return None };
        crate::git_config::read(&self.0.join(digest))
    }
}

fn copy_and_hash(mut from: impl Read, mut to: impl Write) -> io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), [0; 16 * 1024]);
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hash.finalize()));
        }
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
}

/// One visit to a guarded folder. A command can hide a plant by taking permissions away from its owner, so the visit
/// gives them back where it must, and undoes that when it ends.
pub struct Visit<'a> {
    root: &'a Path,
    unlocked: Vec<(OwnedFd, OsString, Mode)>,
}

impl<'a> Visit<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, unlocked: Vec::new() }
    }

    /// Calls `found` with everything beneath `top` that is not a folder, and whether it is a link.
    pub fn walk(&mut self, top: &Path, skipped: &[PathBuf], mut found: impl FnMut(PathBuf, bool)) -> io::Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            if skipped.contains(&folder) {
                continue;
            }
            let searchable = fs::access(&folder, fs::Access::READ_OK | fs::Access::EXEC_OK);
            if searchable == Err(Errno::ACCESS) {
                self.open_folder(&folder, Mode::RUSR | Mode::XUSR, false)?;
            }
            let entries = match std::fs::read_dir(&folder) {
                Ok(entries) if !folder.is_symlink() => entries,
                Err(error)
                    if !Errno::from_io_error(&error).is_some_and(|error| is_absence(error, || fs::lstat(&folder))) =>
                {
                    return Err(error).during(folder.display());
                }
                _ => continue,
            };
            for entry in entries {
                let entry = entry.during(folder.display())?;
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                    kind => found(entry.path(), kind.is_ok_and(|kind| kind.is_symlink())),
                }
            }
        }
        Ok(())
    }

    /// Nothing, if the path is missing, is a folder or lies behind a link.
    pub fn read(&mut self, path: &Path, copies: &Copies) -> io::Result<Option<Entry>> {
        let (parent, name) = split(path)?;
        let Some(folder) = self.open_folder(parent, Mode::XUSR, false)? else { return Ok(None) };
        let stat = match fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(error) if is_absence(error, || fs::fstat(&folder)) => return Ok(None),
            stat => stat?,
        };
        let opaque = Entry::Opaque { inode: stat.st_ino };
        Ok(Some(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => return Ok(None),
            FileType::Symlink => Entry::Link(OsString::from_vec(fs::readlinkat(&folder, name, [])?.into_bytes())),
            FileType::RegularFile => {
                self.unlock(&folder, name, Mode::RUSR)?;
                match fs::openat(&folder, name, OFlags::NONBLOCK | NO_LINK, Mode::empty()) {
                    #[allow(clippy::useless_conversion, reason = "the mode has 16 bits on macOS")]
                    Ok(file) => {
                        Entry::File { digest: copies.keep(File::from(file))?, mode: u32::from(stat.st_mode) & 0o777 }
                    }
                    Err(Errno::NOENT) => return Ok(None),
                    Err(Errno::ACCESS | Errno::LOOP) => opaque,
                    Err(error) => return Err(error.into()),
                }
            }
            _ => opaque,
        }))
    }

    /// Makes the path hold `entry`, or nothing.
    pub fn write(&mut self, path: &Path, entry: Option<&Entry>, copies: &Copies) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let Some(folder) = self.open_folder(parent, Mode::WUSR | Mode::XUSR, entry.is_some())? else {
            return if entry.is_some() { Err(io::ErrorKind::NotADirectory.into()) } else { Ok(()) };
        };
        let fresh = format!(".xr-{}", super::random_name(6)?);
        match entry {
            Some(Entry::File { digest, mode }) => {
                let mut copy = File::open(copies.0.join(digest))?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_LINK;
                let mut file = File::from(fs::openat(&folder, &fresh, flags, Mode::RUSR)?);
                io::copy(&mut copy, &mut file)?;
                fs::fchmod(&file, Mode::from_raw_mode(*mode as _))?;
            }
            Some(Entry::Link(target)) => fs::symlinkat(target, &folder, &fresh)?,
            Some(Entry::Opaque { .. }) | None => {
                return match fs::unlinkat(&folder, name, AtFlags::empty()) {
                    Err(Errno::NOENT) => Ok(()),
                    removed => Ok(removed?),
                };
            }
        }
        match fs::renameat(&folder, &fresh, &folder, name) {
            Err(Errno::ISDIR) => {
                displace(&folder, name).and_then(|()| Ok(fs::renameat(&folder, &fresh, &folder, name)?))
            }
            renamed => Ok(renamed?),
        }
    }

    fn open_folder(&mut self, path: &Path, needed: Mode, create: bool) -> io::Result<Option<OwnedFd>> {
        let mut folder = match fs::open(self.root, TRAVERSE | OFlags::DIRECTORY | NO_LINK, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened?,
        };
        let needed = if create { needed | Mode::WUSR } else { needed };
        if let (Some(parent), Some(name)) = (self.root.parent(), self.root.file_name())
            && !Mode::from_raw_mode(fs::fstat(&folder)?.st_mode).contains(needed)
        {
            self.unlock(&fs::open(parent, TRAVERSE | NO_LINK, Mode::empty())?, name, needed)?;
        }
        for name in path.strip_prefix(self.root).map_err(io::Error::other)? {
            if create {
                let _ = fs::mkdirat(&folder, name, Mode::from_raw_mode(0o755));
            }
            let inner = match fs::openat(&folder, name, TRAVERSE | OFlags::DIRECTORY | NO_LINK, Mode::empty()) {
                Err(Errno::NOTDIR | Errno::LOOP) if create => {
                    return displace(&folder, name).and_then(|()| self.open_folder(path, needed, true));
                }
                Err(error) if is_absence(error, || fs::fstat(&folder)) => return Ok(None),
                opened => opened?,
            };
            self.unlock(&folder, name, needed)?;
            folder = inner;
        }
        Ok(Some(folder))
    }

    fn unlock(&mut self, folder: &OwnedFd, name: &OsStr, needed: Mode) -> io::Result<()> {
        let Ok(stat) = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else { return Ok(()) };
        let (mode, user) = (Mode::from_raw_mode(stat.st_mode), rustix::process::geteuid());
        if !mode.contains(needed) && stat.st_uid == user.as_raw() && !user.is_root() {
            set_mode(folder, name, mode | needed)?;
            self.unlocked.push((folder.try_clone()?, name.to_owned(), mode));
        }
        Ok(())
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        while let Some((folder, name, mode)) = self.unlocked.pop() {
            let _ = set_mode(&folder, &name, mode);
        }
    }
}

/// Another user's closed folder is closed to commands too. One of ours was closed again under our hands.
fn is_absence(error: Errno, folder: impl FnOnce() -> rustix::io::Result<fs::Stat>) -> bool {
    let is_foreign = || folder().is_ok_and(|stat| stat.st_uid != rustix::process::geteuid().as_raw());
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP) || (error == Errno::ACCESS && is_foreign())
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput.into())
}

/// Renames what a command put in the way of a restored file, since it may hold work.
fn displace(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let aside = format!("{}.displaced-{}", name.to_string_lossy(), super::random_name(4)?);
    Ok(fs::renameat(folder, name, folder, aside)?)
}

fn set_mode(folder: &OwnedFd, name: &OsStr, mode: Mode) -> io::Result<()> {
    let name = CString::new(name.as_bytes())?;
    // SAFETY: the name is a valid C string. Unlike the system call, this can refuse to follow a link.
    match unsafe { libc::fchmodat(folder.as_raw_fd(), name.as_ptr(), mode.bits(), libc::AT_SYMLINK_NOFOLLOW) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
