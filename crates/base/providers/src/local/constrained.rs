//! Tool calls for a model whose chat template has none. Each reply is one JSON object: a call, or an answer.

use serde_json::{Value, json};
use xr_protocol::{Reply, ToolSpec, UserMessage};

use super::{printed, repair};
use crate::encode::turn::{Call, Turn, flatten};

const HOW_TO_REPLY: &str = r#"Reply with one JSON object and nothing else.
To use a tool: {"name":"TOOL","arguments":{...}}. Its result comes in the next message.
When the task is done, or needs no tool: {"answer":"TEXT"}"#;

pub(crate) fn instructions(system: &str, tools: &[ToolSpec]) -> String {
    let describe = |tool: &ToolSpec| format!("- {}: {} Arguments: {}", tool.name, tool.description, tool.parameters);
    let tools = tools.iter().map(describe).collect::<Vec<_>>().join("\n");
    format!("{system}\n\nTools:\n{tools}\n\n{HOW_TO_REPLY}").trim_start().to_owned()
}

pub(crate) fn schema(tools: &[ToolSpec]) -> Value {
    let call = |tool: &ToolSpec| {
        let name = json!({ "type": "string", "enum": [tool.name] });
        object(json!({ "name": name, "arguments": tool.parameters }), &["name", "arguments"])
    };
    let mut choices: Vec<Value> = tools.iter().map(call).collect();
    choices.push(object(json!({ "answer": { "type": "string" } }), &["answer"]));
    json!({ "anyOf": choices })
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// Earlier turns take the form that the model is asked to write, since a small model copies what it sees.
pub(crate) fn turn_as_text(turn: Turn, answers_as_json: bool) -> Turn {
    match turn {
        Turn::User(message) => Turn::User(message),
        Turn::Assistant { parts, .. } => {
            let flat = flatten(parts);
            let line = |call: &Call| json!({ "name": call.name, "arguments": call.input() }).to_string();
            Turn::assistant(if !flat.calls.is_empty() {
                flat.calls.iter().map(line).collect::<Vec<_>>().join("\n")
            } else if answers_as_json {
                json!({ "answer": flat.text }).to_string()
            } else {
                flat.text
            })
        }
        Turn::Results(answers) => {
            let texts: Vec<String> =
                answers.iter().map(|answer| result_as_text(&answer.result.name, &answer.result.text)).collect();
            let images = answers.into_iter().flat_map(|answer| answer.result.images).collect();
            Turn::User(UserMessage { text: texts.join("\n\n"), images })
        }
    }
}

pub(crate) fn result_as_text(tool: &str, text: &str) -> String {
    format!("Result of {tool}:\n{text}")
}

/// The reply that `text` stands for. `None` when the model wrote prose after all.
pub(crate) fn read(text: &str, tools: &[ToolSpec], is_complete: bool) -> Option<Reply> {
    if is_complete {
        return answer(text).or_else(|| printed::recover(text, tools));
    }
    // The start of an answer is worth keeping. The start of a call is not.
    let is_json = text.trim_start().starts_with('{');
    is_json.then(|| answer(&format!("{text}\"}}")).unwrap_or_default())
}

fn answer(text: &str) -> Option<Reply> {
    let (object, _) = repair::leading_value(repair::unfenced(text))?;
    Some(Reply { text: object["answer"].as_str()?.to_owned(), ..Reply::default() })
}
