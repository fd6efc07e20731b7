//! What the runtime tells a front end. With `--json`, each event is one line.

use serde::{Deserialize, Serialize};

use crate::{FileChange, Mode, Problem, Question, RunId, Usage, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Start {
        run: RunId,
        workspace: String,
        sandbox: String,
        mode: Mode,
        dry_run: bool,
    },
    /// The model that answers from here on. `why` is given when xr chose it.
    Model {
        #[serde(flatten)]
        model: ModelName,
        why: Option<String>,
    },
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    /// The text since the last reply is void, and the request will be sent again.
    Retry {
        attempt: u32,
        wait_ms: u64,
        reason: String,
    },
    /// A reply has arrived whole.
    Reply {
        step: u32,
        text: String,
        calls: usize,
    },
    ToolCall {
        id: String,
        name: String,
        arguments: serde_json::Value,
    },
    ToolResult {
        id: String,
        name: String,
        text: String,
        failed: bool,
    },
    Diff {
        path: String,
        diff: String,
    },
    Question {
        id: u64,
        #[serde(flatten)]
        question: Question,
    },
    Progress {
        label: String,
        done: u64,
        total: u64,
    },
    Notice {
        text: String,
    },
    Warning {
        text: String,
    },
    /// The last event of every run.
    Result(Box<RunResult>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
    /// Set when the model was chosen for the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    /// Absent when the run could not start.
    pub run: Option<RunId>,
    pub status: Status,
    pub text: String,
    pub steps: u32,
    pub cost_usd: Usd,
    pub tokens: Tokens,
    pub denied: Vec<Denial>,
    /// The part of the cost that is a worst case, kept because the provider reported no usage.
    pub estimated_usd: Usd,
    pub elapsed_ms: u64,
    #[serde(flatten)]
    pub model: Option<ModelName>,
    /// Deletions first.
    pub changes: Vec<FileChange>,
    /// Why the run ended, unless it is done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Done,
    #[default]
    Error,
    Budget,
    Steps,
    Loop,
    Denied,
    Interrupted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Cache reads and writes included.
    pub input: u64,
    pub cached: u64,
    /// Reasoning included.
    pub output: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self { input: usage.input, cached: usage.cache_read, output: usage.output }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub action: String,
    pub reason: String,
}

impl RunResult {
    /// The result of a run that never started.
    pub fn failed(problem: Problem) -> Self {
        Self { error: Some(problem), ..Self::default() }
    }

    pub fn fail(&mut self, problem: Problem) {
        (self.status, self.error) = (Status::Error, Some(problem));
    }

    pub fn exit_code(&self) -> u8 {
        match self.status {
            Status::Done => 0,
            Status::Error => self.error.as_ref().map_or(1, Problem::exit_code),
            Status::Budget => 3,
            Status::Steps | Status::Loop | Status::Denied => 4,
            Status::Interrupted => 130,
        }
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Error => "error",
            Self::Budget => "budget",
            Self::Steps => "steps",
            Self::Loop => "loop",
            Self::Denied => "denied",
            Self::Interrupted => "interrupted",
        }
    }
}

impl Event {
    pub fn notice(text: impl ToString) -> Self {
        Self::Notice { text: text.to_string() }
    }

    pub fn warning(text: impl ToString) -> Self {
        Self::Warning { text: text.to_string() }
    }

    /// Arguments that are not JSON are passed on as a string.
    pub fn tool_call(call: &crate::ToolCall) -> Self {
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| call.arguments.as_str().into());
        Self::ToolCall { id: call.id.clone(), name: call.name.clone(), arguments }
    }

    pub fn tool_result(result: &crate::ToolResult) -> Self {
        let crate::ToolResult { call_id, name, text, failed, .. } = result;
        Self::ToolResult { id: call_id.clone(), name: name.clone(), text: text.clone(), failed: *failed }
    }
}
