//! Expands words as far as the text allows, visiting the commands that substitutions run.

use std::rc::Rc;

use super::MAX_NAMES;
use super::launch::tool_in_variable;
use super::state::Value;
use super::walk::Walk;
use super::word::{Piece, Word};

const WORK_PER_PIECE: usize = 16;

/// The fields that one word becomes.
#[derive(Default)]
struct Fields {
    values: Vec<Value>,
    /// More text joins the last field.
    open: bool,
}

impl Fields {
    fn append(&mut self, text: &str, literal: bool) {
        match self.values.last_mut() {
            Some(last) if self.open => {
                last.text.push_str(text);
                last.literal &= literal;
            }
            _ => self.values.push(Value { text: text.to_owned(), literal }),
        }
        self.open = true;
    }

    fn append_split(&mut self, value: &Value) {
        for (index, part) in value.text.split([' ', '\t', '\n']).enumerate() {
            self.open &= index == 0;
            if !part.is_empty() {
                self.append(part, value.literal && !is_pattern(part));
            }
        }
    }
}

/// Whether unquoted text is a glob or a brace expansion.
fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?'])
        || (text.contains('[') && text.contains(']'))
        || (text.contains('{') && (text.contains(',') || text.contains("..")))
}

impl Walk {
    /// Expands a word in an argument list, where it can become several.
    pub fn fields(&mut self, word: &Word) -> Vec<Value> {
        self.expand(word, true)
    }

    /// Expands a word that stays in one piece.
    pub fn value(&mut self, word: &Word) -> Value {
        Value::joined(&self.expand(word, false))
    }

    /// Carries out an assignment word, and returns the value as text.
    pub fn assign(&mut self, name: &str, word: &Word) -> String {
        let (target, mut values) = match word.pieces.as_slice() {
            [Piece::Bare(target), Piece::List(elements)] => {
                let values: Vec<Value> = elements.iter().flat_map(|element| self.fields(element)).collect();
                (target.trim_end_matches('=').to_owned(), values)
            }
            _ => {
                let whole = self.value(word);
                let (target, text) = whole.text.split_once('=').unwrap_or_default();
                let value = Value { text: text.to_owned(), literal: whole.literal && !text.starts_with('~') };
                (target.to_owned(), vec![value])
            }
        };
        let text = Value::joined(&values).text;
        if target.strip_suffix('+') == Some(name) {
            let mut all = self.variable(name, None);
            match (all.last_mut(), word.pieces.last()) {
                (None, _) | (_, Some(Piece::List(_))) => {}
                (Some(last), _) => {
                    let added = values.pop().unwrap_or_default();
                    last.text.push_str(&added.text);
                    last.literal &= added.literal;
                }
            }
            all.append(&mut values);
            values = all;
        } else if target != name {
            values = vec![Value::default()];
        }
        self.set(name, values);
        text
    }

    pub fn set(&mut self, name: &str, values: Vec<Value>) {
        self.elaborate = true;
        if self.state.variables.len() >= MAX_NAMES && !self.state.variables.contains_key(name) {
            self.unknown("it sets too many variables");
        } else {
            self.state.variables.insert(name.to_owned(), Rc::new(values));
        }
    }

    fn expand(&mut self, word: &Word, split: bool) -> Vec<Value> {
        let mut fields = Fields::default();
        let mut unquoted = String::new();
        for piece in &word.pieces {
            self.elaborate |= !matches!(piece, Piece::Bare(_) | Piece::Quoted(_));
            let (values, quoted) = self.deeper(|walk| walk.expand_piece(piece));
            if !self.spend_on(&values) || !self.spend(WORK_PER_PIECE) {
                return vec![Value::default()];
            }
            if let Piece::Bare(text) = piece {
                unquoted.push_str(text);
            }
            for (index, value) in values.iter().enumerate() {
                fields.open &= index == 0;
                if quoted || !split {
                    fields.append(&value.text, value.literal);
                } else if self.state.variables.contains_key("IFS") {
                    // A changed separator can cut the text anywhere.
                    fields.append_split(&Value::default());
                } else {
                    fields.append_split(value);
                }
            }
        }
        if unquoted.starts_with('~') || (split && is_pattern(&unquoted)) {
            self.elaborate = true;
            for field in &mut fields.values {
                field.literal = false;
            }
        }
        fields.values
    }

    /// The values of one piece, and whether they are safe from splitting.
    fn expand_piece(&mut self, piece: &Piece) -> (Vec<Value>, bool) {
        match piece {
            Piece::Bare(text) | Piece::Quoted(text) => (vec![Value::exact(text)], true),
            Piece::Variable { name, fallback, quoted } => {
                let fallback = fallback.as_ref().map(|word| self.value(word));
                (self.variable(name, fallback), *quoted)
            }
            Piece::Output { script, quoted } => {
                let output = self.isolated(|walk| walk.script(script));
                (vec![output.with_text(output.text.trim_end_matches('\n'))], *quoted)
            }
            Piece::Process(script) => {
                self.isolated(|walk| {
                    walk.stdin = Some(Rc::default());
                    walk.script(script);
                });
                (vec![Value::inexact("/dev/fd/63")], true)
            }
            Piece::List(words) => (words.iter().flat_map(|word| self.fields(word)).collect(), true),
            Piece::Computed(inner) => {
                self.value(inner);
                (vec![Value::default()], true)
            }
        }
    }

    fn variable(&mut self, name: &str, fallback: Option<Value>) -> Vec<Value> {
        let variables = &self.state.variables;
        let assigned = match name.parse::<usize>() {
            Ok(position @ 1..) => variables.get("@").map(|values| match values.get(position - 1) {
                Some(value) => vec![value.clone()],
                // An inexact value can stand for any number of parameters.
                None if values.iter().any(|value| !value.literal) => vec![Value::default()],
                None => Vec::new(),
            }),
            _ => variables.get(if name == "*" { "@" } else { name }).map(|values| values.to_vec()),
        };
        let values = match (assigned, fallback) {
            (Some(values), Some(fallback)) if values.iter().all(|value| value.text.is_empty()) => vec![fallback],
            (Some(values), _) => values,
            (None, _) if name == "PWD" => vec![Value::clone(&self.state.folder)],
            (None, Some(fallback)) if name == "TMPDIR" || tool_in_variable(name).is_some() => vec![fallback],
            (None, _) => vec![Value::inexact(&format!("${name}"))],
        };
        if self.spend_on(&values) { values } else { vec![Value::default()] }
    }
}
