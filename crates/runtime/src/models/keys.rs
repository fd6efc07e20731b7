//! Where provider keys are found: the environment, then the vault, then `.env` in xr's folder.

use std::collections::BTreeMap;

use xr_config::{Home, Settings};
use xr_policy::secrets::{parse_env_file, secrets_in_env_file};
use xr_providers::PRESETS;

#[derive(Clone, Default)]
pub struct Keys {
    environment: BTreeMap<String, String>,
    vault: BTreeMap<String, String>,
    dotenv: String,
    /// A store that could not be opened. A run whose key is elsewhere goes on.
    pub warning: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Environment,
    Vault,
    Dotenv,
}

/// A setting that is kept beside keys, in the environment or in xr's `.env`.
pub(super) fn variable(home: &Home, name: &str) -> Option<(String, Source)> {
    let in_dotenv =
        || parse_env_file(&home.read(".env").ok()??).into_iter().rfind(|(key, value)| key == name && !value.is_empty());
    let in_environment = home.variable(name).map(|value| (value.to_owned(), Source::Environment));
    in_environment.or_else(|| in_dotenv().map(|(_, value)| (value, Source::Dotenv)))
}

impl Keys {
    pub fn load(home: &Home) -> Self {
        let (vault, dotenv) = (home.vault(), home.read(".env"));
        Self {
            environment: home.environment.clone(),
            warning: vault.as_ref().err().or(dotenv.as_ref().err()).map(ToString::to_string),
            vault: vault.map(|vault| vault.secrets).unwrap_or_default(),
            dotenv: dotenv.ok().flatten().unwrap_or_default(),
        }
    }

    /// The first of `names` that has a value, and where it was found.
    pub(super) fn find(&self, names: &[String], only: Option<Source>) -> Option<(String, String)> {
        let dotenv = parse_env_file(&self.dotenv).into_iter().collect();
        let stores = [
            (Source::Environment, &self.environment, "the environment"),
            (Source::Vault, &self.vault, "the vault"),
            (Source::Dotenv, &dotenv, "xr's .env"),
        ];
        stores.iter().filter(|(source, ..)| only.is_none_or(|only| only == *source)).find_map(|(_, store, place)| {
            names.iter().find_map(|name| {
                let value = store.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())?;
                Some((value.to_owned(), format!("{name} in {place}")))
            })
        })
    }

    /// Everything to mask, and to keep from commands.
    pub fn secrets(&self, settings: &Settings) -> Vec<(String, String)> {
        let custom = settings.providers.values().filter_map(|provider| provider.api_key_env.as_deref());
        let names = PRESETS.iter().flat_map(|preset| preset.key_variables).copied().chain(custom).chain(["HF_TOKEN"]);
        let in_environment =
            names.filter_map(|name| Some((name.to_owned(), self.environment.get(name)?.trim().to_owned())));
        let all = in_environment.chain(self.vault.clone()).chain(secrets_in_env_file(&self.dotenv));
        all.filter(|(_, value)| !value.is_empty()).collect()
    }
}
