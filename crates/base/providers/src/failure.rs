//! Why a request gave no reply, in terms that tell the caller what to do next.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The provider's own words where it gave any: one short line, with no control characters.
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Generation may have started, so the attempt may cost money.
    pub billed: bool,
    /// The server's `x-should-retry`.
    pub should_retry: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Auth,
    /// Out of credit, or past a spending limit or a daily quota.
    EmptyAccount,
    RateLimited,
    Overloaded,
    Server,
    ContextOverflow,
    UnknownModel,
    /// The model or its server has no native tool calls. See [`crate::Target::adapted_to`].
    ToolsUnsupported,
    /// The server wants `max_completion_tokens`. See [`crate::Target::adapted_to`].
    WrongLimitField,
    BadRequest,
    /// The provider checked the model's call itself, and threw it away.
    BadToolCall,
    /// The reply ended before its closing event.
    Cut,
    /// The reply is not in the format that was asked for, or is too large.
    Malformed,
}

/// Phrases that say more than a status does, in lower case. The first row with a match applies.
const TELLTALES: &[(FailureKind, &[&str])] = &[
    (FailureKind::BadToolCall, &["tool_use_failed", "error parsing tool call"]),
    (
        FailureKind::EmptyAccount,
        &[
            "insufficient_quota",
            "credit_balance_exhausted",
            "spend_limit",
            "usage_limit_exceeded",
            "exceeded_current_quota",
            "billing_error",
            "credit balance is too low",
            "insufficient balance",
            "reached your specified",
            "all available credits",
            "perday",
        ],
    ),
    (
        FailureKind::ToolsUnsupported,
        &["does not support tools", "tools param requires", "enable-auto-tool-choice", "that support tool use"],
    ),
    (FailureKind::WrongLimitField, &["use 'max_completion_tokens'"]),
    (
        FailureKind::ContextOverflow,
        &[
            "context_length_exceeded",
            "exceed_context_size",
            "context length",
            "context size",
            "context window",
            "context limit",
            "prompt is too long",
            "input is too long",
            "maximum prompt length",
            "maximum number of tokens allowed",
            "exceeded model token limit",
        ],
    ),
    (FailureKind::Auth, &["authentication_error", "invalid_api_key", "api_key_invalid", "incorrect api key"]),
    (
        FailureKind::UnknownModel,
        &["model_not_found", "invalid_model", "model not found", "not a valid model", "supported api model names"],
    ),
    (FailureKind::Overloaded, &["overloaded"]),
    // llama.cpp reports this with status 500.
    (FailureKind::BadRequest, &["image input is not supported"]),
];

impl Failure {
    /// A failure after the request was accepted, which may therefore be billed.
    pub fn new(kind: FailureKind, message: &str) -> Self {
        let words = message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let message = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(MAX_MESSAGE_CHARS).collect();
        Self { kind, message, retry_after: None, billed: true, should_retry: None }
    }

    /// Reads a response whose status is not 200. `header` is given names in lower case.
    pub fn from_response<'a>(
        status: u16,
        header: impl Fn(&str) -> Option<&'a str>,
        body: &[u8],
        now: Timestamp,
    ) -> Self {
        let text = String::from_utf8_lossy(body);
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        // Gemini wraps the error of a streaming call in a list.
        let json = json.get(0).unwrap_or(&json);
        let kind = classify(Some(status), &text);
        let was_refused = matches!(status, 300..=407 | 409..=498 | 503 | 529) && kind != FailureKind::BadToolCall;
        Self {
            retry_after: header("retry-after-ms")
                .and_then(|millis| duration(millis, 0.001))
                .or_else(|| retry_after(header("retry-after")?, now))
                .or_else(|| retry_info(json)),
            billed: !was_refused && kind != FailureKind::ToolsUnsupported,
            should_retry: header("x-should-retry").and_then(|advice| advice.trim().parse().ok()),
            ..Self::new(kind, &format!("HTTP {status}: {}", stated_message(json).unwrap_or(&text)))
        }
    }

    /// The error that an event reports, if it reports one.
    pub(crate) fn in_event(event: &Value) -> Option<Self> {
        let holders = [event, &event["response"], &event["choices"][0], &event["x_groq"]];
        let nested = holders.into_iter().map(|holder| &holder["error"]).find(|error| match error {
            Value::Object(fields) => !fields.is_empty(),
            Value::String(text) => !text.is_empty(),
            _ => false,
        });
        let error = nested.or((event["type"] == "error" || event["object"] == "error").then_some(event))?;
        let status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let text = error.to_string();
        let kind = classify(status.filter(|status| (400..600).contains(status)), &text);
        let message = error.as_str().or(stated_message(error)).unwrap_or(&text);
        Some(Self { retry_after: retry_info(event), ..Self::new(kind, message) })
    }

    /// Whether the same request may succeed if it is sent again.
    pub fn retryable(&self) -> bool {
        use FailureKind::{BadToolCall, Cut, EmptyAccount, Overloaded, RateLimited, Server};
        let is_passing = matches!(self.kind, RateLimited | Overloaded | Server | BadToolCall | Cut);
        self.kind != EmptyAccount && self.should_retry.unwrap_or(is_passing)
    }
}

fn classify(status: Option<u16>, text: &str) -> FailureKind {
    let text = text.to_lowercase();
    let telltale = TELLTALES.iter().find(|row| row.1.iter().any(|&phrase| text.contains(phrase))).map(|row| row.0);
    match (status, telltale) {
        (Some(402), _) | (_, Some(FailureKind::EmptyAccount)) => FailureKind::EmptyAccount,
        (Some(429), _) => FailureKind::RateLimited,
        (_, Some(kind)) => kind,
        (Some(401 | 403), _) => FailureKind::Auth,
        (Some(404), _) if text.contains("model") => FailureKind::UnknownModel,
        (Some(413), _) => FailureKind::ContextOverflow,
        (Some(503 | 529), _) => FailureKind::Overloaded,
        (Some(408 | 409 | 500..), _) => FailureKind::Server,
        (Some(_), _) => FailureKind::BadRequest,
        (None, _) if text.contains("rate_limit") => FailureKind::RateLimited,
        (None, _) if text.contains("invalid_") || text.contains("_policy") => FailureKind::BadRequest,
        (None, _) => FailureKind::Server,
    }
}

fn stated_message(json: &Value) -> Option<&str> {
    // A router's own message says only that its backend failed.
    let paths = ["/error/metadata/raw", "/error/message", "/error", "/message", "/detail"];
    paths.into_iter().find_map(|path| json.pointer(path)?.as_str())
}

fn duration(number: &str, seconds_each: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds_each).ok()
}

fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    duration(header, 1.0).or_else(|| {
        let then = jiff::fmt::rfc2822::parse(header).ok()?.timestamp();
        Some(Duration::from_secs(u64::try_from(then.as_second() - now.as_second()).unwrap_or(0)))
    })
}

fn retry_info(json: &Value) -> Option<Duration> {
    let details = json["error"]["details"].as_array()?;
    details.iter().find_map(|detail| duration(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0))
}
