//! Replies in OpenAI's Responses format. Deltas are for showing; the finished items make the reply.

use std::mem;

use serde_json::Value;

use super::draft::{Draft, arguments_of, pick};
use super::{Reader, items_of, text_of, usage};
use crate::Failure;
use crate::native::Piece;

#[derive(Default)]
pub(super) struct Responses {
    finished_items: Vec<Value>,
    has_shown_reasoning: bool,
}

impl Reader for Responses {
    fn read(&mut self, event: &Value, is_bare: bool, draft: &mut Draft) -> Result<(), Failure> {
        match text_of(&event["type"]) {
            "response.output_text.delta" | "response.refusal.delta" => draft.push_text(text_of(&event["delta"])),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                self.has_shown_reasoning = true;
                draft.push_reasoning(text_of(&event["delta"]));
            }
            "response.output_item.done" => self.finished_items.push(event["item"].clone()),
            "response.completed" => return self.close(&event["response"], "completed", draft),
            "response.incomplete" => return self.close(&event["response"], "incomplete", draft),
            "response.failed" => return self.close(&event["response"], "failed", draft),
            "" if is_bare && event["output"].is_array() => return self.close(event, "completed", draft),
            _ => {}
        }
        Ok(())
    }
}

impl Responses {
    fn close(&mut self, response: &Value, implied_status: &str, draft: &mut Draft) -> Result<(), Failure> {
        draft.is_closed = true;
        draft.usage = usage::openai(&response["usage"]);
        draft.stated_cost = usage::stated_cost(&response["usage"]);

        // Some servers leave the items out of the closing event, and some send them only there.
        let streamed = mem::take(&mut self.finished_items);
        let listed = items_of(&response["output"]);
        let items = if streamed.len() >= listed.len() { streamed.as_slice() } else { listed };
        self.read_items(items, draft);

        let has_cut_call = items.iter().any(|item| item["type"] == "function_call" && item["status"] == "incomplete");
        let reason = response["incomplete_details"]["reason"].as_str().filter(|reason| !reason.is_empty());
        let status = response["status"].as_str().unwrap_or(implied_status);
        draft.end(reason.unwrap_or(if has_cut_call && status != "failed" { "length" } else { status }))
    }

    fn read_items(&self, items: &[Value], draft: &mut Draft) {
        let text: String = items.iter().filter(|item| item["type"] == "message").map(message_text).collect();
        if let Some(unstreamed) = text.strip_prefix(draft.text.as_str()) {
            draft.push_text(unstreamed);
        }
        // An item's id ties it to the reasoning before it, so both go back or neither does.
        let kept: &[&str] = if items.iter().any(is_replayable_reasoning) { &["id", "phase"] } else { &["phase"] };
        draft.pieces.clear();
        for item in items {
            match text_of(&item["type"]) {
                "message" => draft.pieces.push(Piece::Text { len: message_text(item).len(), extra: pick(item, kept) }),
                "function_call" => {
                    draft.push_call(
                        &item["call_id"],
                        &item["name"],
                        arguments_of(&item["arguments"]),
                        pick(item, kept),
                    );
                }
                "reasoning" => self.read_reasoning(item, draft),
                _ => {}
            }
        }
    }

    fn read_reasoning(&self, item: &Value, draft: &mut Draft) {
        if !self.has_shown_reasoning {
            for part in items_of(&item["summary"]).iter().chain(items_of(&item["content"])) {
                draft.push_reasoning(text_of(&part["text"]));
            }
        }
        if is_replayable_reasoning(item) {
            draft.push_opaque(item.clone());
        }
    }
}

/// The server stores nothing, so it cannot look up an item that does not carry its own content.
fn is_replayable_reasoning(item: &Value) -> bool {
    let is_sealed = !text_of(&item["encrypted_content"]).is_empty();
    let is_spelled_out = !items_of(&item["content"]).is_empty();
    item["type"] == "reasoning" && (is_sealed || is_spelled_out)
}

fn message_text(message: &Value) -> String {
    items_of(&message["content"]).iter().flat_map(|part| [text_of(&part["text"]), text_of(&part["refusal"])]).collect()
}
