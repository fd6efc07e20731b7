//! Finds calls that a model printed as text, and leaves alone the ones that it only quotes.
//!
//! Calls count when they start a line outside any code block, run to the end of the reply, and all name known tools.
//! JSON with no tag around it must be the whole reply.

use serde_json::Value;
use xr_protocol::{Reply, ToolCall, ToolSpec};

use super::repair;
use crate::Fields;

const TAGS: [&str; 4] = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>"];
const FUNCTION: &str = "<function=";
const UNTAGGED_STARTS: [&str; 3] = [FUNCTION, "{", "[{"];
const JSON_FENCE: &str = "```json";
/// Words by which the line before a call presents it as an illustration.
const EXAMPLE_CUES: [&str; 11] = [
    "for example",
    "an example",
    "example call",
    "example:",
    "e.g.",
    "for instance",
    "such as",
    "like this",
    "like so",
    "looks like:",
    "you would",
];

/// Follows a growing text, to find the first line at which calls may start.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    line_start: usize,
    searched: usize,
    in_fence: bool,
    in_thought: bool,
    has_prose: bool,
    found: bool,
}

impl Watch {
    /// How much of `text` is certainly not a call. Each `text` must extend the one before.
    pub(crate) fn prose_len(&mut self, text: &str) -> usize {
        while !self.found {
            if !self.in_fence && !self.in_thought {
                let line = &text[self.line_start..];
                let line = line.strip_prefix(' ').unwrap_or(line);
                let fence = (!self.has_prose).then_some(JSON_FENCE);
                let starts = || TAGS.into_iter().chain(UNTAGGED_STARTS).chain(fence);
                self.found = starts().any(|start| line.starts_with(start));
                if self.found || starts().any(|start| start.starts_with(line)) {
                    break;
                }
            }
            let Some(offset) = text[self.searched..].find('\n') else {
                self.searched = text.len();
                return text.len();
            };
            self.searched += offset + 1;
            self.pass(text[self.line_start..self.searched].trim());
            self.line_start = self.searched;
        }
        self.line_start
    }

    fn pass(&mut self, line: &str) {
        if line.ends_with("</think>") && (self.in_thought || !self.in_fence) {
            (self.in_thought, self.in_fence, self.has_prose) = (false, false, false);
        } else {
            self.in_thought |= line.starts_with("<think>");
            self.in_fence ^= line.starts_with("```") || line.starts_with("~~~");
            self.has_prose |= !line.is_empty();
        }
    }
}

/// The reply that `text` was meant to be, if it ends in calls. They have no ids yet.
pub(crate) fn recover(text: &str, tools: &[ToolSpec]) -> Option<Reply> {
    let mut watch = Watch::default();
    let (prose, tail) = text.split_at(watch.prose_len(text));
    let mut rest = repair::unfenced(tail);
    let mut calls = Vec::new();
    let mut is_tagged = false;
    while !rest.is_empty() {
        if let Some(after) = TAGS.into_iter().find_map(|tag| rest.strip_prefix(tag)) {
            is_tagged = true;
            rest = after;
        } else if let Some(function) = rest.strip_prefix(FUNCTION) {
            let (function, after) = function.split_once("</function>")?;
            calls.push(function_call(function, tools)?);
            is_tagged = true;
            rest = after;
        } else {
            let (value, after) = repair::leading_value(rest)?;
            for item in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                calls.push(json_call(item, tools)?);
            }
            rest = after.trim_start_matches([',', ';']);
        }
        rest = rest.trim_start();
    }
    let is_quoted = watch.has_prose && (!is_tagged || introduces_an_example(prose));
    (!calls.is_empty() && !is_quoted).then(|| Reply { text: prose.to_owned(), calls, native: None })
}

fn introduces_an_example(prose: &str) -> bool {
    let line = prose.trim_end().lines().next_back().unwrap_or_default().to_lowercase();
    EXAMPLE_CUES.into_iter().any(|cue| line.contains(cue))
}

fn json_call(item: &Value, tools: &[ToolSpec]) -> Option<ToolCall> {
    let item = item.get("function").unwrap_or(item);
    // With a description it is the tool's definition, recited.
    let name = item["name"].as_str().filter(|_| item.get("description").is_none())?;
    let tool = tools.iter().find(|tool| tool.name == name)?;
    match item.get("arguments").or(item.get("parameters"))? {
        Value::String(written) => call_of(tool, written.clone()),
        arguments => call_of(tool, arguments.to_string()),
    }
}

/// `NAME>`, then `<parameter=KEY>VALUE</parameter>` for each argument (Qwen) or a JSON object (Llama).
fn function_call(function: &str, tools: &[ToolSpec]) -> Option<ToolCall> {
    let (name, body) = function.split_once('>')?;
    let tool = tools.iter().find(|tool| tool.name == name.trim())?;
    let mut rest = body.trim();
    if rest.starts_with('{') {
        return call_of(tool, rest.to_owned());
    }
    let mut arguments = Fields::new();
    while !rest.is_empty() {
        let (parameter, after) = rest.strip_prefix("<parameter=")?.split_once("</parameter>")?;
        let (key, text) = parameter.split_once('>')?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        let text = text.strip_suffix('\n').unwrap_or(text);
        arguments.insert(key.to_owned(), typed(text, &tool.parameters["properties"][key]));
        rest = after.trim_start();
    }
    call_of(tool, Value::Object(arguments).to_string())
}

/// This form writes every value bare, so only the schema tells the number 1 from the text "1".
fn typed(text: &str, schema: &Value) -> Value {
    let is_text = schema.get("type").is_none_or(|kind| kind.to_string().contains("string"));
    let parsed = if is_text { None } else { repair::leading_value(&format!("[{text}]")).map(|(list, _)| list) };
    match parsed.as_ref().and_then(Value::as_array).map(Vec::as_slice) {
        Some([value]) => value.clone(),
        _ => Value::from(text),
    }
}

fn call_of(tool: &ToolSpec, written: String) -> Option<ToolCall> {
    let arguments = repair::arguments(written);
    repair::is_object(&arguments).then(|| ToolCall { id: String::new(), name: tool.name.clone(), arguments })
}
