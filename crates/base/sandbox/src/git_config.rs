//! Reads git's config format, and knows which settings can neither start a program nor redirect git.

use std::fmt::Write;
use std::io::Read;
use std::iter::Peekable;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::access::normalize;

const LARGEST: u64 = 1 << 20;

/// `section.name`, or `section.*.name` for any subsection. A name of `*` stands for the whole section.
const HARMLESS: &str = "user.name user.email user.useconfigonly author.* committer.* init.defaultbranch \
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks \
    core.precomposeunicode core.autocrlf core.eol core.safecrlf core.quotepath core.whitespace core.abbrev \
    core.sparsecheckout core.sparsecheckoutcone core.untrackedcache core.compression core.commentchar core.longpaths \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees index.* \
    remote.*.url remote.*.fetch remote.*.tagopt remote.*.prune remote.*.promisor remote.*.partialclonefilter \
    remote.*.gh-resolved branch.*.remote branch.*.merge branch.*.rebase branch.*.description \
    branch.*.vscode-merge-base branch.sort branch.autosetupmerge branch.autosetuprebase submodule.*.url \
    submodule.*.active submodule.*.branch submodule.active pull.rebase pull.ff push.default push.autosetupremote \
    fetch.prune merge.ff merge.conflictstyle rebase.autostash rebase.autosquash rebase.updaterefs rerere.* \
    diff.algorithm diff.renames diff.colormoved diff.mnemonicprefix commit.verbose status.* log.date log.decorate \
    tag.sort color.* color.*.* column.* advice.* gc.auto maintenance.auto lfs.repositoryformatversion";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    /// A name by itself means true.
    pub value: Option<String>,
}

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or("true")
    }

    pub fn is_harmless(&self) -> bool {
        let (section, value) = (&self.section, self.text());
        let middle = if self.subsection.is_some() { ".*" } else { "" };
        let (exact, any) = (format!("{section}{middle}.{}", self.name), format!("{section}{middle}.*"));
        let listed = HARMLESS.split_whitespace().any(|key| key == exact || key == any);
        match self.name.as_str() {
            "url" => listed && is_plain_url(value),
            // Git also takes a URL in place of a remote's name.
            "remote" => listed && (value == "." || value.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))),
            _ => listed,
        }
    }
}

pub fn remote_urls(config: Option<&str>) -> std::collections::BTreeSet<String> {
    let settings = config.and_then(parse).unwrap_or_default();
    settings.iter().filter(|setting| setting.name == "url").map(|setting| setting.text().to_owned()).collect()
}

/// Any other scheme, and `helper::address`, makes git start `git-remote-NAME`.
fn is_plain_url(url: &str) -> bool {
    let known = |(scheme, _)| ["https", "http", "ssh", "git", "file"].contains(&scheme);
    let helper = url.split_once("::").is_some_and(|(name, _)| !name.contains(['/', '[']));
    !url.starts_with('-') && !helper && url.split_once("://").is_none_or(known)
}

/// Reads a small text file that may have been swapped for a pipe or for something huge.
pub fn read(path: &Path) -> Option<String> {
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut text = String::new();
    let length = file.take(LARGEST).read_to_string(&mut text).ok()?;
    ((length as u64) < LARGEST).then_some(text)
}

/// Where a `.git` file points.
pub fn git_file_target(text: &str) -> Option<&str> {
    Some(text.strip_prefix("gitdir: ")?.trim_end_matches(['\n', '\r']))
}

/// The hook folders and included files that a repository's config names.
pub fn referenced_paths(settings: &[Setting], git_folder: &Path) -> Vec<PathBuf> {
    let top = git_folder.parent().filter(|_| git_folder.ends_with(".git")).unwrap_or(git_folder);
    let path = |setting: &Setting| match (setting.section.as_str(), setting.name.as_str()) {
        ("core", "hookspath") => Some(top.join(setting.text())),
        ("include" | "includeif", "path") => Some(git_folder.join(setting.text())),
        _ => None,
    };
    settings.iter().filter_map(path).map(|path| normalize(&path)).collect()
}

type Characters<'a> = Peekable<std::str::Chars<'a>>;

/// Gives up on anything that git might read differently.
pub fn parse(text: &str) -> Option<Vec<Setting>> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
    if text.contains(|c: char| c.is_ascii_control() && c != '\n' && c != '\t') {
        return None;
    }
    let mut characters = text.chars().peekable();
    let mut heading = None;
    let mut settings = Vec::new();
    while let Some(&next) = characters.peek() {
        match next {
            ' ' | '\t' | '\n' => drop(characters.next()),
            '#' | ';' => drop(characters.find(|&c| c == '\n')),
            '[' => heading = Some(parse_heading(&mut characters)?),
            'a'..='z' | 'A'..='Z' => {
                let (section, subsection) = heading.clone()?;
                let name = word(&mut characters, "-");
                skip_blanks(&mut characters);
                let value = match characters.next() {
                    None | Some('\n') => None,
                    Some('=') => Some(parse_value(&mut characters)?),
                    Some(_) => return None,
                };
                settings.push(Setting { section, subsection, name, value });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn word(characters: &mut Characters, also: &str) -> String {
    let letters = std::iter::from_fn(|| characters.next_if(|&c| c.is_ascii_alphanumeric() || also.contains(c)));
    letters.collect::<String>().to_lowercase()
}

fn skip_blanks(characters: &mut Characters) {
    while characters.next_if(|&c| c == ' ' || c == '\t').is_some() {}
}

fn parse_heading(characters: &mut Characters) -> Option<(String, Option<String>)> {
    characters.next();
    let section = word(characters, "-.");
    if characters.next_if_eq(&']').is_some() {
        return Some(match section.split_once('.') {
            Some((section, subsection)) => (section.into(), Some(subsection.into())),
            None => (section, None),
        });
    }
    skip_blanks(characters);
    characters.next_if_eq(&'"').filter(|_| !section.contains('.'))?;
    let mut subsection = String::new();
    loop {
        match characters.next()? {
            '"' => return characters.next_if_eq(&']').map(|_| (section, Some(subsection))),
            '\n' => return None,
            '\\' => subsection.push(characters.next().filter(|&c| c != '\n')?),
            other => subsection.push(other),
        }
    }
}

fn parse_value(characters: &mut Characters) -> Option<String> {
    let (mut value, mut blanks, mut quoted) = (String::new(), String::new(), false);
    loop {
        match characters.next().unwrap_or('\n') {
            '\n' => return (!quoted).then_some(value),
            '#' | ';' if !quoted => {
                characters.find(|&c| c == '\n');
                return Some(value);
            }
            blank @ (' ' | '\t') if !quoted => blanks.extend((!value.is_empty()).then_some(blank)),
            other => {
                value.push_str(&std::mem::take(&mut blanks));
                match other {
                    '"' => quoted = !quoted,
                    '\\' => match characters.next()? {
                        '\n' => {}
                        'n' => value.push('\n'),
                        't' => value.push('\t'),
                        'b' => value.push('\u{8}'),
                        escaped @ ('\\' | '"') => value.push(escaped),
                        _ => return None,
                    },
                    plain => value.push(plain),
                }
            }
        }
    }
}

pub fn render<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> String {
    let quote = |text: &str| {
        let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\u{8}', "\\b");
        format!("\"{escaped}\"")
    };
    let mut text = String::new();
    for setting in settings {
        let subsection = setting.subsection.as_deref().map(|name| format!(" {}", quote(name))).unwrap_or_default();
        let _ = writeln!(text, "[{}{subsection}]\n\t{} = {}", setting.section, setting.name, quote(setting.text()));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn risky(text: &str) -> Vec<String> {
        parse(text).unwrap().into_iter().filter(|setting| !setting.is_harmless()).map(|setting| setting.name).collect()
    }

    #[test]
    fn a_program_is_found_in_every_spelling() {
        assert_eq!(risky("[CORE] FsMonitor = x"), ["fsmonitor"]);
        assert_eq!(risky("[user]\nname = a # \\\n[core]\npager = x"), ["pager"]);
        assert_eq!(risky("[user][core]editor=x"), ["editor"]);
        assert_eq!(risky("[filter.a]\nclean = x"), ["clean"]);
        assert_eq!(risky("[remote \"a\"]\nurl = ext::sh\nuploadpack = x"), ["url", "uploadpack"]);
        assert_eq!(risky("[remote \"a\"]\nurl = odd://host"), ["url"]);
        assert_eq!(risky("[branch \"a\"]\nremote = https://example.com/r"), ["remote"]);
    }

    #[test]
    fn ordinary_settings_are_harmless() {
        let text = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = git@example.com:a/b.git\n\
                    \tfetch = +refs/heads/*:refs/remotes/origin/*\n[user]\nname = a\\\n[core]pager=x\n";
        assert_eq!(risky(text), [""; 0]);
    }

    #[test]
    fn doubtful_text_is_not_parsed() {
        for text in ["name = x", "[a]\nb = \"open", "[a \"b\nc\"]", "[user]\nname = a\r[core]", "[a.b \"c\"]\nd=e"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn rendering_cannot_smuggle_a_setting() {
        let settings = parse("[branch \"a\\\"]\"]\ndescription = \" x\\n[core]\\npager = \\\"y\\\\\" ").unwrap();
        assert_eq!(parse(&render(&settings)).unwrap(), settings);
    }
}
