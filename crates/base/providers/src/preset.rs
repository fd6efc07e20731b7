//! The providers that xr knows by name.

use crate::route::Tier;
use crate::{Api, Dialect, EffortField, KeyHeader, LimitField, Replay};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preset {
    pub id: &'static str,
    pub aliases: &'static [&'static str],
    pub name: &'static str,
    /// The format that suits its newest models best.
    pub api: Api,
    /// Absent where it depends on the account.
    pub base_url: Option<&'static str>,
    /// The shape of the address that the user must give, where `base_url` is absent.
    pub base_url_example: Option<&'static str>,
    /// Addresses for other formats, where they differ from `base_url`.
    pub other_urls: &'static [(Api, &'static str)],
    /// Environment variables that may hold the key, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The name in `xr config set`. One that ends in `_key` sets the key, and one that ends in `_url` the address.
    pub config_key: &'static str,
    pub key_header: KeyHeader,
    /// Runs on the user's own hardware, so it costs nothing unless it passes a request on to a cloud.
    pub local: bool,
    pub dialect: Dialect,
    /// The fast, standard and best models. Absent where they depend on what is installed.
    pub tiers: Option<[&'static str; 3]>,
}

impl Preset {
    pub fn find(id: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.aliases.iter().chain([&preset.id]).any(|name| *name == id))
    }

    pub fn custom() -> &'static Self {
        &CUSTOM
    }

    pub fn model_for(&self, tier: Tier) -> Option<&'static str> {
        self.tiers.map(|models| models[tier as usize])
    }

    pub fn base_url_for(&self, api: Api) -> Option<&'static str> {
        self.other_urls.iter().find(|other| other.0 == api).map(|other| other.1).or(self.base_url)
    }
}

const CUSTOM: Preset = Preset {
    id: "custom",
    name: "Custom endpoint",
    base_url_example: Some("https://HOST/v1"),
    config_key: "base_url",
    ..HOSTED
};

const HOSTED: Preset = Preset {
    id: "",
    aliases: &[],
    name: "",
    api: Api::Chat,
    base_url: None,
    base_url_example: None,
    other_urls: &[],
    key_variables: &[],
    config_key: "",
    key_header: KeyHeader::BEARER,
    local: false,
    dialect: Dialect::GENERIC,
    tiers: None,
};

const LOCAL: Preset = Preset { local: true, ..HOSTED };

const CLOUD: Dialect = Dialect { schema_output: false, ..Dialect::GENERIC };
const NEW_LIMIT: Dialect = Dialect { limit_field: LimitField::MaxCompletionTokens, ..CLOUD };
const OPENAI: Dialect = Dialect { pins_tier: true, cache_key: true, encrypts_reasoning: true, ..NEW_LIMIT };
const GOOGLE: Dialect = Dialect { signs_calls: true, ..CLOUD };
const GEMINI_TIERS: [&str; 3] = ["gemini-3.5-flash-lite", "gemini-3.8-flash", "gemini-4-carbon"];

pub static PRESETS: &[Preset] = &[
    Preset {
        id: "openai",
        name: "OpenAI",
        api: Api::Responses,
        base_url: Some("https://api.openai.com/v1"),
        key_variables: &["OPENAI_API_KEY"],
        config_key: "openai_key",
        dialect: OPENAI,
        tiers: Some(["gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"]),
        ..HOSTED
    },
    Preset {
        id: "anthropic",
        name: "Anthropic",
        api: Api::Anthropic,
        base_url: Some("https://api.anthropic.com/v1"),
        key_variables: &["ANTHROPIC_API_KEY"],
        config_key: "anthropic_key",
        key_header: KeyHeader::ANTHROPIC,
        dialect: Dialect { pins_tier: true, ..CLOUD },
        tiers: Some(["claude-haiku-5-5", "claude-sonnet-5-5", "claude-opus-5-5"]),
        ..HOSTED
    },
    Preset {
        id: "google",
        aliases: &["gemini"],
        name: "Google Gemini",
        api: Api::Gemini,
        base_url: Some("https://generativelanguage.googleapis.com/v1beta"),
        other_urls: &[(Api::Chat, "https://generativelanguage.googleapis.com/v1beta/openai")],
        key_variables: &["GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_API_KEY"],
        config_key: "gemini_key",
        key_header: KeyHeader::GOOGLE,
        dialect: GOOGLE,
        tiers: Some(GEMINI_TIERS),
        ..HOSTED
    },
    Preset {
        id: "groq",
        name: "Groq",
        base_url: Some("https://api.groq.com/openai/v1"),
        key_variables: &["GROQ_API_KEY"],
        config_key: "groq_key",
        dialect: Dialect { replay: Replay::Never, ..NEW_LIMIT },
        tiers: Some(["openai/gpt-oss-20b", "openai/gpt-oss-120b", "qwen/qwen3.8-27b"]),
        ..HOSTED
    },
    Preset {
        id: "deepseek",
        name: "DeepSeek",
        base_url: Some("https://api.deepseek.com"),
        other_urls: &[(Api::Anthropic, "https://api.deepseek.com/anthropic/v1")],
        key_variables: &["DEEPSEEK_API_KEY"],
        config_key: "deepseek_key",
        dialect: Dialect { effort_field: EffortField::Switched, replay: Replay::Required, ..CLOUD },
        tiers: Some(["deepseek-flash", "deepseek-flash", "deepseek-v4-pro"]),
        ..HOSTED
    },
    Preset {
        id: "xai",
        name: "xAI",
        api: Api::Responses,
        base_url: Some("https://api.x.ai/v1"),
        key_variables: &["XAI_API_KEY"],
        config_key: "xai_key",
        dialect: Dialect { limit_covers_reasoning: false, pins_tier: false, states_cost: true, ..OPENAI },
        tiers: Some(["grok-4.3", "grok-4.7", "grok-4.7"]),
        ..HOSTED
    },
    Preset {
        id: "together",
        name: "Together AI",
        base_url: Some("https://api.together.ai/v1"),
        key_variables: &["TOGETHER_API_KEY"],
        config_key: "together_key",
        dialect: CLOUD,
        tiers: Some(["zai-org/GLM-5.3-Flash", "zai-org/GLM-5.3", "moonshotai/Kimi-K3.1-Pro"]),
        ..HOSTED
    },
    Preset {
        id: "fireworks",
        name: "Fireworks AI",
        base_url: Some("https://api.fireworks.ai/inference/v1"),
        key_variables: &["FIREWORKS_API_KEY"],
        config_key: "fireworks_key",
        dialect: CLOUD,
        tiers: Some([
            "accounts/fireworks/models/glm-5p3-flash",
            "accounts/fireworks/models/glm-5p3",
            "accounts/fireworks/models/kimi-k3p1-pro",
        ]),
        ..HOSTED
    },
    Preset {
        id: "cerebras",
        name: "Cerebras",
        base_url: Some("https://api.cerebras.ai/v1"),
        key_variables: &["CEREBRAS_API_KEY"],
        config_key: "cerebras_key",
        dialect: NEW_LIMIT,
        tiers: Some(["gpt-oss-120b", "gpt-oss-120b", "qwen-3.8-27b"]),
        ..HOSTED
    },
    Preset {
        id: "perplexity",
        name: "Perplexity",
        api: Api::Responses,
        base_url: Some("https://api.perplexity.ai/v1"),
        key_variables: &["PERPLEXITY_API_KEY"],
        config_key: "perplexity_key",
        dialect: Dialect { states_cost: true, ..CLOUD },
        tiers: Some(["openai/gpt-6-luna", "anthropic/claude-sonnet-5-5", "anthropic/claude-opus-5-5"]),
        ..HOSTED
    },
    Preset {
        id: "openrouter",
        name: "OpenRouter",
        base_url: Some("https://openrouter.ai/api/v1"),
        key_variables: &["OPENROUTER_API_KEY"],
        config_key: "openrouter_key",
        dialect: Dialect {
            asks_for_usage: false,
            routes: true,
            effort_field: EffortField::Nested,
            states_cost: true,
            ..CLOUD
        },
        tiers: Some(["anthropic/claude-haiku-5.5", "anthropic/claude-sonnet-5.5", "anthropic/claude-opus-5.5"]),
        ..HOSTED
    },
    Preset {
        id: "kimi",
        aliases: &["moonshot"],
        name: "Kimi (Moonshot)",
        base_url: Some("https://api.moonshot.ai/v1"),
        key_variables: &["MOONSHOT_API_KEY"],
        config_key: "kimi_key",
        dialect: Dialect { effort_field: EffortField::Switched, replay: Replay::Required, ..NEW_LIMIT },
        tiers: Some(["kimi-k2.6", "kimi-k2.7-code", "kimi-k3.1-pro"]),
        ..HOSTED
    },
    Preset {
        id: "mistral",
        name: "Mistral",
        base_url: Some("https://api.mistral.ai/v1"),
        key_variables: &["MISTRAL_API_KEY"],
        config_key: "mistral_key",
        dialect: Dialect { asks_for_usage: false, replay: Replay::Never, strict_history: true, ..CLOUD },
        tiers: Some(["ministral-14b-latest", "mistral-small-latest", "mistral-large-4"]),
        ..HOSTED
    },
    Preset {
        id: "azure",
        name: "Azure OpenAI",
        api: Api::Responses,
        base_url_example: Some("https://RESOURCE.openai.azure.com/openai/v1"),
        key_variables: &["AZURE_OPENAI_API_KEY"],
        config_key: "azure_key",
        key_header: KeyHeader::AZURE,
        dialect: OPENAI,
        tiers: Some(["gpt-6-luna", "gpt-6.2-sol", "gpt-6.2-astra"]),
        ..HOSTED
    },
    Preset {
        id: "bedrock",
        name: "Amazon Bedrock",
        api: Api::Anthropic,
        base_url_example: Some("https://bedrock-mantle.REGION.api.aws/anthropic/v1"),
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        config_key: "bedrock_key",
        key_header: KeyHeader::ANTHROPIC,
        dialect: NEW_LIMIT,
        tiers: Some(["anthropic.claude-haiku-5-5", "anthropic.claude-sonnet-5-5", "anthropic.claude-opus-5-5"]),
        ..HOSTED
    },
    // This address takes an API key. An access token needs `projects/PROJECT/locations/global/` before `publishers`.
    Preset {
        id: "vertex",
        name: "Google Vertex AI",
        api: Api::Gemini,
        base_url: Some("https://aiplatform.googleapis.com/v1/publishers/google"),
        key_variables: &["VERTEX_API_KEY"],
        config_key: "vertex_key",
        key_header: KeyHeader::GOOGLE,
        dialect: GOOGLE,
        tiers: Some(GEMINI_TIERS),
        ..HOSTED
    },
    Preset {
        id: "ollama",
        name: "Ollama",
        api: Api::Ollama,
        base_url: Some("http://127.0.0.1:11434"),
        other_urls: &[
            (Api::Chat, "http://127.0.0.1:11434/v1"),
            (Api::Responses, "http://127.0.0.1:11434/v1"),
            (Api::Anthropic, "http://127.0.0.1:11434/v1"),
        ],
        config_key: "ollama_url",
        ..LOCAL
    },
    Preset {
        id: "lmstudio",
        name: "LM Studio",
        base_url: Some("http://127.0.0.1:1234/v1"),
        config_key: "lmstudio_url",
        ..LOCAL
    },
    Preset {
        id: "llamacpp",
        name: "llama.cpp",
        base_url: Some("http://127.0.0.1:8080/v1"),
        key_variables: &["LLAMA_API_KEY"],
        config_key: "llamacpp_url",
        ..LOCAL
    },
    Preset {
        id: "vllm",
        name: "vLLM",
        base_url: Some("http://127.0.0.1:8000/v1"),
        key_variables: &["VLLM_API_KEY"],
        config_key: "vllm_url",
        ..LOCAL
    },
    CUSTOM,
];
