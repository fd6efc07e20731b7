//! Requests for Gemini's `streamGenerateContent`. It caches a repeated prefix unasked.

use serde_json::{Value, json};
use xr_protocol::{ToolSpec, UserMessage};

use super::turn::{Answer, Part, Turn};
use super::{Format, Setup, list_or_none, text_or_none, with_fields, without_nulls};
use crate::Target;
use crate::native::is_name_character;

/// Google's stand-in for the signature of a call that another model made.
pub(super) const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) struct Gemini;

impl Format for Gemini {
    fn path(&self, target: &Target) -> String {
        let mut path = "/models/".to_owned();
        for byte in target.model.trim_start_matches("models/").bytes() {
            match char::from(byte) {
                c if is_name_character(c) || c == '.' => path.push(c),
                _ => path.push_str(&format!("%{byte:02X}")),
            }
        }
        path + ":streamGenerateContent?alt=sse"
    }

    fn head(&self, setup: &Setup<'_>) -> Value {
        let system = text_or_none(setup.system).map(|text| json!({ "parts": [{ "text": text }] }));
        let tools = list_or_none(setup.tools.iter().map(tool)).map(|tools| json!([{ "functionDeclarations": tools }]));
        json!({ "systemInstruction": system, "tools": tools })
    }

    fn list_name(&self) -> &'static str {
        "contents"
    }

    fn items(&self, _: &Target, turn: Turn) -> Vec<Value> {
        let (role, parts): (&str, Vec<Value>) = match turn {
            Turn::User(message) => ("user", user_parts(&message)),
            Turn::Assistant { parts, .. } => ("model", model_parts(parts)),
            Turn::Results(answers) => ("user", answers.iter().map(result).collect()),
        };
        vec![json!({ "role": role, "parts": parts })]
    }

    fn tail(&self, target: &Target, limit: u64) -> Value {
        let thinking = match (target.thinking_budget(), target.effort_word()) {
            (_, None) => None,
            (_, Some("none")) => Some(json!({ "thinkingBudget": 0 })),
            (Some(budget), _) => Some(json!({ "thinkingBudget": budget, "includeThoughts": true })),
            (None, Some(word)) => Some(json!({ "thinkingLevel": word.to_ascii_uppercase(), "includeThoughts": true })),
        };
        let temperature = target.accepted_temperature();
        let config = json!({ "temperature": temperature, "thinkingConfig": thinking, "maxOutputTokens": limit });
        json!({ "generationConfig": without_nulls(config) })
    }
}

/// `parameters` takes only a subset of JSON Schema; this field takes all of it.
fn tool(tool: &ToolSpec) -> Value {
    json!({ "name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters })
}

fn user_parts(message: &UserMessage) -> Vec<Value> {
    let text = text_or_none(&message.text).map(|text| json!({ "text": text }));
    let images = message
        .images
        .iter()
        .map(|image| json!({ "inlineData": { "mimeType": image.media_type, "data": image.base64 } }));
    text.into_iter().chain(images).collect()
}

fn model_parts(parts: Vec<Part>) -> Vec<Value> {
    let mut parts: Vec<Value> = parts.into_iter().filter_map(model_part).collect();
    // Only the first call of a turn is signed.
    if let Some(call) = parts.iter_mut().find(|part| part.get("functionCall").is_some())
        && call.get("thoughtSignature").is_none()
    {
        call["thoughtSignature"] = json!(FOREIGN_SIGNATURE);
    }
    parts
}

fn model_part(part: Part) -> Option<Value> {
    match part {
        Part::Opaque(part) => Some(part),
        Part::Text { text, extra } if text.is_empty() && extra.is_empty() => None,
        Part::Text { text, extra } => Some(with_fields(json!({ "text": text }), extra)),
        Part::Call(mut call) => {
            let id = call.extra.remove("id");
            let function = without_nulls(json!({ "id": id, "name": call.name, "args": call.input() }));
            Some(with_fields(json!({ "functionCall": function }), call.extra))
        }
    }
}

fn result(answer: &Answer) -> Value {
    let result = &answer.result;
    let response = if result.failed { json!({ "error": result.text }) } else { json!({ "output": result.text }) };
    let function = without_nulls(json!({ "id": answer.native_id, "name": result.name, "response": response }));
    json!({ "functionResponse": function })
}
