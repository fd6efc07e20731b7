//! A file's bytes as text to edit. A byte-order mark decides the encoding; without one, the bytes are the text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

pub struct Document<'a> {
    mark: &'a [u8],
    encoding: &'static Encoding,
    text: Cow<'a, [u8]>,
}

impl<'a> Document<'a> {
    pub fn decode(file: &'a [u8]) -> Result<Self, String> {
        let (encoding, length) = Encoding::for_bom(file).unwrap_or((UTF_8, 0));
        let (mark, rest) = file.split_at(length);
        let text = if encoding == UTF_8 {
            Cow::Borrowed(rest)
        } else {
            let text = encoding.decode_without_bom_handling_and_without_replacement(rest);
            Cow::Owned(text.ok_or("The file is marked as UTF-16, but is not valid UTF-16.")?.into_owned().into_bytes())
        };
        Ok(Self { mark, encoding, text })
    }

    /// UTF-8, unless the file is in some other unmarked encoding.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// In an unknown encoding, only ASCII is sure to mean the same.
    pub fn check_can_hold(&self, old: &str, new: &str) -> Result<(), String> {
        if new.chars().all(|letter| letter.is_ascii() || old.contains(letter)) || str::from_utf8(&self.text).is_ok() {
            return Ok(());
        }
        Err("The file is not UTF-8, so only ASCII can be put into it. Convert it first, or use a command.".to_owned())
    }

    pub fn encode(&self, text: &[u8]) -> Vec<u8> {
        if self.encoding == UTF_8 {
            return [self.mark, text].concat();
        }
        let bytes = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        self.mark.iter().copied().chain(String::from_utf8_lossy(text).encode_utf16().flat_map(bytes)).collect()
    }

    /// Wholly new content, in this file's encoding and, if all of them were CRLF, with its line ends.
    pub fn rewritten(&self, content: &str) -> Vec<u8> {
        let mut ends = memchr::memchr_iter(b'\n', &self.text).peekable();
        let crlf = ends.peek().is_some() && ends.all(|end| self.text[..end].ends_with(b"\r"));
        let content = if self.mark.is_empty() { content } else { content.trim_start_matches('\u{feff}') };
        if crlf {
            self.encode(content.replace("\r\n", "\n").replace('\n', "\r\n").as_bytes())
        } else {
            self.encode(content.as_bytes())
        }
    }
}
