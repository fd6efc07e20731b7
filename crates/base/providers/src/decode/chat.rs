//! Replies in OpenAI's Chat Completions format. A finish reason closes one, and so does `[DONE]`.

use std::mem;

use serde_json::{Value, json};
use xr_protocol::{Finish, ToolCall};

use super::draft::{Draft, append, arguments_of, is_truncation, pick};
use super::{Reader, items_of, text_of, usage};
use crate::local::repair;
use crate::{Failure, Replay};

pub(super) struct Chat {
    replay: Replay,
    /// The server's index for each of the draft's calls.
    call_indexes: Vec<Option<u64>>,
    reasoning: String,
    reasoning_field: &'static str,
    reasoning_details: Vec<Value>,
    /// The latest event's usage, while it may still be a running total.
    latest_report: Option<Value>,
}

impl Chat {
    pub(super) fn new(replay: Replay) -> Self {
        Self {
            replay,
            call_indexes: Vec::new(),
            reasoning: String::new(),
            reasoning_field: "reasoning_content",
            reasoning_details: Vec::new(),
            latest_report: None,
        }
    }

    fn read_message(&mut self, message: &Value, is_whole: bool, draft: &mut Draft) {
        // A server that sends both fields sends the same text in each.
        let fields = ["reasoning_content", "reasoning"];
        if let Some(field) = fields.into_iter().find(|&field| !text_of(&message[field]).is_empty()) {
            self.reasoning_field = field;
            self.reasoning.push_str(text_of(&message[field]));
            draft.push_reasoning(text_of(&message[field]));
        }
        for detail in items_of(&message["reasoning_details"]) {
            draft.hides_reasoning = true;
            self.read_detail(detail, is_whole);
        }
        draft.push_text(text_of(&message["content"]));
        // Mistral's reasoning models send a list of parts.
        for part in items_of(&message["content"]) {
            draft.push_text(text_of(&part["text"]));
            for thought in items_of(&part["thinking"]) {
                draft.push_reasoning(text_of(&thought["text"]));
            }
        }
        draft.push_text(text_of(&message["refusal"]));
        for call in items_of(&message["tool_calls"]) {
            self.read_call(call, is_whole, draft);
        }
    }

    /// OpenRouter streams a block of reasoning in fragments, with its signature last, and wants it back whole.
    fn read_detail(&mut self, detail: &Value, is_whole: bool) {
        let is_fragment_of = |last: &Value| {
            !is_whole
                && detail.get("data").is_none()
                && last["type"] == detail["type"]
                && last["index"] == detail["index"]
                && text_of(&last["signature"]).is_empty()
        };
        match self.reasoning_details.last_mut() {
            Some(last) if is_fragment_of(last) => {
                for name in ["text", "summary", "signature"] {
                    if let Some(fragment) = detail[name].as_str() {
                        append(last, name, fragment);
                    }
                }
            }
            _ => self.reasoning_details.push(detail.clone()),
        }
    }

    fn read_call(&mut self, fragment: &Value, is_whole: bool, draft: &mut Draft) {
        let function = &fragment["function"];
        let arguments = arguments_of(&function["arguments"]);
        let continued = if is_whole { None } else { self.continued_call(fragment, &arguments, &draft.calls) };
        let Some(position) = continued else {
            self.call_indexes.push(fragment["index"].as_u64());
            let extra = pick(fragment, &["extra_content"]);
            draft.hides_reasoning |= !extra.is_empty();
            draft.push_call(&fragment["id"], &function["name"], arguments, extra);
            return;
        };
        let call = &mut draft.calls[position];
        call.arguments.push_str(&arguments);
        if call.name.is_empty() {
            call.name = text_of(&function["name"]).to_owned();
        }
    }

    /// Servers leave out the index, give every call index 0, leave out ids, or repeat the id and name throughout.
    fn continued_call(&self, fragment: &Value, arguments: &str, calls: &[ToolCall]) -> Option<usize> {
        let (id, index) = (text_of(&fragment["id"]), fragment["index"].as_u64());
        let name = text_of(&fragment["function"]["name"]);
        let at_index = || (0..calls.len()).rev().filter(|&at| index.is_none() || self.call_indexes[at] == index);
        let position = at_index().find(|&at| !id.is_empty() && calls[at].id == id).or_else(|| at_index().next())?;
        let call = &calls[position];
        let starts_another = !name.is_empty()
            && !call.name.is_empty()
            && (name != call.name
                || (!id.is_empty() && id != call.id)
                || (arguments.starts_with('{') && call.arguments.ends_with('}') && repair::is_object(&call.arguments)));
        (!starts_another).then_some(position)
    }

    fn settle_usage(&mut self, draft: &mut Draft) {
        if let Some(report) = self.latest_report.take() {
            draft.usage = usage::openai(&report).or(draft.usage);
            draft.stated_cost = usage::stated_cost(&report).or(draft.stated_cost);
        }
    }
}

impl Reader for Chat {
    fn read(&mut self, event: &Value, is_bare: bool, draft: &mut Draft) -> Result<(), Failure> {
        let choice = &event["choices"][0];
        // Perplexity sends both `message` and `delta`, streaming or not.
        let is_whole = choice["message"].is_object() && (is_bare || !choice["delta"].is_object());
        self.read_message(if is_whole { &choice["message"] } else { &choice["delta"] }, is_whole, draft);

        // OpenRouter says `tool_calls` for a call that the limit cut short. Only the backend's own word shows it.
        let backend_reason = text_of(&choice["native_finish_reason"]);
        let reason = if is_truncation(backend_reason) { backend_reason } else { text_of(&choice["finish_reason"]) };
        let ends = !reason.is_empty() || (is_whole && is_bare);

        let reports = [&event["usage"], &event["x_groq"]["usage"], &choice["usage"]];
        self.latest_report = reports.into_iter().find(|report| report.is_object()).cloned();
        if ends || draft.finish.is_some() || event["error"].is_object() {
            self.settle_usage(draft);
        }
        draft.is_closed = is_whole && is_bare;
        if ends { draft.end(reason) } else { Ok(()) }
    }

    fn done(&mut self, draft: &mut Draft) {
        if draft.finish.is_none() && draft.has_output {
            self.settle_usage(draft);
            // With no reason given, arguments that are not whole can only have been cut.
            let is_whole = draft.calls.iter().all(|call| repair::is_object(&call.arguments));
            draft.finish = is_whole.then_some(Finish::Complete);
        }
    }

    fn take_reasoning(&mut self) -> Option<Value> {
        if !self.reasoning_details.is_empty() {
            return Some(json!({ "reasoning_details": self.reasoning_details }));
        }
        let (field, text) = (self.reasoning_field, mem::take(&mut self.reasoning));
        (self.replay != Replay::Never && !text.is_empty()).then(|| json!({ field: text }))
    }
}
