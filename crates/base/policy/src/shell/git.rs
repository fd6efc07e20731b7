//! The effects of git commands.

use super::Effect;
use super::args::Args;
use super::state::{Value, texts};
use super::walk::Walk;
use crate::listed;

impl Walk {
    pub fn git(&mut self, words: &[Value]) {
        let global = Args::leading(words, "-C -c --git-dir --work-tree --namespace --config-env");
        for folder in global.values("-C") {
            self.enter(&folder);
        }
        for setting in global.values("-c --config-env") {
            let (key, value) = setting.text.split_once('=').unwrap_or_default();
            if key.to_ascii_lowercase().starts_with("alias.") {
                self.unknown("a git alias is defined and may be run in one command");
            }
            self.possible_code(&setting.with_text(value.trim_start_matches('!')));
        }
        let Some((subcommand, words)) = global.operands.split_first() else { return };
        if !subcommand.literal {
            self.unknown("the git subcommand is known only at run time");
            return;
        }
        let name = subcommand.text.as_str();
        let args = Args::parse(words, valued_options(name));
        if words.first().is_some_and(|word| word.text == "--help") {
            return;
        }
        if let Some(form) = discarding_form(name, &args) {
            let command = format!("git {name} {form}").trim_end().to_owned();
            let folder = self.state.path(&Value::exact("."));
            self.effects.push(Effect::DiscardGitWork { command, folder });
        }
        match name {
            "push" => self.push(&args),
            "clone" | "fetch" | "pull" | "ls-remote" => self.git_remote(args.operand(0), false),
            "rm" if !args.has("--cached -n --dry-run") => self.deletes(&args.operands),
            "mv" => self.writes(&args.operands),
            "rebase" => {
                for command in args.values("-x --exec") {
                    self.code(&command);
                }
            }
            "submodule" | "bisect" => {
                let args = Args::leading(words, "");
                if listed("foreach run", args.operand(0)) {
                    self.code(&Value::joined(&Args::leading(args.operands_after(1), "").operands));
                }
            }
            _ => {}
        }
    }

    fn push(&mut self, args: &Args) {
        let refs = texts(args.operands_after(1));
        let real = !args.has("-n --dry-run");
        let force = args.has("-f --force --force-with-lease --mirror") || refs.iter().any(|name| name.starts_with('+'));
        let delete = args.has("-d --delete --prune --mirror")
            || refs.iter().any(|name| name.trim_start_matches('+').starts_with(':'));
        let remote = args.operands.first().map(|remote| remote.text.clone());
        // A later `--no-dry-run` undoes a dry run.
        if real || args.has("--no-dry-run") {
            self.effects.push(Effect::Push { remote, refs, force, delete });
        }
        self.git_remote(args.operand(0), true);
    }

    fn git_remote(&mut self, remote: &str, sends: bool) {
        if !remote.starts_with(['/', '.']) {
            // A remote's name says nothing of its host.
            self.connects(if remote.contains(':') { remote } else { "" }, sends);
        }
    }
}

fn valued_options(subcommand: &str) -> &'static str {
    match subcommand {
        "checkout" => "-b -B --orphan",
        "switch" => "-c -C --orphan",
        "restore" => "-s --source",
        "clean" => "-e --exclude",
        "push" => "-o --push-option --repo --receive-pack --exec",
        "clone" | "fetch" | "pull" => "-b -o -j --branch --origin --depth --jobs --filter",
        "rebase" => "-x --exec",
        "stash" => "-m --message",
        _ => "",
    }
}

/// The part of a command that throws away uncommitted changes, or the means to recover commits.
fn discarding_form(subcommand: &str, args: &Args) -> Option<&'static str> {
    let forced = args.has("-f --force");
    let action = args.operand(0);
    Some(match subcommand {
        "reset" if args.has("--hard") => "--hard",
        "clean" | "prune" if !args.has("-n --dry-run") => "",
        "checkout" | "switch" | "checkout-index" if forced || args.has("--discard-changes") => "--force",
        "checkout" if checks_out_files(args) => "of files",
        "restore" if args.has("-W --worktree") || !args.has("-S --staged") => "",
        "stash" if action == "drop" => "drop",
        "stash" if action == "clear" => "clear",
        "branch" if args.has("-D") || (forced && args.has("-d --delete")) => "-D",
        "reflog" if action == "expire" => "expire",
        "reflog" if listed("delete drop", action) => "delete",
        "gc" if args.has("--prune") && !args.values("--prune").iter().any(|age| age.text == "never") => "--prune",
        "update-ref" if args.has("-d") => "-d",
        "read-tree" if args.has("--reset") && args.has("-u") => "--reset -u",
        "worktree" if action == "remove" && forced => "remove --force",
        "submodule" if listed("deinit update", action) && forced => "--force",
        "filter-branch" | "filter-repo" => "",
        _ => return None,
    })
}

/// Without `--`, only the repository knows whether a name is a branch or a file, so this goes by its shape.
fn checks_out_files(args: &Args) -> bool {
    let looks_like_path = |name: &str| {
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        name.starts_with(['.', '/', ':'])
            || name.ends_with('/')
            || name.contains('*')
            || listed("src lib test tests Makefile Dockerfile", name)
            || (!matches!(extension, "" | "x") && extension.chars().all(|c| c.is_ascii_alphabetic()))
    };
    if args.has("-b -B --orphan") {
        return false;
    }
    args.has("-p --patch --ours --theirs --pathspec-from-file")
        || args.operands.len() > usize::from(!args.has_separator)
        || looks_like_path(args.operand(0))
}
