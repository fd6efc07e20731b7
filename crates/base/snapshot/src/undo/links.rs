//! Works out which restored paths need a particular inode: hard links, and what has no copy and was only moved.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use crate::{Change, Kind, State};

/// Whether the state wanted can come neither from the store nor from what is at the path.
pub(super) fn needs_source(change: &Change) -> bool {
    change.after.is_some_and(|wanted| {
        !wanted.is_kept() && !change.before.is_some_and(|now| now.kind == Kind::Hidden || now.same_content(&wanted))
    })
}

/// For each path that needs a source and has one, the path to move there.
pub(super) fn sources(changes: &[Change]) -> BTreeMap<PathBuf, PathBuf> {
    let leaving = changes.iter().filter_map(|change| Some((change.before?, change)));
    let mut leaving: HashMap<_, _> = leaving
        .filter(|(now, change)| change.after.is_none_or(|wanted| wanted.inode != now.inode || wanted.kind != now.kind))
        .map(|(now, change)| (now.inode, (now, &change.path)))
        .collect();
    let mut source_of = |change: &Change| {
        let wanted = change.after?;
        let (now, source) = leaving.remove(&wanted.inode)?;
        // Inode numbers are reused, and build output has little else to be known by.
        let plausible = wanted.kind != Kind::BuildOutput || source.file_name() == change.path.file_name();
        (now.kind == wanted.kind && now.same_content(&wanted) && plausible).then(|| source.clone())
    };
    let needing = changes.iter().filter(|change| needs_source(change));
    needing.filter_map(|change| Some((change.path.clone(), source_of(change)?))).collect()
}

/// The changes whose paths are to be names of one file that had several, in the order of their first paths.
pub(super) fn groups(changes: &[Change]) -> Vec<(State, Vec<&Change>)> {
    let key = |wanted: State| Some((wanted.inode, wanted.hash?, wanted.mode));
    let mut groups = HashMap::new();
    for wanted in changes.iter().filter_map(|change| change.after).filter(|wanted| wanted.linked) {
        groups.extend(key(wanted).map(|key| (key, (wanted, Vec::new()))));
    }
    for change in changes {
        let key = change.after.filter(|wanted| wanted.kind == Kind::File).and_then(key);
        if let Some((_, members)) = key.and_then(|key| groups.get_mut(&key)) {
            members.push(change);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|(_, a), (_, b)| a[0].path.cmp(&b[0].path));
    groups
}
