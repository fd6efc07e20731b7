//! Putting new text in a file's own style. Lines that the edit keeps stay byte for byte as they were.

use std::ops::Range;

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::matching::{Line, Tolerance, indentation, lines};

/// `old` and `new` have LF line ends, and `places` are where `old` was found, in order.
pub fn replace(text: &[u8], places: &[Range<usize>], tolerance: Tolerance, old: &str, new: &str) -> Vec<u8> {
    let (old, new): (Vec<_>, Vec<_>) = (old.split('\n').collect(), new.split('\n').collect());
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(1);
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    let (mut edited, mut done) = (Vec::with_capacity(text.len()), 0);
    let mut breaks = memchr::memchr_iter(b'\n', text);
    let mut line_break = breaks.next();
    for place in places {
        let mut start = place.start;
        // The match began after the indentation, which the new first line may change.
        let margin = text[done..start].iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let starts_line = text[..start - margin].last().is_none_or(|byte| *byte == b'\n');
        // One line that matched with only a part of its indentation was indented differently after all.
        let is_partial =
            old.len() == 1 && starts_line && margin > 0 && old[0].starts_with([' ', '\t']) && !old[0].trim().is_empty();
        let reindents = tolerance >= Tolerance::Indentation || is_partial;
        if reindents && starts_line && !old[0].is_empty() {
            start -= margin;
        }
        let found: Vec<_> = lines(&text[start..place.end]).collect();
        let is_tabbed = starts_line
            && text[place.start - margin..].starts_with(b"\t")
            && !old.iter().any(|line| line.starts_with(' '));
        let style = Indents { is_tabbed, ..Indents::new(&old, &found, reindents, starts_line) };
        edited.extend(&text[done..start]);
        // New lines end as this line does or, if it is the last and has no end, as the one before it.
        while let Some(next) = line_break.filter(|at| *at < start).and_then(|_| breaks.next()) {
            line_break = Some(next);
        }
        let mut end: &[u8] = if line_break.is_some_and(|at| text[..at].ends_with(b"\r")) { b"\r\n" } else { b"\n" };
        let mut write = |index: usize, line: &[u8], like: Option<usize>, is_new: bool| {
            end = like.map(|like| found[like].end).filter(|end| !end.is_empty()).unwrap_or(end);
            let own = if is_new && (index > 0 || starts_line) { style.apply(line) } else { line.to_vec() };
            edited.extend(own);
            edited.extend(if index + 1 < new.len() { end } else { b"" });
        };
        for step in &steps {
            let (kept, olds, news) = (matches!(step, DiffOp::Equal { .. }), step.old_range(), step.new_range());
            for (offset, index) in news.enumerate() {
                let like = Some(olds.start + offset).filter(|like| *like < olds.end.min(found.len()));
                match like.filter(|_| kept) {
                    Some(line) => write(index, found[line].text, like, false),
                    None => write(index, new[index].as_bytes(), like, true),
                }
            }
        }
        done = place.end;
    }
    edited.extend(&text[done..]);
    edited
}

/// How the model's indentation maps to the file's, learned from the lines that matched.
struct Indents<'a> {
    /// The model's and the file's, shallowest first. Empty if they agree.
    pairs: Vec<(&'a [u8], &'a [u8])>,
    /// With no pairs to go by: the file indents with tabs here, so four spaces of the model's mean one.
    is_tabbed: bool,
}

impl<'a> Indents<'a> {
    fn new(old: &[&'a str], found: &[Line<'a>], reindents: bool, starts_line: bool) -> Self {
        let matched = old.iter().zip(found).skip(usize::from(!starts_line));
        let matched = matched.filter(|(ours, _)| reindents && !ours.trim().is_empty());
        let mut pairs: Vec<_> =
            matched.map(|(ours, theirs)| (indentation(ours.as_bytes()), indentation(theirs.text))).collect();
        pairs.sort_by_key(|(ours, _)| ours.len());
        pairs.dedup_by_key(|(ours, _)| *ours);
        Self { pairs, is_tabbed: false }
    }

    fn apply(&self, line: &[u8]) -> Vec<u8> {
        let indent = indentation(line);
        if self.pairs.is_empty() && self.is_tabbed && !indent.contains(&b'\t') {
            return [&b"\t".repeat(indent.len() / 4), &line[indent.len() / 4 * 4..]].concat();
        }
        let below = self.pairs.iter().rfind(|(ours, _)| ours.len() <= indent.len()).or(self.pairs.first());
        let Some(&(ours, theirs)) = below.filter(|_| indent.len() < line.len()) else { return line.to_vec() };
        let (our_step, their_step) = self.steps(indent);
        let levels = (indent.len() as isize - ours.len() as isize) * their_step as isize / our_step as isize;
        let unit = self.pairs.iter().find_map(|(_, theirs)| theirs.first()).or(indent.first()).unwrap_or(&b' ');
        let mut own = theirs.to_vec();
        own.resize(theirs.len().saturating_add_signed(levels), *unit);
        own.extend(&line[indent.len()..]);
        own
    }

    /// The width of one level, in the model's text and in the file.
    fn steps(&self, indent: &[u8]) -> (usize, usize) {
        let is_tabbed = |indent: &[u8]| indent.starts_with(b"\t");
        match self.pairs[..] {
            [(a, x), (b, y), ..] if b.len() > a.len() && y.len() > x.len() => (b.len() - a.len(), y.len() - x.len()),
            [(ours, theirs), ..] if !ours.is_empty() && !theirs.is_empty() && is_tabbed(ours) != is_tabbed(theirs) => {
                (ours.len(), theirs.len())
            }
            [(_, theirs), ..] if is_tabbed(theirs) && indent.starts_with(b" ") => (indent.len().min(4), 1),
            _ => (1, 1),
        }
    }
}
