//! Keeps secrets out of what is sent to a model, logged or shown.
//!
//! Masking stops accidents. A command that encodes a secret before printing it gets past.

mod env_file;
mod patterns;
mod shape;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use memchr::memmem;

pub use env_file::{is_env_file, parse_env_file, secrets_in_env_file};

const MARKER_START: &str = "[secret:";
/// A line of a multi-line secret is masked by itself from this length on.
const MIN_LINE_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`[secret:{name}]` hides a value that is not known here; leave that part of the file as it is")]
pub struct UnknownMask {
    pub name: String,
}

#[derive(Clone)]
struct Secret {
    name: String,
    value: String,
}

/// A stretch of text to hide, and the name to show in its place.
struct Span<'a> {
    range: Range<usize>,
    name: &'a str,
}

/// The secret values that are known. Each has a name of its own, so a marker leads back to one value.
#[derive(Clone, Default)]
pub struct Masks {
    secrets: Vec<Secret>,
}

impl fmt::Debug for Masks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.secrets.iter().map(|secret| &secret.name)).finish()
    }
}

impl Masks {
    pub fn new<N: AsRef<str>, V: AsRef<str>>(values: impl IntoIterator<Item = (N, V)>) -> Self {
        let mut masks = Self::default();
        for (name, value) in values {
            masks.add(name.as_ref(), value.as_ref());
        }
        masks
    }

    /// Adds a value that is held to be secret, unless it is a word, a number or a path, which would be masked in
    /// all sorts of innocent text. Of a URL with a password, only the password is masked.
    pub fn add(&mut self, name: &str, value: &str) {
        let Some(value) = shape::maskable_part(value) else { return };
        self.insert(name, value);
        // The same value as it is spelled in JSON, or between double quotes in an env file.
        if let Ok(quoted) = serde_json::to_string(value) {
            self.insert(name, &quoted[1..quoted.len() - 1]);
        }
        // Line numbers or other line ends would hide a multi-line value from a search for the whole.
        for line in value.lines().map(str::trim) {
            if line.len() >= MIN_LINE_BYTES && !line.starts_with("-----") {
                self.insert(name, line);
            }
        }
    }

    /// Adds a variable's value only if its name or its shape says that it is secret.
    pub fn add_if_secret(&mut self, name: &str, value: &str) {
        shape::secret_part(name, value).into_iter().for_each(|part| self.add(name, part));
    }

    fn insert(&mut self, name: &str, value: &str) {
        if self.secrets.iter().any(|secret| secret.value == value) {
            return;
        }
        let stem = if name.is_empty() { "_".to_owned() } else { name.replace(|c: char| !is_marker_char(c), "_") };
        let mut name = stem.clone();
        let mut number = 1;
        while self.knows(&name) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        self.secrets.push(Secret { name, value: value.to_owned() });
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Whether a marker with this name stands for one of these secrets.
    pub fn knows(&self, name: &str) -> bool {
        self.secrets.iter().any(|secret| secret.name == name)
    }

    /// Replaces each known value with `[secret:NAME]`.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        replace(text, &self.spans(text))
    }

    /// Also masks whatever has the shape of a key. It never cuts an escape in two, so the content of a JSON string
    /// stays valid.
    pub fn mask_for_log<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut spans = self.spans(text);
        for span in patterns::find(text) {
            spans.push(span);
        }
        sort(&mut spans);
        let bytes = text.as_bytes();
        let mut start = 0;
        for span in &mut spans {
            while start + patterns::unit_length(bytes, start) <= span.range.start {
                start += patterns::unit_length(bytes, start);
            }
            let mut end = start;
            while end < span.range.end {
                end += patterns::unit_length(bytes, end);
            }
            span.range = start..end;
        }
        replace(text, &spans)
    }

    /// Puts the values back in the place of their markers.
    pub fn unmask<'t>(&self, text: &'t str) -> Result<Cow<'t, str>, UnknownMask> {
        let mut restored = String::new();
        let mut rest = text;
        while let Some((before, name, after)) = split_at_marker(rest) {
            let secret = self.secrets.iter().find(|secret| secret.name == name);
            restored.push_str(before);
            restored.push_str(&secret.ok_or_else(|| UnknownMask { name: name.to_owned() })?.value);
            rest = after;
        }
        Ok(if restored.is_empty() { Cow::Borrowed(text) } else { Cow::Owned(restored + rest) })
    }

    fn spans(&self, text: &str) -> Vec<Span<'_>> {
        let mut spans = Vec::new();
        for Secret { name, value } in self.secrets.iter().filter(|secret| secret.value.len() <= text.len()) {
            for start in memmem::find_iter(text.as_bytes(), value.as_bytes()) {
                spans.push(Span { range: start..start + value.len(), name: name.as_str() });
            }
        }
        sort(&mut spans);
        spans
    }

    /// Where the end of `text` starts to be the beginning of a secret.
    fn unfinished_from(&self, text: &str) -> usize {
        let start_of = |secret: &Secret| {
            let earliest = (text.len() + 1).saturating_sub(secret.value.len());
            (earliest..text.len()).find(|at| text.get(*at..).is_some_and(|tail| secret.value.starts_with(tail)))
        };
        self.secrets.iter().filter_map(start_of).min().unwrap_or(text.len())
    }
}

/// Masks text that arrives in chunks, holding back only what may be the start of a secret.
#[derive(Default)]
pub struct StreamMask {
    held: String,
}

impl StreamMask {
    /// Takes a chunk, and returns the text that is now safe to show.
    pub fn push(&mut self, masks: &Masks, chunk: &str) -> String {
        self.held.push_str(chunk);
        let mut cut = masks.unfinished_from(&self.held);
        for span in masks.spans(&self.held).iter().rev() {
            if span.range.contains(&cut) {
                cut = span.range.start;
            }
        }
        let ready = masks.mask(&self.held[..cut]).into_owned();
        self.held.replace_range(..cut, "");
        ready
    }

    /// Ends the text, and returns what was held back.
    pub fn finish(&mut self, masks: &Masks) -> String {
        masks.mask(&std::mem::take(&mut self.held)).into_owned()
    }
}

/// The name in the first `[secret:NAME]` marker. Text that has one must not be written to a file as it is.
pub fn find_marker(text: &str) -> Option<&str> {
    split_at_marker(text).map(|(_, name, _)| name)
}

fn split_at_marker(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices(MARKER_START).find_map(|(start, _)| {
        let inside = &text[start + MARKER_START.len()..];
        let (name, rest) = inside.split_at(inside.find(|c: char| !is_marker_char(c))?);
        let after = rest.strip_prefix(']').filter(|_| !name.is_empty())?;
        Some((&text[..start], name, after))
    })
}

fn is_marker_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// By start and then longest first. The sort is stable, so a known name wins over a pattern's.
fn sort(spans: &mut [Span<'_>]) {
    spans.sort_by_key(|span| (span.range.start, Reverse(span.range.end)));
}

fn replace<'t>(text: &'t str, spans: &[Span<'_>]) -> Cow<'t, str> {
    if spans.is_empty() {
        return Cow::Borrowed(text);
    }
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for span in spans {
        if span.range.end > done {
            masked.extend([&text[done..span.range.start.max(done)], MARKER_START, span.name, "]"]);
            done = span.range.end;
        }
    }
    masked.push_str(&text[done..]);
    Cow::Owned(masked)
}
