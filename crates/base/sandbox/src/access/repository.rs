//! What a folder's git layout adds to the access list. Git itself is never run: its config can start programs.

use std::path::{Path, PathBuf};

use crate::{git_config, guard};

/// The git folder of a linked worktree or a submodule, when it lies outside the writable folders.
///
/// A command can rewrite `.git`, so the folder counts only if it names this workspace in return.
pub fn shared_git_folder(workspace: &Path, writable: &[PathBuf]) -> Option<PathBuf> {
    let pointer = workspace.join(".git");
    let own = git_file_target(&pointer)?;
    if writable.iter().any(|root| own.starts_with(root)) {
        return None;
    }
    let names = |target: &str, expected: &Path| {
        let target = own.join(target.trim_end());
        super::normalize(&target) == expected
    };
    if let Some(back) = git_config::read(&own.join("gitdir")) {
        let shared = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        return (names(&back, &pointer) && guard::is_git_folder(shared)).then(|| shared.to_owned());
    }
    let settings = git_config::parse(&git_config::read(&own.join("config"))?)?;
    let points_back = settings.iter().any(|setting| setting.is("core", "worktree") && names(setting.text(), workspace));
    (points_back && guard::is_git_folder(&own)).then_some(own)
}

/// The folder that a `.git` file names, with links resolved.
pub fn git_file_target(file: &Path) -> Option<PathBuf> {
    file.parent()?.join(git_config::git_file_target(&git_config::read(file)?)?).canonicalize().ok()
}

pub fn git_folder(root: &Path) -> PathBuf {
    if guard::is_git_folder(root) { root.to_owned() } else { root.join(".git") }
}

/// The existing hooks and settings at the top of a writable folder. Deeper ones are left to the planting guard.
pub fn protected(root: &Path) -> Vec<PathBuf> {
    let git = git_folder(root);
    let mut paths: Vec<_> = guard::settings_names().map(|name| root.join(name)).collect();
    paths.push(if git.is_file() { git.clone() } else { git.join("hooks") });
    let settings = git_config::read(&git.join("config")).and_then(|text| git_config::parse(&text));
    paths.extend(git_config::referenced_paths(&settings.unwrap_or_default(), &git));
    let existing = paths.iter().filter_map(|path| path.canonicalize().ok());
    existing.filter(|path| path.starts_with(root) && path != root && !path.ends_with(".git/config")).collect()
}
