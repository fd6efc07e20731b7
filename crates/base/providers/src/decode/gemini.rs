//! Replies in Gemini's format. A finish reason closes one, and so does the refusal of the prompt.

use serde_json::Value;

use super::draft::{Draft, arguments_of, pick};
use super::{Reader, items_of, text_of, usage};
use crate::Failure;
use crate::native::Piece;

pub(super) struct Gemini;

impl Reader for Gemini {
    fn read(&mut self, event: &Value, _: bool, draft: &mut Draft) -> Result<(), Failure> {
        let candidate = &event["candidates"][0];
        for part in items_of(&candidate["content"]["parts"]) {
            read_part(part, draft);
        }
        let reasons = [&candidate["finishReason"], &event["promptFeedback"]["blockReason"]];
        let reason =
            reasons.into_iter().map(text_of).find(|reason| !reason.is_empty() && !reason.ends_with("UNSPECIFIED"));
        if reason.is_some() || draft.finish.is_some() {
            draft.usage = usage::gemini(&event["usageMetadata"]).or(draft.usage);
        }
        reason.map_or(Ok(()), |reason| draft.end(reason))
    }
}

/// A signature must go back on the part that it came with, so a signed part is never joined to another.
fn read_part(part: &Value, draft: &mut Draft) {
    let text = text_of(&part["text"]);
    let mut extra = pick(part, &["thoughtSignature"]);
    let is_signed = !extra.is_empty();
    draft.hides_reasoning |= is_signed;
    if let Some(call) = part.get("functionCall").filter(|call| call.is_object()) {
        extra.extend(pick(call, &["id"]));
        draft.push_call(&call["id"], &call["name"], arguments_of(&call["args"]), extra);
    } else if part["thought"].as_bool() == Some(true) {
        draft.push_reasoning(text);
        if is_signed {
            draft.push_opaque(part.clone());
        }
    } else if is_signed {
        draft.has_output = true;
        draft.text.push_str(text);
        draft.pieces.push(Piece::Text { len: text.len(), extra });
    } else {
        draft.push_text(text);
    }
}
