//! A provider: its preset, with the user's settings and key.

use std::time::Duration;

use xr_config::{Home, ProviderSettings, Settings, nearest};
use xr_gate::{Key, Remote};
use xr_protocol::{Problem, Result};
use xr_providers::{Endpoint, PRESETS, Preset};

use super::keys::{self, Source};
use super::{BUILTIN, Keys};

/// A reasoning model can think for minutes before its first byte, and a CPU can take longer over a prompt.
const HOSTED_STALL_SECONDS: u64 = 300;
const LOCAL_STALL_SECONDS: u64 = 900;

#[derive(Clone)]
pub struct Provider {
    pub endpoint: Endpoint,
    pub(super) settings: ProviderSettings,
    /// The address came from a variable here, so only a key from the same place belongs to it.
    moved_by: Option<Source>,
}

impl Provider {
    pub fn find(id: &str, settings: &Settings, home: &Home) -> Result<Self> {
        let preset = Preset::find(&id.to_ascii_lowercase());
        let own = settings.providers.get(id).or_else(|| settings.providers.get(preset?.id));
        if preset.is_none() && own.is_none() {
            let known = PRESETS.iter().map(|preset| preset.id).chain(settings.providers.keys().map(String::as_str));
            let guess = nearest(id, known.chain([BUILTIN])).filter(|(_, distance)| *distance <= 3);
            let guess = guess.map(|(name, _)| format!("Did you mean \"{name}\"? ")).unwrap_or_default();
            return Err(Problem::usage(format_args!("there is no provider \"{id}\""))
                .hint(guess + "`xr providers` lists them."));
        }
        let (id, own) = (preset.map_or(id, |preset| preset.id), own.cloned().unwrap_or_default());
        let api = own.api.as_ref().and_then(|api| serde_json::from_value(api.as_str().into()).ok());
        let (moved, moved_by) = address_in_variable(id, home).filter(|_| own.base_url.is_none()).unzip();
        let endpoint = Endpoint::resolve(id, api, own.base_url.as_deref().or(moved.as_deref()));
        Ok(Self { endpoint, settings: own, moved_by })
    }

    /// The user's own first, then the presets.
    pub fn all(settings: &Settings, home: &Home) -> Vec<Self> {
        let own =
            settings.providers.keys().map(String::as_str).filter(|id| Preset::find(id).is_none() && *id != BUILTIN);
        own.chain(PRESETS.iter().map(|preset| preset.id)).filter_map(|id| Self::find(id, settings, home).ok()).collect()
    }

    pub fn id(&self) -> &str {
        &self.endpoint.provider
    }

    pub fn is_local(&self) -> bool {
        self.endpoint.preset.local
    }

    /// The name of its key in the vault.
    pub fn vault_name(&self) -> String {
        let name = self.endpoint.preset.config_key;
        if name.ends_with("_key") { name.to_owned() } else { format!("{}_key", self.id()) }
    }

    fn key_variables(&self) -> Vec<String> {
        let usual = self.endpoint.preset.key_variables.iter().map(|name| (*name).to_owned());
        self.settings.api_key_env.clone().map_or_else(|| usual.collect(), |name| vec![name])
    }

    /// Its key, and where that comes from.
    pub fn key(&self, keys: &Keys) -> Option<(Key, String)> {
        if let Some(command) = &self.settings.api_key_command {
            return Some((Key::Command(command.clone()), "apiKeyCommand".to_owned()));
        }
        let names = [vec![self.vault_name()], self.key_variables()].concat();
        let (key, source) = keys.find(&names, self.moved_by)?;
        Some((Key::Value(self.endpoint.key_header, key), source))
    }

    pub(super) fn base_url(&self) -> Result<&str> {
        self.endpoint.base_url.as_deref().ok_or_else(|| {
            let (id, example) = (self.id(), self.endpoint.preset.base_url_example.unwrap_or("URL"));
            Problem::usage(format_args!("{id} has no address"))
                .hint(format_args!("xr config set providers.{id}.baseUrl {example}"))
        })
    }

    pub(super) fn remote(&self, keys: &Keys, local: bool) -> Result<Remote> {
        let base_url = self.base_url()?.to_owned();
        let at_usual_address = self.endpoint.preset.base_url == Some(&base_url) && !self.is_local();
        let key = match (self.key(keys), self.key_variables().first()) {
            (Some((key, _)), _) => key,
            (None, Some(variable)) if at_usual_address || self.settings.api_key_env.is_some() => {
                let problem = Problem::usage(format_args!("there is no key for {}", self.id()));
                return Err(problem.hint(format_args!("Set {variable}, or run `xr providers add {}`.", self.id())));
            }
            (None, _) => Key::None,
        };
        let stall =
            self.settings.stall_seconds.unwrap_or(if local { LOCAL_STALL_SECONDS } else { HOSTED_STALL_SECONDS });
        Ok(Remote { base_url, key, stall: Duration::from_secs(stall), local })
    }
}

/// The providers' own tools read these. A key that is set beside one is for that address, not for the usual one.
fn address_in_variable(id: &str, home: &Home) -> Option<(String, Source)> {
    let (name, complete): (_, fn(&str) -> String) = match id {
        "openai" => ("OPENAI_BASE_URL", str::to_owned),
        "anthropic" => {
            ("ANTHROPIC_BASE_URL", |url| format!("{}/v1", url.trim_end_matches('/').trim_end_matches("/v1")))
        }
        "ollama" => ("OLLAMA_HOST", |host| match host.replace("0.0.0.0", "127.0.0.1") {
            url if url.contains("://") => url,
            host if host.contains(':') => format!("http://{host}"),
            host => format!("http://{host}:11434"),
        }),
        _ => return None,
    };
    keys::variable(home, name).map(|(value, source)| (complete(&value), source))
}
