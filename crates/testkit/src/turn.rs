//! One scripted reply, in any of the five wire formats.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Request, Response};

#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub text: String,
    /// Each call's name, and its arguments. A string stands for itself, JSON or not.
    pub calls: Vec<(String, Value)>,
    /// All input, the cached part of it, and output. By default the input is a quarter of the request's bytes.
    pub usage: Option<[u64; 3]>,
    /// Chat only, as are `truncated` replies.
    pub withholds_usage: bool,
    pub truncated: bool,
}

impl Turn {
    pub fn say(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().and(name, arguments)
    }

    pub fn bash(command: &str) -> Self {
        Self::call("bash", json!({ "command": command }))
    }

    pub fn and(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push((name.to_owned(), arguments));
        self
    }

    pub fn using(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Some([input, cached, output]), ..self }
    }

    /// A stream with one part for each event.
    pub fn answer(&self, request: &Request) -> Response {
        let usage = self.usage.unwrap_or([request.body.len() as u64 / 4, 0, 20]);
        let call = |(index, (name, arguments)): (usize, &(String, Value))| Call {
            id: format!("call_{}_{index}", request.number),
            name: name.clone(),
            text: arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned),
            value: arguments.clone(),
        };
        let calls: Vec<_> = self.calls.iter().enumerate().map(call).collect();
        let data = |event: Value| format!("data: {event}\n\n");
        let named =
            |event: Value| format!("event: {}\n{}", event["type"].as_str().unwrap_or_default(), data(event.clone()));
        let (content_type, parts): (_, Vec<_>) = match request.path.rsplit(['/', ':']).next().unwrap_or_default() {
            "responses" => ("text/event-stream", self.responses(&calls, usage).into_iter().map(named).collect()),
            "messages" => ("text/event-stream", self.anthropic(&calls, usage).into_iter().map(named).collect()),
            "chat" => ("application/x-ndjson", vec![format!("{}\n", self.ollama(&calls, usage))]),
            "completions" => (
                "text/event-stream",
                self.chat(&calls, usage).into_iter().map(data).chain(["data: [DONE]\n\n".into()]).collect(),
            ),
            _ => ("text/event-stream", vec![data(self.gemini(&calls, usage))]),
        };
        Response {
            parts: parts.into_iter().map(|part| (Duration::ZERO, part)).collect(),
            ..Response::new(200, content_type, "")
        }
    }

    fn chat(&self, calls: &[Call], [input, cached, output]: [u64; 3]) -> Vec<Value> {
        let choice = |delta: Value, finish: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
        let mut events = vec![choice(json!({"role": "assistant", "content": self.text}), None)];
        for (index, Call { id, name, text, .. }) in calls.iter().enumerate() {
            let call =
                json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": text}});
            events.push(choice(json!({ "tool_calls": [call] }), None));
        }
        let finish = if calls.is_empty() { "stop" } else { "tool_calls" };
        events.push(choice(json!({}), Some(if self.truncated { "length" } else { finish })));
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}});
        events.extend((!self.withholds_usage).then(|| json!({"choices": [], "usage": usage})));
        events
    }

    fn responses(&self, calls: &[Call], [input, cached, output]: [u64; 3]) -> Vec<Value> {
        let message =
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": self.text}]});
        let call = |Call { id, name, text, .. }: &Call| json!({"type": "function_call", "call_id": id, "name": name, "arguments": text});
        let items: Vec<_> =
            (!self.text.is_empty()).then_some(message).into_iter().chain(calls.iter().map(call)).collect();
        let done = |(index, item)| json!({"type": "response.output_item.done", "output_index": index, "item": item});
        let usage =
            json!({"input_tokens": input, "output_tokens": output, "input_tokens_details": {"cached_tokens": cached}});
        let end =
            json!({"type": "response.completed", "response": {"status": "completed", "output": items, "usage": usage}});
        items.iter().enumerate().map(done).chain([end]).collect()
    }

    fn anthropic(&self, calls: &[Call], [input, cached, output]: [u64; 3]) -> Vec<Value> {
        let usage = json!({"input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": 1});
        let text = (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": self.text}));
        let call = |Call { id, name, text, .. }: &Call| {
            (
                json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                json!({"type": "input_json_delta", "partial_json": text}),
            )
        };
        let mut events =
            vec![json!({"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}})];
        for (index, (block, delta)) in [text].into_iter().chain(calls.iter().map(call)).enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}}),
        );
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn gemini(&self, calls: &[Call], [input, cached, output]: [u64; 3]) -> Value {
        let calls = calls.iter().map(|Call { name, value, .. }| json!({"functionCall": {"name": name, "args": value}}));
        let parts: Vec<_> = [json!({ "text": self.text })].into_iter().chain(calls).collect();
        let usage =
            json!({"promptTokenCount": input, "cachedContentTokenCount": cached, "candidatesTokenCount": output});
        json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage})
    }

    fn ollama(&self, calls: &[Call], [input, _, output]: [u64; 3]) -> Value {
        let calls: Vec<_> = calls
            .iter()
            .map(|Call { name, value, .. }| json!({"function": {"name": name, "arguments": value}}))
            .collect();
        let message = json!({"role": "assistant", "content": self.text, "tool_calls": calls});
        json!({"message": message, "done": true, "done_reason": "stop", "prompt_eval_count": input, "eval_count": output})
    }
}

struct Call {
    id: String,
    name: String,
    text: String,
    value: Value,
}
