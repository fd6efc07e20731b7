//! Messages that are already valid for the target, so that a codec only has to spell them.

use serde_json::Value;
use xr_protocol::{ToolResult, UserMessage};

use crate::Fields;

#[derive(Clone, Debug)]
pub(crate) enum Turn {
    User(UserMessage),
    Assistant {
        parts: Vec<Part>,
        reasoning_tokens: u64,
    },
    /// One for each call of the turn before, in the same order.
    Results(Vec<Answer>),
}

impl Turn {
    pub(crate) fn user(text: &str) -> Self {
        Self::User(UserMessage { text: text.to_owned(), images: Vec::new() })
    }

    pub(crate) fn assistant(text: String) -> Self {
        Self::Assistant { parts: vec![Part::Text { text, extra: Fields::new() }], reasoning_tokens: 0 }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Opaque(Value),
    Text { text: String, extra: Fields },
    Call(Call),
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) name: String,
    /// Always a JSON object.
    pub(crate) arguments: String,
    pub(crate) extra: Fields,
}

impl Call {
    pub(crate) fn input(&self) -> Fields {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    /// With the id and the name that its call was sent under.
    pub(crate) result: ToolResult,
    /// The `id` among its call's own fields.
    pub(crate) native_id: Option<Value>,
}

/// An assistant's turn, for the formats that give it one text and keep reasoning in fields beside it.
#[derive(Default)]
pub(crate) struct Flattened {
    pub(crate) text: String,
    pub(crate) calls: Vec<Call>,
    pub(crate) reasoning: Fields,
}

pub(crate) fn flatten(parts: Vec<Part>) -> Flattened {
    let mut flat = Flattened::default();
    for part in parts {
        match part {
            Part::Text { text, .. } => flat.text.push_str(&text),
            Part::Call(call) => flat.calls.push(call),
            Part::Opaque(Value::Object(fields)) => flat.reasoning.extend(fields),
            Part::Opaque(_) => {}
        }
    }
    flat
}
