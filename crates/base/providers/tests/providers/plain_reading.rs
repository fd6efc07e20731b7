//! What a recorded reply says, read in the simplest way and with none of the crate's code.

use serde_json::{Value, json};
use xr_protocol::{Usage, Usd};
use xr_providers::Api;

#[derive(Debug, Default)]
pub struct Reading {
    pub text: String,
    /// The id, name and arguments of each call.
    pub calls: Vec<[String; 3]>,
    pub reasons: Vec<String>,
    pub usage: Usage,
    pub cost: Option<Usd>,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub fn read(api: Api, content_type: &str, body: &str) -> Reading {
    let is_stream = content_type.contains("event-stream");
    let lines: Vec<&str> = if is_stream {
        body.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]").collect()
    } else if content_type.contains("ndjson") {
        body.lines().collect()
    } else {
        vec![body]
    };
    let mut reading = Reading::default();
    for line in lines {
        let event: Value = serde_json::from_str(line).expect("an event that is JSON");
        match api {
            Api::Chat => reading.chat(&event, if is_stream { "delta" } else { "message" }),
            Api::Responses => reading.responses(if is_stream { &event["response"] } else { &event }),
            Api::Anthropic => reading.anthropic(&event),
            Api::Gemini => reading.gemini(&event),
            Api::Ollama => reading.ollama(&event),
        }
    }
    reading.reasons.retain(|reason| !reason.is_empty());
    reading
}

impl Reading {
    fn add_arguments(&mut self, fragment: &Value) {
        if let Some(call) = self.calls.last_mut() {
            call[2].push_str(&text(fragment));
        }
    }

    fn openai_usage(&mut self, usage: &Value, input: &str, output: &str) {
        if usage.is_object() {
            let cache = &usage[format!("{input}_details")];
            self.usage = Usage {
                input: count(&usage[input]),
                cache_read: count(&cache["cached_tokens"]),
                cache_write: count(&cache["cache_write_tokens"]),
                cache_write_long: 0,
                output: count(&usage[output]),
                reasoning: count(&usage[format!("{output}_details")]["reasoning_tokens"]),
            };
            let dollars = usage["cost"].as_f64().or(usage["cost"]["total_cost"].as_f64());
            self.cost =
                usage["cost_in_usd_ticks"].as_u64().map(Usd::from_units).or(dollars.and_then(Usd::from_dollars));
        }
    }

    fn chat(&mut self, event: &Value, field: &str) {
        let choice = &event["choices"][0];
        self.text.extend([text(&choice[field]["content"]), text(&choice[field]["refusal"])]);
        for call in list(&choice[field]["tool_calls"]) {
            if !text(&call["id"]).is_empty() {
                self.calls.push([text(&call["id"]), text(&call["function"]["name"]), String::new()]);
            }
            self.add_arguments(&call["function"]["arguments"]);
        }
        self.reasons.extend([text(&choice["finish_reason"]), text(&choice["native_finish_reason"])]);
        self.openai_usage(&event["usage"], "prompt_tokens", "completion_tokens");
    }

    fn responses(&mut self, response: &Value) {
        if !response["usage"].is_object() {
            return;
        }
        for item in list(&response["output"]) {
            if item["type"] == "function_call" {
                self.calls.push([text(&item["call_id"]), text(&item["name"]), text(&item["arguments"])]);
            } else if item["type"] == "message" {
                self.text.extend(
                    list(&item["content"]).iter().flat_map(|part| [text(&part["text"]), text(&part["refusal"])]),
                );
            }
        }
        self.reasons.push(text(&response["incomplete_details"]["reason"]));
        self.openai_usage(&response["usage"], "input_tokens", "output_tokens");
    }

    fn anthropic(&mut self, event: &Value) {
        for block in list(&event["content"]).iter().chain([&event["content_block"], &event["delta"]]) {
            self.text.push_str(&text(&block["text"]));
            if block["type"] == "tool_use" {
                let input = if block["input"] == json!({}) { String::new() } else { block["input"].to_string() };
                self.calls.push([text(&block["id"]), text(&block["name"]), input]);
            }
            self.add_arguments(&block["partial_json"]);
        }
        self.reasons.extend([text(&event["stop_reason"]), text(&event["delta"]["stop_reason"])]);
        for usage in [&event["message"]["usage"], &event["usage"]].into_iter().filter(|usage| usage.is_object()) {
            let (cache_read, cache_write) =
                (count(&usage["cache_read_input_tokens"]), count(&usage["cache_creation_input_tokens"]));
            self.usage = Usage {
                input: count(&usage["input_tokens"]) + cache_read + cache_write,
                cache_read,
                cache_write,
                cache_write_long: self
                    .usage
                    .cache_write_long
                    .max(count(&usage["cache_creation"]["ephemeral_1h_input_tokens"])),
                output: count(&usage["output_tokens"]),
                reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
            };
        }
    }

    fn gemini(&mut self, event: &Value) {
        for part in list(&event["candidates"][0]["content"]["parts"]) {
            if let Some(call) = part.get("functionCall") {
                self.calls.push([text(&call["id"]), text(&call["name"]), call["args"].to_string()]);
            } else if part.get("thought").is_none() {
                self.text.push_str(&text(&part["text"]));
            }
        }
        self.reasons.push(text(&event["candidates"][0]["finishReason"]));
        let usage = &event["usageMetadata"];
        self.usage = Usage {
            input: count(&usage["promptTokenCount"]),
            cache_read: count(&usage["cachedContentTokenCount"]),
            output: count(&usage["candidatesTokenCount"]) + count(&usage["thoughtsTokenCount"]),
            reasoning: count(&usage["thoughtsTokenCount"]),
            ..Usage::default()
        };
    }

    fn ollama(&mut self, event: &Value) {
        self.text.push_str(&text(&event["message"]["content"]));
        for call in list(&event["message"]["tool_calls"]) {
            let function = &call["function"];
            self.calls.push([text(&call["id"]), text(&function["name"]), function["arguments"].to_string()]);
        }
        self.reasons.push(text(&event["done_reason"]));
        self.usage.input = count(&event["prompt_eval_count"]);
        self.usage.output = count(&event["eval_count"]);
    }
}
