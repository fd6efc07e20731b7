//! Turns the bytes of a response with status 200 into a reply, however they are split.

mod anthropic;
mod chat;
mod draft;
mod frames;
mod gemini;
mod ollama;
mod responses;
mod usage;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::mem;

use serde_json::Value;
use xr_protocol::{Completion, Delta, Finish, Reply, ToolCall, ToolSpec, Usage, Usd};

use self::draft::Draft;
pub use self::frames::MAX_EVENT_BYTES;
use self::frames::{Frame, Frames};
use crate::local::printed::{self, Watch};
use crate::local::{constrained, repair};
use crate::native::{self, Piece};
use crate::{Api, Failure, FailureKind, Target, ToolMode};

/// The most bytes in a response's body. A stream spends a few hundred on each token.
pub const MAX_REPLY_BYTES: usize = 128 << 20;
const MAX_CALLS: usize = 1_024;

/// Reads one format's events into a draft.
trait Reader: Send + Sync {
    /// `is_bare` tells a JSON body or line from the data of a server-sent event.
    fn read(&mut self, event: &Value, is_bare: bool, draft: &mut Draft) -> Result<(), Failure>;

    /// The stream said `[DONE]`.
    fn done(&mut self, _draft: &mut Draft) {}

    /// The reasoning to send back, in the formats that keep it beside the text rather than in order with it.
    fn take_reasoning(&mut self) -> Option<Value> {
        None
    }
}

/// What the reply's text may turn out to be.
enum TextRole {
    Prose,
    MayEndInCalls(Watch),
    Constrained,
}

/// Reads server-sent events, lines of JSON, or one JSON body from a server that does not stream.
pub struct Decoder {
    target: Target,
    tools: Vec<ToolSpec>,
    content_type: String,
    frames: Frames,
    reader: Box<dyn Reader>,
    draft: Draft,
    text_role: TextRole,
    /// How much of the draft's text the deltas have accounted for.
    shown: usize,
    received: usize,
    has_events: bool,
    failure: Option<Failure>,
}

impl Decoder {
    /// `tools` are the prompt's. Only they can be called by a call that was printed as text.
    pub fn new(target: &Target, tools: &[ToolSpec], content_type: &str) -> Self {
        let text_role = match target.tool_mode {
            _ if tools.is_empty() => TextRole::Prose,
            ToolMode::Constrained => TextRole::Constrained,
            ToolMode::Native if target.profile.prints_calls => TextRole::MayEndInCalls(Watch::default()),
            ToolMode::Native => TextRole::Prose,
        };
        let reader: Box<dyn Reader> = match target.api {
            Api::Chat => Box::new(chat::Chat::new(target.dialect.replay)),
            Api::Responses => Box::new(responses::Responses::default()),
            Api::Anthropic => Box::new(anthropic::Anthropic::default()),
            Api::Gemini => Box::new(gemini::Gemini),
            Api::Ollama => Box::new(ollama::Ollama::default()),
        };
        Self {
            target: target.clone(),
            tools: if matches!(text_role, TextRole::Prose) { Vec::new() } else { tools.to_vec() },
            content_type: content_type.to_owned(),
            frames: Frames::default(),
            reader,
            draft: Draft::default(),
            text_role,
            shown: 0,
            received: 0,
            has_events: false,
            failure: None,
        }
    }

    /// Appends what can be shown so far to `deltas`. Text that may be a call is held back until the reply ends. After
    /// a failure, every later call gives the same one.
    pub fn feed(&mut self, bytes: &[u8], deltas: &mut Vec<Delta>) -> Result<(), Failure> {
        if self.failure.is_none() {
            self.failure = self.read_bytes(bytes, deltas).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Whether the last event of the stream has arrived, so that there is no need to wait for the connection's end.
    pub fn is_closed(&self) -> bool {
        self.draft.is_closed
    }

    /// The final usage if it has arrived, even when the stream then failed. A count of zero for something that was
    /// plainly there is a server's filler, and is not usage.
    pub fn usage(&self) -> Option<Usage> {
        self.draft.usage.filter(|usage| usage.input > 0 && (usage.output > 0 || !self.draft.has_output))
    }

    /// What the provider says that it charged, even when the stream then failed.
    pub fn stated_cost(&self) -> Option<Usd> {
        self.draft.stated_cost.filter(|_| self.target.dialect.states_cost)
    }

    /// Whether the provider ran the request in a dearer region. See [`crate::Price::with_surcharge`].
    pub fn is_surcharged(&self) -> bool {
        self.draft.is_surcharged
    }

    /// The cloud that Ollama passed the request on to. Such a reply is neither local nor free.
    pub fn remote_host(&self) -> Option<&str> {
        self.draft.remote_host.as_deref()
    }

    /// Call it once, when the body has ended.
    pub fn finish(&mut self) -> Result<Completion, Failure> {
        self.feed(&[], &mut Vec::new())?;
        // The last event may lack its blank line. If it lacks more than that, the stream was cut.
        if let Err(failure) = self.feed(b"\n\n", &mut Vec::new())
            && failure.kind != FailureKind::Malformed
        {
            return Err(failure);
        }
        let finish = self.draft.finish.clone().ok_or_else(|| self.unfinished())?;
        let mut pieces = mem::take(&mut self.draft.pieces);
        let mut reply = match self.interpreted() {
            Some(reply) => {
                pieces.retain(Piece::is_opaque);
                pieces.extend(native::plain_pieces(&reply));
                reply
            }
            None => {
                Reply { text: mem::take(&mut self.draft.text), calls: mem::take(&mut self.draft.calls), native: None }
            }
        };
        // Reasoning that was cut short has no signature, and would be refused if it went back.
        if finish == Finish::Complete {
            tidy(&mut reply.calls);
            pieces.extend(self.reader.take_reasoning().map(Piece::Opaque));
            // An unusual id is worth a mark of origin: its author gets it back unchanged.
            if pieces.iter().any(Piece::holds_state) || reply.calls.iter().any(|call| !native::is_portable_id(&call.id))
            {
                reply.native = Some(native::seal(&self.target, &pieces, self.hidden_reasoning_tokens()));
            }
        } else {
            reply.calls.clear();
        }
        Ok(Completion { reply, finish, usage: self.usage(), stated_cost: self.stated_cost() })
    }

    fn read_bytes(&mut self, mut bytes: &[u8], deltas: &mut Vec<Delta>) -> Result<(), Failure> {
        self.received = self.received.saturating_add(bytes.len());
        while !self.draft.is_closed {
            if self.received > MAX_REPLY_BYTES {
                return Err(malformed(&format!("the reply is longer than {} MiB", MAX_REPLY_BYTES >> 20)));
            }
            let Some(frame) = self.frames.take_frame(&mut bytes)? else { break };
            self.read_frame(&frame)?;
            self.show(deltas);
        }
        Ok(())
    }

    fn read_frame(&mut self, frame: &Frame) -> Result<(), Failure> {
        let text = String::from_utf8_lossy(&frame.data);
        if text.trim() == "[DONE]" {
            self.reader.done(&mut self.draft);
            self.draft.is_closed = true;
            return Ok(());
        }
        let event: Value = serde_json::from_str(&text)
            .map_err(|cause| malformed(&format!("an event is not JSON ({cause}): {text}")))?;
        self.has_events = true;
        // An event that reports an error may report usage too.
        let outcome = self.reader.read(&event, frame.is_bare, &mut self.draft);
        if let Some(failure) = Failure::in_event(&event) {
            return Err(failure);
        }
        if self.draft.calls.len() > MAX_CALLS {
            return Err(malformed(&format!("the reply has more than {MAX_CALLS} tool calls")));
        }
        outcome
    }

    fn show(&mut self, deltas: &mut Vec<Delta>) {
        if !self.draft.unshown_reasoning.is_empty() {
            deltas.push(Delta::Reasoning(mem::take(&mut self.draft.unshown_reasoning)));
        }
        let text = self.draft.text.as_str();
        let has_ended = self.draft.finish.is_some();
        let end = match &mut self.text_role {
            TextRole::MayEndInCalls(watch) if !has_ended => watch.prose_len(text),
            TextRole::Constrained if !has_ended => 0,
            _ => text.len(),
        };
        if end <= self.shown {
            return;
        }
        // The text is interpreted once, however many events follow the end.
        let reply = if has_ended && !self.draft.was_shown_to_end { self.interpreted() } else { None };
        let fresh = match &reply {
            Some(reply) => reply.text.get(self.shown..),
            None => text.get(self.shown..end),
        };
        deltas.extend(fresh.filter(|fresh| !fresh.is_empty()).map(|fresh| Delta::Text(fresh.to_owned())));
        self.shown = end;
        self.draft.was_shown_to_end = has_ended;
    }

    /// The reply that the text stands for, where that is not the text itself.
    fn interpreted(&self) -> Option<Reply> {
        let is_complete = self.draft.finish == Some(Finish::Complete);
        match self.text_role {
            _ if !self.draft.calls.is_empty() => None,
            TextRole::Constrained => constrained::read(&self.draft.text, &self.tools, is_complete),
            TextRole::MayEndInCalls(_) if is_complete => printed::recover(&self.draft.text, &self.tools),
            TextRole::MayEndInCalls(_) | TextRole::Prose => None,
        }
    }

    /// All of the output, where the provider does not say how much of it was reasoning.
    fn hidden_reasoning_tokens(&self) -> u64 {
        let usage = self.usage().filter(|_| self.draft.hides_reasoning).unwrap_or_default();
        if usage.reasoning > 0 { usage.reasoning } else { usage.output }
    }

    fn unfinished(&self) -> Failure {
        let is_stream = self.content_type.contains("event-stream") || self.content_type.contains("ndjson");
        let is_other_json = self.has_events && !self.draft.has_output;
        let is_other_text = !self.has_events && !self.content_type.is_empty() && !self.content_type.contains("json");
        if !is_stream && (is_other_json || is_other_text) {
            let (kind, api) = (&self.content_type, self.target.api);
            malformed(&format!("the server sent {kind} that is not a {api:?} reply; check its base URL and its api"))
        } else {
            Failure::new(FailureKind::Cut, "the reply ended before its closing event")
        }
    }
}

fn malformed(message: &str) -> Failure {
    Failure::new(FailureKind::Malformed, message)
}

/// Gives each call an id of its own, and arguments that parse where that takes no guessing.
fn tidy(calls: &mut [ToolCall]) {
    let mut ids = HashSet::new();
    for call in calls {
        while call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id = format!("call_{:016x}", RandomState::new().hash_one(ids.len()));
        }
        call.arguments = repair::arguments(mem::take(&mut call.arguments));
    }
}

/// The text of a field that may be missing or null.
fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list that may be missing or null.
fn items_of(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
