//! The one list of what is readable and writable, for commands and for xr's file tools alike.

mod defaults;
mod repository;
mod search_paths;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::DirBuilder;
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use defaults::{CA_VARIABLES, startup_files, toolchain_homes};
pub(crate) use worktrees::Worktrees;

use crate::{Error, Result, Spec, Tier, guard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    Hidden,
    ReadOnly,
    /// Readable, inside a writable folder, but git or an agent would run it: a change needs the user's consent.
    Protected,
    Writable,
}

/// Covers a path and everything beneath it, until a longer rule says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    pub path: &'a Path,
    pub reach: Reach,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    /// Keys hold no symbolic links. Their order puts a folder before what it contains.
    rules: BTreeMap<PathBuf, Reach>,
    /// Other spellings of paths that rules name, such as `/bin` for `/usr/bin`.
    pub(crate) links: BTreeMap<PathBuf, PathBuf>,
    /// Shared folders, such as `/tmp`, in whose place commands see a private one.
    pub(crate) stand_ins: BTreeMap<PathBuf, PathBuf>,
    pub(crate) sockets: Vec<PathBuf>,
    pub(crate) worktrees: Worktrees,
    pub(crate) workspace: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) home: PathBuf,
}

impl Access {
    /// Works out the list for a spec, and creates the private folders. It reads the disk for a few milliseconds.
    pub fn of(spec: &Spec) -> Result<Self> {
        let state = private_folder(&spec.state)?;
        let scratch = private_folder(&spec.scratch)?;
        let workspace = spec.workspace.canonicalize().map_err(|error| refusal(&spec.workspace, error))?;
        let mut access = Self {
            rules: BTreeMap::new(),
            links: BTreeMap::from([(spec.workspace.clone(), workspace.clone())]),
            stand_ins: BTreeMap::new(),
            sockets: Vec::new(),
            worktrees: Worktrees::default(),
            workspace: workspace.clone(),
            scratch: scratch.clone(),
            home: spec.home.canonicalize().unwrap_or_else(|_| spec.home.clone()),
        };
        let mut sealed = vec![state, scratch.clone()];
        sealed.extend(spec.overlay.as_deref().map(private_folder).transpose()?);
        sealed.extend(spec.hidden.iter().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone())));
        let unsealed = |path: PathBuf| match sealed.iter().any(|folder| path.starts_with(folder)) {
            true => Err(refusal(&path, "it belongs to xr's own state; choose a folder outside it")),
            false => Ok(path),
        };

        let mut roots = vec![unsealed(workspace.clone())?];
        let mut thawed = Vec::new();
        for path in &spec.writable {
            let real = unsealed(access.resolve(path, &roots)?)?;
            if real.parent().is_none() && real != workspace {
                return Err(refusal(
                    path,
                    "it is the whole file system; grant only the folder that the task must change",
                ));
            }
            if real.is_dir() { roots.push(real.clone()) } else { thawed.push(real) }
        }
        // Only folders are guarded and have a history.
        if let Some(file) = thawed.iter().find(|file| !roots.iter().any(|root| file.starts_with(root))) {
            return Err(refusal(file, "it is a single file outside the workspace; name its folder"));
        }
        roots.extend(repository::shared_git_folder(&workspace, &roots).map(unsealed).transpose()?);

        // A container brings its own programs.
        for path in defaults::system().chain(defaults::toolchains(spec)).filter(|_| spec.tier != Tier::Docker) {
            // A folder that commands can write is no toolchain: they could point it anywhere.
            let Ok(real) = access.resolve(&path, &roots) else { continue };
            let covered = roots.iter().any(|root| real.starts_with(root) && root.parent().is_some());
            if !covered && !spec.home.starts_with(&real) && unsealed(real.clone()).is_ok() {
                access.rules.insert(real, Reach::ReadOnly);
            }
        }
        let secrets = defaults::secrets(spec, access.rules.keys());
        access.rules.extend(secrets.iter().filter_map(|path| Some((path.canonicalize().ok()?, Reach::Hidden))));

        for path in &spec.readable {
            let real = unsealed(access.resolve(path, &roots)?)?;
            // Within a writable folder the grant adds nothing, unless it opens a secret there.
            let rule = access.rule_for(&real).map(|rule| rule.path);
            let adds = |root: &PathBuf| {
                !real.starts_with(root) || rule.is_some_and(|rule| rule.starts_with(root) && rule != root)
            };
            if roots.iter().all(adds) {
                access.rules.insert(real, Reach::ReadOnly);
            }
        }
        for path in &spec.sockets {
            let real = unsealed(access.resolve(path, &roots)?)?;
            access.sockets.push(real);
        }
        for root in &roots {
            let frozen = spec.read_only || (spec.overlay.is_some() && !root.starts_with(&workspace));
            access.rules.insert(root.clone(), if frozen { Reach::ReadOnly } else { Reach::Writable });
        }
        for path in spec.frozen.iter().filter(|path| path.canonicalize().is_ok_and(|real| real == **path)) {
            if access.listed(path) == Reach::Writable && !roots.contains(path) && !thawed.contains(path) {
                access.rules.insert(path.clone(), Reach::ReadOnly);
            }
        }
        // A hidden path that does not exist could be created by a command, and no mount can cover it.
        for path in sealed.iter().filter(|path| !path.exists() && access.listed(path) == Reach::Writable) {
            private_folder(path)?;
        }
        access.rules.extend(sealed.iter().map(|path| (path.clone(), Reach::Hidden)));
        let startup: Vec<_> = startup_files(&access.home).map(|path| path.canonicalize().unwrap_or(path)).collect();
        for path in roots.iter().flat_map(|root| repository::protected(root)).chain(startup) {
            if access.listed(&path) == Reach::Writable {
                access.rules.entry(path).or_insert(Reach::Protected);
            }
        }
        for name in ["tmp", "shm", "home"] {
            access.rules.insert(private_folder(&scratch.join(name))?, Reach::Writable);
        }
        if matches!(spec.tier, Tier::Namespaces | Tier::Docker) {
            for (shared, name) in [("/tmp", "tmp"), ("/var/tmp", "tmp"), ("/dev/shm", "shm")] {
                // What a command wrote beside such a workspace would seem saved, and be found only in the private folder.
                let holds_workspace = spec.tier == Tier::Namespaces && workspace.parent() == Some(Path::new(shared));
                if access.listed(Path::new(shared)) == Reach::Hidden && !holds_workspace {
                    access.stand_ins.insert(shared.into(), scratch.join(name));
                }
            }
            access.worktrees = Worktrees::of(&access);
        }
        access.links.retain(|spelling, real| spelling != real);
        Ok(access)
    }

    /// Every rule, with a folder before what it contains. What no rule covers is hidden.
    pub fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        self.rules.iter().map(|(path, &reach)| Rule { path, reach })
    }

    /// The longest rule that covers a path. Open the path beneath that rule's folder without following links.
    pub fn rule_for(&self, path: &Path) -> Option<Rule<'_>> {
        let (path, &reach) = path.ancestors().find_map(|folder| self.rules.get_key_value(folder))?;
        Some(Rule { path, reach })
    }

    /// What may be done with a path on the host, whether or not it exists. Links in it must already be resolved.
    pub fn reach(&self, path: &Path) -> Reach {
        let path = normalize(path);
        match self.rule_for(&path) {
            Some(Rule { path: root, reach: Reach::Writable }) if !self.is_private(root) => {
                if guard::needs_consent(root, &path) { Reach::Protected } else { Reach::Writable }
            }
            rule => rule.map_or(Reach::Hidden, |rule| rule.reach),
        }
    }

    /// Where a path that a command names lies on the host: its `/tmp` may be a private folder.
    pub fn host_path(&self, path: &Path) -> PathBuf {
        let private = self.stand_ins.iter().find_map(|(shared, own)| Some(own.join(path.strip_prefix(shared).ok()?)));
        let is_on_the_way = || self.ways_in().iter().any(|folder| path.starts_with(folder));
        private.filter(|_| self.listed(path) == Reach::Hidden && !is_on_the_way()).unwrap_or_else(|| path.to_owned())
    }

    /// Like [`Self::host_path`], for a path that the user may have named. It means the real `/tmp` where it leads into
    /// their home, or further there than in the private one.
    pub fn meant_path(&self, path: &Path) -> PathBuf {
        let private = self.host_path(path);
        let missing = |path: &Path| path.ancestors().take_while(|part| part.symlink_metadata().is_err()).count();
        let is_real = private == path || path.starts_with(&self.home) || missing(path) < missing(&private);
        if is_real { path.to_owned() } else { private }
    }

    /// The writable folders that hold the user's own files: the workspace, grants and a shared git folder.
    pub fn writable_roots(&self) -> impl Iterator<Item = &Path> {
        self.rules().filter(|rule| rule.reach == Reach::Writable && !self.is_private(rule.path)).map(|rule| rule.path)
    }

    /// The workspace, with links resolved.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The workspace, even when it is read-only, and the other writable roots.
    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.writable_roots().filter(|root| *root != self.workspace).chain([self.workspace()])
    }

    pub(crate) fn private_home(&self) -> PathBuf {
        self.scratch.join("home")
    }

    /// The folders at the top of a stand-in that lead to the user's own files. They stand for the real folders, so a
    /// write there must fail instead of landing in the private one.
    pub(crate) fn ways_in(&self) -> BTreeSet<&Path> {
        let is_top = |folder: &&Path| folder.parent().is_some_and(|shared| self.stand_ins.contains_key(shared));
        let ends = self.roots().chain(self.worktrees.outside.values().map(PathBuf::as_path));
        let tops = ends.filter_map(|end| end.ancestors().skip(1).find(is_top));
        tops.filter(|top| self.listed(top) == Reach::Hidden).collect()
    }

    /// The writable folders above a hidden or read-only path. Renaming one would carry it away from its rule.
    pub(crate) fn pinned(&self) -> BTreeSet<PathBuf> {
        let held = self.rules().filter(|rule| matches!(rule.reach, Reach::Hidden | Reach::ReadOnly));
        let above = held.flat_map(|rule| rule.path.ancestors().skip(1));
        let movable = |folder: &&Path| self.listed(folder) == Reach::Writable && !self.rules.contains_key(*folder);
        above.filter(movable).filter(|folder| folder.is_dir()).map(Path::to_owned).collect()
    }

    /// Whether a hidden path would show through the folder above it.
    pub(crate) fn needs_covering(&self, hidden: &Path) -> bool {
        hidden.parent().is_some_and(|parent| self.listed(parent) != Reach::Hidden) && hidden.exists()
    }

    pub(crate) fn rules_beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = Rule<'a>> {
        let after = self.rules.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.take_while(move |(path, _)| path.starts_with(folder)).map(|(path, &reach)| Rule { path, reach })
    }

    pub(crate) fn listed(&self, path: &Path) -> Reach {
        self.rule_for(path).map_or(Reach::Hidden, |rule| rule.reach)
    }

    fn is_private(&self, path: &Path) -> bool {
        path.starts_with(&self.scratch)
    }

    /// Resolves links, except one that a command could have made in order to redirect a remembered grant.
    fn resolve(&mut self, path: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
        let real = path.canonicalize().map_err(|error| refusal(path, error))?;
        if real != path {
            for link in path.ancestors().filter(|step| step.is_symlink()) {
                let folder = link.parent().and_then(|parent| parent.canonicalize().ok()).unwrap_or_default();
                if writable.iter().any(|root| folder.starts_with(root) && root.parent().is_some()) {
                    return Err(refusal(path, "it passes through a link that commands can change; name its target"));
                }
            }
            self.links.insert(normalize(path), real.clone());
        }
        Ok(real)
    }
}

fn refusal(path: &Path, cause: impl ToString) -> Error {
    Error::Path { path: path.to_owned(), cause: cause.to_string() }
}

pub(crate) fn private_folder(path: &Path) -> Result<PathBuf> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.and_then(|()| path.canonicalize()).map_err(|error| refusal(path, error))
}

/// Removes `.` and `..` without looking at the disk.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            Component::CurDir => {}
            other => plain.push(other),
        }
    }
    plain
}
