//! Finding where a model's text is in a file: exactly if possible, else with growing tolerance.

use std::ops::Range;

use memchr::memmem::Finder;

/// Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tolerance {
    /// Only line ends may differ, since a model is never shown them.
    Exact,
    TrailingSpace,
    Indentation,
    Quotes,
}

const LOOKALIKES: [(&str, u8); 7] =
    [("‘", b'\''), ("’", b'\''), ("“", b'"'), ("”", b'"'), ("–", b'-'), ("—", b'-'), ("\u{a0}", b' ')];

/// The places at the first level that has any. Unless `all`, overlapping ones count, since either could be meant.
pub fn find(text: &[u8], wanted: &str, all: bool) -> Option<(Tolerance, Vec<Range<usize>>)> {
    use Tolerance::*;
    [Exact, TrailingSpace, Indentation, Quotes].into_iter().find_map(|tolerance| {
        let (haystack, needle) = (Folded::new(text, tolerance), Folded::new(wanted.as_bytes(), tolerance).bytes);
        if tolerance > Exact && needle.iter().all(u8::is_ascii_whitespace) {
            return None;
        }
        let (finder, mut from, mut places) = (Finder::new(&needle), 0, Vec::new());
        while let Some(start) = finder.find(&haystack.bytes[from..]).map(|at| from + at) {
            let end = start + needle.len();
            // Space that was dropped from the text's edge stood for the edge of a line. Without it, `x ` would match `xy`.
            let at_edge =
                |at: Option<usize>| at.and_then(|at| haystack.bytes.get(at)).is_none_or(|byte| *byte == b'\n');
            let open_end = tolerance >= TrailingSpace && wanted.ends_with([' ', '\t']) && !at_edge(Some(end));
            let indented = tolerance >= Indentation && wanted.starts_with([' ', '\t']);
            // A guess at what was meant must at least not cut a word in two.
            let is_word = |at: Option<usize>| {
                at.and_then(|at| haystack.bytes.get(at))
                    .is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
            };
            let splits_word = [start, end].into_iter().any(|at| is_word(at.checked_sub(1)) && is_word(Some(at)));
            let fits = !open_end
                && (tolerance == Exact || !splits_word)
                && (!indented || needle[0] == b'\n' || at_edge(start.checked_sub(1)));
            if fits {
                places.push(haystack.original(start..end, text));
            }
            from = if fits && (all || places.len() > 1) { end } else { start + 1 };
        }
        (!places.is_empty()).then_some((tolerance, places))
    })
}

/// Text without the differences that a tolerance forgives.
struct Folded {
    bytes: Vec<u8>,
    /// Where each stretch of `bytes` starts, there and in the original.
    stretches: Vec<(usize, usize)>,
}

impl Folded {
    fn new(text: &[u8], tolerance: Tolerance) -> Self {
        let mut folded = Self { bytes: Vec::with_capacity(text.len()), stretches: Vec::new() };
        let mut start = 0;
        for line in lines(text) {
            let (mut from, mut to) = (0, line.text.len());
            if tolerance >= Tolerance::TrailingSpace {
                to = line.text.iter().rposition(|byte| !is_space(*byte)).map_or(0, |last| last + 1);
            }
            if tolerance >= Tolerance::Indentation {
                from = indentation(line.text).len().min(to);
            }
            while from < to {
                let plain = if tolerance < Tolerance::Quotes {
                    to
                } else {
                    from + line.text[from..to].iter().take_while(|byte| byte.is_ascii()).count()
                };
                folded.push(&line.text[from..plain], start + from);
                from = plain;
                if from < to {
                    let lookalike = LOOKALIKES.iter().find(|(mark, _)| line.text[from..].starts_with(mark.as_bytes()));
                    folded.push(&[lookalike.map_or(line.text[from], |(_, plain)| *plain)], start + from);
                    from += lookalike.map_or(1, |(mark, _)| mark.len());
                }
            }
            if !line.end.is_empty() {
                folded.push(b"\n", start + line.text.len());
            }
            start += line.text.len() + line.end.len();
        }
        folded
    }

    fn push(&mut self, bytes: &[u8], origin: usize) {
        let here = self.bytes.len();
        if !bytes.is_empty() && self.stretches.last().is_none_or(|(start, from)| from + (here - start) != origin) {
            self.stretches.push((here, origin));
        }
        self.bytes.extend(bytes);
    }

    fn origin(&self, at: usize) -> usize {
        let (start, origin) = self.stretches[self.stretches.partition_point(|(start, _)| *start <= at) - 1];
        origin + (at - start)
    }

    fn original(&self, range: Range<usize>, text: &[u8]) -> Range<usize> {
        let (last, byte) = (self.origin(range.end - 1), self.bytes[range.end - 1]);
        let lookalike = LOOKALIKES.iter().find(|(mark, _)| text[last..].starts_with(mark.as_bytes()));
        let width = if text[last] == byte { 1 } else { lookalike.map_or("\r\n".len(), |(mark, _)| mark.len()) };
        self.origin(range.start)..last + width
    }
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a [u8],
    /// Empty for the last line, which may itself be empty.
    pub end: &'a [u8],
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let last = (text.is_empty() || text.ends_with(b"\n")).then_some(&text[..0]);
    text.split_inclusive(|byte| *byte == b'\n').chain(last).map(|line| {
        let end = if line.ends_with(b"\r\n") { 2 } else { usize::from(line.ends_with(b"\n")) };
        let (text, end) = line.split_at(line.len() - end);
        Line { text, end }
    })
}

fn is_space(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

pub fn indentation(line: &[u8]) -> &[u8] {
    &line[..line.iter().take_while(|byte| is_space(**byte)).count()]
}

/// The part of the file most like `wanted`, to show after a miss.
pub fn nearest(text: &[u8], wanted: &str) -> String {
    const SEARCHED_LINES: usize = 50_000;
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().take(SEARCHED_LINES).collect();
    let head = |line: &str| line.trim().chars().take(120).collect::<String>();
    let longest = wanted.lines().map(head).enumerate().max_by_key(|(_, line)| line.len());
    let Some((offset, anchor)) = longest else { return String::new() };
    let likeness = lines.iter().map(|line| (strsim::sorensen_dice(&head(line), &anchor) * 1000.0) as u32);
    let Some((best, _)) = likeness.enumerate().min_by_key(|(_, likeness)| u32::MAX - likeness) else {
        return String::new();
    };
    let first = best.saturating_sub(offset + 2);
    let shown = lines.iter().skip(first).take((wanted.lines().count() + 4).min(40));
    // A long line is left out, not cut, since half a secret would not be masked.
    let shown: String = shown.flat_map(|line| [if line.len() > 500 { "(a long line)" } else { line }, "\n"]).collect();
    format!(" The nearest lines, from line {}:\n{shown}", first + 1)
}
