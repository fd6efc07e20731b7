//! The effects of redirections and of the common file tools.

use std::rc::Rc;

use brush_parser::ast::{IoFileRedirectKind, IoFileRedirectTarget, IoRedirect};

use super::args::Args;
use super::outline::Script;
use super::state::Value;
use super::walk::Walk;
use super::word::INVALID;
use super::{Effect, FilePath};
use crate::listed;

const READERS: &str = "cat tac nl less more wc ls stat file diff cmp comm paste du tree strings xxd od hexdump base64 \
    md5sum sha1sum sha256sum shasum realpath readlink";
const NOT_FILES: &str = "- /dev/null /dev/zero /dev/random /dev/urandom /dev/stdin /dev/stdout /dev/stderr /dev/tty";

impl Walk {
    pub fn reads<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>) {
        self.touches(files, |path| Effect::Read { path });
    }

    pub fn writes<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>) {
        self.touches(files, |path| Effect::Write { path });
    }

    pub fn deletes<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>) {
        self.touches(files, |path| Effect::Delete { path });
    }

    fn overwrites<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>) {
        self.touches(files, |path| Effect::Overwrite { path });
    }

    fn touches<'a>(&mut self, files: impl IntoIterator<Item = &'a Value>, effect: fn(FilePath) -> Effect) {
        for file in files {
            if !self.spend(self.state.folder.text.len() + file.text.len()) {
                return;
            }
            let path = self.state.path(file);
            let is_file = !listed(NOT_FILES, &path.text) && !path.text.starts_with("/dev/fd/");
            match effect(path) {
                deletion @ Effect::Delete { .. } => self.effects.push(deletion),
                other => self.effects.extend(is_file.then_some(other)),
            }
        }
    }

    /// Follows a program's own option for changing folder, which fails the program if it cannot.
    pub fn enter(&mut self, folder: &Value) {
        if self.spend(self.state.folder.text.len()) {
            self.state.enter(folder);
        }
    }

    /// Visits a redirection, and says whether it diverts the command's output.
    pub fn redirect(&mut self, script: &Script, redirect: &IoRedirect, prints_nothing: bool) -> bool {
        let (descriptor, kind, word) = match redirect {
            IoRedirect::File(
                descriptor,
                kind,
                IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word),
            ) => (*descriptor, kind, word),
            IoRedirect::OutputAndError(word, true) => (None, &IoFileRedirectKind::Append, word),
            IoRedirect::OutputAndError(word, false) => (None, &IoFileRedirectKind::Write, word),
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => return false,
            IoRedirect::HereString(_, word) => {
                self.elaborate = true;
                let text = self.value(&script.word(&word.value));
                self.stdin = Some(Rc::new(text));
                return false;
            }
            _ => {
                self.unknown(INVALID);
                return false;
            }
        };
        let target = self.value(&script.word(&word.value));
        let is_input = matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput);
        let is_output = !is_input && matches!(descriptor, None | Some(1));
        if is_input || matches!(kind, IoFileRedirectKind::ReadAndWrite) {
            self.stdin = (target.text != "/dev/null").then(Rc::default);
        }
        let duplicates = matches!(kind, IoFileRedirectKind::DuplicateInput | IoFileRedirectKind::DuplicateOutput)
            && target.text.chars().all(|c| c.is_ascii_digit() || c == '-');
        if duplicates || target.text == "/dev/null" {
            return is_output;
        }
        self.elaborate = true;
        let truncates = matches!(kind, IoFileRedirectKind::Write | IoFileRedirectKind::Clobber);
        if let Some(address) = target.text.strip_prefix("/dev/tcp/").or(target.text.strip_prefix("/dev/udp/")) {
            self.connects(address, !is_input);
        } else if is_input {
            self.reads([&target]);
        } else if prints_nothing && truncates && is_output {
            self.overwrites([&target]);
        } else {
            self.writes([&target]);
        }
        is_output
    }

    /// Visits a file tool, and says whether `program` is one.
    pub fn file_tool(&mut self, program: &str, words: &[Value]) -> bool {
        let operands = |valued: &str| Args::parse(words, valued).operands;
        match program {
            "rm" | "rmdir" | "unlink" | "rimraf" | "srm" | "trash" | "trash-put" => {
                let mut args = Args::parse(words, "");
                // Operands can be added where this analysis does not see them.
                if args.operands.is_empty() && !args.has("--help --version") {
                    args.operands.push(Value::default());
                }
                self.deletes(&args.operands);
            }
            "shred" => self.overwrites(&operands("-n -s --iterations --size")),
            "truncate" => self.overwrites(&operands("-s -r --size --reference")),
            _ if program.starts_with("mkfs") || listed("mke2fs mkswap wipefs blkdiscard", program) => {
                self.overwrites(&operands("-t -L -b"));
            }
            "dd" => {
                for word in words {
                    match word.text.split_once('=') {
                        Some(("if", file)) => self.reads([&word.with_text(file)]),
                        Some(("of", file)) => self.overwrites([&word.with_text(file)]),
                        _ => {}
                    }
                }
            }
            "cp" | "mv" | "ln" | "install" => self.copy(program, words),
            "tee" => self.writes(&operands("")),
            "mkdir" | "mkfifo" | "touch" => self.writes(&operands("-d -t -r --mode --date --reference")),
            "chmod" | "chown" | "chgrp" => self.writes(operands("").iter().skip(1)),
            "tar" if words.iter().any(|word| word.text == "--remove-files") => self.deletes([&Value::default()]),
            "head" | "tail" => self.reads(&operands("-n -c --lines --bytes")),
            "cut" | "uniq" => self.reads(&operands(if program == "cut" { "-d -f -c -b" } else { "-f -s -w" })),
            "sort" => {
                let args = Args::parse(words, "-k -t -o -S -T --key --output");
                self.reads(&args.operands);
                self.writes(&args.values("-o --output"));
            }
            "sed" => self.filter(&Args::parse(words, "-e -f --expression --file"), "-i --in-place"),
            "jq" | "yq" => self.filter(&Args::parse(words, "-f --indent"), "-i --inplace"),
            "grep" | "egrep" | "fgrep" | "rg" | "ag" => {
                let valued = "-e -f -m -A -B -C -g -t --regexp --file --glob --type --include --exclude --exclude-dir";
                self.filter(&Args::parse(words, valued), "");
            }
            "awk" | "gawk" | "mawk" => {
                let args = Args::parse(words, "-F -v -f -i");
                self.filter(&args, "-i");
                self.inline_script(args.operand(0));
            }
            _ if listed(READERS, program) => self.reads(&operands("")),
            _ => return false,
        }
        true
    }

    /// A tool that takes a pattern or script, and then files.
    fn filter(&mut self, args: &Args, in_place: &str) {
        let files = args.operands_after(usize::from(!args.has("-e -f --regexp --expression --file")));
        self.reads(args.values("-f --file").iter().chain(files));
        if args.has(in_place) {
            self.writes(files);
        }
    }

    fn copy(&mut self, program: &str, words: &[Value]) {
        let mut args = Args::parse(words, "-t -S -m -o -g --target-directory --suffix");
        let Some(destination) = args.values("-t --target-directory").pop().or_else(|| args.operands.pop()) else {
            return;
        };
        match program {
            "mv" if destination.text == "/dev/null" => self.deletes(&args.operands),
            "mv" => self.writes(&args.operands),
            "cp" if args.operand(0) == "/dev/null" => self.overwrites([&destination]),
            _ => self.reads(&args.operands),
        }
        self.writes([&destination]);
    }
}
