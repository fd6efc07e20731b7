//! Reads a bash command line and says what it would do, without running it.
//!
//! Only the text is read. What a script file, a Makefile or a compiled program does stays unseen, and is left to
//! the sandbox. Input past any of the limits below gets an [`Effect::Unknown`].

mod args;
mod builtins;
mod effect;
mod expand;
mod files;
mod git;
mod inline;
mod launch;
mod network;
mod outline;
mod packages;
mod state;
#[cfg(test)]
mod tests;
mod walk;
mod word;

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;

use serde::Serialize;

pub use effect::{Effect, FilePath, Risk};
pub(crate) use inline::is_interpreter;
pub(crate) use launch::launches_commands;
use walk::Walk;

/// The longest command that is read, in bytes.
pub const MAX_BYTES: usize = 256 * 1024;
/// How deeply substitutions and compound commands may nest in one piece of shell text.
pub const MAX_NESTING: usize = 16;
/// How deeply `case` may nest. The grammar backtracks there, so each level doubles the time to parse.
pub const MAX_CASE_NESTING: usize = 4;
/// How many levels of commands, wrappers, function calls and inner shells are followed in all.
pub const MAX_DEPTH: usize = 40;
/// How many variables, and how many functions, are followed.
pub const MAX_NAMES: usize = 256;
/// The work allowed for one command line, in bytes of expanded text plus a fixed charge for each command.
pub const MAX_WORK: usize = 4 * 1024 * 1024;

/// One simple command, with quotes removed and known variables filled in.
///
/// A wrapper and the command behind it are one invocation each.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Invocation {
    /// The program's name without its folder.
    pub program: String,
    /// The program as it was written, when that was a path.
    pub path: Option<String>,
    /// A part that is known only at run time is spelled `$NAME` or `${…}`.
    pub args: Vec<String>,
    /// Variables set for this command alone.
    pub assignments: Vec<(String, String)>,
    /// The programs that start this one, outermost first.
    pub wrappers: Vec<String>,
    /// Every word is known exactly.
    pub literal: bool,
    /// Its input is a pipe, a file or a here-document.
    pub has_input: bool,
}

/// What a command line would do. Neither list has repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Analysis {
    pub invocations: Vec<Invocation>,
    pub effects: Vec<Effect>,
    /// The line is valid shell, within the limits on size and nesting.
    pub parsed: bool,
    /// The line is only simple commands joined by `|`, `&&`, `||` or `;`. It has no expansion or assignment, and
    /// redirects nothing but one descriptor to another or to `/dev/null`.
    pub plain: bool,
}

impl Analysis {
    /// The strictest risk of any effect.
    pub fn risk(&self) -> Risk {
        self.effects.iter().map(Effect::risk).max().unwrap_or(Risk::Ordinary)
    }

    /// Like [`Self::risk`], for a workspace that may itself lie in a temporary folder: its files are not scratch.
    pub fn risk_in(&self, workspace: &Path) -> Risk {
        let mut lost = self.effects.iter().filter_map(Effect::lost_path);
        if lost.any(|path| path.may_overlap(workspace)) { Risk::Destructive } else { self.risk() }
    }

    /// Whether the command spends time waiting on purpose, as polling does.
    pub fn waits(&self) -> bool {
        self.effects.contains(&Effect::Wait)
    }
}

/// Analyses a command line as `bash -c` would read it. Relative paths start from the folder that it runs in.
pub fn analyse(command: &str) -> Analysis {
    let mut walk = Walk::default();
    let parsed = walk.source(command).is_some();
    walk.visit_uncalled_functions();
    Analysis {
        plain: parsed && !walk.elaborate,
        invocations: without_repeats(&walk.invocations),
        effects: without_repeats(&walk.effects),
        parsed,
    }
}

fn without_repeats<T: Clone + Eq + Hash>(items: &[T]) -> Vec<T> {
    let mut seen = HashSet::new();
    items.iter().filter(|item| seen.insert(*item)).cloned().collect()
}
