//! Commands that change the shell itself, and commands whose output can be worked out.

use std::rc::Rc;

use super::Effect;
use super::args::Args;
use super::state::{FRESH_TEMPORARY, Value};
use super::walk::Walk;
use super::word::{is_name_char, unescape};
use crate::listed;

/// Stands for what a version manager prints for `eval`: settings for the shell, as a `source` file would hold.
const SHELL_SETUP: &str = "${setup}";
const PRINTS_SHELL_SETUP: &str =
    "ssh-agent pyenv rbenv nodenv conda mamba micromamba opam direnv brew fnm mise dircolors luarocks";
const INERT: &str = ": true false test [ echo pwd exit return break continue type umask ulimit shopt jobs let \
    export declare typeset local readonly";
/// How far back to look for the `mkdir` that made a folder.
const RECENT_EFFECTS: usize = 32;

impl Walk {
    /// Visits a shell builtin, and says whether `program` is one.
    pub fn builtin(&mut self, program: &str, words: &[Value]) -> bool {
        match program {
            "cd" | "pushd" | "popd" => self.change_folder(program, words),
            "eval" => self.code(&Value::joined(&Args::leading(words, "").operands)),
            "source" | "." => self.script_file(words.first()),
            "trap" => {
                if let [handler, _, ..] = Args::leading(words, "").operands.as_slice() {
                    self.isolated(|walk| walk.code(handler));
                }
            }
            "read" | "mapfile" | "readarray" | "getopts" | "unset" => self.forget(words),
            "printf" => self.forget(&Args::leading(words, "-v").values("-v")),
            "set" => {
                let args = Args::leading(words, "-o");
                if args.has_separator || !(args.operands.is_empty() || args.operand(0).starts_with('+')) {
                    self.set("@", args.operands);
                }
            }
            "shift" => {
                let rest = match self.state.variables.get("@").and_then(|values| values.split_first()) {
                    Some((first, rest)) if first.literal && words.is_empty() => rest.to_vec(),
                    _ => vec![Value::default()],
                };
                self.spend_on(&rest);
                self.set("@", rest);
            }
            "alias" | "hash" | "enable" => {
                if words.iter().any(|word| word.text.contains('=') || listed("-p -f", &word.text)) {
                    self.unknown(&format!("{program} changes what a command's name means"));
                }
            }
            "wait" => self.effects.push(Effect::Wait),
            _ => return listed(INERT, program),
        }
        self.elaborate |= program != "printf";
        true
    }

    /// Visits text that a shell will run.
    pub fn code(&mut self, code: &Value) {
        if code.literal || code.text != SHELL_SETUP {
            self.source(&code.text);
        }
    }

    /// Visits a shell that takes its commands from a file, or else from its input.
    pub fn script_file(&mut self, file: Option<&Value>) {
        match file {
            Some(file) if file.text.starts_with("/dev/fd/") || file.text.starts_with("/proc/") => {
                self.unknown("a shell runs the output of another command");
            }
            Some(file) if !listed("- /dev/stdin", &file.text) => self.reads([file]),
            _ => {
                if let Some(input) = self.stdin.take() {
                    self.code(&input);
                }
            }
        }
    }

    fn forget(&mut self, names: &[Value]) {
        for name in names.iter().filter(|name| name.text.chars().all(is_name_char)) {
            self.set(&name.text, vec![Value::default()]);
        }
    }

    fn change_folder(&mut self, program: &str, words: &[Value]) {
        let target = match Args::parse(words, "").operands.pop() {
            Some(target) if target.text != "-" && program != "popd" => target,
            None if program == "cd" => Value::inexact("~"),
            _ => Value::default(),
        };
        if !self.spend(self.state.folder.text.len()) {
            return;
        }
        self.state.enter(&target);
        let folder = self.state.folder.text.as_str();
        let made = |effect: &Effect| matches!(effect, Effect::Write { path } if path.text == folder);
        let exists = listed("/tmp $TMPDIR", folder)
            || folder == FRESH_TEMPORARY
            || self.effects.iter().rev().take(RECENT_EFFECTS).any(made);
        // Only the last `cd` can be confirmed, so counting past two would just keep loops from settling.
        self.state.doubts = (self.state.doubts + usize::from(!exists || !target.is_rooted())).min(2);
    }

    /// What a command prints.
    pub fn output(&mut self, program: &str, words: &[Value]) -> Value {
        let output = match (program, words) {
            ("echo", _) => {
                let is_flag = |word: &&Value| listed("-n -e -E -ne -en", &word.text);
                let (flags, rest) = words.split_at(words.iter().take_while(is_flag).count());
                let line = Value::joined(rest);
                if flags.iter().any(|flag| flag.text.contains('e')) {
                    line.with_text(&unescape(&line.text))
                } else {
                    line
                }
            }
            ("printf", [format, rest @ ..]) => printed(format, rest).unwrap_or_default(),
            ("cat", []) | ("tee", _) => self.stdin.clone().map(Rc::unwrap_or_clone).unwrap_or_default(),
            ("mktemp", _) => Value::inexact(FRESH_TEMPORARY),
            ("pwd", _) => Value::clone(&self.state.folder),
            ("which", [name]) => name.clone(),
            ("command", [flag, name]) if flag.text == "-v" => name.clone(),
            ("find", [root, rest @ ..]) if rest.first().is_none_or(|next| next.text.starts_with('-')) => {
                let prints_more = rest.iter().any(|word| word.text.starts_with("-exec") || word.text == "-printf");
                if prints_more { Value::default() } else { Value::inexact(&format!("{}/*", root.text)) }
            }
            _ if listed(PRINTS_SHELL_SETUP, program) => Value::inexact(SHELL_SETUP),
            _ => Value::default(),
        };
        self.spend(output.text.len());
        output
    }
}

/// What `printf` prints, when its format has only `%s` and is used once.
fn printed(format: &Value, values: &[Value]) -> Option<Value> {
    let template = unescape(&format.text);
    let parts: Vec<&str> = template.split("%s").collect();
    if parts.len() != values.len() + 1 || parts.iter().any(|part| part.contains('%')) || template.starts_with('-') {
        return None;
    }
    let mut output = format.with_text("");
    for (index, part) in parts.iter().enumerate() {
        output.text.push_str(part);
        if let Some(value) = values.get(index) {
            output.text.push_str(&value.text);
            output.literal &= value.literal;
        }
    }
    Some(output)
}
