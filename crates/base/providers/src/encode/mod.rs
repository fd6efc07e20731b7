//! Turns a prompt into a request, and says the most that the request can be billed for.

mod anthropic;
mod bound;
mod chat;
mod gemini;
mod history;
mod ollama;
mod openai;
mod responses;
pub(crate) mod turn;

use serde_json::{Value, json};
use xr_protocol::{Message, Prompt, ToolSpec, Usage};

use self::bound::{Report, Size};
use self::history::History;
use self::turn::Turn;
use crate::local::constrained;
use crate::{Api, Fields, Target, ToolMode};

/// OpenAI refuses a smaller limit, and OpenRouter raises it to this.
const MIN_OUTPUT_LIMIT: u64 = 16;
/// Some providers bill a token or two past the limit.
const OUTPUT_SLACK: u64 = 16;
/// Stands in for an unknown window where nothing else ends the output.
const LARGEST_WINDOW: u64 = 2_000_000;

/// A POST, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireRequest {
    /// Starts with a slash, and follows the base URL.
    pub path: String,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Vec<u8>,
}

/// What stays the same through a conversation.
struct Setup<'a> {
    target: &'a Target,
    system: &'a str,
    /// Empty in constrained mode, where `system` describes them.
    tools: &'a [ToolSpec],
    /// What the server should hold the reply to.
    schema: Option<Value>,
}

/// A body is `head`, then the list of items, then `tail`. Only `tail` knows the limit, so the rest never changes.
trait Format {
    fn path(&self, target: &Target) -> String;

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn head(&self, setup: &Setup<'_>) -> Value;

    fn list_name(&self) -> &'static str {
        "messages"
    }

    /// The system prompt, in the formats that make it an item of the list.
    fn first_item(&self, _system: &str) -> Option<Value> {
        None
    }

    fn items(&self, target: &Target, turn: Turn) -> Vec<Value>;

    fn tail(&self, target: &Target, limit: u64) -> Value;
}

fn format_of(api: Api) -> &'static dyn Format {
    match api {
        Api::Chat => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Anthropic => &anthropic::Anthropic,
        Api::Gemini => &gemini::Gemini,
        Api::Ollama => &ollama::Ollama,
    }
}

/// The requests of one conversation with one target.
#[derive(Clone, Debug)]
pub struct Encoder {
    target: Target,
    system: String,
    tools: Vec<ToolSpec>,
    history: History,
    /// How many messages `settled` holds, and copies of the first and last, by which a rewritten history shows.
    count: usize,
    first: Option<Message>,
    last: Option<Message>,
    settled: Encoded,
    /// What a history that cannot be answered as it stands needs at its end. Later messages replace it.
    ending: Encoded,
    report: Option<Report>,
}

/// A stretch of the body, in which a comma follows each item.
#[derive(Clone, Debug, Default)]
struct Encoded {
    json: String,
    size: Size,
}

impl Encoded {
    fn push_item(&mut self, item: &Value) {
        self.json.push_str(&item.to_string());
        self.json.push(',');
    }

    fn push_turns(&mut self, target: &Target, turns: Vec<Turn>) {
        for turn in turns {
            self.size.add_turn(&turn, &target.profile);
            for item in format_of(target.api).items(target, turn) {
                self.push_item(&item);
            }
        }
    }

    fn most_tokens(&self) -> u64 {
        self.size.most_tokens(self.json.len())
    }
}

impl Encoder {
    pub fn new(target: Target) -> Self {
        Self::start(target, "", &[])
    }

    fn start(target: Target, system: &str, tools: &[ToolSpec]) -> Self {
        let format = format_of(target.api);
        let is_constrained = target.tool_mode == ToolMode::Constrained && !tools.is_empty();
        let instructions = if is_constrained { constrained::instructions(system, tools) } else { system.to_owned() };
        let setup = Setup {
            target: &target,
            system: &instructions,
            tools: if is_constrained { &[] } else { tools },
            schema: (is_constrained && target.dialect.schema_output).then(|| constrained::schema(tools)),
        };
        let head = without_nulls(format.head(&setup)).to_string();
        let fields = head.strip_suffix('}').unwrap_or(&head);
        let comma = if fields == "{" { "" } else { "," };
        let json = format!("{fields}{comma}\"{}\":[", format.list_name());
        let mut settled = Encoded { json, size: Size::default() };
        settled.size.add_text(&instructions);
        for tool in setup.tools {
            settled.size.add_text(&tool.description);
        }
        if let Some(item) = format.first_item(&instructions).filter(|_| !instructions.is_empty()) {
            settled.push_item(&item);
        }
        Self {
            history: History::new(&target, is_constrained),
            target,
            system: system.to_owned(),
            tools: tools.to_vec(),
            count: 0,
            first: None,
            last: None,
            settled,
            ending: Encoded::default(),
            report: None,
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Encodes the messages that are new since the last call.
    ///
    /// It starts afresh when the system prompt, the tools, the first message or the last encoded one has changed. An
    /// edit between those two goes unnoticed, and needs a new encoder.
    pub fn prepare(&mut self, prompt: &Prompt) {
        if !self.is_extended_by(prompt) {
            *self = Self::start(self.target.clone(), &prompt.system, &prompt.tools);
        }
        for message in &prompt.messages[self.count..] {
            let turns = self.history.push(&self.target, message);
            self.settled.push_turns(&self.target, turns);
        }
        if self.count == 0 {
            self.first = prompt.messages.first().cloned();
        }
        self.count = prompt.messages.len();
        self.last = prompt.messages.last().cloned();
        self.ending = Encoded::default();
        self.ending.push_turns(&self.target, self.history.ending());
    }

    fn is_extended_by(&self, prompt: &Prompt) -> bool {
        let has_same_ends =
            |known: &[Message]| known.first() == self.first.as_ref() && known.last() == self.last.as_ref();
        prompt.system == self.system
            && prompt.tools == self.tools
            && prompt.messages.get(..self.count).is_some_and(has_same_ends)
    }

    /// The most input tokens that the prepared request can be billed for.
    pub fn input_bound(&self) -> u64 {
        let tokens = self.settled.most_tokens().saturating_add(self.ending.most_tokens());
        let longest_tail = self.tail(u64::from(u32::MAX)).len() as u64;
        let by_bytes = tokens.saturating_add(longest_tail + self.target.profile.preamble_tokens);
        let by_report = self.report.map(|report| report.bound(tokens));
        [by_report, self.target.context_window].into_iter().flatten().fold(by_bytes, u64::min)
    }

    /// The most output tokens, reasoning included, that `request(output_limit)` can be billed for.
    pub fn output_bound(&self, output_limit: u64) -> u64 {
        let limit = self.sent_limit(output_limit);
        let most = if self.target.limit_covers_reasoning() {
            limit
        } else {
            limit.max(self.target.context_window.unwrap_or(LARGEST_WINDOW))
        };
        most.saturating_add(OUTPUT_SLACK)
    }

    /// The limit is lowered to the model's own, and raised to 16.
    pub fn request(&self, output_limit: u64) -> WireRequest {
        let format = format_of(self.target.api);
        let tail = self.tail(output_limit);
        let mut body = Vec::with_capacity(self.settled.json.len() + self.ending.json.len() + tail.len());
        body.extend_from_slice(self.settled.json.as_bytes());
        body.extend_from_slice(self.ending.json.as_bytes());
        if body.ends_with(b",") {
            body.pop();
        }
        body.extend_from_slice(tail.as_bytes());
        let mut headers = vec![("content-type", "application/json")];
        headers.extend_from_slice(format.headers());
        WireRequest { path: format.path(&self.target), headers, body }
    }

    /// Takes the final usage of the prepared request, which tightens later input bounds if it is believable. Call it
    /// before the next `prepare`.
    pub fn observe(&mut self, usage: &Usage) {
        let is_believable = usage.input >= self.least_input().max(1)
            && self.report.is_none_or(|earlier| usage.input >= earlier.usage.input);
        if is_believable {
            self.report = Some(Report { usage: *usage, most_tokens: self.settled.most_tokens() });
        }
    }

    /// Fewer input tokens than any tokenizer makes of the prepared request.
    pub fn least_input(&self) -> u64 {
        self.settled.size.least_tokens()
    }

    /// Whether the server counted so little of the prepared request that it must have dropped a part. It shows once
    /// more than about half is gone.
    pub fn prompt_was_cut(&self, usage: &Usage) -> bool {
        usage.input < self.least_input()
    }

    fn sent_limit(&self, output_limit: u64) -> u64 {
        output_limit.min(self.target.max_output_tokens.unwrap_or(u64::MAX)).max(MIN_OUTPUT_LIMIT)
    }

    fn tail(&self, output_limit: u64) -> String {
        let fields = format_of(self.target.api).tail(&self.target, self.sent_limit(output_limit));
        without_nulls(fields).to_string().replacen('{', "],", 1)
    }
}

/// Lets a codec write an optional field as an `Option`.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn with_fields(mut object: Value, extra: Fields) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.extend(extra);
    }
    object
}

/// Several servers refuse an empty list of tools, or of calls.
fn list_or_none(items: impl Iterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

fn text_or_none(text: &str) -> Option<&str> {
    (!text.trim().is_empty()).then_some(text)
}

fn cache_mark() -> Value {
    json!({ "type": "ephemeral" })
}
