//! Requests for Anthropic Messages. Current models refuse a temperature, so none is sent.

use serde_json::{Value, json};
use xr_protocol::{Image, ToolSpec};

use super::turn::{Answer, Part, Turn};
use super::{Format, Setup, cache_mark, list_or_none, openai, text_or_none};
use crate::Target;

const MIN_THINKING_BUDGET: u64 = 1_024;

pub(super) struct Anthropic;

impl Format for Anthropic {
    fn path(&self, _: &Target) -> String {
        "/messages".to_owned()
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn head(&self, setup: &Setup<'_>) -> Value {
        let target = setup.target;
        // The request's own mark follows the last block. The system prompt's lets a new conversation start warm.
        let system = text_or_none(setup.system)
            .map(|text| json!([{ "type": "text", "text": text, "cache_control": cache_mark() }]));
        let mut head = json!({
            "model": target.model,
            "stream": true,
            "service_tier": target.dialect.pins_tier.then_some("standard_only"),
            "provider": openai::routing(target),
            "cache_control": cache_mark(),
            "system": system,
            "tools": list_or_none(setup.tools.iter().map(tool)),
        });
        match target.effort_word().filter(|_| !target.profile.thinks_by_budget) {
            None => {}
            Some("none") => head["thinking"] = json!({ "type": "disabled" }),
            Some(word) => {
                head["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
                head["output_config"] = json!({ "effort": word });
            }
        }
        head
    }

    fn items(&self, _: &Target, turn: Turn) -> Vec<Value> {
        let (role, blocks): (&str, Value) = match turn {
            Turn::User(message) => ("user", content(&message.text, &message.images)),
            Turn::Assistant { parts, .. } => ("assistant", parts.into_iter().filter_map(assistant_block).collect()),
            Turn::Results(answers) => ("user", answers.iter().map(result).collect()),
        };
        vec![json!({ "role": role, "content": blocks })]
    }

    fn tail(&self, target: &Target, limit: u64) -> Value {
        // A budget must be below the limit, and should leave room for the answer.
        let budget = target.thinking_budget().map(|budget| budget.min(limit - limit / 4));
        let thinking = budget
            .filter(|budget| *budget >= MIN_THINKING_BUDGET)
            .map(|budget| json!({ "type": "enabled", "budget_tokens": budget }));
        json!({ "max_tokens": limit, "thinking": thinking })
    }
}

fn tool(tool: &ToolSpec) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })
}

/// A block of blank text is refused.
fn text_block(text: &str) -> Option<Value> {
    text_or_none(text).map(|text| json!({ "type": "text", "text": text }))
}

fn content(text: &str, images: &[Image]) -> Value {
    let images = images.iter().map(|image| {
        json!({ "type": "image", "source": { "type": "base64", "media_type": image.media_type, "data": image.base64 } })
    });
    text_block(text).into_iter().chain(images).collect()
}

fn assistant_block(part: Part) -> Option<Value> {
    match part {
        Part::Opaque(block) => Some(block),
        Part::Text { text, .. } => text_block(&text),
        Part::Call(call) => {
            Some(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.input() }))
        }
    }
}

fn result(answer: &Answer) -> Value {
    let result = &answer.result;
    // A failed result may hold only text.
    let is_error = result.failed && result.images.is_empty();
    let content = if result.images.is_empty() { json!(result.text) } else { content(&result.text, &result.images) };
    json!({ "type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": is_error })
}
