//! Writing to the terminal, or to whatever stands in its place.

mod question;
mod transcript;

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use xr_protocol::{ChangeKind, FileChange, Problem};

pub use self::question::ask;
pub use self::transcript::Transcript;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

#[derive(Clone, Copy)]
pub struct Screen {
    pub json: bool,
    pub out: Stream,
    pub err: Stream,
}

#[derive(Clone, Copy)]
pub struct Stream {
    is_stdout: bool,
    pub is_terminal: bool,
    has_colour: bool,
}

impl Screen {
    pub fn new(json: bool) -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let stream = |is_stdout, is_terminal| Stream { is_stdout, is_terminal, has_colour: is_terminal && !plain };
        Self { json, out: stream(true, io::stdout().is_terminal()), err: stream(false, io::stderr().is_terminal()) }
    }

    pub fn print_json(&self, value: &impl Serialize) {
        self.out.verbatim(&(serde_json::to_string(value).unwrap_or_default() + "\n"));
    }

    /// Prints `value` as JSON, or else as `plain` does. Gives the exit code of success.
    pub fn data<T: Serialize>(&self, value: &T, plain: impl FnOnce(Stream)) -> u8 {
        if self.json {
            self.print_json(value)
        } else {
            plain(self.out)
        }
        0
    }

    /// For a command whose only result is a sentence.
    pub fn done(&self, text: impl Display) -> u8 {
        self.data(&serde_json::json!({"message": text.to_string()}), |out| out.line(PLAIN, text))
    }

    pub fn problem(&self, problem: &Problem) {
        self.err.parts(&[(RED.bold(), "error: "), (PLAIN, &problem.message), (PLAIN, "\n")]);
        problem.hint.iter().for_each(|hint| self.err.line(PLAIN, hint));
    }

    pub fn warning(&self, text: &str) {
        self.err.parts(&[(YELLOW.bold(), "warning: "), (PLAIN, text), (PLAIN, "\n")]);
    }

    pub fn prompt(&self, text: &str) {
        self.err.parts(&[(BOLD, text), (PLAIN, " ")]);
    }
}

impl Stream {
    /// Only for text that xr made, or that a program and not a terminal will read.
    pub fn verbatim(self, text: &str) {
        let _ = if self.is_stdout {
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        } else {
            io::stderr().write_all(text.as_bytes())
        };
    }

    pub fn parts(self, parts: &[(Style, &str)]) {
        let mut text = String::new();
        for (style, part) in parts {
            let style = if self.has_colour { *style } else { PLAIN };
            let _ = write!(text, "{style}{}{style:#}", inert(part));
        }
        self.verbatim(&text);
    }

    pub fn line(self, style: Style, text: impl Display) {
        self.parts(&[(style, &text.to_string()), (PLAIN, "\n")]);
    }

    /// At most `most` lines of a unified diff.
    pub fn diff(self, diff: &str, indent: &str, most: usize) {
        let mut parts = Vec::new();
        for line in diff.lines().take(most) {
            let styles = [("+++ ", BOLD), ("--- ", BOLD), ("+", GREEN), ("-", RED), ("@@", CYAN)];
            let style = styles.into_iter().find(|(start, _)| line.starts_with(start)).map_or(PLAIN, |(_, style)| style);
            parts.extend([(PLAIN, indent), (style, line), (PLAIN, "\n")]);
        }
        self.parts(&parts);
        if let more @ 1.. = diff.lines().count().saturating_sub(most) {
            self.line(DIM, format_args!("{indent}… {more} more lines"));
        }
    }

    /// At most `most` changes, under the words for a deletion, a modification and a creation.
    pub fn changes(self, changes: &[FileChange], words: [&str; 3], most: usize) {
        for FileChange { path, change, .. } in changes.iter().take(most) {
            let (style, word) = match change {
                ChangeKind::Deleted => (RED, words[0]),
                ChangeKind::Modified => (YELLOW, words[1]),
                ChangeKind::Created => (GREEN, words[2]),
            };
            self.parts(&[(style, &format!("  {word:9}")), (PLAIN, &path.replace('\n', "\\n")), (PLAIN, "\n")]);
        }
        if let more @ 1.. = changes.len().saturating_sub(most) {
            self.line(DIM, format_args!("  … and {more} more"));
        }
    }

    pub fn table<const N: usize>(self, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(width);
        for (index, row) in rows.iter().enumerate() {
            let line =
                row.iter().zip(widths).fold(String::new(), |line, (cell, width)| format!("{line}{cell:width$}  "));
            self.line(if index == 0 { BOLD } else { PLAIN }, line.trim_end());
        }
    }
}

/// Shows as text whatever a terminal would obey: escapes, a carriage return, and marks that reorder a line.
fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (letter.is_control() && letter != '\n' && letter != '\t') {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// The start of `text`, on one line of at most `most` characters.
pub fn glimpse(text: &str, most: usize) -> String {
    let mut letters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let start: String = letters.by_ref().take(most).collect();
    if letters.next().is_some() { start + "…" } else { start }
}

pub fn count(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

pub fn thousands(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", thousands(number / 1000), number % 1000) }
}

pub fn local_time(at: jiff::Timestamp) -> String {
    at.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}
