//! Picks the user's name and other harmless settings out of their global git config.

use std::path::Path;

use super::settings_folder;
use crate::Spec;
use crate::git_config::{self, Setting};

pub fn settings(spec: &Spec) -> String {
    let mut settings = Vec::new();
    for file in [settings_folder(spec, "XDG_CONFIG_HOME", ".config").join("git/config"), spec.home.join(".gitconfig")] {
        collect_settings(&file, spec, 4, &mut settings);
    }
    settings.retain(|setting| setting.is_harmless() && setting.name != "url");
    let mut add = |section: &str, name: &str, value: &str| {
        settings.push(Setting {
            section: section.into(),
            subsection: None,
            name: name.into(),
            value: Some(value.into()),
        });
    };
    let ignored = [spec.home.join(".gitignore_global"), spec.home.join(".config/git/ignore")];
    if let Some(file) = ignored.iter().find(|file| file.is_file()) {
        add("core", "excludesfile", &file.to_string_lossy());
    }
    // A worktree that is out of sight is not gone.
    add("gc", "worktreepruneexpire", "never");
    git_config::render(&settings)
}

fn collect_settings(file: &Path, spec: &Spec, depth: u32, all: &mut Vec<Setting>) {
    let expand =
        |path: &str| path.strip_prefix("~/").map_or_else(|| file.with_file_name(path), |rest| spec.home.join(rest));
    for setting in git_config::read(file).and_then(|text| git_config::parse(&text)).unwrap_or_default() {
        // People keep a work identity in a file that is included for one folder of projects.
        let folder = setting.subsection.as_deref().and_then(|condition| condition.strip_prefix("gitdir:"));
        let applies = folder.is_some_and(|folder| spec.workspace.starts_with(expand(folder.trim_end_matches("**"))));
        if depth > 0 && (setting.is("include", "path") || (setting.is("includeif", "path") && applies)) {
            collect_settings(&expand(setting.text()), spec, depth - 1, all);
        } else {
            all.push(setting);
        }
    }
}
