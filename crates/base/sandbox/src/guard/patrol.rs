//! Compares one writable folder with its baseline, and puts back what a command changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use super::disk::{Entry, Visit};
use super::harmless::Judge;
use super::journal::Journal;
use super::kinds::{self, PlantKind, Role};
use super::{Findings, Quarantine};
use crate::access::normalize;
use crate::error::During;
use crate::git_config::{self, Setting};
use crate::{Changes, Watcher};

/// Whether this run may have a command alive after the check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Busy,
    Idle,
}

pub struct Patrol {
    journal: Journal,
    /// Absent during recovery, which looks only once.
    watcher: Option<Watcher>,
    /// No complete look has been taken yet, or the last one failed after using up its notifications.
    stale: bool,
    /// What guarded files name in their turn: hook folders, included configs and the targets of links.
    referenced: BTreeMap<PathBuf, PlantKind>,
    /// Where `.git` files point.
    git_folders: BTreeSet<PathBuf>,
    users_settings: BTreeMap<PathBuf, Vec<Setting>>,
}

/// What all the steps of one check share.
struct Round<'a> {
    visit: Visit<'a>,
    roots: &'a [PathBuf],
    quarantine: &'a Quarantine,
    findings: &'a mut Findings,
    suspect: bool,
    first: bool,
    baseline_changed: bool,
}

impl Patrol {
    pub fn new(journal: Journal, watched: bool) -> Self {
        let referenced = journal.area.startup_files.iter().map(|path| (path.clone(), PlantKind::Settings)).collect();
        Self {
            watcher: watched.then(|| Watcher::new(&journal.area.root, &journal.area.skipped)),
            journal,
            stale: true,
            referenced,
            git_folders: BTreeSet::new(),
            users_settings: BTreeMap::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.journal.area.root
    }

    pub fn check(
        &mut self,
        then: Then,
        roots: &[PathBuf],
        quarantine: &Quarantine,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let turn = self.journal.take_turn()?;
        let first = std::mem::replace(&mut self.stale, true);
        let root = self.journal.area.root.clone();
        let suspect = turn.commands_may_have_run;
        let mut round =
            Round { visit: Visit::new(&root), roots, quarantine, findings, suspect, first, baseline_changed: false };
        if turn.reloaded {
            self.follow_references(quarantine);
        }
        if first && suspect {
            self.journal
                .baseline
                .keys()
                .cloned()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|path| self.trust(path, quarantine));
        }
        let (mut paths, mut trees) = match self.watcher.as_mut().map(Watcher::drain) {
            Some(Changes::Dirty { paths, trees }) if !first && turn.crashed.is_empty() => (paths, trees),
            _ => (BTreeSet::new(), BTreeSet::from([root.clone()])),
        };
        let mut failure = None;
        while !(paths.is_empty() && trees.is_empty()) {
            // One path that cannot be handled must not shield the others. Links sort before what lay behind them.
            for path in self.candidates(paths, trees, &mut round.visit, &mut failure) {
                failure = self.examine(&path, &mut round).during(path.display()).err().or(failure);
            }
            trees = if round.baseline_changed { self.follow_references(quarantine) } else { BTreeSet::new() };
            paths = trees.iter().flat_map(|tree| tree.ancestors()).map(Path::to_owned).collect();
        }
        if round.baseline_changed || !self.journal.is_saved() {
            self.journal.save(&turn)?;
        }
        failure.map_or(Ok(()), Err)?;
        self.stale = false;
        turn.crashed.iter().try_for_each(std::fs::remove_file)?;
        if then == Then::Busy { self.journal.mark(&turn) } else { self.journal.unmark(&turn) }
    }

    fn candidates(
        &self,
        mut paths: BTreeSet<PathBuf>,
        mut trees: BTreeSet<PathBuf>,
        visit: &mut Visit,
        failure: &mut Option<io::Error>,
    ) -> BTreeSet<PathBuf> {
        // One new entry can turn a folder, with the config that it already held, into a repository.
        let marks =
            paths.iter().chain(&trees).filter(|path| kinds::GIT_MARKS.iter().any(|mark| kinds::is_named(path, mark)));
        let git_folders = marks.filter_map(|mark| mark.parent()).filter(|folder| kinds::is_git_folder(folder));
        let revealed: Vec<_> =
            git_folders.flat_map(|folder| kinds::GIT_GUARDED.map(|name| folder.join(name))).collect();
        trees.extend(revealed);

        paths.extend(trees.iter().cloned());
        paths.retain(|path| {
            self.journal.baseline.contains_key(path)
                || self.role(path, || kinds::may_be(path, std::fs::Metadata::is_symlink)).is_some()
        });
        for tree in trees.iter().filter(|tree| tree.starts_with(self.root())) {
            let known = self.journal.baseline.range(tree.clone()..).take_while(|(path, _)| path.starts_with(tree));
            paths.extend(known.map(|(path, _)| path.clone()));
            let walked = visit.walk(tree, &self.journal.area.skipped, |path, is_link| {
                paths.extend(self.role(&path, || is_link).map(|_| path));
            });
            *failure = walked.err().or(failure.take());
        }
        paths
    }

    pub fn guards(&self, path: &Path) -> bool {
        matches!(self.role(path, || false), Some(Role::Guarded { .. }))
    }

    fn role(&self, path: &Path, is_link: impl FnOnce() -> bool) -> Option<Role> {
        let root = self.root();
        if path == root
            || !path.starts_with(root)
            || self.journal.area.skipped.iter().any(|folder| path.starts_with(folder))
        {
            return None;
        }
        let named = kinds::role(root, path);
        if matches!(named, Some(Role::Guarded { .. })) {
            return named;
        }
        let guarded = |kind, inside: &Path| Some(Role::Guarded { kind, owner: inside.parent()?.to_owned() });
        if let Some((target, &kind)) = self.referenced.iter().find(|(target, _)| path.starts_with(target)) {
            return guarded(kind, target);
        }
        let on_the_way = self.referenced.keys().chain(&self.git_folders).any(|target| target.starts_with(path));
        if (on_the_way || kinds::is_inside_git(path)) && is_link() {
            guarded(PlantKind::GitRedirect, path)
        } else {
            named
        }
    }

    fn examine(&mut self, path: &Path, round: &mut Round) -> io::Result<()> {
        let copies = &round.quarantine.copies();
        // The watch comes first, so that a write after the reading is noticed.
        self.watch(path);
        let now = round.visit.read(path, copies)?;
        let before = self.journal.baseline.get(path).cloned();
        let role = self.role(path, || [&now, &before].iter().any(|entry| matches!(entry, Some(Entry::Link(_)))));
        let keep = match role {
            _ if now == before => now,
            None => None,
            Some(Role::Instructions) => {
                if !round.first || round.suspect {
                    round.findings.instructions.insert(path.to_owned());
                }
                now
            }
            Some(Role::Guarded { .. }) if !round.suspect => now,
            Some(Role::Guarded { kind, owner }) => {
                let users_settings = self.users_settings.get(path).map_or(&[][..], Vec::as_slice);
                let judge = Judge { roots: round.roots, skipped: &self.journal.area.skipped, users_settings };
                let text = |entry: &Option<Entry>| entry.as_ref().and_then(|entry| copies.text(entry));
                let (old, new) = (text(&before), text(&now));
                let harmless = match (&now, &new) {
                    (Some(_), Some(new)) => {
                        before.is_some() == old.is_some() && judge.accepts(kind, path, old.as_deref(), new)
                    }
                    (Some(_), None) => false,
                    (None, _) if kinds::is_named(path, ".git") => owner != self.root(),
                    (None, _) => {
                        !owner.is_dir()
                            || kind == PlantKind::GitRebase
                            || old.as_ref().is_some_and(|old| judge.accepts(kind, path, None, old))
                    }
                };
                if kind == PlantKind::GitConfig {
                    let known = git_config::remote_urls(old.as_deref());
                    round.quarantine.note_remotes(git_config::remote_urls(new.as_deref()).difference(&known))?;
                }
                if harmless {
                    now
                } else {
                    let defused =
                        new.filter(|_| kind == PlantKind::GitConfig).and_then(|new| judge.defused(path, &new));
                    let restored = match (&before, defused) {
                        (None, Some(text)) => {
                            Some(Entry::File { digest: copies.keep(Cursor::new(text))?, mode: 0o644 })
                        }
                        _ => before.clone(),
                    };
                    let plant = round.quarantine.hold(self.root(), path, kind, now, restored.clone())?;
                    if !round.findings.plants.contains(&plant) {
                        round.findings.plants.push(plant);
                    }
                    round.visit.write(path, restored.as_ref(), copies)?;
                    self.watch(path);
                    restored
                }
            }
        };
        round.baseline_changed |= keep != before;
        let changed = keep != before;
        match keep {
            Some(entry) => self.journal.baseline.insert(path.to_owned(), entry),
            None => self.journal.baseline.remove(path),
        };
        if !round.suspect && (changed || round.first) {
            self.trust(path, round.quarantine);
        }
        Ok(())
    }

    fn watch(&mut self, path: &Path) {
        if let Some(watcher) = self.watcher.as_mut().filter(|_| path.is_file()) {
            watcher.watch_file(path);
        }
    }

    fn settings(&self, path: &Path, quarantine: &Quarantine) -> Option<Vec<Setting>> {
        let is_config = matches!(self.role(path, || false)?, Role::Guarded { kind: PlantKind::GitConfig, .. });
        git_config::parse(&quarantine.copies().text(self.journal.baseline.get(path).filter(|_| is_config)?)?)
    }

    fn trust(&mut self, path: &Path, quarantine: &Quarantine) {
        match self.settings(path, quarantine) {
            Some(settings) => self.users_settings.insert(path.to_owned(), settings),
            None => self.users_settings.remove(path),
        };
    }

    /// Notes what the baseline's files name, and returns what is new.
    fn follow_references(&mut self, quarantine: &Quarantine) -> BTreeSet<PathBuf> {
        let mut found = Vec::new();
        for (path, entry) in &self.journal.baseline {
            let is_link = matches!(entry, Entry::Link(_));
            let (Some(Role::Guarded { kind, .. }), Some(folder)) = (self.role(path, || is_link), path.parent()) else {
                continue;
            };
            match entry {
                Entry::Link(target) if kind == PlantKind::GitRedirect => {
                    self.git_folders.insert(normalize(&folder.join(target)));
                }
                Entry::Link(target) => found.push((normalize(&folder.join(target)), kind)),
                _ if kind == PlantKind::GitRedirect => {
                    let text = quarantine.copies().text(entry).unwrap_or_default();
                    self.git_folders
                        .extend(git_config::git_file_target(&text).map(|target| normalize(&folder.join(target))));
                }
                _ => {
                    let named =
                        git_config::referenced_paths(&self.settings(path, quarantine).unwrap_or_default(), folder);
                    found.extend(named.into_iter().map(|target| (target, PlantKind::GitHook)));
                }
            }
        }
        found.retain(|(target, _)| target.starts_with(self.root()) && target != self.root());
        found.retain(|(target, kind)| self.referenced.insert(target.clone(), *kind).is_none());
        found.into_iter().map(|(target, _)| target).collect()
    }
}
