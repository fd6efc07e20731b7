//! The settings, as the rest of xr reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xr_protocol::{Caps, Effort, Limit, Mode, Result, SandboxChoice, Usd};

use crate::{Home, check};

/// The TypeScript xr numbered its formats up to 20, and all of those load as they are.
pub const VERSION: u64 = 21;
pub(crate) const FILE: &str = "config.json";

/// It sets no caps, so that xr can tell whether the user has ever chosen them.
const FIRST_FILE: &str = r#"// xr's settings: JSON, with comments and trailing commas. `xr config list` shows them with their defaults.
{
  "version": 21
}
"#;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub defaults: Defaults,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub budget: Budget,
    pub security: Security,
    #[serde(rename = "model_tiers")]
    pub model_tiers: BTreeMap<String, BTreeMap<String, String>>,
    pub local_models: LocalModels,
    pub undo: Undo,
    pub telemetry: Telemetry,
    /// The file sets at least one cap.
    #[serde(skip)]
    pub caps_chosen: bool,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Defaults {
    pub provider: Option<String>,
    pub model: Option<String>,
    pub mode: Mode,
    pub effort: Option<Effort>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderSettings {
    pub api: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    /// A shell command that prints a short-lived token.
    pub api_key_command: Option<String>,
    pub stall_seconds: Option<u64>,
    pub models: BTreeMap<String, ModelSettings>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelSettings {
    pub input_per_m_tok: Option<Usd>,
    pub output_per_m_tok: Option<Usd>,
    pub cache_read_per_m_tok: Option<Usd>,
    pub cache_write_per_m_tok: Option<Usd>,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    /// False for a model that needs its calls held to a schema.
    pub native_tools: Option<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Budget {
    pub per_task_usd: Limit<Usd>,
    pub per_task_tokens: Limit<u64>,
    pub daily_usd: Limit<Usd>,
    pub monthly_usd: Limit<Usd>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            per_task_usd: Limit::At(Usd::whole(1)),
            per_task_tokens: Limit::Unlimited,
            daily_usd: Limit::Unlimited,
            monthly_usd: Limit::At(Usd::whole(10)),
        }
    }
}

impl Budget {
    pub fn caps(self) -> Caps {
        let Self { per_task_usd, per_task_tokens, daily_usd, monthly_usd } = self;
        Caps { run_usd: per_task_usd, run_tokens: per_task_tokens, day_usd: daily_usd, month_usd: monthly_usd }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub egress_allowlist: Vec<String>,
    /// The TypeScript xr's second list, for addresses and ports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    pub require_approval: Vec<Approval>,
    pub sandbox: SandboxChoice,
    pub docker_image: Option<String>,
}

/// A kind of effect that the user wants to be asked about, although xr would not ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    WriteFile,
    Delete,
    Shell,
    Send,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalModels {
    pub enabled: bool,
    /// A local provider. The default is Ollama.
    pub runtime: Option<String>,
    pub selected: Option<String>,
    pub routing: Routing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Routing {
    LocalOnly,
    /// Easy tasks go to the local model, and so does the rest of a run whose budget is spent.
    #[default]
    Hybrid,
    /// The local model only takes over when the budget is spent.
    CloudFirst,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Undo {
    pub quota_mb: Option<u64>,
    pub max_file_mb: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Telemetry {
    pub otlp_endpoint: Option<String>,
}

/// Differs whenever `config.json` has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SettingsStamp(std::time::SystemTime, u64);

impl Home {
    /// Creates `config.json` on first use.
    pub fn settings(&self) -> Result<Settings> {
        let text = match self.read(FILE)? {
            Some(text) => text,
            None => {
                let _lock = self.lock()?;
                self.settings_text()?
            }
        };
        check::parse(&text, &self.path.join(FILE))
    }

    pub fn settings_stamp(&self) -> Option<SettingsStamp> {
        let file = self.path.join(FILE).metadata().ok()?;
        Some(SettingsStamp(file.modified().ok()?, file.len()))
    }

    /// The caller holds the lock.
    pub(crate) fn settings_text(&self) -> Result<String> {
        match self.read(FILE)? {
            Some(text) => Ok(text),
            None => self.replace(FILE, FIRST_FILE).map(|()| FIRST_FILE.to_owned()),
        }
    }
}
