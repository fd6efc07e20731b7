//! Linked worktrees that lie outside the sandbox. Git deletes the records of one whose `.git` file it cannot see, so
//! tiers that hide files by leaving them out put an unreadable placeholder there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Access, Reach, normalize, repository};
use crate::git_config;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Worktrees {
    /// Each `.git` file as git spells it, and with links resolved.
    pub outside: BTreeMap<PathBuf, PathBuf>,
    /// The folders in which repositories record their worktrees.
    registers: Vec<PathBuf>,
    /// Each record, and when its worktree was added or moved.
    #[serde(skip)]
    records: BTreeMap<PathBuf, SystemTime>,
}

impl Worktrees {
    pub fn of(access: &Access) -> Self {
        let registers: Vec<_> = access.roots().map(|root| repository::git_folder(root).join("worktrees")).collect();
        let records = records(&registers);
        let mut outside: BTreeMap<_, _> = records.keys().filter_map(|record| git_file(record)).collect();
        outside.retain(|_, real| access.listed(real) == Reach::Hidden);
        Self { outside, registers, records }
    }

    pub fn have_changed(&self) -> bool {
        records(&self.registers) != self.records
    }
}

fn records(registers: &[PathBuf]) -> BTreeMap<PathBuf, SystemTime> {
    let dated = |record: PathBuf| {
        let time = record.join("gitdir").symlink_metadata().ok()?.modified().ok()?;
        Some((record, time))
    };
    let entries = registers.iter().flat_map(std::fs::read_dir).flatten().flatten();
    entries.filter_map(|entry| dated(entry.path())).collect()
}

/// A command can write a record, so it counts only if the file that it names points back.
fn git_file(record: &Path) -> Option<(PathBuf, PathBuf)> {
    let spelled = normalize(&record.join(git_config::read(&record.join("gitdir"))?.trim_end()));
    let is_virtual = ["/proc", "/sys", "/dev"].iter().any(|folder| spelled.starts_with(folder));
    let real = spelled.canonicalize().ok().filter(|real| real.ends_with(".git") && real.is_file() && !is_virtual)?;
    (repository::git_file_target(&real)? == record).then_some((spelled, real))
}
