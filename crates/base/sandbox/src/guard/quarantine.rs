//! Where plants wait, out of commands' reach, for the user to accept or discard them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Findings;
use super::disk::{Copies, Entry, Visit};
use super::journal::{Journal, write_atomically};
use super::kinds::PlantKind;
use super::patrol::{Patrol, Then};
use crate::access::private_folder;
use crate::{Error, Result};

/// A change that was set aside. Its path and content are a command's work: strip terminal escapes before display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plant {
    pub id: String,
    pub path: PathBuf,
    pub kind: PlantKind,
    /// The command removed the file, and it was put back.
    pub removed: bool,
    /// The command made a link to this.
    pub link: Option<PathBuf>,
    /// A copy of what the command wrote.
    pub content: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    root: PathBuf,
    path: OsString,
    kind: PlantKind,
    planted: Option<Entry>,
    restored: Option<Entry>,
}

pub struct Quarantine {
    pub(super) store: PathBuf,
}

impl Quarantine {
    /// `scratch` is the workspace's [`Spec::scratch`](crate::Spec::scratch).
    pub fn open(scratch: &Path) -> Result<Self> {
        let store = private_folder(&scratch.join("guard"))?;
        for name in ["held", "copies", "roots"] {
            private_folder(&store.join(name))?;
        }
        Ok(Self { store })
    }

    /// Sets aside what the commands of a crashed run planted. Starting a sandbox does this too, but call it before
    /// reading the project's settings. It costs a few system calls if no run crashed.
    pub fn recover(&self) -> Result<Findings> {
        let mut findings = Findings::default();
        let journals = Journal::abandoned(&self.store).map_err(Error::Guard)?;
        let roots: Vec<_> = journals.iter().map(|journal| journal.area.root.clone()).collect();
        for journal in journals {
            Patrol::new(journal, false).check(Then::Idle, &roots, self, &mut findings).map_err(Error::Guard)?;
        }
        Ok(findings)
    }

    /// Everything that waits, ordered by path.
    pub fn list(&self) -> Result<Vec<Plant>> {
        let mut plants = Vec::new();
        for entry in fs::read_dir(self.store.join("held")).map_err(Error::Guard)? {
            let id = entry.map_err(Error::Guard)?.file_name().to_string_lossy().into_owned();
            if !id.starts_with('.') {
                plants.push(self.describe(self.record(&id)?, id));
            }
        }
        plants.sort_by(|a, b| (&a.path, &a.id).cmp(&(&b.path, &b.id)));
        Ok(plants)
    }

    /// Applies the change. If the file has been edited since, that version is set aside in its turn and returned.
    pub fn accept(&self, id: &str) -> Result<Option<Plant>> {
        let displaced = self.apply(self.record(id)?).map_err(Error::Guard)?;
        self.discard(id)?;
        Ok(displaced)
    }

    pub fn discard(&self, id: &str) -> Result<()> {
        self.record(id)?;
        fs::remove_file(self.store.join("held").join(id)).map_err(Error::Guard)
    }

    /// The git remotes that commands have added since [`Self::accept_remotes`]. Adding one is ordinary work, but a
    /// command outside the sandbox could then send the project there.
    pub fn new_remotes(&self) -> Result<Vec<String>> {
        self.read_remotes().map_err(Error::Guard)
    }

    pub fn accept_remotes(&self) -> Result<()> {
        write_atomically(&self.store.join("remotes"), b"[]").map_err(Error::Guard)
    }

    pub(super) fn note_remotes<'a>(&self, urls: impl Iterator<Item = &'a String>) -> io::Result<()> {
        let mut all = self.read_remotes()?;
        let fresh: Vec<_> = urls.filter(|url| !all.contains(url)).cloned().collect();
        if fresh.is_empty() {
            return Ok(());
        }
        all.extend(fresh);
        write_atomically(&self.store.join("remotes"), &serde_json::to_vec(&all)?)
    }

    fn read_remotes(&self) -> io::Result<Vec<String>> {
        match fs::read(self.store.join("remotes")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            json => Ok(serde_json::from_slice(&json?)?),
        }
    }

    fn apply(&self, Record { root, path, kind, planted, restored }: Record) -> io::Result<Option<Plant>> {
        let path = PathBuf::from(path);
        let mut journal = Journal::reopen(&self.store, &root)?;
        let turn = journal.take_turn()?;
        let mut visit = Visit::new(&root);
        let current = visit.read(&path, &self.copies())?;
        let edited = current.is_some() && current != restored && current != planted;
        let displaced = edited.then(|| self.hold(&root, &path, kind, current, planted.clone())).transpose()?;
        visit.write(&path, planted.as_ref(), &self.copies())?;
        // A run that is under way must not take it for a new plant.
        match planted {
            Some(entry) => journal.baseline.insert(path, entry),
            None => journal.baseline.remove(&path),
        };
        journal.save(&turn)?;
        Ok(displaced)
    }

    pub(super) fn copies(&self) -> Copies {
        Copies(self.store.join("copies"))
    }

    pub(super) fn hold(
        &self,
        root: &Path,
        path: &Path,
        kind: PlantKind,
        planted: Option<Entry>,
        restored: Option<Entry>,
    ) -> io::Result<Plant> {
        let record = Record { root: root.to_owned(), path: path.into(), kind, planted, restored };
        let json = serde_json::to_vec(&record)?;
        // The id follows from the content, so what the user reviewed is what `accept` applies.
        let id = hex::encode(&Sha256::digest(&json)[..8]);
        let file = self.store.join("held").join(&id);
        if !file.exists() {
            write_atomically(&file, &json)?;
        }
        Ok(self.describe(record, id))
    }

    fn record(&self, id: &str) -> Result<Record> {
        let file = self.store.join("held").join(id);
        if hex::decode(id).is_err() || !file.is_file() {
            return Err(Error::UnknownPlant(id.into()));
        }
        fs::read(file).and_then(|json| Ok(serde_json::from_slice(&json)?)).map_err(Error::Guard)
    }

    fn describe(&self, Record { path, kind, planted, .. }: Record, id: String) -> Plant {
        let (link, content) = match &planted {
            Some(Entry::Link(target)) => (Some(target.into()), None),
            Some(Entry::File { digest, .. }) => (None, Some(self.copies().0.join(digest))),
            _ => (None, None),
        };
        Plant { id, path: path.into(), kind, removed: planted.is_none(), link, content }
    }
}
