//! Requests for OpenAI Chat Completions, and for the many servers that copy it.

use serde_json::{Value, json};
use xr_protocol::{ToolSpec, UserMessage};

use super::gemini::FOREIGN_SIGNATURE;
use super::turn::{Answer, Call, Flattened, Turn, flatten};
use super::{Format, Setup, list_or_none, openai, text_or_none, with_fields};
use crate::{EffortField, LimitField, Replay, Target};

pub(super) struct Chat;

impl Format for Chat {
    fn path(&self, _: &Target) -> String {
        "/chat/completions".to_owned()
    }

    fn head(&self, setup: &Setup<'_>) -> Value {
        let dialect = &setup.target.dialect;
        let mut head = openai::head(setup.target);
        head["store"] = json!(dialect.pins_tier.then_some(false));
        if dialect.asks_for_usage {
            head["stream_options"] = json!({ "include_usage": true });
        }
        match (dialect.effort_field, setup.target.effort_word()) {
            (_, None) => {}
            (EffortField::Switched, Some("none")) => head["thinking"] = json!({ "type": "disabled" }),
            (EffortField::Flat | EffortField::Switched, Some(word)) => head["reasoning_effort"] = json!(word),
            (EffortField::Nested, Some(word)) => head["reasoning"] = json!({ "effort": word }),
        }
        if let Some(schema) = &setup.schema {
            head["response_format"] =
                json!({ "type": "json_schema", "json_schema": { "name": "step", "schema": schema } });
        }
        head["tools"] = json!(list_or_none(setup.tools.iter().map(tool)));
        head
    }

    fn first_item(&self, system: &str) -> Option<Value> {
        Some(json!({ "role": "system", "content": system }))
    }

    fn items(&self, target: &Target, turn: Turn) -> Vec<Value> {
        match turn {
            Turn::User(message) => vec![json!({ "role": "user", "content": content(&message) })],
            Turn::Assistant { parts, .. } => vec![assistant(target, flatten(parts))],
            Turn::Results(answers) => answers.iter().map(result).collect(),
        }
    }

    fn tail(&self, target: &Target, limit: u64) -> Value {
        match target.dialect.limit_field {
            LimitField::MaxTokens => json!({ "max_tokens": limit }),
            LimitField::MaxCompletionTokens => json!({ "max_completion_tokens": limit }),
        }
    }
}

pub(super) fn tool(tool: &ToolSpec) -> Value {
    json!({ "type": "function", "function": openai::function(tool) })
}

fn content(message: &UserMessage) -> Value {
    if message.images.is_empty() {
        return json!(message.text);
    }
    let text = text_or_none(&message.text).map(|text| json!({ "type": "text", "text": text }));
    let images = message.images.iter().map(|image| {
        json!({ "type": "image_url", "image_url": { "url": openai::data_url(image), "detail": openai::IMAGE_DETAIL } })
    });
    text.into_iter().chain(images).collect()
}

fn assistant(target: &Target, flat: Flattened) -> Value {
    let mut message = json!({ "role": "assistant", "content": text_or_none(&flat.text) });
    if let Some(mut calls) = list_or_none(flat.calls.into_iter().map(call)) {
        if target.dialect.signs_calls && calls[0].get("extra_content").is_none() {
            calls[0]["extra_content"] = json!({ "google": { "thought_signature": FOREIGN_SIGNATURE } });
        }
        message["tool_calls"] = Value::Array(calls);
    }
    if target.dialect.replay == Replay::Required {
        // An empty string can count as missing.
        message["reasoning_content"] = json!(" ");
    }
    with_fields(message, flat.reasoning)
}

fn call(call: Call) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments });
    with_fields(json!({ "id": call.id, "type": "function", "function": function }), call.extra)
}

fn result(answer: &Answer) -> Value {
    json!({ "role": "tool", "tool_call_id": answer.result.call_id, "content": answer.result.text })
}
