//! What a front end can ask of the runtime.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Answer, Effort, Grant, Limit, Usd, UserMessage};

#[derive(Clone, Debug)]
pub enum Command {
    Run(Box<RunRequest>),
    Answer { question: u64, answer: Answer },
    Interrupt,
}

/// One task.
#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    /// Empty when a resumed run should simply go on.
    pub task: UserMessage,
    pub folder: PathBuf,
    pub workspace: Option<PathBuf>,
    pub resume: Option<Resume>,
    pub flags: Flags,
    pub max_steps: Option<u32>,
    pub grants: Vec<Grant>,
    /// Answers the sensitive questions, and downloads.
    pub yes: bool,
    pub fail_on_denied: bool,
}

/// What the user chose for one run. Whatever is `None` comes from the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub provider: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub budget: Option<Limit<Usd>>,
    pub max_tokens: Option<Limit<u64>>,
    pub mode: Option<Mode>,
    pub sandbox: Option<SandboxChoice>,
    pub dry_run: bool,
}

impl Flags {
    /// A conversation keeps its model. Going on with the same task also keeps the limits that it was given.
    pub fn after(self, earlier: Self, same_task: bool) -> Self {
        let limits = if same_task { earlier.clone() } else { Self::default() };
        Self {
            model: self.model.or(earlier.model.filter(|_| self.provider.is_none())),
            provider: self.provider.or(earlier.provider),
            effort: self.effort.or(earlier.effort),
            budget: self.budget.or(limits.budget),
            max_tokens: self.max_tokens.or(limits.max_tokens),
            mode: self.mode.or(limits.mode),
            sandbox: self.sandbox.or(limits.sandbox),
            dry_run: self.dry_run || limits.dry_run,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Resume {
    /// The workspace's last conversation.
    Last,
    /// A run by its id or a prefix of it, as it stood after `step`, or at its end.
    Run { id: String, step: Option<u32> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Agent,
    Plan,
    Ask,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxChoice {
    /// The best tier that the kernel offers.
    #[default]
    Auto,
    Namespaces,
    Landlock,
    Seatbelt,
    Docker,
    None,
}
