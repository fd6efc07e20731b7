//! Reads a reply as it is decoded: its text at once, and its calls at the end.

use llguidance::toktrie::TokTrie;
use serde_json::Value;
use xr_protocol::{Finish, Reply, ToolCall};

use super::chat::{Chat, Dialect};
use super::labelled::{self, ANSWER_LABEL, CALL_LABEL};
use crate::{Error, Result};

pub struct ReplyReader<'a> {
    chat: &'a Chat,
    is_labelled: bool,
    bytes: Vec<u8>,
    shown: String,
}

impl<'a> ReplyReader<'a> {
    pub fn new(chat: &'a Chat, has_tools: bool) -> Self {
        let is_labelled = has_tools && chat.dialect == Dialect::Labelled;
        Self { chat, is_labelled, bytes: Vec::new(), shown: String::new() }
    }

    /// Returns the text that `token` adds. Half a character, and white space that may be the last, are held back.
    pub fn push(&mut self, token: u32) -> Option<String> {
        if !self.chat.vocabulary.is_end(token) {
            self.bytes.extend(self.chat.vocabulary.bytes(token));
        }
        let new = self.text().get(self.shown.len()..).filter(|new| !new.is_empty())?.to_owned();
        self.shown += &new;
        Some(new)
    }

    /// `step` makes the calls' ids unique within a conversation.
    pub fn into_reply(self, finish: &Finish, step: usize) -> Result<Reply> {
        let read_call = if self.is_labelled { labelled::read_call } else { read_tagged_call };
        let written = if *finish == Finish::Complete { self.calls() } else { Vec::new() };
        let calls = written.into_iter().enumerate().map(|(index, call)| {
            let call = str::from_utf8(call).ok().and_then(read_call);
            let (name, arguments) = call.ok_or_else(|| Error::inference("it wrote a call that cannot be read"))?;
            Ok(ToolCall { id: format!("call_{step}_{index}"), name, arguments: arguments.to_string() })
        });
        Ok(Reply { calls: calls.collect::<Result<_>>()?, text: self.shown, native: None })
    }

    fn text(&self) -> &str {
        let label = if self.is_labelled { ANSWER_LABEL } else { "" };
        let bytes = self.bytes.strip_prefix(label.as_bytes()).unwrap_or_default();
        // The first control token ends the valid UTF-8, and so the text.
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid().trim())
    }

    fn calls(&self) -> Vec<&[u8]> {
        if self.is_labelled {
            return self.bytes.strip_prefix(CALL_LABEL.as_bytes()).into_iter().collect();
        }
        let after_controls = self.bytes.split(|byte| *byte == TokTrie::SPECIAL_TOKEN_MARKER).skip(1);
        after_controls.filter_map(|part| part.strip_prefix(b"<tool_call>")).collect()
    }
}

fn read_tagged_call(call: &str) -> Option<(String, Value)> {
    let call: Value = serde_json::from_str(call).ok()?;
    Some((call["name"].as_str()?.into(), call["arguments"].clone()))
}
