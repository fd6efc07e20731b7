//! The five wire formats, and the ways in which servers that share a format differ.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Anthropic,
    /// Gemini `generateContent`.
    Gemini,
    /// Ollama's own `/api/chat`.
    Ollama,
}

impl Api {
    pub const ALL: [Self; 5] = [Self::Chat, Self::Responses, Self::Anthropic, Self::Gemini, Self::Ollama];
}

/// A server's quirks. Each codec reads the ones that apply to it, so any dialect goes with any [`Api`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub limit_field: LimitField,
    pub limit_covers_reasoning: bool,
    /// A Chat stream carries usage only when `stream_options` asks for it.
    pub asks_for_usage: bool,
    /// Name the standard service tier and decline storage, so that no account setting can raise the price.
    pub pins_tier: bool,
    /// Takes `prompt_cache_key`.
    pub cache_key: bool,
    /// Returns encrypted reasoning when `include` asks for it.
    pub encrypts_reasoning: bool,
    /// Chooses among backends, and takes `provider.max_price` to keep out the dearer ones.
    pub routes: bool,
    pub effort_field: EffortField,
    pub replay: Replay,
    /// Refuses a call in the history that has no thought signature.
    pub signs_calls: bool,
    /// Roles must alternate, and a call id is nine letters or digits.
    pub strict_history: bool,
    /// Can hold its output to a JSON Schema.
    pub schema_output: bool,
    /// The cost in its usage report is the bill, in US dollars.
    pub states_cost: bool,
}

/// The name of Chat's output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

/// Where Chat takes the reasoning effort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffortField {
    /// `reasoning_effort`.
    Flat,
    /// `reasoning.effort`.
    Nested,
    /// `reasoning_effort`, but only `thinking.type` turns it off.
    Switched,
}

/// What becomes of the reasoning that a Chat server sends as plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replay {
    Never,
    /// It goes back in the field that it came in.
    AsReceived,
    /// As received, and an assistant message without `reasoning_content` is refused.
    Required,
}

impl Dialect {
    /// What an unknown server is sent.
    ///
    /// A server either obeys `max_tokens` or refuses the request. Some ignore `max_completion_tokens` and generate
    /// without a limit, and some refuse the two together.
    pub const GENERIC: Self = Self {
        limit_field: LimitField::MaxTokens,
        limit_covers_reasoning: true,
        asks_for_usage: true,
        pins_tier: false,
        cache_key: false,
        encrypts_reasoning: false,
        routes: false,
        effort_field: EffortField::Flat,
        replay: Replay::AsReceived,
        signs_calls: false,
        strict_history: false,
        schema_output: true,
        states_cost: false,
    };
}
