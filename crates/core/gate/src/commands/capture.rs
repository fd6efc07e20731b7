//! A command's output, in bounded memory: both ends of what is unread, and the whole of it in a capped file.

use std::fs::File;
use std::io::Write;

use xr_protocol::Size;

const HEAD: usize = 8 << 10;
const TAIL: usize = 16 << 10;
const LARGEST_SPILL: u64 = 32 << 20;

/// Makes the file for long output, and names it as the model can.
pub type OpenSpill = Box<dyn FnOnce() -> Option<(File, String)> + Send>;

#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
    open_spill: Option<OpenSpill>,
    spill: Option<(File, String)>,
    spilled: u64,
}

impl Capture {
    pub fn new(open_spill: OpenSpill) -> Self {
        Self { open_spill: Some(open_spill), ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.head.len() + self.tail.len() + bytes.len() > HEAD + TAIL
            && let Some(open) = self.open_spill.take()
        {
            self.spill = open();
            self.spill(&[self.head.as_slice(), &self.tail].concat());
        }
        self.spill(bytes);
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    fn spill(&mut self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min((LARGEST_SPILL - self.spilled) as usize)];
        if self.spill.as_mut().is_some_and(|(file, _)| file.write_all(bytes).is_ok()) {
            self.spilled += bytes.len() as u64;
        }
    }

    /// The unread text, without terminal escapes, and a note on where the rest is if some was left out.
    pub fn take(&mut self) -> (String, Option<String>) {
        let (mut head, mut tail) = (std::mem::take(&mut self.head), std::mem::take(&mut self.tail));
        let mut dropped = std::mem::take(&mut self.dropped);
        let mut note = None;
        if dropped > 0 {
            // Cutting between words keeps a secret whole, so that it is still masked.
            let kept = head.len() + tail.len();
            head.truncate(last_break(&head));
            tail.drain(..first_break(&tail));
            dropped += (kept - head.len() - tail.len()) as u64;
            head.extend(format!("\n[{} left out]\n", Size(dropped)).bytes());
            let part = if self.spilled == LARGEST_SPILL { "The start of the" } else { "The whole" };
            note = self.spill.as_ref().map(|(_, path)| format!("{part} output is in {path}"));
        }
        head.extend(tail);
        (anstream::adapter::strip_str(&String::from_utf8_lossy(&head)).to_string(), note)
    }
}

/// Longer than any secret. A word longer still loses this much.
const LONGEST_WORD: usize = 1 << 10;

fn last_break(bytes: &[u8]) -> usize {
    let from = bytes.len().saturating_sub(LONGEST_WORD);
    let find = |wanted: fn(&u8) -> bool| bytes[from..].iter().rposition(wanted);
    from + find(|byte| *byte == b'\n').or_else(|| find(u8::is_ascii_whitespace)).unwrap_or(0)
}

fn first_break(bytes: &[u8]) -> usize {
    let start = &bytes[..bytes.len().min(LONGEST_WORD)];
    let find = |wanted: fn(&u8) -> bool| start.iter().position(wanted);
    find(|byte| *byte == b'\n').or_else(|| find(u8::is_ascii_whitespace)).map_or(start.len(), |at| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_both_ends_in_whole_lines() {
        let mut capture = Capture::default();
        (0..100_000).for_each(|line| capture.push(format!("line {line}\n").as_bytes()));
        assert!(capture.head.capacity() + capture.tail.capacity() < 4 * (HEAD + TAIL));
        let (text, _) = capture.take();
        assert!(text.starts_with("line 0\n") && text.ends_with("line 99999\n") && text.len() < HEAD + TAIL + 40);
        let odd: Vec<_> = text.lines().filter(|line| !line.starts_with("line ")).collect();
        assert_eq!(odd, ["[1.1 MB left out]"]);
        assert_eq!(capture.take().0, "");
    }

    #[test]
    fn escapes_are_stripped_even_when_split() {
        let mut capture = Capture::default();
        [&b"\x1b[3"[..], b"1mred\x1b]0;title\x07\n"].into_iter().for_each(|part| capture.push(part));
        assert_eq!(capture.take(), ("red\n".to_owned(), None));
    }
}
