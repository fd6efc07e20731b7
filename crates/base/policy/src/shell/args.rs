//! Splits a program's arguments into options and operands, the way `getopt_long` does.

use super::state::Value;
use crate::listed;

#[derive(Default)]
pub(super) struct Args {
    options: Vec<(String, Option<Value>)>,
    pub operands: Vec<Value>,
    /// A `--` ended the options.
    pub has_separator: bool,
}

impl Args {
    /// Takes options from anywhere. `valued` lists those that take a value.
    pub fn parse(words: &[Value], valued: &str) -> Self {
        Self::read(words, valued, false)
    }

    /// Takes options only before the first operand, for programs whose operands are another command.
    pub fn leading(words: &[Value], valued: &str) -> Self {
        Self::read(words, valued, true)
    }

    fn read(words: &[Value], valued: &str, stop_at_operand: bool) -> Self {
        let mut args = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if text == "--" {
                args.has_separator = true;
                break;
            } else if text.starts_with("--") {
                args.options.push(match text.split_once('=') {
                    Some((name, value)) => (name.to_owned(), Some(word.with_text(value))),
                    None if listed(valued, text) => (text.to_owned(), words.next().cloned()),
                    None => (text.to_owned(), None),
                });
            } else if text.starts_with('-') && text != "-" {
                for (at, letter) in text.char_indices().skip(1) {
                    let name = format!("-{letter}");
                    if listed(valued, &name) {
                        let attached = &text[at + letter.len_utf8()..];
                        let value =
                            if attached.is_empty() { words.next().cloned() } else { Some(word.with_text(attached)) };
                        args.options.push((name, value));
                        break;
                    }
                    args.options.push((name, None));
                }
            } else {
                args.operands.push(word.clone());
                if stop_at_operand {
                    break;
                }
            }
        }
        args.operands.extend(words.cloned());
        args
    }

    /// Whether any of the space-separated options was given.
    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(given, _)| is_one_of(given, names))
    }

    pub fn values(&self, names: &str) -> Vec<Value> {
        self.options
            .iter()
            .filter(|(given, _)| is_one_of(given, names))
            .filter_map(|(_, value)| value.clone())
            .collect()
    }

    /// The text of one operand, or nothing when there are fewer.
    pub fn operand(&self, index: usize) -> &str {
        self.operands.get(index).map_or("", |operand| operand.text.as_str())
    }

    pub fn operands_after(&self, count: usize) -> &[Value] {
        self.operands.get(count..).unwrap_or_default()
    }
}

/// A long option may be cut short, as in `git reset --har`.
fn is_one_of(given: &str, names: &str) -> bool {
    let may_be_cut = given.len() > 2 && given.starts_with("--");
    names.split_ascii_whitespace().any(|name| name == given || (may_be_cut && name.starts_with(given)))
}
