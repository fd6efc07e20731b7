//! `config`, `vault` and `reset`.

use std::fs;

use clap::Subcommand;
use serde_json::{Value, json};
use xr_config::{Home, SettingKey};
use xr_protocol::{Context as _, Problem, Result};
use xr_providers::PRESETS;

use super::Context;
use crate::show::{DIM, PLAIN, Screen};
use crate::terminal::read_secret;

/// Everything that xr keeps in its folder. A reset deletes nothing else, in case XR_HOME names a shared one.
const STATE: [(&str, &[&str]); 7] = [
    ("the settings", &["config.json"]),
    ("the log, the ledger and every conversation", &["xr.db", "xr.db-wal", "xr.db-shm", "live"]),
    ("the key that signs the log", &["log.key"]),
    ("the vault, with every key in it", &["vault.enc", "vault.key"]),
    ("the file history, so no run can be undone", &["history"]),
    ("the sandboxes' caches, and what is in quarantine", &["work"]),
    ("quantised models and refreshed prices", &["models", "prices.tsv"]),
];

#[derive(Subcommand)]
pub enum Config {
    /// Every setting, with the defaults filled in
    List,
    /// One setting, such as budget.monthlyUsd
    Get { key: String },
    /// Change a setting. A provider's key, such as openai_key, goes to the vault
    Set {
        key: String,
        /// Leave it out for a key, to type that unseen
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// Put a setting back to its default
    Unset { key: String },
}

#[derive(Subcommand)]
pub enum Vault {
    /// Store a secret, typed unseen or piped in
    Set { name: String, value: Option<String> },
    /// Print a secret
    Get { name: String },
    /// The names of the secrets
    List,
    /// Delete a secret
    Remove { name: String },
}

/// Short names such as `ollama_url` stand for a provider's address.
fn full_key(key: &str) -> String {
    let preset = PRESETS.iter().find(|preset| preset.config_key == key);
    preset.map_or_else(|| key.to_owned(), |preset| format!("providers.{}.baseUrl", preset.id))
}

fn names_a_secret(key: &str) -> bool {
    key.to_ascii_lowercase().ends_with("_key") && !key.contains('.')
}

pub fn config(context: &Context, action: Option<Config>) -> Result<u8> {
    let (home, screen) = (&Home::from_process()?, context.screen);
    let effective = || {
        let settings = home.settings()?;
        settings.warnings.iter().for_each(|warning| screen.warning(warning));
        Ok::<_, Problem>(json!(settings))
    };
    match action.unwrap_or(Config::List) {
        Config::Set { key, value } if names_a_secret(&key) => {
            if !PRESETS.iter().any(|preset| preset.config_key == key || preset.key_variables.contains(&key.as_str())) {
                xr_runtime::Provider::find(key.trim_end_matches("_key"), &home.settings()?, home)?;
            }
            vault(context, Vault::Set { name: key, value })
        }
        Config::Unset { key } if names_a_secret(&key) => vault(context, Vault::Remove { name: key }),
        Config::Get { key } if names_a_secret(&key) => match home.vault()?.secrets.contains_key(&key) {
            true => Ok(screen.done(format_args!("It is in the vault. `xr vault get {key}` prints it."))),
            false => Err(Home::no_secret(&key)),
        },
        Config::Set { key, value } => {
            let key = full_key(&key);
            let typed = value.ok_or_else(|| Problem::usage(format_args!("{key} needs a value")))?;
            let value = key.parse::<SettingKey>()?.value_of(&typed);
            home.change_settings(&[(&key, value.clone())])?;
            Ok(screen.done(format_args!("{key} = {value}")))
        }
        Config::Unset { key } => {
            home.change_settings(&[(&full_key(&key), Value::Null)])?;
            Ok(screen.done(format_args!("{key} is back to its default.")))
        }
        Config::Get { key } => {
            let settings = effective()?;
            let value = full_key(&key).parse::<SettingKey>()?.find(&settings);
            Ok(screen
                .data(value, |out| out.line(PLAIN, value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned))))
        }
        Config::List => {
            let settings = effective()?;
            Ok(screen.data(&settings, |out| {
                screen.err.line(DIM, home.path.join("config.json").display());
                leaves("", &settings).iter().for_each(|line| out.line(PLAIN, line));
            }))
        }
    }
}

fn leaves(key: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(members) => {
            members.iter().flat_map(|(name, value)| leaves(&format!("{key}.{name}"), value)).collect()
        }
        _ => vec![format!("{} = {value}", key.trim_start_matches('.'))],
    }
}

pub fn store(screen: &Screen, home: &Home, name: &str, value: &str) -> Result<()> {
    let vault = home.store_secret(name, Some(value))?;
    screen.err.line(DIM, format_args!("The vault is encrypted; {}.", vault.protection()));
    Ok(())
}

pub fn vault(context: &Context, action: Vault) -> Result<u8> {
    let (home, screen) = (&Home::from_process()?, context.screen);
    match action {
        Vault::Set { name, value } => {
            let value = value.map_or_else(|| read_secret(&name), Ok)?;
            if value.is_empty() {
                return Err(Problem::usage("no secret was given").hint("Type it at the prompt, or pipe it in."));
            }
            store(screen, home, &name, &value)?;
            Ok(screen.done(format_args!("{name} is in the vault.")))
        }
        Vault::Remove { name } => {
            home.store_secret(&name, None).map(|_| screen.done(format_args!("{name} is removed.")))
        }
        Vault::Get { name } => {
            let value = home.vault()?.secrets.remove(&name).ok_or_else(|| Home::no_secret(&name))?;
            Ok(screen.data(&json!({"name": name, "value": value}), |out| out.verbatim(&format!("{value}\n"))))
        }
        Vault::List => {
            let names: Vec<_> = home.vault()?.secrets.into_keys().collect();
            Ok(screen.data(&names, |out| names.iter().for_each(|name| out.line(PLAIN, name))))
        }
    }
}

pub fn reset(context: &Context) -> Result<u8> {
    let home = Home::from_process()?;
    // A database that is damaged or newer cannot be opened, and must still be resettable.
    if let Ok(runtime) = context.runtime()
        && runtime.recover().is_ok()
        && let Some(run) = runtime.store.unfinished()?.first()
    {
        return Err(
            Problem::usage(format_args!("run {} is under way in {}", run.id, run.workspace)).hint("Stop it first.")
        );
    }
    let out = if context.screen.json { context.screen.err } else { context.screen.out };
    out.line(PLAIN, format_args!("This deletes, from {}:", home.path.display()));
    let mut doomed = Vec::new();
    for (what, names) in STATE {
        let present: Vec<_> =
            names.iter().copied().filter(|name| home.path.join(name).symlink_metadata().is_ok()).collect();
        if !present.is_empty() {
            out.line(PLAIN, format_args!("  {what} ({})", present.join(", ")));
        }
        doomed.extend(present.into_iter().map(|name| home.path.join(name)));
    }
    context.confirm("Delete all of it?")?;
    for path in doomed {
        let removed = if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove_folder(&path)
        } else {
            fs::remove_file(&path)
        };
        removed.cannot(format_args!("delete {}", path.display()))?;
    }
    Ok(context.screen.done("xr is reset."))
}

/// Toolchains such as Go make their caches read-only.
fn remove_folder(folder: &std::path::Path) -> std::io::Result<()> {
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { remove_folder(&entry.path()) } else { fs::remove_file(entry.path()) }?;
    }
    fs::remove_dir(folder)
}
