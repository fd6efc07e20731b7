//! A reply as far as it has arrived.

use serde_json::Value;
use xr_protocol::{Finish, ToolCall, Usage, Usd};

use super::text_of;
use crate::native::Piece;
use crate::{Failure, FailureKind, Fields};

#[derive(Default)]
pub(super) struct Draft {
    /// Only grows.
    pub(super) text: String,
    pub(super) calls: Vec<ToolCall>,
    pub(super) pieces: Vec<Piece>,
    pub(super) unshown_reasoning: String,
    pub(super) was_shown_to_end: bool,
    pub(super) has_output: bool,
    /// Some reasoning will go back in a form that does not show its length.
    pub(super) hides_reasoning: bool,
    /// Set by the closing event. Usage may still follow it.
    pub(super) finish: Option<Finish>,
    /// Nothing more can follow.
    pub(super) is_closed: bool,
    /// Final, never a running total.
    pub(super) usage: Option<Usage>,
    pub(super) stated_cost: Option<Usd>,
    pub(super) is_surcharged: bool,
    pub(super) remote_host: Option<String>,
}

impl Draft {
    pub(super) fn push_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.has_output = true;
        self.text.push_str(text);
        match self.pieces.last_mut() {
            Some(Piece::Text { len, extra }) if extra.is_empty() => *len += text.len(),
            _ => self.pieces.push(Piece::Text { len: text.len(), extra: Fields::new() }),
        }
    }

    pub(super) fn push_reasoning(&mut self, text: &str) {
        self.has_output |= !text.is_empty();
        self.unshown_reasoning.push_str(text);
    }

    pub(super) fn push_opaque(&mut self, state: Value) {
        self.hides_reasoning = true;
        self.pieces.push(Piece::Opaque(state));
    }

    pub(super) fn push_call(&mut self, id: &Value, name: &Value, arguments: String, extra: Fields) {
        self.has_output = true;
        self.calls.push(ToolCall { id: text_of(id).to_owned(), name: text_of(name).to_owned(), arguments });
        self.pieces.push(Piece::Call { extra });
    }

    /// Takes any provider's word for why the reply ended. Once it is known to be incomplete, it stays so.
    pub(super) fn end(&mut self, reason: &str) -> Result<(), Failure> {
        let failed = |kind: FailureKind| Failure::new(kind, &format!("the provider ended the reply with \"{reason}\""));
        let finish = match reason.to_ascii_lowercase().as_str() {
            "" | "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" | "completed" => Finish::Complete,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Finish::Complete,
            _ if is_truncation(reason) => Finish::Truncated,
            "malformed_function_call" => return Err(failed(FailureKind::BadToolCall)),
            "insufficient_system_resource" => return Err(failed(FailureKind::Overloaded)),
            "error" | "failed" => return Err(failed(FailureKind::Server)),
            _ => Finish::Other(reason.to_owned()),
        };
        if matches!(self.finish, None | Some(Finish::Complete)) {
            self.finish = Some(finish);
        }
        Ok(())
    }
}

pub(super) fn is_truncation(reason: &str) -> bool {
    ["length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "continuation"]
        .into_iter()
        .any(|word| reason.eq_ignore_ascii_case(word))
}

/// Arguments come as text or as an object, by format and by server.
pub(super) fn arguments_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Those of `names` that `object` gives a value.
pub(super) fn pick(object: &Value, names: &[&str]) -> Fields {
    let given = names.iter().copied().filter(|&name| !object[name].is_null());
    given.map(|name| (name.to_owned(), object[name].clone())).collect()
}

/// Adds a fragment to the text in the field `name` of `object`.
pub(super) fn append(object: &mut Value, name: &str, fragment: &str) {
    if let Some(Value::String(text)) = object.get_mut(name) {
        text.push_str(fragment);
    } else if let Some(fields) = object.as_object_mut() {
        fields.insert(name.to_owned(), Value::from(fragment));
    }
}
