//! Finds the obvious deletes and shell commands in scripts given to an interpreter as text.
//!
//! This goes by the names of calls, outside strings and comments. It catches accidents, not a script that hides.

use super::args::Args;
use super::launch::is_watched;
use super::state::Value;
use super::walk::Walk;
use super::word::{Scanner, is_name_char};
use crate::listed;

const DELETING: &str =
    "rmtree removedirs unlink rmdir rmSync unlinkSync rmdirSync removeSync remove_tree rm_rf rm_r rm_f";
/// Calls whose last name alone is too common to go by.
const DELETING_QUALIFIED: &str = "os.remove fs.rm .rm fs.promises.rm .promises.rm Deno.remove FileUtils.rm File.delete";
const SPAWNING: &str = "system popen Popen run call check_call check_output getoutput exec execSync execFileSync \
    spawn spawnSync shell_exec";

/// An interpreter's options that take code, and its other options that take a value.
fn interpreter_syntax(program: &str) -> Option<(&'static str, &'static str)> {
    Some(match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "python" | "pypy" => ("-c", "-m -W -X"),
        "node" | "nodejs" => ("-e --eval --print", "-r --require --import --input-type"),
        "perl" => ("-e -E", "-I -M"),
        "ruby" => ("-e", "-I -r"),
        "php" => ("-r", "-d"),
        _ => return None,
    })
}

pub(crate) fn is_interpreter(program: &str) -> bool {
    interpreter_syntax(program).is_some()
}

/// Scans the string literal that starts here, if one does.
fn string<'a>(scanner: &mut Scanner<'a>) -> Option<&'a str> {
    let quote = ["\"\"\"", "'''", "\"", "'", "`"].into_iter().find(|quote| scanner.eat(quote))?;
    Some(scanner.until_unescaped(quote).unwrap_or_default())
}

/// The string literals that open a call's arguments.
fn leading_strings(scanner: &mut Scanner<'_>) -> Vec<Value> {
    let mut strings = Vec::new();
    loop {
        scanner.span(|c| c.is_whitespace() || "([,".contains(c));
        if scanner.rest.starts_with("f\"") || scanner.rest.starts_with("f'") {
            scanner.bump();
        }
        let Some(text) = string(scanner) else { return strings };
        let continues = scanner.rest.trim_start().starts_with(['+', '%', '.']);
        strings.push(Value { text: text.to_owned(), literal: !continues && !text.contains(['{', '$']) });
    }
}

impl Walk {
    /// Visits an interpreter, and says whether `program` is one.
    pub fn interpreter(&mut self, program: &str, words: &[Value]) -> bool {
        let Some((code_options, valued)) = interpreter_syntax(program) else { return false };
        let args = Args::leading(words, &format!("{code_options} {valued}"));
        if let Some(module) = args.values("-m").pop() {
            self.package_tool(&module.text, &args.operands);
            return true;
        }
        let mut scripts = args.values(code_options);
        if program.starts_with("node") && args.has("-p") {
            scripts.extend(args.operands.first().cloned());
        }
        if !scripts.is_empty() {
            if args.has("-i") {
                self.writes(&args.operands);
            }
        } else if !matches!(args.operand(0), "" | "-") {
            self.reads(args.operands.first());
        } else if !args.has("--version --help --test") {
            scripts.extend(self.stdin.take().as_deref().cloned());
        }
        for script in scripts {
            if !script.literal && script.text.starts_with('$') && !script.text.contains(' ') {
                self.unknown(&format!("{program} runs code that is known only at run time"));
            }
            self.inline_script(&script.text);
        }
        true
    }

    pub fn inline_script(&mut self, script: &str) {
        if !self.spend(script.len()) {
            return;
        }
        let mut scanner = Scanner::new(script);
        while !scanner.rest.is_empty() {
            let name = scanner.span(|c| is_name_char(c) || c == '.');
            let last = name.rsplit('.').next().unwrap_or(name);
            if listed(DELETING, last) || listed(DELETING_QUALIFIED, name) {
                let strings = leading_strings(&mut scanner);
                self.deletes(&if strings.is_empty() { vec![Value::default()] } else { strings });
            } else if listed(SPAWNING, last) {
                match leading_strings(&mut scanner).as_slice() {
                    [line] if line.text.contains(' ') => self.possible_code(line),
                    command if command.first().is_some_and(|program| is_watched(&program.text)) => {
                        self.invoke(command);
                    }
                    _ => {}
                }
            } else if scanner.eat("# ") || scanner.eat("\n//") {
                scanner.span(|c| c != '\n');
            } else if name.is_empty() && string(&mut scanner).is_none() {
                scanner.bump();
            }
        }
    }
}
