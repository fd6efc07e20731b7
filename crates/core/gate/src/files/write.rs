//! Replacing a file: atomically, with its mode kept, and only if it is still what the approved diff was made from.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use sha2::{Digest, Sha256};
use xr_config::Approval;
use xr_protocol::{Effect, Event, GrantKind, Problem, Size, random};
use xr_sandbox::Reach;

use super::Stamp;
use super::disk::{Disk, parts};
use crate::confinement::Confined;
use crate::permit::{Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::secrets::Secrets;
use crate::{Fault, Scope, unified_diff};

const LARGEST_FILE: u64 = 32 << 20;

/// A file as it is before a change.
pub struct Original<'a> {
    /// Absent if there is no such file.
    pub bytes: Option<&'a [u8]>,
    /// The model has seen the file, and it has changed since.
    pub changed_since_seen: bool,
    secrets: &'a Secrets,
}

impl Original<'_> {
    /// Turns the model's markers back into the secrets that this very file holds, and refuses any other marker.
    pub fn unmask(&self, text: &str) -> Result<String, Fault> {
        self.secrets.unmask_within(text, self.bytes.unwrap_or_default())
    }
}

struct Replacement {
    path: PathBuf,
    old: Option<Vec<u8>>,
    new: Vec<u8>,
}

impl Scope {
    /// Replaces or creates the file at `path` with what `change` makes of it.
    pub async fn write(
        &self,
        path: &str,
        change: impl FnOnce(Original) -> Result<Vec<u8>, Fault>,
    ) -> Result<(), Fault> {
        let gate = self.acting()?;
        let confined = gate.confined().await?;
        gate.await_baseline(&confined).await?;
        gate.write(&confined, path, change).await
    }
}

impl Gate {
    async fn write(
        &self,
        confined: &Confined,
        path: &str,
        change: impl FnOnce(Original) -> Result<Vec<u8>, Fault>,
    ) -> Result<(), Fault> {
        let cannot = |error: io::Error| Fault::failed(format_args!("Cannot write {path}: {error}."));
        if path.ends_with('/') {
            return Err(cannot(io::ErrorKind::IsADirectory.into()));
        }
        let disk = Disk::of(&confined.sandbox);
        let resolved = self.resolve(&disk, path)?;
        let (shown, mut reach) = (self.place.show(&resolved), disk.reach(&resolved));
        if reach == Reach::Writable && confined.sandbox.is_guarded(&resolved).await.map_err(Problem::failure)? {
            reach = Reach::Protected;
        }
        // What an edit says about a miss would give the file away, so a closed file needs leave to be read first.
        if reach == Reach::Hidden && resolved.exists() {
            self.look(path, |path| Effect::Read { path }, |_, _| Ok(())).await?;
        }
        self.secrets.finish_discovery().await;
        self.secrets.learn(&disk.reachable(&resolved));

        let (old, stamp) = load(&disk, &resolved).map_err(cannot)?.map(|(bytes, _, stamp)| (bytes, stamp)).unzip();
        let changed_since_seen =
            stamp.is_some() && lock(&self.seen.stamps).get(&resolved).is_some_and(|seen| Some(*seen) != stamp);
        let new = change(Original { bytes: old.as_deref(), changed_since_seen, secrets: &self.secrets })?;
        self.secrets.learn_from(&resolved, &new);
        let diff = unified_diff(&shown, old.as_deref(), Some(&new));
        let effect =
            Effect::Write { path: shown.clone(), diff: diff.clone(), sha256: hex::encode(Sha256::digest(&new)) };
        if self.only_pretends() && !self.read_only {
            self.tell(Event::Diff { path: shown, diff })?;
            return Err(self.pretend(&effect));
        }

        let undoable = matches!(reach, Reach::Writable | Reach::Protected) && (confined.has_undo() || self.dry_run);
        let verdict = self.judge_write(&resolved, reach, undoable);
        let asked = matches!(&verdict, Verdict::Ask(ask) if !(ask.merely_sensitive && self.person.yes));
        let writes = [resolved.clone()];
        let resolved = Replacement { path: resolved, old, new };
        let permit = self.permit(Proposal { resolved, effect, verdict, undoable }).await?;
        let act = async |replacement: Replacement| {
            let stamp = replacement.apply(&disk).map_err(cannot)?;
            self.note_written(&replacement.path);
            // The model has still not seen the other change, so it may not yet overwrite the file.
            if !changed_since_seen {
                lock(&self.seen.stamps).insert(replacement.path, stamp);
            }
            Ok(())
        };
        let turn = self.take_turn(confined, &writes).await?;
        let written = self.perform(permit, act, |()| String::new()).await;
        self.end_turn(confined, turn)?;
        written?;
        // A question has shown the diff already, and a dry run shows all of them at its end.
        if !asked && !self.dry_run {
            self.tell(Event::Diff { path: shown, diff })?;
        }
        Ok(())
    }

    fn judge_write(&self, resolved: &Path, reach: Reach, undoable: bool) -> Verdict {
        match reach {
            _ if self.read_only => Verdict::Deny("this run is read-only".to_owned()),
            Reach::Hidden | Reach::ReadOnly if self.dry_run => {
                Verdict::Deny("a dry run changes nothing outside the workspace".to_owned())
            }
            Reach::Hidden | Reach::ReadOnly => self.judge_outside(resolved, GrantKind::Dir),
            Reach::Protected => Verdict::ask("git or an agent would later run it outside the sandbox", None),
            Reach::Writable if !undoable => Verdict::ask("this folder has no undo", None),
            Reach::Writable if self.require_approval.contains(&Approval::WriteFile) => {
                Verdict::sensitive("security.requireApproval lists write_file")
            }
            Reach::Writable => Verdict::ALLOW,
        }
    }

    /// A dry run on a system that has no throwaway view.
    pub(crate) fn only_pretends(&self) -> bool {
        self.dry_run && self.confinement.spec.overlay.is_none() && !crate::unprotected()
    }

    pub(crate) fn pretend(&self, effect: &Effect) -> Fault {
        let told = self.tell(Event::notice(format_args!("Dry run: would {effect}")));
        told.map_or_else(Fault::from, |()| Fault::failed("Dry run: noted, but not performed. Go on as if it had been."))
    }
}

fn load(disk: &Disk, path: &Path) -> io::Result<Option<(Vec<u8>, Metadata, Stamp)>> {
    let mut file = match disk.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let (metadata, stamp, mut bytes) = (file.metadata()?, Stamp::of(&file)?, Vec::new());
    if metadata.len() > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {}; use a command", Size(LARGEST_FILE))));
    }
    file.read_to_end(&mut bytes)?;
    Ok(Some((bytes, metadata, stamp)))
}

/// Extended attributes hold access lists, among other things. Some are not ours to set, and those are left.
fn copy_attributes(from: &File, to: &File) {
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::fgetxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], rustix::fs::XattrFlags::empty());
        }
    }
}

impl Replacement {
    fn apply(&self, disk: &Disk) -> io::Result<Stamp> {
        let (now, metadata) = load(disk, &self.path)?.map(|(bytes, metadata, _)| (bytes, metadata)).unzip();
        if now != self.old {
            return Err(io::Error::other("it changed while the question was open, and is untouched; read it again"));
        }
        if metadata.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
            return Err(io::Error::other("it is marked read-only"));
        }
        let (folder, name) = parts(&self.path)?;
        let folder = disk.open_folder(folder, true)?;
        let temporary = format!(".xr-{}.tmp", hex::encode(random::<6>().map_err(io::Error::other)?));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(if metadata.is_some() { 0o600 } else { 0o666 });
        let mut file = File::from(rustix::fs::openat(&folder, &temporary, flags, mode)?);
        let mut fill = || {
            file.write_all(&self.new)?;
            if let Some(metadata) = &metadata {
                // Only root can give a file away, and for anyone else the owner is already right or cannot be.
                let _ = fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
                file.set_permissions(metadata.permissions())?;
                copy_attributes(&disk.open(&self.path)?, &file);
            }
            file.sync_data()?;
            rustix::fs::renameat(&folder, &temporary, &folder, name)?;
            Stamp::of(&file)
        };
        fill().inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty()))
    }
}
