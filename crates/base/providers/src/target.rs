//! One model at one endpoint, with the settings that stay fixed for a conversation.

use xr_protocol::Effort;

use crate::{Api, Dialect, Endpoint, Failure, FailureKind, LimitField, Listing, Price, Profile};

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub provider: String,
    pub model: String,
    pub api: Api,
    pub dialect: Dialect,
    pub profile: Profile,
    /// Clips the input bound, so it must never be a guess. Ollama is told to load a context of this size.
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    /// Absent leaves the choice to the provider.
    pub effort: Option<Effort>,
    /// Left out for the models that refuse it.
    pub temperature: Option<f64>,
    /// When false, a note stands in for each image.
    pub vision: bool,
    /// A router may use no backend that is dearer than this.
    pub price_ceiling: Option<Price>,
    /// Steers a conversation's requests to one prompt cache. At most 64 characters.
    pub cache_key: Option<String>,
    pub tool_mode: ToolMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolMode {
    Native,
    /// The system prompt describes the tools, and each reply is one JSON object: a call or an answer. The server
    /// holds the model to that schema where it can.
    Constrained,
}

impl Target {
    pub fn new(endpoint: &Endpoint, model: &str) -> Self {
        let profile = Profile::of(model);
        let is_constrained = !profile.native_tools && endpoint.dialect.schema_output;
        Self {
            provider: endpoint.provider.clone(),
            model: model.to_owned(),
            api: endpoint.api,
            dialect: endpoint.dialect,
            profile,
            context_window: None,
            max_output_tokens: None,
            effort: None,
            temperature: None,
            vision: true,
            price_ceiling: None,
            cache_key: None,
            tool_mode: if is_constrained { ToolMode::Constrained } else { ToolMode::Native },
        }
    }

    pub fn with_listing(mut self, listing: &Listing) -> Self {
        self.context_window = listing.context_window;
        self.max_output_tokens = listing.max_output_tokens;
        self.vision = listing.vision.unwrap_or(true);
        self.price_ceiling = Some(listing.price.clone());
        if listing.reasoning == Some(false) {
            self.profile.effort_words = None;
        }
        self
    }

    /// The target to try next, when `failure` refused something that has another form.
    pub fn adapted_to(&self, failure: &Failure) -> Option<Self> {
        let mut next = self.clone();
        match failure.kind {
            FailureKind::ToolsUnsupported => next.tool_mode = ToolMode::Constrained,
            FailureKind::WrongLimitField => next.dialect.limit_field = LimitField::MaxCompletionTokens,
            _ => {}
        }
        (next != *self).then_some(next)
    }

    /// When false, lowering the output limit does not lower the worst case.
    pub fn limit_covers_reasoning(&self) -> bool {
        self.dialect.limit_covers_reasoning && self.profile.limit_covers_reasoning
    }

    pub(crate) fn effort_word(&self) -> Option<&'static str> {
        let [none, low, medium, high] = self.profile.effort_words?;
        Some(match self.effort? {
            Effort::None => none,
            Effort::Low => low,
            Effort::Medium => medium,
            Effort::High => high,
        })
    }

    pub(crate) fn thinking_budget(&self) -> Option<u64> {
        self.effort_word().filter(|_| self.profile.thinks_by_budget).map(|word| match word {
            "none" => 0,
            "low" => 1_024,
            "medium" => 4_096,
            _ => 12_000,
        })
    }

    pub(crate) fn accepted_temperature(&self) -> Option<f64> {
        self.temperature.filter(|_| self.profile.takes_temperature)
    }
}
