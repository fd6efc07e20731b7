//! Remembered permission to run a command outside the sandbox.
//!
//! A granted command runs unconfined and unasked, so matching is strict: when in doubt, a line is not covered, and
//! the user is asked again.

use std::fmt;
use std::iter;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::listed;
use crate::shell::{Analysis, Effect, Invocation, Risk, analyse, is_interpreter, launches_commands};

/// Options that start a program, or point a tool at other settings, files or servers.
const REDIRECTING_OPTIONS: &str = "-c -C -H --exec --exec-path --receive-pack --upload-pack --config --config-env \
    --git-dir --work-tree --repo --template --output --editor --pager --open-files-in-pager --extcmd --ext-diff \
    --file --env-file --project-directory --volume --mount --privileged --entrypoint --host --hostname --server \
    --kubeconfig --registry --userconfig --script-shell --body-file --notes-file";
const WHOLE_OPTIONS_ONLY: &str = "gh glab docker podman kubectl helm";
const GIT_REMOTE_SUBCOMMANDS: &str = "push fetch pull ls-remote";
/// None of these takes a separate value, so the first operand is certain to be the remote.
const GIT_REMOTE_OPTIONS: &str = "-u -q -v -n -p -t -f -d --set-upstream --quiet --verbose --dry-run --tags --no-tags \
    --follow-tags --all --atomic --porcelain --progress --prune --heads --unshallow --rebase --no-rebase --ff-only \
    --no-edit --force --force-with-lease --force-if-includes --delete";

/// The subcommands that are narrow enough to offer to remember. Most others can run any code.
fn offered_subcommands(program: &str) -> &'static str {
    match program {
        "git" => GIT_REMOTE_SUBCOMMANDS,
        "gh" | "glab" => "pr mr issue run ci workflow release label search status",
        "docker" | "podman" => "compose ps logs images inspect pull push start stop restart",
        "docker-compose" => "up down ps logs build pull start stop restart",
        "kubectl" => "get describe logs top rollout",
        "helm" => "list status history",
        "systemctl" => "status is-active list-units",
        "brew" => "list info search outdated",
        _ => "",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrantError {
    #[error(
        "`{0}` would let any command run outside the sandbox; grant the command that it starts, such as `git push`"
    )]
    TooWide(String),
    #[error(
        "`{0}` is not one plain command; give a program's name and its subcommand, such as `git push`, \
         with no path, variable, pattern or redirection"
    )]
    NotPlain(String),
}

/// A program and the words that must follow it, such as `git push`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommandGrant {
    program: String,
    args: Vec<String>,
}

impl CommandGrant {
    pub fn parse(text: &str) -> Result<Self, GrantError> {
        let analysis = analyse(text);
        let Some(first) = analysis.invocations.first() else { return Err(GrantError::NotPlain(text.to_owned())) };
        let names_its_work = first.args.first().is_some_and(|arg| !arg.starts_with('-'));
        let needs_work_named = is_interpreter(&first.program) || first.program == "git";
        if launches_commands(&first.program) || (needs_work_named && !names_its_work) {
            return Err(GrantError::TooWide(text.to_owned()));
        }
        if !analysis.plain || analysis.invocations.len() > 1 || !is_direct(first) {
            return Err(GrantError::NotPlain(text.to_owned()));
        }
        Ok(Self { program: first.program.clone(), args: first.args.clone() })
    }

    /// The grant to offer for a command line: one that covers it, and is narrow enough to remember.
    pub fn suggest(analysis: &Analysis) -> Option<Self> {
        let first = analysis.invocations.first()?;
        let subcommand = first.args.first().filter(|arg| listed(offered_subcommands(&first.program), arg))?;
        let grant = Self { program: first.program.clone(), args: vec![subcommand.clone()] };
        covers(std::slice::from_ref(&grant), analysis).then_some(grant)
    }

    fn covers(&self, invocation: &Invocation) -> bool {
        let Some(extra) = invocation.args.strip_prefix(self.args.as_slice()) else { return false };
        if invocation.program != self.program || extra.iter().any(|arg| self.is_redirected_by(arg)) {
            return false;
        }
        let uses_remote =
            self.program == "git" && self.args.first().is_some_and(|arg| listed(GIT_REMOTE_SUBCOMMANDS, arg));
        if uses_remote && !self.keeps_to_named_remote(extra) {
            return false;
        }
        // Anything destructive must be spelled out in the grant itself.
        let granted = analyse(&self.to_string()).effects;
        let whole = Self { program: self.program.clone(), args: invocation.args.clone() };
        analyse(&whole.to_string()).effects.iter().all(|effect| match effect.risk() {
            Risk::Ordinary => true,
            Risk::Unknown => false,
            Risk::Destructive => granted.iter().any(|allowed| includes(allowed, effect)),
        })
    }

    fn is_redirected_by(&self, arg: &str) -> bool {
        let (name, value) = arg.split_once('=').unwrap_or((arg, ""));
        let short_options = match self.program.as_str() {
            "gh" | "glab" => "RFTew",
            "git" => "xO",
            _ => "",
        };
        if name.starts_with("--") {
            // Most programs take a long option cut short. A bare `--` is refused too, since a command often follows it.
            let may_be_cut = name == "--" || !listed(WHOLE_OPTIONS_ONLY, &self.program);
            let is_meant = |option: &str| option == name || (may_be_cut && option.starts_with(name));
            REDIRECTING_OPTIONS.split_ascii_whitespace().any(is_meant) || leaves_workspace(value)
        } else if let Some(letters) = name.strip_prefix('-') {
            letters.chars().any(|c| short_options.contains(c) || listed(REDIRECTING_OPTIONS, &format!("-{c}")))
                || letters.contains('/')
                || leaves_workspace(value)
        } else {
            leaves_workspace(name) || leaves_workspace(value)
        }
    }

    /// Whether the remote is a configured name or the grant's own, and not a URL or path that the line brings.
    fn keeps_to_named_remote(&self, extra: &[String]) -> bool {
        let (options, operands): (Vec<&String>, Vec<&String>) = extra.iter().partition(|arg| arg.starts_with('-'));
        let grant_names_remote = self.args.iter().skip(1).any(|arg| !arg.starts_with('-'));
        let is_name = |remote: &str| remote.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        options.iter().all(|option| listed(GIT_REMOTE_OPTIONS, option) || option.starts_with("--depth="))
            && (grant_names_remote || operands.first().is_none_or(|remote| is_name(remote)))
    }
}

/// Whether the grants let the whole command line run outside the sandbox without a question.
pub fn covers(grants: &[CommandGrant], analysis: &Analysis) -> bool {
    let granted = |invocation: &Invocation| grants.iter().any(|grant| grant.covers(invocation));
    analysis.plain
        && analysis.effects.iter().all(|effect| effect.risk() != Risk::Unknown)
        && analysis.invocations.iter().all(|each| is_direct(each) && (is_filter(each) || granted(each)))
        && analysis.invocations.iter().any(granted)
}

fn is_direct(invocation: &Invocation) -> bool {
    invocation.literal
        && invocation.path.is_none()
        && invocation.wrappers.is_empty()
        && invocation.assignments.is_empty()
}

/// Whether a command only trims the text that is piped to it.
fn is_filter(invocation: &Invocation) -> bool {
    let is_count = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || matches!(c, '+' | '-'));
    let is_flags = |arg: &str, letters: &str| {
        arg.strip_prefix('-').is_some_and(|given| !given.is_empty() && given.chars().all(|c| letters.contains(c)))
    };
    let args: Vec<&str> = invocation.args.iter().map(String::as_str).collect();
    let only_trims = match (invocation.program.as_str(), args.as_slice()) {
        ("cat" | "head" | "tail" | "wc" | "sort" | "uniq", []) => true,
        ("head" | "tail", ["-n" | "-c", count]) => is_count(count),
        ("head" | "tail", [count]) => count.strip_prefix("-n").or(count.strip_prefix('-')).is_some_and(is_count),
        ("wc", [flags]) => is_flags(flags, "lwc"),
        ("grep", [flags @ .., pattern]) => {
            !pattern.starts_with('-') && flags.iter().all(|arg| is_flags(arg, "ivEFcnoqw"))
        }
        _ => false,
    };
    invocation.has_input && only_trims
}

fn leaves_workspace(text: &str) -> bool {
    let path = text.trim_start_matches('@');
    path.starts_with(['/', '~'])
        || path.split(['/', ':']).any(|segment| segment == "..")
        || path.starts_with("ext::")
        || path.starts_with("file:")
}

fn includes(allowed: &Effect, wanted: &Effect) -> bool {
    match (allowed, wanted) {
        (Effect::Push { force: may_force, delete: may_delete, .. }, Effect::Push { force, delete, .. }) => {
            (*may_force || !*force) && (*may_delete || !*delete)
        }
        _ => allowed == wanted,
    }
}

impl fmt::Display for CommandGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &String| {
            if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@+".contains(c)) {
                word.clone()
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        };
        let words: Vec<String> = iter::once(&self.program).chain(&self.args).map(quote).collect();
        f.write_str(&words.join(" "))
    }
}

impl FromStr for CommandGrant {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        Self::parse(text)
    }
}

impl TryFrom<String> for CommandGrant {
    type Error = GrantError;

    fn try_from(text: String) -> Result<Self, GrantError> {
        Self::parse(&text)
    }
}

impl From<CommandGrant> for String {
    fn from(grant: CommandGrant) -> Self {
        grant.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covered(grants: &[&str], command: &str) -> bool {
        let grants: Vec<CommandGrant> = grants.iter().map(|text| CommandGrant::parse(text).unwrap()).collect();
        covers(&grants, &analyse(command))
    }

    const GRANTS: [&str; 3] = ["git push", "gh pr", "docker compose"];

    #[test]
    fn a_grant_covers_everyday_uses_of_its_command() {
        for command in [
            "git push",
            "git  'push' -u origin feature/x",
            "git push origin HEAD:main 2>&1 | tail -5",
            "git push && gh pr create --title 'Fix a; b' --body 'one\ntwo'",
            "gh pr list | grep -i open | head -n 3",
            "docker compose up -d 2>/dev/null",
        ] {
            assert!(covered(&GRANTS, command), "{command}");
        }
    }

    #[test]
    fn a_grant_covers_nothing_else() {
        for command in [
            "",
            "git pushx",
            "git status",
            "git push; ls",
            "git push | sh",
            "git push | head notes.txt",
            "git push | grep -r word",
            "git push | tee log",
            "git push > log",
            "git push &",
            "git push $(echo origin)",
            "git push $REMOTE",
            "git push origin *",
            "git push 'unclosed",
            "(git push)",
            "cd other && git push",
            "A=1 git push",
            "PATH=.; git push",
            "env git push",
            "time git push",
            "sh -c 'git push'",
            "./git push",
            "git() { ls; }; git push",
            "git -C other push",
            "git -c core.sshCommand=x push",
            "git push --exec=x",
            "git push --receive-pack x",
            "git push --rece=x",
            "git push --repo=other",
            "git push ext::x",
            "git push https://example.com/r.git",
            "git push me@example.com:r.git",
            "git push ../other",
            "git push sub/other",
            "git push -o x sub/other",
            "git push -f",
            "git push --force-with-lease",
            "git push --mirror",
            "git push origin +main",
            "git push origin :main",
            "git push --delete origin main",
            "gh pr create --body-file notes",
            "gh pr create -F notes",
            "docker compose -f /other/compose.yml up",
            "docker compose run -v /:/host app",
            "docker run app",
            "head -5",
        ] {
            assert!(!covered(&GRANTS, command), "{command}");
        }
    }

    #[test]
    fn forcing_needs_a_grant_that_says_so() {
        assert!(covered(&["git push --force"], "git push --force origin main"));
        assert!(!covered(&["git push --force"], "git push --force origin :main"));
        assert!(!covered(&["git push", "git push -f origin a"], "git push -f origin a && git push -f origin main"));
    }

    #[test]
    fn suggestions_are_narrow_and_cover_their_command() {
        for (command, expected) in [
            ("git push -u origin main | tail -3", Some("git push")),
            ("gh pr view 3", Some("gh pr")),
            ("docker compose up", Some("docker compose")),
            ("git push --force", None),
            ("git push && ls", None),
            ("docker run app", None),
            ("python deploy.py", None),
            ("bash deploy.sh", None),
            ("make deploy", None),
        ] {
            let suggested = CommandGrant::suggest(&analyse(command)).map(String::from);
            assert_eq!(suggested.as_deref(), expected, "{command}");
        }
    }

    #[test]
    fn wide_or_elaborate_grants_are_refused() {
        for text in ["bash", "sudo ls", "python3", "python3 -c", "git", "xargs"] {
            assert_eq!(CommandGrant::parse(text), Err(GrantError::TooWide(text.to_owned())));
        }
        for text in ["", "./git push", "git push *", "git push; ls", "A=1 git push", "cd other", "gh $X"] {
            assert_eq!(CommandGrant::parse(text), Err(GrantError::NotPlain(text.to_owned())));
        }
    }

    #[test]
    fn a_grant_is_stored_as_its_text() {
        let grant = CommandGrant::parse("make  \"it's done\"").unwrap();
        let json = serde_json::to_string(&grant).unwrap();
        assert_eq!(serde_json::from_str::<CommandGrant>(&json).unwrap(), grant);
        assert_eq!(serde_json::to_string(&CommandGrant::parse("git  push").unwrap()).unwrap(), "\"git push\"");
        assert!(serde_json::from_str::<CommandGrant>("\"bash\"").is_err());
    }
}
