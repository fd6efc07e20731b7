//! Replies in Anthropic's Messages format. `message_stop` closes one.

use std::collections::HashMap;

use serde_json::Value;

use super::draft::{Draft, append, arguments_of};
use super::{Reader, items_of, text_of, usage};
use crate::native::Piece;
use crate::{Failure, Fields};

#[derive(Default)]
pub(super) struct Anthropic {
    blocks: HashMap<Option<u64>, Block>,
    /// The usage so far. Each event gives only some of its fields.
    report: Fields,
    stop_reason: String,
}

/// Where a block's deltas go.
#[derive(Clone, Copy)]
enum Block {
    Call(usize),
    Piece(usize),
}

impl Reader for Anthropic {
    fn read(&mut self, event: &Value, _: bool, draft: &mut Draft) -> Result<(), Failure> {
        match text_of(&event["type"]) {
            "message_start" => self.merge_usage(&event["message"]["usage"]),
            "content_block_start" => {
                if let Some(block) = start_block(&event["content_block"], draft) {
                    self.blocks.insert(event["index"].as_u64(), block);
                }
            }
            "content_block_delta" => {
                extend_block(self.blocks.get(&event["index"].as_u64()).copied(), &event["delta"], draft);
            }
            "message_delta" => self.read_ending(&event["delta"]["stop_reason"], &event["usage"], draft),
            "message_stop" => return self.close(draft),
            "message" => {
                for block in items_of(&event["content"]) {
                    start_block(block, draft);
                }
                self.read_ending(&event["stop_reason"], &event["usage"], draft);
                return self.close(draft);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Anthropic {
    /// Gateways fill in zero for a count that they gave earlier, or will give later.
    fn merge_usage(&mut self, report: &Value) {
        for (name, value) in report.as_object().into_iter().flatten() {
            if !value.is_null() && (value.as_u64() != Some(0) || !self.report.contains_key(name)) {
                self.report.insert(name.clone(), value.clone());
            }
        }
    }

    fn read_ending(&mut self, stop_reason: &Value, report: &Value, draft: &mut Draft) {
        // The output count of `message_start` is a placeholder, and must not outlive a report that lacks one.
        self.report.remove("output_tokens");
        self.merge_usage(report);
        if let Some(reason) = stop_reason.as_str() {
            self.stop_reason = reason.to_owned();
        }
        if !self.stop_reason.is_empty() {
            let report = Value::Object(self.report.clone());
            draft.usage = usage::anthropic(&report).or(draft.usage);
            draft.stated_cost = usage::stated_cost(&report);
            draft.is_surcharged = !matches!(text_of(&report["inference_geo"]), "" | "global" | "not_available");
        }
    }

    fn close(&self, draft: &mut Draft) -> Result<(), Failure> {
        draft.is_closed = true;
        draft.end(&self.stop_reason)
    }
}

fn start_block(block: &Value, draft: &mut Draft) -> Option<Block> {
    match text_of(&block["type"]) {
        "tool_use" => {
            // A stream opens the block with an empty object, which its deltas then spell out again.
            let input = Some(arguments_of(&block["input"])).filter(|input| input != "{}");
            draft.push_call(&block["id"], &block["name"], input.unwrap_or_default(), Fields::new());
            Some(Block::Call(draft.calls.len() - 1))
        }
        "thinking" | "redacted_thinking" => {
            draft.push_reasoning(text_of(&block["thinking"]));
            draft.push_opaque(block.clone());
            Some(Block::Piece(draft.pieces.len() - 1))
        }
        _ => {
            draft.push_text(text_of(&block["text"]));
            None
        }
    }
}

fn extend_block(block: Option<Block>, delta: &Value, draft: &mut Draft) {
    match block {
        None => draft.push_text(text_of(&delta["text"])),
        Some(Block::Call(position)) => draft.calls[position].arguments.push_str(text_of(&delta["partial_json"])),
        Some(Block::Piece(position)) => {
            draft.push_reasoning(text_of(&delta["thinking"]));
            for name in ["thinking", "signature"] {
                if let (Piece::Opaque(thought), Some(fragment)) = (&mut draft.pieces[position], delta[name].as_str()) {
                    append(thought, name, fragment);
                }
            }
        }
    }
}
