//! Replies in Ollama's own format. The line that says `done` closes one.

use serde_json::{Value, json};

use super::draft::{Draft, arguments_of};
use super::{Reader, items_of, text_of, usage};
use crate::{Failure, Fields};

#[derive(Default)]
pub(super) struct Ollama {
    thinking: String,
}

impl Reader for Ollama {
    fn read(&mut self, event: &Value, _: bool, draft: &mut Draft) -> Result<(), Failure> {
        if let Some(host) = event["remote_host"].as_str().filter(|host| !host.is_empty()) {
            draft.remote_host = Some(host.to_owned());
        }
        let message = &event["message"];
        self.thinking.push_str(text_of(&message["thinking"]));
        draft.push_reasoning(text_of(&message["thinking"]));
        draft.push_text(text_of(&message["content"]));
        for call in items_of(&message["tool_calls"]) {
            let function = &call["function"];
            draft.push_call(&call["id"], &function["name"], arguments_of(&function["arguments"]), Fields::new());
        }
        if event["done"].as_bool() != Some(true) {
            return Ok(());
        }
        draft.is_closed = true;
        draft.usage = usage::ollama(event);
        draft.end(text_of(&event["done_reason"]))
    }

    fn take_reasoning(&mut self) -> Option<Value> {
        (!self.thinking.is_empty()).then(|| json!({ "thinking": self.thinking }))
    }
}
