//! Which paths git or an agent would act on outside the sandbox.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const SETTINGS: [&str; 20] = [
    ".xr",
    ".xor",
    "agent.json",
    ".claude",
    ".codex",
    ".gemini",
    ".qwen",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".mcp.json",
    ".cursor",
    ".windsurf",
    ".continue",
    ".roo",
    ".kiro",
    ".amazonq",
    ".zed",
    ".aider.conf.yml",
    ".husky",
];
/// Files that matter only in a folder which also holds ordinary ones.
const NESTED_SETTINGS: [&str; 5] =
    [".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", ".github/hooks"];
const INSTRUCTIONS: [&str; 9] = [
    "agents.md",
    "agents.override.md",
    "claude.md",
    "claude.local.md",
    "gemini.md",
    "prompt.md",
    "skill.md",
    ".cursorrules",
    "copilot-instructions.md",
];
/// Packages often ship their authors' settings by accident, and nobody starts an agent among them.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
/// The entries that make git take a folder for a repository.
pub const GIT_MARKS: [&str; 4] = ["HEAD", "objects", "refs", "commondir"];
pub const GIT_GUARDED: [&str; 5] = ["config", "config.worktree", "commondir", "hooks", "rebase-merge"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlantKind {
    GitHook,
    GitConfig,
    /// A `.git` file, a `commondir` file or a link that sends git elsewhere.
    GitRedirect,
    /// The steps that `git rebase --continue` would take.
    GitRebase,
    Settings,
}

impl std::fmt::Display for PlantKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::GitHook => "git hook",
            Self::GitConfig => "git config",
            Self::GitRedirect => "git redirect",
            Self::GitRebase => "git rebase steps",
            Self::Settings => "agent or editor settings",
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Role {
    /// `owner` is the repository or project that it belongs to. Removing the owner removes it for good.
    Guarded { kind: PlantKind, owner: PathBuf },
    /// Read by a model but never run, so a change is only reported.
    Instructions,
}

pub fn settings_names() -> impl Iterator<Item = &'static str> {
    SETTINGS.into_iter().chain(NESTED_SETTINGS)
}

pub fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

/// A command can close a folder to hide what is in it, so what cannot be seen is assumed.
pub fn may_be(path: &Path, kind: fn(&Metadata) -> bool) -> bool {
    path.symlink_metadata().map_or_else(|error| error.kind() == ErrorKind::PermissionDenied, |metadata| kind(&metadata))
}

/// Git finds a bare repository by its content, under any name.
pub fn is_git_folder(folder: &Path) -> bool {
    let has = |name| may_be(&folder.join(name), |_| true);
    is_named(folder, ".git") || (has("HEAD") && (has("commondir") || (has("objects") && has("refs"))))
}

pub fn is_inside_git(path: &Path) -> bool {
    path.ancestors().any(|folder| is_named(folder, ".git"))
}

/// The role of a file or link. Names are compared without case, as some file systems do.
pub fn role(root: &Path, path: &Path) -> Option<Role> {
    let relative = path.strip_prefix(root).ok()?;
    let lower = relative.to_string_lossy().to_ascii_lowercase();
    let names: Vec<&str> = lower.split('/').collect();
    let mut in_package = false;
    for (index, &name) in names.iter().enumerate() {
        let rest = &names[index + 1..];
        let folder = || path.ancestors().nth(rest.len() + 1).unwrap_or(root);
        let in_git = |kind| is_git_folder(folder()).then_some(kind);
        in_package |= PACKAGE_FOLDERS.contains(&name);
        let kind = match (name, rest) {
            (".git", []) => Some(PlantKind::GitRedirect),
            ("config" | "config.worktree", []) => in_git(PlantKind::GitConfig),
            ("commondir", []) => in_git(PlantKind::GitRedirect),
            ("hooks", [sample]) if sample.ends_with(".sample") => None,
            ("hooks", _) => in_git(PlantKind::GitHook),
            ("rebase-merge", [] | ["git-rebase-todo"]) => in_git(PlantKind::GitRebase),
            _ if in_package || !name.starts_with(['.', 'a', 'o']) => None,
            (".xr" | ".xor", ["prompt.md"] | ["skills", _, ..]) => return Some(Role::Instructions),
            (".claude", ["worktrees", _, _, ..]) => None,
            (".vscode" | ".github", []) => Some(PlantKind::Settings),
            (_, [inner, ..]) if NESTED_SETTINGS.contains(&format!("{name}/{inner}").as_str()) => {
                Some(PlantKind::Settings)
            }
            _ => SETTINGS.contains(&name).then_some(PlantKind::Settings),
        };
        if let Some(kind) = kind {
            return Some(Role::Guarded { kind, owner: folder().to_owned() });
        }
    }
    (!in_package && names.last().is_some_and(|name| INSTRUCTIONS.contains(name))).then_some(Role::Instructions)
}

/// Whether agents take the file's text as instructions: AGENTS.md, a prompt or a skill.
pub fn is_instructions(root: &Path, path: &Path) -> bool {
    role(root, path) == Some(Role::Instructions)
}

/// Whether xr's own file tools must ask before writing there. They have no business inside a repository's folder,
/// and a file named `HEAD` could turn an ordinary folder into one.
pub fn needs_consent(root: &Path, path: &Path) -> bool {
    let mut folders = path.ancestors().take_while(|folder| folder.starts_with(root));
    let completes_repository = |folder: &Path| {
        let has = |name| folder.with_file_name(name).symlink_metadata().is_ok();
        GIT_MARKS.iter().any(|mark| is_named(folder, mark)) && has("HEAD")
    };
    matches!(role(root, path), Some(Role::Guarded { .. }))
        || is_named(path, "HEAD")
        || folders.any(|folder| is_git_folder(folder) || completes_repository(folder))
}
