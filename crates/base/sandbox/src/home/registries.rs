//! Picks the registries and mirrors out of package managers' settings, and leaves their credentials behind.

use std::path::{Path, PathBuf};

use super::settings_folder;
use crate::{Spec, git_config};

const CARGO_KEYS: &str = "registry.default registries.index registries.protocol source.replace-with source.registry \
    source.directory source.local-registry source.git source.branch source.tag source.rev";

/// The text of each file that has something to carry over, by its path in the private HOME.
pub fn settings(spec: &Spec) -> impl Iterator<Item = (&'static str, String)> {
    let named = ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"].iter().find_map(|name| spec.env.get(*name));
    let npmrc = named.map_or_else(|| spec.home.join(".npmrc"), PathBuf::from);
    let pip_conf = settings_folder(spec, "XDG_CONFIG_HOME", ".config").join("pip/pip.conf");
    let cargo_home = settings_folder(spec, "CARGO_HOME", ".cargo");
    let read = |path: &Path| git_config::read(path);
    let cargo_config = read(&cargo_home.join("config")).or_else(|| read(&cargo_home.join("config.toml")));
    let files = [
        (".npmrc", read(&npmrc).as_deref().map(npm)),
        (".pip/pip.conf", read(&spec.home.join(".pip/pip.conf")).as_deref().map(pip)),
        (".config/pip/pip.conf", read(&pip_conf).as_deref().map(pip)),
        (".cargo/config.toml", cargo_config.as_deref().map(cargo)),
    ];
    files.into_iter().filter_map(|(name, text)| Some((name, text.filter(|text| !text.is_empty())?)))
}

/// Whether the value has a URL that may hold a password: before the host, in a query, or as a token in its path.
pub fn holds_password(value: &str) -> bool {
    let is_token = |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit());
    let has_token = |url: &str| url.split(|c: char| !c.is_ascii_alphanumeric()).any(is_token);
    value.split_once("://").is_some_and(|(_, rest)| {
        rest.contains(['@', '?']) || rest.split_once('/').is_some_and(|(_, path)| has_token(path))
    })
}

/// A comment after the value could hold anything.
fn before_comment(line: &str) -> &str {
    line.split(['#', ';']).next().unwrap_or_default().trim_end()
}

/// The whole line is judged, since a password may itself hold the mark that starts a comment.
fn harmless_part(line: &str) -> Option<&str> {
    (!holds_password(line)).then(|| before_comment(line))
}

fn npm(text: &str) -> String {
    let settings = text.lines().filter_map(|line| harmless_part(line)?.trim().split_once('='));
    let is_registry = |key: &str| key == "registry" || (key.starts_with('@') && key.ends_with(":registry"));
    let kept = settings.filter(|(key, _)| is_registry(key.trim()));
    kept.map(|(key, value)| format!("{}={}\n", key.trim(), value.trim())).collect()
}

fn pip(text: &str) -> String {
    type Setting<'a> = (&'a str, Vec<&'a str>);
    let mut sections: Vec<(&str, Vec<Setting>)> = Vec::new();
    for line in text.lines().filter(|line| !before_comment(line).is_empty()) {
        let value = |text| harmless_part(text).into_iter().flat_map(str::split_whitespace);
        if line.starts_with('[') {
            sections.push((before_comment(line), Vec::new()));
        } else if let Some((_, settings)) = sections.last_mut() {
            match (settings.last_mut(), line.split_once(['=', ':'])) {
                (Some((_, values)), _) if line.starts_with([' ', '\t']) => values.extend(value(line)),
                (_, Some((key, first))) => settings.push((key.trim(), value(first).collect())),
                _ => {}
            }
        }
    }
    let mut kept = String::new();
    for (heading, mut settings) in sections {
        settings.retain(|(key, values)| {
            let key = key.replace('_', "-");
            let is_index = key.ends_with("index-url") && values.iter().all(|value| value.contains("://"));
            !values.is_empty() && (is_index || key == "trusted-host")
        });
        kept.extend((!settings.is_empty()).then(|| format!("{heading}\n")));
        kept.extend(settings.iter().map(|(key, values)| format!("{key} = {}\n", values.join(" "))));
    }
    kept
}

/// Writes each setting under its full dotted name, so that no table's heading need be kept.
fn cargo(text: &str) -> String {
    let (mut table, mut kept) = (String::new(), String::new());
    for line in text.lines().map(str::trim) {
        if line.starts_with('[') {
            table = format!("{}.", before_comment(line).trim_matches(['[', ']', ' ']));
        } else if let Some((key, value)) = harmless_part(line).and_then(|line| line.split_once('=')) {
            let (name, value) = (format!("{table}{}", key.trim()), value.trim());
            let ends = name.split('.').next().zip(name.rsplit('.').next());
            let is_known = CARGO_KEYS.split_whitespace().any(|known| known.split_once('.') == ends);
            let is_string =
                |quote| value.starts_with(quote) && value.ends_with(quote) && value.matches(quote).count() == 2;
            if is_known && (is_string('"') || is_string('\'')) {
                kept.push_str(&format!("{name} = {value}\n"));
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn npm_keeps_only_registries() {
        let text = "registry = https://a.test/ ; pw\n@b:registry=https://b.test\n//a.test/:_authToken=pw\n_auth=pw\n\
                    @c:registry=https://u:p#w@c.test\n@d:registry=https://d.test/a1b2c3d4e5f6a7b8c9/\n#registry=x";
        assert_eq!(npm(text), "registry=https://a.test/\n@b:registry=https://b.test\n");
    }

    #[test]
    fn pip_keeps_only_indexes() {
        let text = "[global]\nindex_url: https://a.test/simple\nextra-index-url =\n  https://u:pw@b.test\n  \
                    https://c.test\nproxy = u:pw@p.test\n  more\n[install]\nindex-url = https://d.test/?key=pw\n";
        assert_eq!(pip(text), "[global]\nindex_url = https://a.test/simple\nextra-index-url = https://c.test\n");
    }

    #[test]
    fn cargo_keeps_only_sources() {
        let text = "[source.crates-io]\nreplace-with = 'a' # pw\n[registries.a]\nindex = \"sparse+https://a.test/\"\n\
                    token = \"pw\"\n[registries]\nb.index = \"https://u:pw@b.test\"\n[env]\nindex = \"pw\"\n";
        let kept = "source.crates-io.replace-with = 'a'\nregistries.a.index = \"sparse+https://a.test/\"\n";
        assert_eq!(cargo(text), kept);
    }
}
