//! What the log holds.

use serde::{Deserialize, Serialize};

use crate::{Approver, Caps, Effect, FileChange, Flags, Grant, Message, Mode, ModelName, RunId, RunResult, Usage, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    /// The key that signs the log from here on.
    Key {
        verifier: String,
    },
    Start(RunStart),
    /// The system prompt, which stays the same for a whole conversation.
    Prompt {
        system: String,
        small: bool,
    },
    /// `step` counts the replies so far, this one included.
    Message {
        step: u32,
        message: Message,
    },
    /// An effect that is about to happen.
    Intent {
        #[serde(flatten)]
        effect: Effect,
        approver: Approver,
        undoable: bool,
    },
    /// How the intent at position `of` ended. An intent without one was interrupted, and its outcome is unknown.
    Outcome {
        of: u64,
        ok: bool,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        detail: String,
    },
    Refusal {
        #[serde(flatten)]
        effect: Effect,
        reason: String,
    },
    /// A model request that is about to be sent, and the worst case that is held for it.
    Request(Request),
    Settlement {
        of: u64,
        cost_usd: Usd,
        usage: Option<Usage>,
        basis: Basis,
    },
    /// The user raised the caps during a run.
    Caps {
        caps: Caps,
    },
    Remembered {
        grant: Grant,
        scope: String,
    },
    Revoked {
        grant: Grant,
        scope: String,
    },
    /// Files that could have run code outside the sandbox, and were moved out of the workspace.
    SetAside {
        paths: Vec<String>,
    },
    End(Box<RunResult>),
    /// An undo or a redo that is about to be applied.
    Undo {
        of: RunId,
        redo: bool,
        changes: Vec<FileChange>,
    },
    /// The content of every entry of a run was erased.
    Erasure {
        of: RunId,
    },
    BudgetReset {
        month: String,
        spent_usd: Usd,
    },
    /// A command of the user's that changes what xr allows.
    Action {
        description: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub task: String,
    pub workspace: String,
    pub sandbox: String,
    pub mode: Mode,
    pub dry_run: bool,
    pub caps: Caps,
    pub grants: Vec<Grant>,
    pub parent: Option<RunId>,
    pub flags: Flags,
    pub version: String,
}

impl RunStart {
    /// In characters. The whole of a longer task is in the run's first message.
    pub const LONGEST_TASK: usize = 2_000;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub model: ModelName,
    pub input_bound: u64,
    pub output_limit: u64,
    pub held_usd: Usd,
    pub held_tokens: u64,
    /// The prices behind the hold.
    pub rates: serde_json::Value,
}

/// Where a request's cost comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Reported,
    /// The provider reported nothing, so the whole hold counts as spent.
    Estimated,
    /// The request never reached a model.
    Released,
    /// The provider billed more than was held.
    Overrun,
}

impl Entry {
    /// The `kind` in its JSON. It stays readable after the content is erased.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Key { .. } => "key",
            Self::Start(_) => "start",
            Self::Prompt { .. } => "prompt",
            Self::Message { .. } => "message",
            Self::Intent { .. } => "intent",
            Self::Outcome { .. } => "outcome",
            Self::Refusal { .. } => "refusal",
            Self::Request(_) => "request",
            Self::Settlement { .. } => "settlement",
            Self::Caps { .. } => "caps",
            Self::Remembered { .. } => "remembered",
            Self::Revoked { .. } => "revoked",
            Self::SetAside { .. } => "set_aside",
            Self::End(_) => "end",
            Self::Undo { .. } => "undo",
            Self::Erasure { .. } => "erasure",
            Self::BudgetReset { .. } => "budget_reset",
            Self::Action { .. } => "action",
        }
    }
}
