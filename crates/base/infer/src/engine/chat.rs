//! Turns a prompt into tokens, in the way of calling tools that suits the model.

use std::sync::Arc;

use serde_json::{Value, json};
use xr_protocol::{Message, Prompt, ToolCall, ToolSpec};

use super::labelled;
use super::template::Template;
use super::vocabulary::Vocabulary;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// The model was trained to put each call between these two control tokens, and its template describes the tools.
    Tagged { open: u32, close: u32 },
    /// For any other model. xr describes the tools, and a reply is one call or one answer, each after its label.
    Labelled,
}

pub struct Chat {
    template: Template,
    pub vocabulary: Arc<Vocabulary>,
    pub dialect: Dialect,
    is_small: bool,
}

impl Chat {
    pub fn new(template: Template, vocabulary: Vocabulary, is_small: bool) -> Self {
        let dialect = match (vocabulary.control("<tool_call>"), vocabulary.control("</tool_call>")) {
            (Some(open), Some(close)) if template.writes_tool_calls => Dialect::Tagged { open, close },
            _ => Dialect::Labelled,
        };
        Self { template, vocabulary: Arc::new(vocabulary), dialect, is_small }
    }

    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let (messages, tools) = match self.dialect {
            Dialect::Tagged { .. } => (tagged_messages(prompt), prompt.tools.iter().map(tagged_tool).collect()),
            Dialect::Labelled => (labelled::messages(prompt, self.is_small), Vec::new()),
        };
        let guarded = |values: Vec<Value>| values.into_iter().map(|value| self.guard(value)).collect();
        let tokens = self.vocabulary.encode(&self.template.render(guarded(messages), guarded(tools))?)?;
        if tokens.is_empty() { Err(Error::inference("its chat template wrote nothing")) } else { Ok(tokens) }
    }

    fn guard(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.vocabulary.guard(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.guard(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.vocabulary.guard(&key), self.guard(field))).collect()
            }
            other => other,
        }
    }
}

fn tagged_tool(tool: &ToolSpec) -> Value {
    json!({"type": "function", "function": tool})
}

fn tagged_messages(prompt: &Prompt) -> Vec<Value> {
    let system = (!prompt.system.is_empty()).then(|| turn("system", &prompt.system));
    let messages = prompt.messages.iter().map(|message| match message {
        Message::User(_) => turn("user", &text_of(message)),
        Message::Tool(_) => turn("tool", &text_of(message)),
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| json!({"type": "function", "function": call_json(call)}));
            json!({"role": "assistant", "content": reply.text, "tool_calls": calls.collect::<Value>()})
        }
    });
    system.into_iter().chain(messages).collect()
}

fn call_json(call: &ToolCall) -> Value {
    let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(call.arguments.as_str()));
    json!({"name": call.name, "arguments": arguments})
}

pub fn turn(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub fn text_of(message: &Message) -> String {
    let (text, images) = match message {
        Message::User(user) => (&user.text, user.images.len()),
        Message::Tool(result) => (&result.text, result.images.len()),
        Message::Assistant(reply) => (&reply.text, 0),
    };
    text.clone() + &"\n(An image was attached, which you cannot see.)".repeat(images)
}
