//! Turns the access list into Landlock rules.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::{DEVICES, KERNEL_FACTS, checked, open_exact};
use crate::error::During;
use crate::warden::Plan;
use crate::{Access, Reach, Tier};

/// The newest ABI whose rights are accounted for here.
const NEWEST_KNOWN: u32 = 9;

pub fn kernel_abi() -> Option<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) })
        .ok()
        .map(|abi| abi as u32)
}

pub fn usable_abi(cap: Option<u32>) -> u32 {
    kernel_abi().unwrap_or(0).min(cap.unwrap_or(u32::MAX)).min(NEWEST_KNOWN)
}

struct Rules<'a> {
    ruleset: RulesetCreated,
    abi: ABI,
    access: &'a Access,
}

pub fn enforce(plan: &Plan) -> io::Result<()> {
    let abi = ABI::from(usable_abi(plan.landlock_abi_cap) as i32);
    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi));
    if abi >= ABI::V4 {
        // The supervisor makes every connection, so a command needs no right to.
        ruleset = ruleset.and_then(|ruleset| ruleset.handle_access(AccessNet::ConnectTcp));
    }
    let mut rules =
        Rules { ruleset: ruleset.and_then(Ruleset::create).map_err(io::Error::other)?, abi, access: &plan.access };

    let read = AccessFs::from_read(abi);
    let write = AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::ResolveUnix);
    let device = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let has_own_mounts = plan.tier == Tier::Namespaces;
    for rule in plan.access.rules() {
        match rule.reach {
            Reach::Writable if has_own_mounts => rules.allow(rule.path, write)?,
            Reach::Writable => rules.allow_around_exceptions(rule.path, write, &[Reach::Hidden, Reach::ReadOnly])?,
            // Mounts are not enough here: one that covers a secret falls off when the host replaces that file.
            Reach::ReadOnly => rules.allow_around_exceptions(rule.path, read, &[Reach::Hidden])?,
            Reach::Hidden | Reach::Protected => {}
        }
    }
    KERNEL_FACTS.iter().try_for_each(|path| rules.allow(path.as_ref(), read))?;
    if has_own_mounts {
        rules.allow("/".as_ref(), AccessFs::ReadDir.into())?;
        rules.allow("/dev".as_ref(), device)?;
    } else {
        DEVICES
            .iter()
            .chain(&["/dev/ptmx", "/dev/pts/ptmx"])
            .try_for_each(|path| rules.allow(path.as_ref(), device))?;
    }
    match rules.ruleset.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(io::Error::other(format!("Landlock reports its rules as {status:?}"))),
    }
}

impl Rules<'_> {
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
        let file = match open_exact(path) {
            // Leaving a rule out grants less. A link's target has its own rule, or none.
            Err(Errno::NOENT | Errno::LOOP | Errno::ACCESS) => return Ok(()),
            opened => opened.during(path.display())?,
        };
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir();
        let possible = if is_folder { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        (&mut self.ruleset).add_rule(PathBeneath::new(file, rights & possible)).map(drop).map_err(io::Error::other)
    }

    /// Landlock's rules only add rights, so a folder with an exception inside is granted entry by entry.
    fn allow_around_exceptions(
        &mut self,
        path: &Path,
        rights: BitFlags<AccessFs>,
        exceptions: &[Reach],
    ) -> io::Result<()> {
        let access = self.access;
        let inside: Vec<_> = access.rules_beneath(path).filter(|rule| exceptions.contains(&rule.reach)).collect();
        if inside.is_empty() || !path.is_dir() {
            return self.allow(path, rights);
        }
        self.allow(path, AccessFs::ReadDir.into())?;
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            let path = entry.path();
            if !inside.iter().any(|rule| rule.path == path) {
                self.allow_around_exceptions(&path, rights, exceptions)?;
            }
        }
        Ok(())
    }
}
