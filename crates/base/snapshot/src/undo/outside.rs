//! Decides what becomes of the names that a hard-linked file has outside the roots. The file's pin stands for them.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Reason;
use super::decide::{Item, Verdict, judge};
use crate::disk::{reachable, within};
use crate::error::failed;
use crate::state::{Inode, alike};
use crate::store::changes::ByPath;
use crate::store::pins::{self, Pin};
use crate::store::{Store, content, known};
use crate::{Kind, Result, State};

/// Adds an item for each pin whose file the `items` concern. They are final, and stay sorted.
pub(super) fn add_pins(store: &Store, roots: &[PathBuf], recorded: ByPath, items: &mut Vec<Item>) -> Result<()> {
    let mut names: HashMap<Inode, Vec<&Item>> = HashMap::new();
    for item in items.iter().filter(|item| item.verdict != Verdict::Left) {
        for state in item.wanted.iter().chain(&item.current).filter(|state| state.linked) {
            names.entry(state.inode).or_default().push(item);
        }
    }
    let mut added = Vec::new();
    for (path, steps) in recorded {
        let Some(inode) = pins::inode_at(store, &path) else { continue };
        let Some(names) = names.get(&inode) else { continue };
        let current = read(store, &path, inode)?;
        let mut pin = judge(store, path, &steps, current)?;
        if current.is_none() {
            // Either no outside name is left, or the file never had a pin and needs a name inside to be mended by.
            let has_name = known::names_of(store, inode)?.iter().any(|(name, _)| within(name, roots));
            let out_of_reach = !has_name && steps.iter().any(|step| step.after.is_none());
            pin.verdict = if out_of_reach { Verdict::Spared(Reason::OutsideNames) } else { Verdict::Settled };
            pin.partial = false;
        } else if pin.restores() && !can_mend(&pin, inode, names) {
            pin.verdict = Verdict::Spared(Reason::OutsideNames);
        }
        added.push(Item { pin_of: Some(names[0].path.clone()), ..pin });
    }
    items.append(&mut added);
    items.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(())
}

/// A pin is never listed, so it is restored only along with a name that is, and never against one.
fn can_mend(pin: &Item, inode: Inode, names: &[&Item]) -> bool {
    let agrees = |name: &&Item| {
        name.outcome().is_none_or(|state| (state.kind, state.inode) != (Kind::File, inode))
            || alike(name.outcome(), pin.wanted)
    };
    pin.current.iter().chain(&pin.wanted).all(State::is_kept)
        && names.iter().any(|name| name.restores())
        && names.iter().all(agrees)
}

/// The pinned file as it is now, if it still has another name. It has a hash only if the history holds that content.
fn read(store: &Store, path: &Path, inode: Inode) -> Result<Option<State>> {
    let Pin::Holds(place, mut state) = pins::find(store, inode)? else { return Ok(None) };
    if state.bytes <= store.history.limits.file {
        let hash = place.open_file(OFlags::RDONLY).and_then(|(file, _)| content::copy_hashing(file, io::sink()));
        if let Some(hash) = reachable(hash).map_err(failed("read", path))? {
            state.hash = content::contains(store, hash)?.then_some(hash);
        }
    }
    Ok(state.linked.then_some(state))
}
