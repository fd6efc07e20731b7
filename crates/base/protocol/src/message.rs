//! A conversation, in a form that belongs to no provider.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User(UserMessage),
    Assistant(Reply),
    Tool(ToolResult),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(UserMessage { text: text.into(), images: Vec::new() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

/// What a model said in one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

/// State that only its author can read, such as signed reasoning. It goes back unchanged to the same provider and
/// model, and to nobody else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Native {
    pub provider: String,
    pub model: String,
    pub state: Value,
    /// Encrypted reasoning is billed as input at its original length, which its bytes do not show.
    #[serde(default)]
    pub reasoning_tokens: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote it, so it may not be JSON.
    pub arguments: String,
}

impl ToolCall {
    pub fn summary(&self) -> String {
        call_summary(&self.name, &serde_json::from_str(&self.arguments).unwrap_or_default())
    }
}

/// A call as people scan it: the tool, and what it acts on.
pub fn call_summary(name: &str, arguments: &Value) -> String {
    let subjects = ["action", "kind", "command", "pattern", "path", "url", "value", "id"];
    let words = subjects.iter().filter_map(|key| arguments.get(key));
    words.fold(name.to_owned(), |line, word| {
        format!("{line} {}", word.as_str().map_or_else(|| word.to_string(), str::to_owned))
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub name: String,
    pub text: String,
    #[serde(default)]
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

impl Image {
    /// The type of an image that every provider takes, from its first bytes.
    pub fn media_type_of(bytes: &[u8]) -> Option<&'static str> {
        match bytes {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema of type `object`.
    pub parameters: Value,
}

/// Everything that a model is shown. Within a run, `system` and `tools` are fixed and `messages` only grows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    pub messages: Vec<Message>,
}

/// How hard a model should think before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Low,
    Medium,
    High,
}

/// Token counts, with the same meaning for every provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// All input, cache reads and writes included.
    pub input: u64,
    pub cache_read: u64,
    /// All cache writes, long-lived ones included.
    pub cache_write: u64,
    pub cache_write_long: u64,
    /// All output, reasoning included.
    pub output: u64,
    pub reasoning: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// Why a reply ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended its turn, with or without calls.
    Complete,
    /// The output limit cut it short. None of its calls may run.
    Truncated,
    /// A filter or a fault ended it; the provider's own word for the reason.
    Other(String),
}

/// A reply that arrived whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub reply: Reply,
    pub finish: Finish,
    /// Absent when the provider did not say.
    pub usage: Option<Usage>,
    /// What the provider says that it charged, where it says.
    pub stated_cost: Option<crate::Usd>,
}

/// A piece of a reply that can be shown while the rest is on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delta {
    Text(String),
    Reasoning(String),
}
