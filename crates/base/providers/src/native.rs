//! What [`Native::state`] holds: the order of a reply's parts, and whatever the reply's text and calls do not say.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xr_protocol::{Native, Reply};

use crate::{Fields, Target};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Piece {
    /// Goes back as it came.
    Opaque(Value),
    /// The next `len` bytes of the reply's text, and the provider's fields for them.
    Text { len: usize, extra: Fields },
    /// The reply's next call, and the provider's fields for it.
    Call { extra: Fields },
}

impl Piece {
    pub(crate) fn is_opaque(&self) -> bool {
        matches!(self, Self::Opaque(_))
    }

    pub(crate) fn holds_state(&self) -> bool {
        match self {
            Self::Opaque(_) => true,
            Self::Text { extra, .. } | Self::Call { extra } => !extra.is_empty(),
        }
    }
}

/// The pieces of a reply that has no state: its text, then its calls.
pub(crate) fn plain_pieces(reply: &Reply) -> Vec<Piece> {
    let text = Piece::Text { len: reply.text.len(), extra: Fields::new() };
    std::iter::once(text).chain(reply.calls.iter().map(|_| Piece::Call { extra: Fields::new() })).collect()
}

pub(crate) fn seal(target: &Target, pieces: &[Piece], reasoning_tokens: u64) -> Native {
    Native {
        provider: target.provider.clone(),
        model: target.model.clone(),
        state: json!({ "api": target.api, "pieces": pieces }),
        reasoning_tokens,
    }
}

/// `None` unless `target` wrote it.
pub(crate) fn open(target: &Target, native: &Native) -> Option<Vec<Piece>> {
    let api = json!(target.api);
    let is_own = native.provider == target.provider && native.model == target.model && native.state["api"] == api;
    is_own.then(|| Vec::<Piece>::deserialize(&native.state["pieces"]).ok()).flatten()
}

/// Whether OpenAI and Anthropic both accept `id` as the id of a call.
pub(crate) fn is_portable_id(id: &str) -> bool {
    (1..=40).contains(&id.len()) && id.chars().all(is_name_character)
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
