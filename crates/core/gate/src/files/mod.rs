//! Reading and searching files, under the same list of paths that confines commands.

mod disk;
mod tree;
mod write;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use xr_protocol::{Effect, GrantKind};
use xr_sandbox::Reach;

pub(crate) use self::disk::Disk;
pub use self::tree::Tree;
pub use self::write::Original;
use crate::permit::{Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::{Fault, Scope};

pub struct OpenFile {
    pub file: File,
    pub length: u64,
}

/// What the run has seen of the disk.
#[derive(Default)]
pub(crate) struct Seen {
    /// Each file as the model last read or wrote it.
    stamps: Mutex<HashMap<PathBuf, Stamp>>,
    had_turn: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    length: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &File) -> std::io::Result<Self> {
        file.metadata().map(|meta| Self { length: meta.len(), modified: (meta.mtime(), meta.mtime_nsec()) })
    }
}

impl Seen {
    pub fn note_turn(&self) {
        self.had_turn.store(true, Ordering::Relaxed);
    }

    pub fn had_turn(&self) -> bool {
        self.had_turn.load(Ordering::Relaxed)
    }
}

impl Scope {
    /// Opens a file, and gives it to `read` on another thread.
    pub async fn read<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(OpenFile) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let gate = self.gate.clone();
        let look = move |disk: Disk, path: PathBuf| {
            let file = disk.open(&path)?;
            let stamp = Stamp::of(&file)?;
            gate.secrets.learn(&disk.reachable(&path));
            lock(&gate.seen.stamps).insert(path, stamp);
            read(OpenFile { file, length: stamp.length })
        };
        self.gate.look(path, |path| Effect::Read { path }, look).await
    }

    /// Gives `search` what lies at `path`, on another thread.
    pub async fn search<T: Send + 'static>(
        &self,
        path: &str,
        search: impl FnOnce(Tree) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let gate = self.gate.clone();
        self.gate.look(path, |path| Effect::Search { path }, |disk, root| search(Tree::new(gate, disk, root)?)).await
    }
}

impl Gate {
    async fn look<T: Send + 'static>(
        &self,
        path: &str,
        effect: fn(String) -> Effect,
        look: impl FnOnce(Disk, PathBuf) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let disk = Disk::of(&self.confined().await?.sandbox);
        let resolved = self.resolve(&disk, path)?;
        let verdict = match disk.reach(&resolved) {
            Reach::Hidden => self.judge_outside(&resolved, GrantKind::Read),
            _ => Verdict::ALLOW,
        };
        let effect = effect(self.place.show(&resolved));
        let permit = self.permit(Proposal { resolved, effect, verdict, undoable: true }).await?;
        self.secrets.finish_discovery().await;
        let act = async |resolved| {
            let outcome = self.in_bounded_time(move || look(disk, resolved)).await?;
            outcome.map_err(|error| Fault::failed(format_args!("Cannot read {path}: {error}.")))
        };
        self.perform(permit, act, |_| String::new()).await
    }

    pub(crate) fn absolute(&self, path: &str) -> PathBuf {
        match Path::new(path).strip_prefix("~") {
            Ok(inside) => self.home.user.join(inside),
            Err(_) => self.place.folder.join(path),
        }
    }

    fn resolve(&self, disk: &Disk, path: &str) -> Result<PathBuf, Fault> {
        if path.len() > 4096 || path.contains('\0') {
            return Err(Fault::failed("That is not a usable path."));
        }
        disk.resolve(&self.absolute(path))
            .map_err(|error| Fault::failed(format_args!("Cannot follow {path}: {error}.")))
    }

    /// For a path that the sandbox does not open to this kind of use.
    pub(crate) fn judge_outside(&self, resolved: &Path, kind: GrantKind) -> Verdict {
        if resolved.starts_with(&self.home.path) || disk::is_kernels(resolved) {
            return Verdict::Deny("that path is xr's own, and is never opened to a model".to_owned());
        }
        let grant = kind.of(resolved.to_string_lossy());
        let (frozen, size) = self.frozen_under(resolved);
        match (kind, resolved.metadata()) {
            (GrantKind::Dir, _) if !frozen.is_empty() => {
                Verdict::ask(format!("undo has no copy of it ({size})"), (frozen == [resolved]).then_some(grant))
            }
            (GrantKind::Dir, _) => {
                let folder = resolved.ancestors().find(|folder| folder.is_dir());
                // A lasting answer about one file must not open all of the user's home.
                let folder = folder.filter(|folder| !self.home.user.starts_with(folder));
                Verdict::ask("it is outside the workspace", folder.map(|folder| kind.of(folder.to_string_lossy())))
            }
            (_, found) => Verdict::ask("it is outside the workspace", found.is_ok().then_some(grant)),
        }
    }
}
