//! Requests for OpenAI Responses. The server keeps nothing, so each request shows all of its input.

use serde_json::{Value, json};
use xr_protocol::{Image, ToolSpec};

use super::turn::{Answer, Part, Turn};
use super::{Format, Setup, list_or_none, openai, text_or_none, with_fields};
use crate::Target;

pub(super) struct Responses;

impl Format for Responses {
    fn path(&self, _: &Target) -> String {
        "/responses".to_owned()
    }

    fn head(&self, setup: &Setup<'_>) -> Value {
        let target = setup.target;
        let mut head = openai::head(target);
        head["store"] = json!(false);
        if target.dialect.encrypts_reasoning && target.profile.effort_words.is_some() {
            head["include"] = json!(["reasoning.encrypted_content"]);
        }
        if let Some(word) = target.effort_word() {
            head["reasoning"] = json!({ "effort": word });
        }
        if let Some(schema) = &setup.schema {
            head["text"] =
                json!({ "format": { "type": "json_schema", "name": "step", "schema": schema, "strict": false } });
        }
        head["instructions"] = json!(text_or_none(setup.system));
        head["tools"] = json!(list_or_none(setup.tools.iter().map(tool)));
        head
    }

    fn list_name(&self) -> &'static str {
        "input"
    }

    fn items(&self, _: &Target, turn: Turn) -> Vec<Value> {
        match turn {
            Turn::User(message) => {
                vec![json!({ "type": "message", "role": "user", "content": content(&message.text, &message.images) })]
            }
            Turn::Assistant { parts, .. } => parts.into_iter().filter_map(assistant_item).collect(),
            Turn::Results(answers) => answers.iter().map(result).collect(),
        }
    }

    fn tail(&self, _: &Target, limit: u64) -> Value {
        json!({ "max_output_tokens": limit })
    }
}

fn tool(tool: &ToolSpec) -> Value {
    let mut function = openai::function(tool);
    function["type"] = json!("function");
    // Strict is the default here, and it makes every optional argument required.
    function["strict"] = json!(false);
    function
}

fn content(text: &str, images: &[Image]) -> Value {
    if images.is_empty() {
        return json!(text);
    }
    let text = text_or_none(text).map(|text| json!({ "type": "input_text", "text": text }));
    let images = images.iter().map(
        |image| json!({ "type": "input_image", "image_url": openai::data_url(image), "detail": openai::IMAGE_DETAIL }),
    );
    text.into_iter().chain(images).collect()
}

fn assistant_item(part: Part) -> Option<Value> {
    Some(match part {
        Part::Opaque(item) => item,
        // An item that keeps its id must keep the shape that it had as output.
        Part::Text { text, extra } if extra.contains_key("id") => {
            let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
            with_fields(
                json!({ "type": "message", "role": "assistant", "status": "completed", "content": content }),
                extra,
            )
        }
        Part::Text { text, extra } => {
            let text = text_or_none(&text)?;
            with_fields(json!({ "type": "message", "role": "assistant", "content": text }), extra)
        }
        Part::Call(call) => with_fields(
            json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments }),
            call.extra,
        ),
    })
}

fn result(answer: &Answer) -> Value {
    let result = &answer.result;
    let output = content(&result.text, &result.images);
    json!({ "type": "function_call_output", "call_id": result.call_id, "output": output })
}
