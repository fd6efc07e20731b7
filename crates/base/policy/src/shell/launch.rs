//! Works out which program a command starts, and follows the programs that start others.

use super::args::Args;
use super::inline::is_interpreter;
use super::state::{Value, texts};
use super::walk::{WORK_PER_COMMAND, Walk};
use super::{Effect, Invocation};
use crate::listed;

const SHELLS: &str = "sh bash dash ash zsh ksh mksh fish csh tcsh";
const PRIVILEGED: &str = "sudo doas pkexec su runuser";
/// Names worth noticing among the arguments of a program that is not known.
const WATCHED: &str = "rm unlink rimraf shred truncate dd git find xargs eval rsync curl wget sudo pip pip3 npm";
/// Programs whose arguments are text, names or their own subcommands, never a command for this machine.
const STARTS_NOTHING: &str = "man info help which whereis whatis apropos tldr tr basename dirname expr seq yes \
    pgrep ps make just pytest tar zip unzip logger";
/// By convention these variables hold the tool that they are named after.
const TOOL_VARIABLES: &str = "PYTHON PYTHON3 PY PIP PYTEST UV CC CXX CPP LD AR FC MAKE CMAKE NINJA CARGO RUSTC GO NODE \
    NPM NPX YARN PNPM JAVA JAVAC MVN GRADLE RUBY PERL PHP GIT RM SED AWK GREP DOCKER EDITOR PAGER SHELL BASH";
/// The longest text that is put in the place of `{}`.
const MAX_ITEM_BYTES: usize = 256;

/// A wrapper's options that take a value, and how many operands come before its command.
fn wrapper_syntax(program: &str) -> Option<(&'static str, usize)> {
    Some(match program {
        "env" => ("-u -C -S --unset --chdir --split-string", 0),
        "sudo" | "doas" | "pkexec" => ("-u -g -h -p -r -t -C -D -T -U --user --group --host --prompt --chdir", 0),
        "nice" | "ionice" => ("-n -c --adjustment --class --classdata", 0),
        "time" => ("-f -o --format --output", 0),
        "timeout" => ("-s -k --signal --kill-after", 1),
        "stdbuf" => ("-i -o -e --input --output --error", 0),
        "exec" => ("-a", 0),
        "taskset" | "chrt" | "chroot" => ("", 1),
        "command" | "builtin" | "nohup" | "setsid" | "busybox" | "toybox" | "unbuffer" | "caffeinate" => ("", 0),
        _ => return None,
    })
}

/// Whether a program's purpose is to run whatever command it is given.
pub(crate) fn launches_commands(program: &str) -> bool {
    wrapper_syntax(program).is_some()
        || listed(SHELLS, program)
        || listed(PRIVILEGED, program)
        || listed("xargs parallel watch find flock script ssh", program)
}

pub(super) fn is_watched(word: &str) -> bool {
    let name = basename(word);
    listed(WATCHED, name) || listed(SHELLS, name) || is_interpreter(name)
}

pub(super) fn tool_in_variable(name: &str) -> Option<String> {
    let name = name.trim_end_matches("_BIN").trim_end_matches("_EXE").trim_end_matches("_CMD");
    match name {
        "SHELL" => Some("sh".to_owned()),
        "PY" => Some("python".to_owned()),
        _ => listed(TOOL_VARIABLES, name).then(|| name.to_ascii_lowercase()),
    }
}

fn basename(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn program_name(word: &Value) -> Option<String> {
    let name = basename(&word.text);
    let is_script = [".sh", ".py"].into_iter().any(|extension| name.ends_with(extension));
    if word.literal || is_script || !name.contains(['$', '*', '?', '[', '{', '}']) {
        return Some(name.to_owned());
    }
    tool_in_variable(word.text.strip_prefix('$')?)
}

/// Puts `item` in the place of each `marker`, as `find -exec` and `xargs -I` do.
fn substituted(words: &[Value], marker: &str, item: &Value) -> Vec<Value> {
    let item = if item.text.len() > MAX_ITEM_BYTES { Value::default() } else { item.clone() };
    let fill = |word: &Value| {
        if marker.is_empty() || !word.text.contains(marker) {
            return word.clone();
        }
        Value { text: word.text.replace(marker, &item.text), literal: word.literal && item.literal }
    };
    words.iter().map(fill).collect()
}

impl Walk {
    /// Visits one simple command, given as expanded words, and returns what it prints.
    pub fn invoke(&mut self, words: &[Value]) -> Value {
        let Some((name, args)) = words.split_first() else { return Value::default() };
        let inherited: usize = self.assignments.iter().map(|(name, value)| name.len() + value.len()).sum();
        if !self.spend_on(words) || !self.spend(WORK_PER_COMMAND + inherited) {
            return Value::default();
        }
        let Some(program) = program_name(name) else {
            self.unknown("the program to run is known only at run time");
            self.deeper(|walk| walk.look_behind(args));
            return Value::default();
        };
        self.invocations.push(Invocation {
            program: program.clone(),
            path: name.text.contains('/').then(|| name.text.clone()),
            args: texts(args),
            assignments: self.assignments.clone(),
            wrappers: self.wrappers.clone(),
            literal: words.iter().all(|word| word.literal),
            has_input: self.stdin.is_some(),
        });
        self.deeper(|walk| {
            // The definition may not have run, so the name is judged as a program too.
            walk.call_function(&name.text, args);
            walk.wrappers.push(program.clone());
            if !walk.builtin(&program, args) {
                walk.effects.push(Effect::Run { program: program.clone() });
                // Some file systems ignore case, and there `RM` is `rm`.
                walk.program(&program.to_ascii_lowercase(), args);
            }
            walk.wrappers.pop();
        });
        self.output(&program, args)
    }

    fn program(&mut self, program: &str, words: &[Value]) {
        if listed(PRIVILEGED, program) {
            self.effects.push(Effect::Privilege { program: program.to_owned() });
        }
        if listed("command builtin", program) {
            let args = Args::leading(words, "");
            if !args.has("-v -V") {
                self.invoke(&args.operands);
            }
            return;
        }
        self.isolated(|walk| {
            let known = walk.launcher(program, words)
                || walk.interpreter(program, words)
                || walk.file_tool(program, words)
                || walk.network_tool(program, words)
                || walk.package_tool(program, words);
            if !known && !listed(STARTS_NOTHING, program) {
                walk.look_behind(words);
            }
        });
    }

    fn launcher(&mut self, program: &str, words: &[Value]) -> bool {
        if let Some((valued, skipped)) = wrapper_syntax(program) {
            self.wrapper(program, &Args::leading(words, valued), skipped);
            return true;
        }
        match program {
            "git" => self.git(words),
            "find" => self.find(words),
            "xargs" => self.xargs(words),
            "parallel" => {
                let args = Args::leading(words, "-j -n -N -S --jobs");
                let command = args.operands.split(|word| word.text.starts_with(":::")).next().unwrap_or_default();
                let mut command = substituted(command, "{}", &Value::default());
                command.push(Value::default());
                self.code(&Value::joined(&command));
            }
            "watch" => {
                self.effects.push(Effect::Wait);
                self.code(&Value::joined(&Args::leading(words, "-n --interval").operands));
            }
            "sleep" | "usleep" | "inotifywait" | "pidwait" | "wait-on" => self.effects.push(Effect::Wait),
            "kill" | "pkill" | "killall" => {
                let targets = texts(&Args::parse(words, "-s -n --signal").operands);
                self.effects.push(Effect::Signal { targets });
            }
            _ if listed(SHELLS, program) => self.shell(words),
            _ => return false,
        }
        true
    }

    fn wrapper(&mut self, program: &str, args: &Args, skipped: usize) {
        for folder in args.values(if program == "env" { "-C --chdir" } else { "-D --chdir" }) {
            self.enter(&folder);
        }
        let mut command = args.operands_after(skipped);
        let inherited = self.assignments.len();
        while let Some((first, rest)) = command.split_first() {
            match first.text.split_once('=') {
                Some((name, value)) => {
                    self.set(name, vec![first.with_text(value)]);
                    self.assignments.push((name.to_owned(), value.to_owned()));
                }
                None if first.text == "-" => {}
                None => break,
            }
            command = rest;
        }
        let mut split = args.values("-S --split-string");
        if !split.is_empty() {
            split.extend_from_slice(command);
            self.code(&Value::joined(&split));
        } else if command.is_empty() && listed(PRIVILEGED, program) && args.has("-s -i --shell --login") {
            self.script_file(None);
        } else {
            self.invoke(command);
        }
        self.assignments.truncate(inherited);
    }

    fn shell(&mut self, words: &[Value]) {
        // A shell's options may start with a plus.
        let with_minus = |word: &Value| match word.text.strip_prefix('+') {
            Some(letters) => word.with_text(&format!("-{letters}")),
            None => word.clone(),
        };
        let words: Vec<Value> = words.iter().map(with_minus).collect();
        let args = Args::leading(&words, "-o -O --rcfile --init-file");
        if !args.has("-c") {
            self.script_file(args.operands.first().filter(|_| !args.has("-s")));
        } else if let Some(code) = args.operands.first() {
            self.set("0", args.operands.get(1).cloned().into_iter().collect());
            self.set("@", args.operands_after(2).to_vec());
            self.code(code);
        }
    }

    fn xargs(&mut self, words: &[Value]) {
        let valued = "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars";
        let args = Args::leading(words, valued);
        if args.operands.is_empty() {
            return;
        }
        let input = self.stdin.take().filter(|_| !args.has("-a -d --arg-file --delimiter")).unwrap_or_default();
        let items: Vec<Value> = input.text.split_whitespace().map(|item| input.with_text(item)).collect();
        let marker = args.values("-I -J --replace").pop();
        let command = match marker.or_else(|| args.has("-i --replace").then(|| Value::exact("{}"))) {
            Some(marker) if items.len() == 1 => substituted(&args.operands, &marker.text, &items[0]),
            Some(marker) => substituted(&args.operands, &marker.text, &Value::default()),
            None => [args.operands, items].concat(),
        };
        self.invoke(&command);
    }

    fn find(&mut self, words: &[Value]) {
        let words = &words[words.iter().take_while(|word| listed("-H -L -P -E", &word.text)).count()..];
        let (roots, mut rest) =
            words.split_at(words.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).count());
        let roots = if roots.is_empty() { vec![Value::exact(".")] } else { roots.to_vec() };
        self.reads(&roots);
        let found: Vec<Value> = roots.iter().map(|root| Value::inexact(&format!("{}/*", root.text))).collect();
        while let Some((action, after)) = rest.split_first() {
            rest = after;
            if action.text == "-delete" {
                self.deletes(&found);
            } else if listed("-exec -execdir -ok -okdir", &action.text) {
                let (command, after) = rest.split_at(rest.iter().take_while(|word| !listed("; +", &word.text)).count());
                rest = after;
                for item in &found {
                    if !self.spend(WORK_PER_COMMAND) {
                        return;
                    }
                    self.invoke(&substituted(command, "{}", item));
                }
            }
        }
    }

    /// Looks for a command among the arguments of a program that may be a wrapper.
    pub fn look_behind(&mut self, words: &[Value]) {
        for pair in words.windows(2) {
            if listed("-c -x --command --run --exec", &pair[0].text) {
                self.possible_code(&pair[1]);
            }
        }
        // A lone name at the end is more often a value, as in `--shell bash`, than a command.
        let start = words.iter().position(|word| !word.text.contains(['=', ' ']) && is_watched(&word.text));
        if let Some(command) = start.map(|start| &words[start..]).filter(|command| command.len() > 1) {
            self.stdin = None;
            self.invoke(command);
        }
    }

    /// Visits text that may or may not be shell code, if it names a program worth noticing.
    pub fn possible_code(&mut self, text: &Value) {
        if text.text.contains(' ') && text.text.split([' ', '\n', ';', '&', '|']).any(is_watched) {
            self.isolated(|walk| walk.code(text));
        }
    }
}
