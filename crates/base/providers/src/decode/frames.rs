//! Cuts a body into events, looking at each byte once.
//!
//! The bytes decide the framing, since servers mislabel it and some put a bare JSON error into a stream of
//! server-sent events. A line that starts with a brace opens a JSON object, which may span lines.

use std::mem;

use super::malformed;
use crate::Failure;

/// The most bytes in one event, or in a reply that is not streamed.
pub const MAX_EVENT_BYTES: usize = 16 << 20;

/// Skipped at the start of a line: white space, a byte-order mark, and the punctuation of a JSON list of events.
const PADDING: &[u8] = b" \t\r[,\xEF\xBB\xBF";

pub(super) struct Frame {
    pub(super) data: Vec<u8>,
    pub(super) is_bare: bool,
}

#[derive(Default)]
pub(super) struct Frames {
    /// The line or the bare object in progress.
    partial: Vec<u8>,
    /// The data of the server-sent event in progress.
    data: Vec<u8>,
    nesting: Nesting,
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn is_closed_by(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'{' => self.depth += 1,
            b'}' => self.depth -= 1,
            _ => {}
        }
        self.depth == 0
    }
}

impl Frames {
    /// Takes bytes from the front of `input` until a frame is whole, or none are left.
    pub(super) fn take_frame(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, Failure> {
        loop {
            let bytes = *input;
            let Some((first, rest)) = bytes.split_first() else { return Ok(None) };
            if self.partial.is_empty() && PADDING.contains(first) {
                *input = rest;
                continue;
            }
            let is_bare = self.nesting.depth > 0 || (self.partial.is_empty() && *first == b'{');
            let last =
                bytes.iter().position(|&byte| if is_bare { self.nesting.is_closed_by(byte) } else { byte == b'\n' });
            let (taken, rest) = bytes.split_at(last.map_or(bytes.len(), |last| last + 1));
            *input = rest;
            if self.partial.len() + self.data.len() + taken.len() > MAX_EVENT_BYTES {
                return Err(malformed(&format!("an event is longer than {} MiB", MAX_EVENT_BYTES >> 20)));
            }
            self.partial.extend_from_slice(taken);
            let data = match last {
                None => None,
                Some(_) if is_bare => Some(mem::take(&mut self.partial)),
                Some(_) => self.end_line(),
            };
            if let Some(data) = data {
                return Ok(Some(Frame { data, is_bare }));
            }
        }
    }

    /// Every format repeats an event's name in its data, so only the data is kept.
    fn end_line(&mut self) -> Option<Vec<u8>> {
        let is_blank = self.partial == b"\n";
        if let Some(data) = self.partial.strip_prefix(b"data:") {
            self.data.extend_from_slice(data.trim_ascii_start());
        }
        self.partial.clear();
        (is_blank && !self.data.is_empty()).then(|| mem::take(&mut self.data))
    }
}
