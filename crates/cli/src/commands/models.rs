//! `providers` and `models`.

use clap::Subcommand;
use serde_json::{Value, json};
use xr_infer::{Hardware, candidates};
use xr_protocol::{Flags, Mode, Problem, Result, RunRequest, Size, UserMessage};
use xr_providers::Preset;
use xr_runtime::{BUILTIN, Keys, Provider, Runtime};

use super::Context;
use crate::session;
use crate::show::{DIM, PLAIN, count};
use crate::terminal::{Terminal, read_secret};

/// Ollama's names, with the gigabytes of memory that each wants for its weights and a long conversation.
const OLLAMA_MODELS: [(u64, &str); 4] = [(30, "qwen3-coder:30b"), (14, "qwen3:8b"), (7, "qwen3:4b"), (0, "qwen3:1.7b")];

#[derive(Subcommand)]
pub enum Providers {
    /// Every provider, and whether it has a key
    List,
    /// Store a provider's key, typed unseen or piped in; or add an endpoint of your own
    Add {
        id: String,
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
        /// chat, responses, anthropic, gemini or ollama
        #[arg(long)]
        api: Option<String>,
        /// Read the key from this variable, and store none
        #[arg(long, value_name = "NAME")]
        key_env: Option<String>,
    },
    /// Choose the default provider and model
    Set { id: String, model: Option<String> },
}

#[derive(Subcommand)]
pub enum Models {
    /// The best local models for this machine
    Recommend,
    /// Download a model: OWNER/NAME for the built-in engine, any other name through Ollama
    Install { id: Option<String> },
    /// Make one real call
    Test {
        id: Option<String>,
        #[arg(long, value_name = "ID")]
        provider: Option<String>,
    },
}

pub fn providers(context: &Context, action: Option<Providers>) -> Result<u8> {
    let (home, screen) = (&xr_config::Home::from_process()?, context.screen);
    let settings = home.settings()?;
    match action.unwrap_or(Providers::List) {
        Providers::Set { id, model } => {
            let id = if id == BUILTIN { id } else { Provider::find(&id, &settings, home)?.id().to_owned() };
            home.change_settings(&[("defaults.provider", json!(id)), ("defaults.model", json!(model))])?;
            Ok(screen.done(format_args!("The default is now {} at {id}.", model.as_deref().unwrap_or("auto"))))
        }
        Providers::Add { id, mut base_url, api, key_env } => {
            if id.is_empty() || !id.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter)) {
                return Err(Problem::usage("a provider's id holds only letters, digits, - and _"));
            }
            let known = Provider::find(&id, &settings, home).ok();
            let id = known.as_ref().map_or(id.as_str(), Provider::id);
            if base_url.is_none() && known.as_ref().is_none_or(|known| known.endpoint.base_url.is_none()) {
                let example = Preset::find(id).unwrap_or(Preset::custom()).base_url_example.unwrap_or_default();
                let typed = Terminal::open()
                    .and_then(|terminal| terminal.read_line(screen, &format!("Address, like {example}:")));
                let missing = || {
                    Problem::usage(format_args!("{id} needs an address"))
                        .hint(format_args!("Pass --base-url {example}"))
                };
                base_url = Some(typed.ok_or_else(missing)?);
            }
            let needs_key = key_env.is_none() && !known.as_ref().is_some_and(Provider::is_local);
            let key = if needs_key { read_secret(&format!("Key for {id}"))? } else { String::new() };
            let fields = [("baseUrl", base_url), ("api", api), ("apiKeyEnv", key_env)];
            let fields: Vec<_> = fields
                .into_iter()
                .filter_map(|(name, value)| Some((format!("providers.{id}.{name}"), value?)))
                .collect();
            if fields.is_empty() && needs_key && key.is_empty() {
                return Err(Problem::usage("no key was given").hint("Type it at the prompt, or pipe it in."));
            }
            home.change_settings(
                &fields.iter().map(|(name, value)| (name.as_str(), json!(value))).collect::<Vec<_>>(),
            )?;
            if !key.is_empty() {
                super::settings::store(screen, home, &Provider::find(id, &home.settings()?, home)?.vault_name(), &key)?;
            }
            Ok(screen.done(format_args!("{id} is set up. `xr providers set {id}` makes it the default.")))
        }
        Providers::List => {
            let (keys, default) = (Keys::load(home), settings.defaults.provider.as_deref());
            keys.warning.iter().for_each(|warning| screen.warning(warning));
            let describe = |provider: Provider| {
                let (key, endpoint) = (provider.key(&keys).map(|(_, source)| source), &provider.endpoint);
                let (id, local) = (provider.id(), provider.is_local());
                json!({"id": id, "api": endpoint.api, "base_url": endpoint.base_url, "local": local, "key": key, "default": default == Some(id)})
            };
            let builtin = json!({"id": BUILTIN, "api": null, "base_url": null, "local": true, "key": null, "default": default == Some(BUILTIN)});
            let all: Vec<_> = Provider::all(&settings, home).into_iter().map(describe).chain([builtin]).collect();
            let row = |provider: &Value| {
                let text = |key: &str, otherwise: &str| provider[key].as_str().unwrap_or(otherwise).to_owned();
                let id = text("id", "") + if provider["default"] == true { " (default)" } else { "" };
                [
                    id,
                    text("key", if provider["local"] == true { "not needed" } else { "no key" }),
                    text("api", ""),
                    text("base_url", ""),
                ]
            };
            Ok(screen.data(&all, |out| {
                out.table(["PROVIDER", "KEY", "API", "ADDRESS"], all.iter().map(row));
                out.line(
                    DIM,
                    "`xr providers add ID` stores a key, and `xr providers set ID [MODEL]` chooses the default.",
                );
            }))
        }
    }
}

pub fn models(context: &Context, action: Option<Models>) -> Result<u8> {
    let (runtime, screen, hardware) = (context.runtime()?, context.screen, Hardware::detect());
    let settings = runtime.home.settings()?;
    let servers = || session::work(screen, false, async |person| Ok(runtime.local_servers(&settings, &person).await));
    let memory = hardware.gpu.as_ref().and_then(|gpu| gpu.memory_bytes).unwrap_or(0).max(hardware.ram_bytes) >> 30;
    let for_ollama = OLLAMA_MODELS.iter().find(|(needs, _)| memory >= *needs).map_or("", |(_, name)| name);
    let built_in: Vec<_> = candidates(hardware.ram_bytes).iter().map(|candidate| candidate.spec).collect();
    match action {
        None => {
            let (servers, hub) = (servers()?, runtime.hub());
            let installed: Vec<_> =
                built_in.into_iter().filter(|spec| matches!(hub.locate(spec), Ok(Some(_)))).collect();
            Ok(screen.data(&json!({"servers": servers, "builtin": installed}), |out| {
                let served = servers
                    .iter()
                    .flat_map(|server| server.models.iter().map(|model| [server.provider.clone(), model.clone()]));
                let rows: Vec<_> =
                    served.chain(installed.iter().map(|spec| [BUILTIN, spec].map(str::to_owned))).collect();
                match rows.is_empty() {
                    true => out.line(PLAIN, "No local model was found. See `xr models recommend`."),
                    false => out.table(["PROVIDER", "MODEL"], rows),
                }
            }))
        }
        Some(Models::Recommend) => {
            Ok(screen.data(&json!({"hardware": hardware, "builtin": built_in, "ollama": for_ollama}), |out| {
                let gpu = hardware.gpu.as_ref().map_or("no GPU found", |gpu| &gpu.name);
                out.line(
                    PLAIN,
                    format_args!(
                        "{} of RAM, {}, {gpu}",
                        Size(hardware.ram_bytes),
                        count(hardware.cpu_cores, "CPU core")
                    ),
                );
                let rows = [("Ollama, which uses a GPU", for_ollama), ("built in, on the CPU", built_in[0])];
                out.table(
                    ["ENGINE", "COMMAND"],
                    rows.map(|(engine, id)| [engine.to_owned(), format!("xr models install {id}")]),
                );
            }))
        }
        Some(Models::Install { id }) => {
            let has_ollama = id.is_none() && servers()?.iter().any(|server| server.provider == "ollama");
            if has_ollama {
                context.confirm(&format!("Have Ollama download {for_ollama}?"))?;
            }
            let id = id.as_deref().or(has_ollama.then_some(for_ollama));
            let (provider, model) = install(context, &runtime, id)?;
            runtime
                .home
                .change_settings(&[("localModels.runtime", json!(provider)), ("localModels.selected", json!(model))])?;
            Ok(screen.done(format_args!(
                "{model} is installed. `xr providers set {provider} {model}` makes it the default."
            )))
        }
        Some(Models::Test { id, provider }) => {
            let task = UserMessage { text: "Reply with the one word: ready".to_owned(), images: Vec::new() };
            let flags = Flags { provider, model: id, mode: Some(Mode::Ask), ..Flags::default() };
            // A folder of its own keeps the test out of this project's conversations.
            let folder = xr_protocol::Context::cannot(tempfile::tempdir(), "make a temporary folder")?;
            let (folder, yes) = (folder.path().to_owned(), context.yes);
            let request = RunRequest { task, flags, folder, yes, max_steps: Some(3), ..RunRequest::default() };
            Ok(session::run(&runtime, screen, request)?.exit_code())
        }
    }
}

/// Returns the provider and the model.
fn install(context: &Context, runtime: &Runtime, id: Option<&str>) -> Result<(&'static str, String)> {
    session::work(context.screen, context.yes, async |person| match id.filter(|id| !id.contains('/')) {
        Some(model) => runtime
            .install_in_ollama(&runtime.home.settings()?, model, &person)
            .await
            .map(|()| ("ollama", model.to_owned())),
        None => runtime.install_builtin(id, &person).await.map(|(model, _)| (BUILTIN, model)),
    })
}
