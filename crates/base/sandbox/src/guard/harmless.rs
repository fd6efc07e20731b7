//! Tells git's everyday changes to its own files from those that would start a program or redirect it.

use std::path::{Path, PathBuf};

use super::kinds::{self, PlantKind};
use crate::access::normalize;
use crate::git_config::{self, Setting};

pub struct Judge<'a> {
    /// The guarded folders. A repository inside them is safe to point at, because it is guarded too.
    pub roots: &'a [PathBuf],
    pub skipped: &'a [PathBuf],
    /// The file's settings as the user left them.
    pub users_settings: &'a [Setting],
}

impl Judge<'_> {
    pub fn accepts(&self, kind: PlantKind, path: &Path, before: Option<&str>, after: &str) -> bool {
        let folder = path.parent().unwrap_or(path);
        match kind {
            PlantKind::GitHook | PlantKind::Settings => false,
            PlantKind::GitConfig => {
                let risky = |text| {
                    let mut settings = git_config::parse(text)?;
                    settings.retain(|setting| !self.allows(folder, setting));
                    Some(settings)
                };
                risky(after).is_some_and(|now| Some(now) == risky(before.unwrap_or_default()))
            }
            PlantKind::GitRedirect if kinds::is_named(path, "commondir") => {
                let worktrees = folder.parent().filter(|parent| parent.ends_with("worktrees"));
                after == "../..\n" && worktrees.and_then(Path::parent).is_some_and(kinds::is_git_folder)
            }
            PlantKind::GitRedirect => {
                let target = git_config::git_file_target(after).and_then(|target| self.guarded(folder, target));
                // Submodules and worktrees add such files further down. One at the top swaps the user's repository.
                let is_nested = !self.roots.iter().any(|root| root == folder);
                before.is_none() && is_nested && target.is_some_and(|target| kinds::is_git_folder(&target))
            }
            PlantKind::GitRebase => {
                !after.lines().any(|step| matches!(step.split_whitespace().next(), Some("exec" | "x")))
            }
        }
    }

    /// What is left of a new repository's config once the risky settings are out, so that the repository still works.
    pub fn defused(&self, path: &Path, text: &str) -> Option<String> {
        let folder = path.parent()?;
        Some(git_config::render(git_config::parse(text)?.iter().filter(|setting| self.allows(folder, setting))))
    }

    fn allows(&self, git_folder: &Path, setting: &Setting) -> bool {
        if setting.is("core", "worktree") {
            let is_submodule = git_folder.ancestors().skip(1).any(|folder| folder.ends_with("modules"));
            let checkout = self.guarded(git_folder, setting.text());
            return is_submodule && checkout.is_some_and(|checkout| !kinds::is_inside_git(&checkout));
        }
        // A push to a repository in the private tmp would run that repository's hooks, which nothing guards.
        let local = git_folder.with_file_name(setting.text().trim_start_matches("file://"));
        let unguarded = || self.is_skipped(&local.canonicalize().unwrap_or_else(|_| normalize(&local)));
        setting.is_harmless() && !self.redirects(setting) && !(setting.name == "url" && unguarded())
    }

    /// Whether it changes where one of the user's remotes or branches leads.
    fn redirects(&self, setting: &Setting) -> bool {
        let same_key = |own: &Setting| own.is(&setting.section, &setting.name) && own.subsection == setting.subsection;
        matches!(setting.name.as_str(), "url" | "remote")
            && self.users_settings.iter().any(same_key)
            && !self.users_settings.contains(setting)
    }

    /// The folder that `target` names, if it is guarded and no link, which could be turned later, leads to it.
    fn guarded(&self, base: &Path, target: &str) -> Option<PathBuf> {
        let spelled = base.join(target);
        let real = spelled.canonicalize().ok()?;
        let climbs_late = target.split('/').skip_while(|name| *name == "..").any(|name| name == "..");
        let inside = self.roots.iter().any(|root| real.starts_with(root)) && !self.is_skipped(&real);
        (inside && !climbs_late && real == normalize(&spelled)).then_some(real)
    }

    fn is_skipped(&self, path: &Path) -> bool {
        self.skipped.iter().any(|folder| path.starts_with(folder))
    }
}
