//! Models on the user's own hardware: behind a local server, or built in.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use xr_config::Settings;
use xr_gate::{Person, Service, Stop};
use xr_infer::{Hardware, Hub, Located, candidates};
use xr_protocol::{Event, Problem};
use xr_providers::Api;

use super::Provider;
use crate::Runtime;

/// Ollama's own default is 4,096 on most machines, which a coding task fills at once.
const OLLAMA_WINDOW: u64 = 32_768;
const SMALL_BELOW_PARAMETERS: u64 = 2_500_000_000;

#[derive(Debug, Serialize)]
pub struct LocalServer {
    pub provider: String,
    pub url: String,
    /// Chat models that run on the server itself.
    pub models: Vec<String>,
}

/// What a local server says of a model.
#[derive(Default)]
pub(super) struct Facts {
    pub in_cloud: bool,
    pub window: Option<u64>,
    pub small: bool,
    pub native_tools: Option<bool>,
    pub vision: Option<bool>,
}

fn is_cloud_name(model: &str) -> bool {
    model.ends_with(":cloud") || model.ends_with("-cloud")
}

pub(super) async fn list(service: &Service, provider: &Provider) -> Result<LocalServer, Stop> {
    let url = provider.base_url()?.to_owned();
    let (path, list, name) =
        if provider.endpoint.api == Api::Ollama { ("api/tags", "models", "name") } else { ("models", "data", "id") };
    let reply: Value =
        serde_json::from_str(&service.exchange(&format!("{url}/{path}"), None).await?).unwrap_or_default();
    let listed = reply[list].as_array().ok_or_else(|| Problem::failure(format_args!("{url} is not a model server")))?;
    let names = listed.iter().filter(|model| model["remote_host"].is_null()).filter_map(|model| model[name].as_str());
    let models = names.filter(|name| !name.contains("embed") && !is_cloud_name(name)).map(str::to_owned).collect();
    Ok(LocalServer { provider: provider.id().to_owned(), url, models })
}

/// A server that says nothing gets the defaults. If it is down, the first request reports that.
pub(super) async fn facts(service: &Service, provider: &Provider, model: &str) -> Result<Facts, Stop> {
    let url = provider.base_url()?.trim_end_matches("/v1");
    let ask = async |path: &str, body: Option<Value>| {
        let reply = service.exchange(&format!("{url}/{path}"), body.as_ref()).await;
        reply.ok().and_then(|reply| serde_json::from_str::<Value>(&reply).ok()).unwrap_or_default()
    };
    let is_small = |parameters: &Value| parameters.as_u64().is_some_and(|count| count < SMALL_BELOW_PARAMETERS);
    Ok(match provider.id() {
        "ollama" => {
            let shown = ask("api/show", Some(json!({ "model": model }))).await;
            let mut info = shown["model_info"].as_object().into_iter().flatten();
            let longest =
                info.find(|(key, _)| key.ends_with(".context_length")).and_then(|(_, length)| length.as_u64());
            let can = |what: &str| shown["capabilities"].as_array().map(|all| all.contains(&what.into()));
            Facts {
                in_cloud: is_cloud_name(model) || url.contains("//ollama.com") || shown["remote_host"].is_string(),
                window: Some(longest.unwrap_or(u64::MAX).min(OLLAMA_WINDOW)),
                small: is_small(&shown["model_info"]["general.parameter_count"]),
                native_tools: can("tools"),
                vision: can("vision"),
            }
        }
        "llamacpp" => {
            let (listed, props) = (ask("v1/models", None).await, ask("props", None).await);
            Facts {
                window: props["default_generation_settings"]["n_ctx"].as_u64().filter(|window| *window > 0),
                small: is_small(&listed["data"][0]["meta"]["n_params"]),
                native_tools: props["chat_template_caps"]["supports_tool_calls"].as_bool(),
                vision: props["modalities"]["vision"].as_bool(),
                ..Facts::default()
            }
        }
        _ => Facts::default(),
    })
}

impl Runtime {
    /// The local servers that are running.
    pub async fn local_servers(&self, settings: &Settings, person: &Arc<Person>) -> Vec<LocalServer> {
        let (service, providers) = (self.service(person), Provider::all(settings, &self.home));
        let listings = providers.iter().filter(|provider| provider.is_local()).map(|provider| list(&service, provider));
        join_all(listings).await.into_iter().flatten().collect()
    }

    pub fn hub(&self) -> Hub {
        Hub::from_variables(|name| self.home.environment.get(name).cloned(), &self.home.user)
    }

    /// Finds a built-in model, and downloads it if need be. With no name, it is the best for this machine that is
    /// here already, or else the best that the hub will give.
    pub async fn install_builtin(&self, named: Option<&str>, person: &Arc<Person>) -> Result<(String, Located), Stop> {
        let defaults = || candidates(Hardware::detect().ram_bytes).iter().map(|candidate| candidate.spec).collect();
        let (hub, specs): (_, Vec<&str>) = (self.hub(), named.map_or_else(defaults, |spec| vec![spec]));
        for spec in &specs {
            if let Some(located) = hub.locate(spec).map_err(Problem::usage)? {
                return Ok(((*spec).to_owned(), located));
            }
        }
        let mut refusal = None;
        for spec in specs {
            if let Some(refusal) = &refusal {
                person.tell(Event::notice(format_args!("{refusal} The next best is {spec}.")));
            }
            match self.service(person).download(&hub, spec).await? {
                Ok(located) => return Ok((spec.to_owned(), located)),
                Err(text) => refusal = Some(text),
            }
        }
        Err(Problem::usage(refusal.unwrap_or_default()).into())
    }

    pub async fn install_in_ollama(&self, settings: &Settings, model: &str, person: &Arc<Person>) -> Result<(), Stop> {
        let ollama = Provider::find("ollama", settings, &self.home)?;
        self.service(person).pull(ollama.base_url()?.trim_end_matches("/v1"), model).await
    }
}
