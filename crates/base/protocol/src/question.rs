//! What xr asks a person, and what they can answer.

use serde::{Deserialize, Serialize};

use crate::{Effect, Grant, Limit, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Question {
    Approve {
        #[serde(flatten)]
        effect: Effect,
        why: String,
        undoable: bool,
        /// What a lasting answer would allow, where one is on offer.
        remember: Option<Grant>,
    },
    /// Yes or no, about the run itself: raising a cap, say.
    Confirm { text: String },
    /// The first paid use. The amounts are suggestions that fit the model.
    Caps { model: String, run_usd: Usd, month_usd: Usd },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum Answer {
    /// With a reason for the model, which may be empty.
    No {
        reason: String,
    },
    Once,
    Project,
    /// For every project. Only hosts can be allowed so widely.
    Always,
    Caps {
        run_usd: Limit<Usd>,
        month_usd: Limit<Usd>,
    },
}

impl Answer {
    pub fn no() -> Self {
        Self::No { reason: String::new() }
    }
}
