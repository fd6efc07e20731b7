//! The habits of a family of models, whoever serves it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Its nearest word for no, low, medium and high effort. Absent when it refuses the setting.
    pub effort_words: Option<[&'static str; 4]>,
    /// Takes its effort as a number of tokens.
    pub thinks_by_budget: bool,
    pub takes_temperature: bool,
    pub limit_covers_reasoning: bool,
    /// The most input that the provider adds to a request unseen.
    pub preamble_tokens: u64,
    /// The most input that one image becomes.
    pub image_tokens: u64,
    /// Caches a prompt only when the request asks.
    pub needs_cache_mark: bool,
    /// Roles must alternate, and a call id is nine letters or digits.
    pub strict_history: bool,
    /// Sometimes prints a call as text.
    pub prints_calls: bool,
    /// Its chat template has a place for tools.
    pub native_tools: bool,
}

const ALWAYS_THINKS: Option<[&str; 4]> = Some(["low", "low", "medium", "high"]);

const UNKNOWN: Profile = Profile {
    effort_words: Some(["none", "low", "medium", "high"]),
    thinks_by_budget: false,
    takes_temperature: true,
    limit_covers_reasoning: true,
    preamble_tokens: 1_024,
    image_tokens: 17_000,
    needs_cache_mark: false,
    strict_history: false,
    prints_calls: true,
    native_tools: true,
};
const FRONTIER: Profile = Profile { takes_temperature: false, image_tokens: 6_144, prints_calls: false, ..UNKNOWN };
const CLAUDE: Profile = Profile { needs_cache_mark: true, ..FRONTIER };
const OLD_GPT: Profile = Profile { effort_words: None, takes_temperature: true, ..FRONTIER };
const OLD_GEMINI: Profile = Profile { thinks_by_budget: true, takes_temperature: true, ..FRONTIER };
const STRICT: Profile = Profile { strict_history: true, ..UNKNOWN };
const NO_MEDIUM: Profile = Profile { effort_words: Some(["none", "low", "high", "high"]), ..UNKNOWN };

/// The first row with a name that starts a word of the model's id applies.
static PROFILES: &[(&[&str], Profile)] = &[
    (
        &["claude-3", "claude-haiku-4", "claude-sonnet-4-5", "claude-opus-4-1", "claude-opus-4-5"],
        Profile { thinks_by_budget: true, ..CLAUDE },
    ),
    (&["claude-haiku", "claude-sonnet-4", "claude-opus-4"], CLAUDE),
    (&["claude"], Profile { effort_words: ALWAYS_THINKS, ..CLAUDE }),
    (&["gpt-oss"], Profile { effort_words: ALWAYS_THINKS, ..UNKNOWN }),
    (&["gpt-4o-mini"], Profile { image_tokens: 50_000, ..OLD_GPT }),
    (&["gpt-3", "gpt-4"], OLD_GPT),
    (&["gpt-5.", "gpt-6-luna", "gpt-6-sol", "gpt-6.1-terra"], FRONTIER),
    (&["gemini-2.5-pro"], Profile { effort_words: ALWAYS_THINKS, ..OLD_GEMINI }),
    (&["gemini-2"], OLD_GEMINI),
    (&["gpt-", "o1", "o3", "o4", "gemini"], Profile { effort_words: ALWAYS_THINKS, ..FRONTIER }),
    // Grok 4.5 and later add about 2,450 tokens to a request that has tools.
    (
        &["grok"],
        Profile {
            effort_words: ALWAYS_THINKS,
            limit_covers_reasoning: false,
            preamble_tokens: 3_072,
            prints_calls: false,
            ..UNKNOWN
        },
    ),
    (&["deepseek-reasoner"], Profile { limit_covers_reasoning: false, ..NO_MEDIUM }),
    (&["deepseek"], NO_MEDIUM),
    (&["kimi-k3"], Profile { effort_words: Some(["low", "low", "high", "high"]), takes_temperature: false, ..UNKNOWN }),
    (&["kimi"], Profile { takes_temperature: false, ..NO_MEDIUM }),
    (&["mistral-large"], Profile { effort_words: ALWAYS_THINKS, ..STRICT }),
    (&["mistral-small", "mistral-medium"], Profile { effort_words: Some(["none", "high", "high", "high"]), ..STRICT }),
    (
        &["mistral", "ministral", "magistral", "devstral", "codestral", "mixtral"],
        Profile { effort_words: None, ..STRICT },
    ),
    (&["gemma2", "gemma-2", "gemma3", "gemma-3"], Profile { effort_words: None, native_tools: false, ..STRICT }),
    (&["smollm2", "tinyllama", "phi3", "phi-3"], Profile { effort_words: None, native_tools: false, ..UNKNOWN }),
];

impl Profile {
    pub fn of(model: &str) -> Self {
        let model = model.to_ascii_lowercase();
        let starts_a_word = |name: &str| {
            model.match_indices(name).any(|(at, _)| !model[..at].ends_with(|c: char| c.is_ascii_alphanumeric()))
        };
        PROFILES.iter().find(|row| row.0.iter().copied().any(starts_a_word)).map_or(UNKNOWN, |row| row.1)
    }

    pub(crate) fn always_thinks(&self) -> bool {
        self.effort_words == ALWAYS_THINKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_known_behind_any_prefix_but_not_inside_a_word() {
        assert!(!Profile::of("x-ai/grok-4.6").limit_covers_reasoning);
        assert!(Profile::of("us.anthropic.claude-haiku-4-5").thinks_by_budget);
        assert!(!Profile::of("someone/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M").native_tools);
        assert_eq!(Profile::of("olmo3:7b"), UNKNOWN);
    }
}
