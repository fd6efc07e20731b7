//! Requests for Ollama's own API, the only one of its APIs that can set the context size and forbid cutting.

use serde_json::{Value, json};

use super::turn::{Answer, Call, Turn, flatten};
use super::{Format, Setup, chat, list_or_none, with_fields, without_nulls};
use crate::Target;

/// Ollama's own default can be 4,096, which one file fills.
const DEFAULT_CONTEXT: u64 = 16_384;

pub(super) struct Ollama;

impl Format for Ollama {
    fn path(&self, _: &Target) -> String {
        "/api/chat".to_owned()
    }

    fn head(&self, setup: &Setup<'_>) -> Value {
        let target = setup.target;
        // A model that cannot stop thinking takes a level, and any other a switch.
        let has_levels = target.profile.always_thinks();
        let think = target.effort_word().map(|word| if has_levels { json!(word) } else { json!(word != "none") });
        json!({
            "model": target.model,
            "stream": true,
            "truncate": false,
            "shift": false,
            "think": think,
            "format": setup.schema,
            "tools": list_or_none(setup.tools.iter().map(chat::tool)),
        })
    }

    fn first_item(&self, system: &str) -> Option<Value> {
        chat::Chat.first_item(system)
    }

    fn items(&self, _: &Target, turn: Turn) -> Vec<Value> {
        match turn {
            Turn::User(message) => {
                let images = list_or_none(message.images.into_iter().map(|image| Value::String(image.base64)));
                vec![without_nulls(json!({ "role": "user", "content": message.text, "images": images }))]
            }
            Turn::Assistant { parts, .. } => {
                let flat = flatten(parts);
                let calls = list_or_none(flat.calls.iter().map(call));
                let message = without_nulls(json!({ "role": "assistant", "content": flat.text, "tool_calls": calls }));
                vec![with_fields(message, flat.reasoning)]
            }
            Turn::Results(answers) => answers.iter().map(result).collect(),
        }
    }

    fn tail(&self, target: &Target, limit: u64) -> Value {
        let context = target.context_window.unwrap_or(DEFAULT_CONTEXT);
        let options = json!({ "num_ctx": context, "temperature": target.accepted_temperature(), "num_predict": limit });
        json!({ "options": without_nulls(options) })
    }
}

fn call(call: &Call) -> Value {
    json!({ "function": { "name": call.name, "arguments": call.input() } })
}

fn result(answer: &Answer) -> Value {
    json!({ "role": "tool", "tool_name": answer.result.name, "content": answer.result.text })
}
