//! Furnishes the private HOME with the user's harmless settings, and with links to what is granted in the real one.
//!
//! Commands own that folder, so every change to it goes through a [`Visit`], which follows no link.

mod git;
mod registries;

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

pub use registries::holds_password;

use crate::access::{normalize, private_folder};
use crate::guard::{Copies, Entry, Visit};
use crate::{Access, Error, Reach, Result, Spec, Tier, git_config};

/// Tools must be able to write these, or would find settings there that fail in a sandbox.
const KEPT_PRIVATE: &str = ".cache .npm .cargo/registry .cargo/git .cargo/.package-cache .cargo/.package-cache-mutate \
    .cargo/.global-cache .local/state .local/share/pnpm .gradle .m2/repository go/pkg .config/git .gitconfig";

/// What xr puts in the private HOME, by path within it.
type Furniture = BTreeMap<PathBuf, Entry>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Start,
    /// Settings that commands have changed during the run are left alone.
    Widening,
}

pub fn furnish(spec: &Spec, access: &Access, occasion: Occasion) -> Result<()> {
    if spec.tier == Tier::None {
        return Ok(());
    }
    let copies = Copies(private_folder(&access.scratch.join("home-settings"))?);
    arrange(spec, access, occasion, &copies)
        .map_err(|error| Error::Path { path: access.private_home(), cause: error.to_string() })
}

fn arrange(spec: &Spec, access: &Access, occasion: Occasion, copies: &Copies) -> io::Result<()> {
    let (home, record) = (access.private_home(), copies.0.join("placed.json"));
    let placed: Furniture =
        git_config::read(&record).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let is_free = |name: &Path| placed.contains_key(name) || home.join(name).symlink_metadata().is_err();
    let mut wanted = links(spec, access, &is_free);
    for (name, text) in registries::settings(spec).chain([(".gitconfig", git::settings(spec))]) {
        if !is_covered(&wanted, name.as_ref()) {
            wanted.insert(name.into(), Entry::File { digest: copies.keep(Cursor::new(text))?, mode: 0o600 });
        }
    }

    let mut visit = Visit::new(&home);
    // A link that outlived its grant would lead tools to a place that they cannot open.
    for (name, entry) in placed.iter().filter(|(name, _)| !wanted.contains_key(*name)) {
        let path = home.join(name);
        let is_still_there = if matches!(entry, Entry::Link(_)) { path.is_symlink() } else { path.is_file() };
        if is_still_there {
            visit.write(&path, None, copies)?;
        }
    }
    for (name, entry) in &wanted {
        if occasion == Occasion::Start || placed.get(name) != Some(entry) {
            visit.write(&home.join(name), Some(entry), copies)?;
        }
    }
    if wanted != placed {
        let mut file = tempfile::NamedTempFile::new_in(&copies.0)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&wanted)?)?;
        file.persist(record)?;
    }
    Ok(())
}

/// A link grants nothing: it only gives a granted path its usual spelling.
fn links(spec: &Spec, access: &Access, is_free: &dyn Fn(&Path) -> bool) -> Furniture {
    let granted = spec.writable.iter().chain(&spec.readable).chain(&spec.sockets).chain([&spec.workspace]);
    let mut pending = BTreeMap::new();
    for path in granted.map(|path| normalize(path)) {
        if let Some(name) = [&spec.home, &access.home].iter().find_map(|home| path.strip_prefix(home).ok()) {
            pending.insert(name.to_owned(), true);
        } else if access.home.starts_with(&path) {
            pending.insert(PathBuf::new(), true);
        }
    }
    let mut links = Furniture::new();
    // A folder comes before what it contains.
    while let Some((name, is_named_by_grant)) = pending.pop_first() {
        let Ok(real) = access.home.join(&name).canonicalize() else { continue };
        let reach = access.listed(&real);
        if is_covered(&links, &name) || name.to_str().is_none() || (reach == Reach::Hidden && !is_named_by_grant) {
            continue;
        }
        let wanted = match KEPT_PRIVATE.split_whitespace().map(Path::new).find(|kept| kept.starts_with(&name)) {
            Some(kept) if kept == name => is_named_by_grant && (reach == Reach::Writable || real.is_file()),
            Some(_) => {
                for entry in std::fs::read_dir(&real).into_iter().flatten().flatten() {
                    pending.entry(name.join(entry.file_name())).or_insert(false);
                }
                false
            }
            None => is_named_by_grant || is_free(&name),
        };
        if wanted {
            links.insert(name, Entry::Link(real.into()));
        }
    }
    links
}

fn is_covered(furniture: &Furniture, name: &Path) -> bool {
    name.ancestors().any(|above| furniture.contains_key(above))
}

/// Where the user's tools keep their settings: the folder that `variable` names, or else the usual one.
fn settings_folder(spec: &Spec, variable: &str, usual: &str) -> PathBuf {
    spec.env.get(variable).map_or_else(|| spec.home.join(usual), PathBuf::from)
}
