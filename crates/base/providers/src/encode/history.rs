//! Makes any history valid for the target, whoever wrote it, without ever changing a turn already given out.

use std::collections::HashSet;
use std::mem;

use serde_json::json;
use xr_protocol::{Image, Message, Reply, ToolResult, UserMessage};

use super::turn::{Answer, Call, Part, Turn};
use crate::local::{constrained, repair};
use crate::native::{self, Piece};
use crate::{Api, Target, ToolMode};

const NUDGE: &str = "Continue.";
const ACKNOWLEDGEMENT: &str = "Understood.";
const MISSING_RESULT: &str = "No result was recorded for this call.";
const EMPTY_RESULT: &str = "(no output)";
const UNSEEN_IMAGE: &str = "\n[An image is left out here, because this model cannot see images.]";
const RESULT_IMAGES: &str = "These images are part of the tool results above.";

#[derive(Clone, Debug)]
pub(super) struct History {
    used_ids: HashSet<String>,
    order: TurnOrder,
}

/// Pairs calls with results, and fills the gaps between roles that may not follow each other.
#[derive(Clone, Debug)]
struct TurnOrder {
    is_strict: bool,
    tools_as_text: bool,
    answers_as_json: bool,
    results_take_images: bool,
    awaits_reply: bool,
    open_calls: Vec<OpenCall>,
    ready: Vec<Turn>,
}

#[derive(Clone, Debug)]
struct OpenCall {
    recorded_id: String,
    is_answered: bool,
    answer: Answer,
}

impl History {
    pub(super) fn new(target: &Target, answers_as_json: bool) -> Self {
        let tools_as_text = target.tool_mode == ToolMode::Constrained;
        let order = TurnOrder {
            is_strict: target.dialect.strict_history || target.profile.strict_history,
            tools_as_text,
            answers_as_json,
            results_take_images: tools_as_text || matches!(target.api, Api::Anthropic | Api::Responses),
            awaits_reply: false,
            open_calls: Vec::new(),
            ready: Vec::new(),
        };
        Self { used_ids: HashSet::new(), order }
    }

    /// The turns that `message` settles. Results wait until every call of their reply has one.
    pub(super) fn push(&mut self, target: &Target, message: &Message) -> Vec<Turn> {
        match message {
            Message::User(user) => self.order.user(as_seen(target, &user.text, &user.images)),
            Message::Assistant(reply) => self.assistant(target, reply),
            Message::Tool(result) => self.order.result(result, as_seen(target, &result.text, &result.images)),
        }
        mem::take(&mut self.order.ready)
    }

    /// The turns that must follow before a model can reply.
    pub(super) fn ending(&self) -> Vec<Turn> {
        let mut order = self.order.clone();
        order.close_calls();
        if !order.awaits_reply {
            order.emit(Turn::user(NUDGE));
        }
        order.ready
    }

    fn assistant(&mut self, target: &Target, reply: &Reply) {
        self.order.close_calls();
        if reply.text.trim().is_empty() && reply.calls.is_empty() {
            return;
        }
        let own = reply.native.as_ref().and_then(|state| {
            let parts = parts_of(reply, native::open(target, state)?)?;
            Some((parts, state.reasoning_tokens))
        });
        let is_own = own.is_some();
        let (mut parts, reasoning_tokens) =
            own.unwrap_or_else(|| (parts_of(reply, native::plain_pieces(reply)).unwrap_or_default(), 0));
        for part in &mut parts {
            if let Part::Call(call) = part {
                let recorded_id = mem::take(&mut call.id);
                call.id = self.wire_id(&recorded_id, is_own);
                self.order.open_calls.push(OpenCall::new(recorded_id, call));
            }
        }
        self.order.emit(Turn::Assistant { parts, reasoning_tokens });
    }

    fn wire_id(&mut self, id: &str, is_own: bool) -> String {
        let is_accepted = if self.order.is_strict {
            id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric())
        } else {
            is_own || native::is_portable_id(id)
        };
        let mut serial = self.used_ids.len();
        let mut wire_id = if is_accepted { id.to_owned() } else { String::new() };
        while wire_id.is_empty() || !self.used_ids.insert(wire_id.clone()) {
            wire_id = format!("xr{serial:07}");
            serial += 1;
        }
        wire_id
    }
}

impl OpenCall {
    fn new(recorded_id: String, call: &Call) -> Self {
        let result = ToolResult {
            call_id: call.id.clone(),
            name: call.name.clone(),
            text: MISSING_RESULT.to_owned(),
            failed: true,
            images: Vec::new(),
        };
        Self { recorded_id, is_answered: false, answer: Answer { result, native_id: call.extra.get("id").cloned() } }
    }
}

impl TurnOrder {
    fn user(&mut self, message: UserMessage) {
        self.close_calls();
        if !message.text.trim().is_empty() || !message.images.is_empty() {
            self.emit(Turn::User(message));
        }
    }

    fn result(&mut self, result: &ToolResult, content: UserMessage) {
        let UserMessage { text, images } = content;
        let text = if text.trim().is_empty() { EMPTY_RESULT.to_owned() } else { text };
        let open = self.open_calls.iter_mut().find(|open| !open.is_answered && open.recorded_id == result.call_id);
        let Some(open) = open else {
            // Every provider refuses a result that has no call.
            self.user(UserMessage { text: constrained::result_as_text(&result.name, &text), images });
            return;
        };
        open.is_answered = true;
        open.answer.result.text = text;
        open.answer.result.images = images;
        open.answer.result.failed = result.failed;
        if self.open_calls.iter().all(|open| open.is_answered) {
            self.close_calls();
        }
    }

    fn close_calls(&mut self) {
        if self.open_calls.is_empty() {
            return;
        }
        let mut answers: Vec<Answer> = mem::take(&mut self.open_calls).into_iter().map(|open| open.answer).collect();
        let mut images = Vec::new();
        if !self.results_take_images {
            for answer in &mut answers {
                images.append(&mut answer.result.images);
            }
        }
        self.emit(Turn::Results(answers));
        if !images.is_empty() {
            self.emit(Turn::User(UserMessage { text: RESULT_IMAGES.to_owned(), images }));
        }
    }

    fn emit(&mut self, turn: Turn) {
        let turn = if self.tools_as_text { constrained::turn_as_text(turn, self.answers_as_json) } else { turn };
        match turn {
            Turn::Assistant { .. } if !self.awaits_reply => self.emit(Turn::user(NUDGE)),
            Turn::User(_) if self.awaits_reply && self.is_strict => {
                self.emit(Turn::assistant(ACKNOWLEDGEMENT.to_owned()))
            }
            _ => {}
        }
        self.awaits_reply = !matches!(turn, Turn::Assistant { .. });
        self.ready.push(turn);
    }
}

fn as_seen(target: &Target, text: &str, images: &[Image]) -> UserMessage {
    if target.vision {
        UserMessage { text: text.to_owned(), images: images.to_vec() }
    } else {
        UserMessage { text: format!("{text}{}", UNSEEN_IMAGE.repeat(images.len())), images: Vec::new() }
    }
}

/// `None` when the pieces do not add up to the reply, as after an edit.
fn parts_of(reply: &Reply, pieces: Vec<Piece>) -> Option<Vec<Part>> {
    let mut unplaced = reply.text.as_str();
    let mut calls = reply.calls.iter();
    let mut parts = Vec::new();
    for piece in pieces {
        parts.push(match piece {
            Piece::Opaque(state) => Part::Opaque(state),
            Piece::Text { len, extra } => {
                let (text, rest) = unplaced.split_at_checked(len)?;
                unplaced = rest;
                Part::Text { text: text.to_owned(), extra }
            }
            Piece::Call { extra } => {
                let call = calls.next()?;
                let (name, arguments) = (valid_name(&call.name), valid_arguments(&call.arguments));
                Part::Call(Call { id: call.id.clone(), name, arguments, extra })
            }
        });
    }
    (unplaced.is_empty() && calls.next().is_none()).then_some(parts)
}

fn valid_name(name: &str) -> String {
    let name = if name.is_empty() { "unnamed" } else { name };
    name.chars().take(64).map(|c| if native::is_name_character(c) { c } else { '_' }).collect()
}

/// Servers parse the arguments of earlier calls, and refuse the whole request over one that is malformed.
fn valid_arguments(arguments: &str) -> String {
    if repair::is_object(arguments) { arguments.to_owned() } else { json!({ "invalid_json": arguments }).to_string() }
}
