//! Tool calls for a model with no format of its own: `Action: read(path="a.txt")`, or `Answer: ...`.
//!
//! A call looks like Python, with JSON values. Small models choose tools better in this form than in plain JSON.

use serde_json::{Map, Value, json};
use xr_protocol::{Message, Prompt, Reply, ToolSpec};

use super::chat::{text_of, turn};
use super::template::spaced_json;
use crate::examples;

pub const CALL_LABEL: &str = "Action: ";
pub const ANSWER_LABEL: &str = "Answer:";
/// A task can hold a whole piped file, so only its start is repeated.
const REMINDER_CHARS: usize = 300;

pub fn messages(prompt: &Prompt, is_small: bool) -> Vec<Value> {
    let has_tools = !prompt.tools.is_empty();
    let coached = is_small && has_tools;
    let examples = if coached { examples(&prompt.tools) } else { Vec::new() };
    let system = if has_tools { system_with_tools(prompt, examples.is_empty()) } else { prompt.system.clone() };
    let mut turns = if system.is_empty() { Vec::new() } else { vec![("system", system)] };
    // Without the task after each result, a small model forgets what it was asked.
    let mut reminder = String::new();
    for message in examples.iter().chain(&prompt.messages) {
        let text = text_of(message);
        let (role, text) = match message {
            Message::User(_) if coached => {
                reminder = format!("\n\nTask: {}", text.chars().take(REMINDER_CHARS).collect::<String>());
                ("user", format!("Task: {text}"))
            }
            Message::User(_) => ("user", text),
            Message::Tool(result) if result.failed => {
                ("user", format!("Error:\n{}\n\nThat did not work. Try another action.{reminder}", text.trim_end()))
            }
            Message::Tool(_) => ("user", format!("Result:\n{}{reminder}", text.trim_end())),
            Message::Assistant(reply) if !reply.calls.is_empty() => ("assistant", write_calls(reply)),
            Message::Assistant(_) if has_tools => ("assistant", format!("{ANSWER_LABEL} {text}")),
            Message::Assistant(_) => ("assistant", text),
        };
        // Many templates insist that the roles alternate.
        match turns.last_mut() {
            Some((last_role, last_text)) if *last_role == role => *last_text += &format!("\n\n{text}"),
            _ => turns.push((role, text)),
        }
    }
    turns.iter().map(|(role, text)| turn(role, text)).collect()
}

pub struct Parameter<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

pub fn parameters(tool: &ToolSpec) -> impl Iterator<Item = Parameter<'_>> {
    tool.parameters["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = tool.parameters["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        Parameter { name, schema, is_required }
    })
}

/// The name and the arguments of a call that the grammar has accepted.
pub fn read_call(call: &str) -> Option<(String, Value)> {
    let (name, mut rest) = call.strip_suffix(')')?.split_once('(')?;
    let mut arguments = Map::new();
    while let Some((key, after)) = rest.trim_start_matches(", ").split_once('=') {
        let mut values = serde_json::Deserializer::from_str(after).into_iter();
        arguments.insert(key.into(), values.next()?.ok()?);
        rest = &after[values.byte_offset()..];
    }
    Some((name.into(), arguments.into()))
}

fn write_calls(reply: &Reply) -> String {
    let calls = reply.calls.iter().map(|call| {
        let arguments = serde_json::from_str::<Map<String, Value>>(&call.arguments).unwrap_or_default();
        let arguments: Vec<_> = arguments.iter().map(|(key, value)| format!("{key}={}", spaced_json(value))).collect();
        format!("{CALL_LABEL}{}({})", call.name, arguments.join(", "))
    });
    calls.collect::<Vec<_>>().join("\n")
}

fn system_with_tools(prompt: &Prompt, explain_format: bool) -> String {
    let mut text = format!("{}\n\nTools:\n", prompt.system);
    for tool in &prompt.tools {
        // A bare name is a required string.
        let parameters = parameters(tool).map(|Parameter { name, schema, is_required }| {
            let name = if is_required { name.into() } else { format!("{name}?") };
            if *schema == json!({"type": "string"}) { name } else { format!("{name}: {}", spaced_json(schema)) }
        });
        text += &format!("- {}({}): {}\n", tool.name, parameters.collect::<Vec<_>>().join(", "), tool.description);
    }
    if explain_format {
        text += &format!(
            "\nTo use a tool, reply `{CALL_LABEL}tool(argument=\"value\")` and wait for its result. \
             When the task is done, reply `{ANSWER_LABEL} ...`."
        );
    }
    text
}
