//! Targets, prompts and replies for the tests.

use serde_json::{Value, json};
use xr_protocol::{Completion, Delta, Image, Message, Prompt, Reply, ToolCall, ToolResult, ToolSpec, Usd, UserMessage};
use xr_providers::{Api, Decoder, Encoder, Endpoint, Failure, Target};

pub const EVENT_STREAM: &str = "text/event-stream";

/// A seeded xorshift generator. The seed must not be zero.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % bound
    }
}

pub fn dollars(amount: f64) -> Usd {
    Usd::from_dollars(amount).expect("an amount")
}

pub fn target(provider: &str, model: &str) -> Target {
    Target::new(&Endpoint::resolve(provider, None, None), model)
}

/// The format's own provider, with a model that reasons.
pub fn target_for(api: Api) -> Target {
    let (provider, model) = match api {
        Api::Chat | Api::Responses => ("openai", "gpt-6.2-sol"),
        Api::Anthropic => ("anthropic", "claude-sonnet-5-5"),
        Api::Gemini => ("google", "gemini-3.8-flash"),
        Api::Ollama => ("ollama", "qwen3:4b"),
    };
    Target::new(&Endpoint::resolve(provider, Some(api), None), model)
}

pub fn tools() -> Vec<ToolSpec> {
    let properties = json!({ "path": { "type": "string" }, "limit": { "type": "integer" } });
    let parameters = json!({ "type": "object", "properties": properties, "required": ["path"] });
    vec![ToolSpec { name: "read".into(), description: "Reads a file.".into(), parameters }]
}

pub fn prompt(messages: Vec<Message>) -> Prompt {
    Prompt { system: "Be brief.".into(), tools: tools(), messages }
}

pub fn image() -> Image {
    Image { media_type: "image/png".into(), base64: "UE5H".repeat(4) }
}

pub fn said(text: &str, calls: &[(&str, &str)]) -> Message {
    let calls = calls.iter().map(|call| ToolCall { id: call.0.into(), name: "read".into(), arguments: call.1.into() });
    Message::Assistant(Reply { text: text.into(), calls: calls.collect(), native: None })
}

pub fn result(call_id: &str, text: &str) -> Message {
    Message::Tool(ToolResult { call_id: call_id.into(), name: "read".into(), text: text.into(), ..Default::default() })
}

/// Everything that some provider refuses in a history.
pub fn awkward_history() -> Vec<Message> {
    let with_image =
        ToolResult { call_id: "same".into(), name: "read".into(), images: vec![image()], ..Default::default() };
    vec![
        Message::user("first"),
        Message::User(UserMessage { text: String::new(), images: vec![image()] }),
        said("", &[]),
        said("\n", &[("functions.read:0", r#"{"path": "a"#), ("same", r#"{"path":"b"}"#)]),
        Message::Tool(with_image),
        result("functions.read:0", "not JSON"),
        Message::user("also this"),
        said("Reading.", &[("same", "{}")]),
        Message::user("never mind"),
        result("unknown", "stray"),
        said("Done.", &[]),
    ]
}

pub fn encoder(target: &Target, prompt: &Prompt) -> Encoder {
    let mut encoder = Encoder::new(target.clone());
    encoder.prepare(prompt);
    encoder
}

pub fn body(target: &Target, prompt: &Prompt) -> Value {
    serde_json::from_slice(&encoder(target, prompt).request(4_000).body).expect("a body that is JSON")
}

pub fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect::<Vec<_>>().concat()
}

pub fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] })
}

/// Feeds `stream` a byte at a time. Gives the text that was shown, too.
pub fn decode(target: &Target, stream: &str) -> (Decoder, Result<Completion, Failure>, String) {
    let mut decoder = Decoder::new(target, &tools(), EVENT_STREAM);
    let mut deltas = Vec::new();
    let fed = stream.as_bytes().chunks(1).try_for_each(|byte| decoder.feed(byte, &mut deltas));
    let outcome = fed.and_then(|()| decoder.finish());
    (decoder, outcome, shown_text(&deltas))
}

pub fn completion(target: &Target, stream: &str) -> Completion {
    decode(target, stream).1.expect("a reply that decodes")
}

pub fn shown_text(deltas: &[Delta]) -> String {
    deltas.iter().map(|delta| if let Delta::Text(text) = delta { text.as_str() } else { "" }).collect()
}

/// A stream that reasons, says "Looking." and calls `read`. Its state for the next request holds `SEALED00`.
pub fn reasoned_call(api: Api) -> String {
    let arguments = r#"{"path":"a"}"#;
    match api {
        Api::Chat => {
            let call = json!({ "index": 0, "id": "c1", "function": { "name": "read", "arguments": arguments } });
            sse(&[
                chunk(json!({ "reasoning_content": "SEALED00" }), None),
                chunk(json!({ "content": "Looking.", "tool_calls": [call] }), None),
                chunk(json!({}), Some("tool_calls")),
                json!({ "choices": [], "usage": { "prompt_tokens": 50, "completion_tokens": 900 } }),
            ])
        }
        Api::Responses => {
            let content = json!([{ "type": "output_text", "text": "Looking." }]);
            let output = json!([
                { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED00" },
                { "type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": content },
                { "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read", "arguments": arguments },
            ]);
            let usage = json!({ "input_tokens": 50, "output_tokens": 900 });
            sse(&[
                json!({ "type": "response.output_text.delta", "delta": "Looking." }),
                json!({ "type": "response.completed", "response": { "output": output, "usage": usage } }),
            ])
        }
        Api::Anthropic => {
            let start =
                |at: u8, block: Value| json!({ "type": "content_block_start", "index": at, "content_block": block });
            let delta =
                |index: u8, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            let ending = json!({ "stop_reason": "tool_use" });
            sse(&[
                json!({ "type": "message_start", "message": { "usage": { "input_tokens": 50, "output_tokens": 1 } } }),
                start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
                delta(0, json!({ "type": "thinking_delta", "thinking": "Hm." })),
                delta(0, json!({ "type": "signature_delta", "signature": "SEALED00" })),
                start(1, json!({ "type": "text", "text": "" })),
                delta(1, json!({ "type": "text_delta", "text": "Looking." })),
                start(2, json!({ "type": "tool_use", "id": "c1", "name": "read", "input": {} })),
                delta(2, json!({ "type": "input_json_delta", "partial_json": arguments })),
                json!({ "type": "message_delta", "delta": ending, "usage": { "output_tokens": 900 } }),
                json!({ "type": "message_stop" }),
            ])
        }
        Api::Gemini => {
            let event = |part: Value, reason: Option<&str>, output: u64| {
                let candidate = json!({ "content": { "parts": [part] }, "finishReason": reason });
                let usage = json!({ "promptTokenCount": 50, "candidatesTokenCount": output });
                json!({ "candidates": [candidate], "usageMetadata": usage })
            };
            let call = json!({ "id": "c1", "name": "read", "args": { "path": "a" } });
            sse(&[
                event(json!({ "text": "Looking." }), None, 2),
                event(json!({ "functionCall": call, "thoughtSignature": "SEALED00" }), Some("STOP"), 900),
            ])
        }
        Api::Ollama => {
            let call = json!({ "id": "c1", "function": { "name": "read", "arguments": { "path": "a" } } });
            let first = json!({ "message": { "thinking": "SEALED00", "content": "Looking.", "tool_calls": [call] } });
            let last = json!({ "done": true, "done_reason": "stop", "prompt_eval_count": 50, "eval_count": 900 });
            format!("{first}\n{last}\n")
        }
    }
}

/// A task, the reply of [`reasoned_call`], and its result.
pub fn history_by(api: Api) -> Vec<Message> {
    let reply = completion(&target_for(api), &reasoned_call(api)).reply;
    vec![Message::user("Read a."), Message::Assistant(reply), result("c1", "one line")]
}
