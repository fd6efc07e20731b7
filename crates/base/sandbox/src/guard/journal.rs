//! What lasts on disk for one guarded folder, shared by every run in it.
//!
//! The *baseline* is the guarded files as the user last left them. A *marker* exists while a run may have a command
//! alive. With no marker, a change is the user's; with one, it is a command's. A marker that nobody holds is a crash.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::disk::Entry;

#[derive(Clone, Serialize, Deserialize)]
pub struct Area {
    pub root: PathBuf,
    /// Folders that are not the user's files: hidden ones, and the private ones.
    pub skipped: Vec<PathBuf>,
    /// Paths that are guarded for where they are, not for their names.
    pub startup_files: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    area: Area,
    /// A command chooses these names, so they need not be UTF-8.
    baseline: Vec<(OsString, Entry)>,
}

pub struct Journal {
    pub area: Area,
    pub baseline: BTreeMap<PathBuf, Entry>,
    folder: PathBuf,
    /// The lock file's length counts the saves, which tells a run cheaply that another has saved.
    saves: u64,
    marker: Option<(PathBuf, File)>,
}

/// Holds the folder's lock until it is dropped.
pub struct Turn {
    lock: File,
    pub reloaded: bool,
    pub commands_may_have_run: bool,
    pub crashed: Vec<PathBuf>,
}

impl Journal {
    pub fn open(store: &Path, area: Area) -> io::Result<Self> {
        let folder = folder_for(store, &area.root);
        fs::create_dir_all(folder.join("markers"))?;
        Ok(Self { area, baseline: BTreeMap::new(), folder, saves: 0, marker: None })
    }

    pub fn reopen(store: &Path, root: &Path) -> io::Result<Self> {
        Self::open(store, load(&folder_for(store, root))?.area)
    }

    /// The journals of folders in which a run crashed.
    pub fn abandoned(store: &Path) -> io::Result<Vec<Self>> {
        let mut journals = Vec::new();
        for entry in fs::read_dir(store.join("roots"))? {
            let folder = entry?.path();
            if folder.join("baseline").exists() && !markers(&folder, None)?.1.is_empty() {
                journals.push(Self::open(store, load(&folder)?.area)?);
            }
        }
        Ok(journals)
    }

    pub fn take_turn(&mut self) -> io::Result<Turn> {
        let lock = File::options().create(true).append(true).open(self.folder.join("lock"))?;
        lock.lock()?;
        let saves = lock.metadata()?.len();
        let reloaded = saves != self.saves;
        if reloaded {
            let saved = load(&self.folder)?.baseline;
            self.baseline = saved.into_iter().map(|(path, entry)| (path.into(), entry)).collect();
            self.saves = saves;
        }
        let (any, crashed) = markers(&self.folder, self.marker.as_ref().map(|(path, _)| path.as_path()))?;
        Ok(Turn { lock, reloaded, commands_may_have_run: any, crashed })
    }

    pub fn is_saved(&self) -> bool {
        self.saves > 0
    }

    pub fn save(&mut self, turn: &Turn) -> io::Result<()> {
        let baseline = self.baseline.iter().map(|(path, entry)| (path.into(), entry.clone())).collect();
        let saved = Saved { area: self.area.clone(), baseline };
        write_atomically(&self.folder.join("baseline"), &serde_json::to_vec(&saved)?)?;
        (&turn.lock).write_all(b".")?;
        self.saves += 1;
        Ok(())
    }

    pub fn mark(&mut self, _turn: &Turn) -> io::Result<()> {
        if self.marker.is_none() {
            let path = self.folder.join("markers").join(super::random_name(8)?);
            let file = File::create_new(&path)?;
            file.lock()?;
            self.marker = Some((path, file));
        }
        Ok(())
    }

    pub fn unmark(&mut self, _turn: &Turn) -> io::Result<()> {
        self.marker.take().map_or(Ok(()), |(path, _lock)| fs::remove_file(path))
    }
}

fn folder_for(store: &Path, root: &Path) -> PathBuf {
    store.join("roots").join(hex::encode(&Sha256::digest(root.as_os_str().as_bytes())[..12]))
}

fn load(folder: &Path) -> io::Result<Saved> {
    Ok(serde_json::from_slice(&fs::read(folder.join("baseline"))?)?)
}

/// Whether there is any marker, and those that no run holds.
fn markers(folder: &Path, own: Option<&Path>) -> io::Result<(bool, Vec<PathBuf>)> {
    let all: Vec<_> =
        fs::read_dir(folder.join("markers"))?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    let is_free =
        |path: &PathBuf| Some(path.as_path()) != own && File::open(path).is_ok_and(|file| file.try_lock().is_ok());
    Ok((!all.is_empty(), all.into_iter().filter(is_free).collect()))
}

pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}
