//! What a small model is shown in place of xr's full prompt: few words and few tools.

use serde_json::{Map, Value, json};
use xr_protocol::{Prompt, ToolSpec};

const SYSTEM: &str = "You carry out tasks in the user's folder, using tools. Do only what the task asks. \
    To change a file, read it first, then edit it. A question never needs a file to be changed. \
    Call one tool at a time, and answer when the task is done.";

/// Each tool's name, description and arguments. Optional arguments are left out.
const TOOLS: [(&str, &str, &[&str]); 5] = [
    ("read", "Show a file.", &["path"]),
    ("edit", "Change a file that you have read.", &["path", "old_string", "new_string"]),
    ("write", "Create a new file.", &["path", "content"]),
    ("grep", "Search all files for a word.", &["pattern"]),
    ("bash", "Run a shell command, such as wc to count, ls to list, mv to rename or rm to delete.", &["command"]),
];

/// The system text and the tools for a small model, with no messages yet. Only tools in `offered` are kept.
///
/// Worked [`examples`](crate::examples) are added on the way to the model, so they never enter a stored conversation.
pub fn small_model_prompt(offered: &[ToolSpec]) -> Prompt {
    let kept = TOOLS.into_iter().filter(|(name, ..)| offered.iter().any(|tool| tool.name == *name));
    let tools = kept.map(|(name, description, arguments)| {
        let properties: Map<String, Value> =
            arguments.iter().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
        let parameters = json!({"type": "object", "properties": properties, "required": arguments});
        ToolSpec { name: name.into(), description: description.into(), parameters }
    });
    Prompt { system: SYSTEM.into(), tools: tools.collect(), messages: Vec::new() }
}
