//! Choosing the model for a task.

mod keys;
mod local;
mod prices;
mod provider;

use std::sync::Arc;

use futures_util::FutureExt;
use jiff::Zoned;
use xr_agent_loop::Route;
use xr_config::{Routing, Settings};
use xr_gate::{Model, Person, Stop};
use xr_protocol::{Effort, Event, ModelName, Problem, RunRequest};
use xr_providers::route::{Tier, tier_for};
use xr_providers::{Preset, Target, ToolMode};

pub use self::keys::Keys;
pub use self::local::LocalServer;
pub use self::prices::listing;
pub use self::provider::Provider;
use crate::Runtime;

pub const BUILTIN: &str = "builtin";
const AUTO: &str = "auto";

/// A provider, and perhaps one of its models.
struct Choice {
    provider: String,
    model: Option<String>,
    /// Given when xr chose.
    why: Option<String>,
}

#[derive(Clone)]
struct Chooser {
    runtime: Runtime,
    settings: Settings,
    keys: Keys,
    person: Arc<Person>,
    effort: Option<Effort>,
    /// Steers one folder's requests to one prompt cache.
    cache_key: String,
}

fn is_local(provider: &str) -> bool {
    provider == BUILTIN || Preset::find(provider).is_some_and(|preset| preset.local)
}

impl Runtime {
    /// Also says why, where xr chose the provider. `earlier` is the model of the conversation so far.
    pub(crate) async fn route(
        &self,
        settings: &Settings,
        keys: Keys,
        request: &RunRequest,
        earlier: Option<&ModelName>,
        person: &Arc<Person>,
    ) -> Result<(Route, Option<String>), Stop> {
        let folder = xr_gate::scratch_folder(&self.home, &request.folder);
        let chooser = Chooser {
            runtime: self.clone(),
            settings: settings.clone(),
            keys,
            person: person.clone(),
            effort: request.flags.effort.or(settings.defaults.effort),
            cache_key: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let tier = if request.task.text.is_empty() { Tier::Standard } else { tier_for(&request.task.text) };
        if let Some(why) = chooser.reason_to_stay_local(request, tier) {
            return Ok((
                Route { model: chooser.local_model().await?, stronger: Vec::new(), fallback: None },
                Some(why.to_owned()),
            ));
        }
        let Choice { provider, model, why } = chooser.choose(request, earlier).await?;
        let (model, stronger) = chooser.models(&provider, model, tier).await?;
        let falls_back = settings.local_models.enabled && !model.is_free();
        let fallback = falls_back.then(|| async move { chooser.local_model().await }.boxed());
        Ok((Route { model, stronger, fallback }, why))
    }
}

impl Chooser {
    fn reason_to_stay_local(&self, request: &RunRequest, tier: Tier) -> Option<&'static str> {
        let local = &self.settings.local_models;
        let default_is_local = self.settings.defaults.provider.as_deref().is_some_and(is_local);
        match local.routing {
            _ if !local.enabled
                || default_is_local
                || request.flags.provider.is_some()
                || request.flags.model.is_some() =>
            {
                None
            }
            Routing::LocalOnly => Some("localModels.routing is local-only"),
            Routing::Hybrid if tier == Tier::Fast => Some("the task is easy, and localModels.routing is hybrid"),
            Routing::Hybrid | Routing::CloudFirst => None,
        }
    }

    async fn local_model(&self) -> Result<Model, Stop> {
        let local = &self.settings.local_models;
        let provider = local.runtime.as_deref().unwrap_or("ollama");
        if !is_local(provider) {
            let problem = Problem::usage(format_args!("localModels.runtime is \"{provider}\", which is not local"));
            return Err(problem.hint("Set it to builtin, ollama, lmstudio, llamacpp or vllm.").into());
        }
        let (mut model, _) = self.models(provider, local.selected.clone(), Tier::Fast).await?;
        model.name.tier = Some("local".to_owned());
        Ok(model)
    }

    async fn choose(&self, request: &RunRequest, earlier: Option<&ModelName>) -> Result<Choice, Stop> {
        let defaults = &self.settings.defaults;
        let earlier = earlier.filter(|earlier| earlier.tier.as_deref() != Some("local"));
        // A conversation that was kept off the cloud stays off it, whatever the default is.
        let kept = earlier.filter(|earlier| {
            defaults.provider.as_deref().is_none_or(|default| is_local(&earlier.provider) && !is_local(default))
        });
        let (provider, usual_model) = match (&request.flags.provider, kept, &defaults.provider) {
            (Some(named), _, default) => {
                (named, defaults.model.clone().filter(|_| default.as_ref().is_none_or(|id| id == named)))
            }
            (None, Some(kept), _) => {
                (&kept.provider, Some(if kept.tier.is_some() { AUTO } else { &kept.model }.to_owned()))
            }
            (None, None, Some(default)) => (default, defaults.model.clone()),
            (None, None, None) => return self.detect(request.flags.model.clone().or(defaults.model.clone())).await,
        };
        Ok(Choice { provider: provider.clone(), model: request.flags.model.clone().or(usual_model), why: None })
    }

    /// A provider with a key, else a running local server, else the built-in engine; one that has `model`, if possible.
    async fn detect(&self, model: Option<String>) -> Result<Choice, Stop> {
        let Self { runtime, settings, keys, person, .. } = self;
        let choice =
            |provider: &str, model, why: String| Ok(Choice { provider: provider.to_owned(), model, why: Some(why) });
        let named = model.as_deref().filter(|model| *model != AUTO);
        if named.is_some_and(|model| matches!(runtime.hub().locate(model), Ok(Some(_)))) {
            return choice(BUILTIN, model, "that model is on this machine".to_owned());
        }
        let providers = Provider::all(settings, &runtime.home);
        let hosted = providers.iter().filter(|provider| !provider.is_local() && provider.endpoint.base_url.is_some());
        let usable: Vec<_> = hosted
            .filter_map(|provider| {
                let configured = provider.settings.base_url.is_some().then(|| "it is in the settings".to_owned());
                Some((provider, provider.key(keys).map(|(_, source)| format!("found {source}")).or(configured)?))
            })
            .collect();
        let (catalogue, today) = (runtime.catalogue()?, Zoned::now().date());
        let has_model = |provider: &Provider| {
            named.is_none_or(|model| {
                provider.settings.models.contains_key(model) || catalogue.lookup(provider.id(), model, today).is_some()
            })
        };
        if let Some((provider, why)) = usable.iter().find(|(provider, _)| has_model(provider)) {
            return choice(provider.id(), model, why.clone());
        }
        for server in runtime.local_servers(settings, person).await {
            let is_named = |listed: &&String| {
                named.is_none_or(|model| [model, &format!("{model}:latest")].contains(&listed.as_str()))
            };
            if let Some(listed) = server.models.iter().find(is_named) {
                return choice(&server.provider, Some(listed.clone()), format!("it is running at {}", server.url));
            }
        }
        match (usable.first(), named) {
            (Some((provider, why)), _) => choice(provider.id(), model, why.clone()),
            (None, Some(named)) if !named.contains('/') => {
                let problem = Problem::usage(format_args!("no provider with a key, and no local server, has {named}"));
                Err(problem.hint("Name one with --provider. `xr providers` lists them.").into())
            }
            (None, _) => choice(BUILTIN, model, "there is no key and no local server".to_owned()),
        }
    }

    /// The model to start with and, if it was chosen by tier, the stronger ones.
    async fn models(&self, id: &str, model: Option<String>, tier: Tier) -> Result<(Model, Vec<Model>), Stop> {
        let named = model.filter(|model| model != AUTO);
        if id == BUILTIN {
            return Ok((self.builtin(named.as_deref()).await?, Vec::new()));
        }
        let provider = Provider::find(id, &self.settings, &self.runtime.home)?;
        let own_tiers = self.settings.model_tiers.get(provider.id());
        let of_tier = |tier: Tier| {
            let own = own_tiers.and_then(|tiers| tiers.get(&tier.to_string())).map(String::as_str);
            Some((own.or(provider.endpoint.preset.model_for(tier))?.to_owned(), Some(tier)))
        };
        let mut ladder: Vec<_> = match named {
            Some(named) => vec![(named, None)],
            None => std::iter::successors(Some(tier), |tier| tier.next()).filter_map(of_tier).collect(),
        };
        ladder.dedup_by(|a, b| a.0 == b.0);
        let first = match (ladder.is_empty(), Tier::ALL.into_iter().rev().find_map(of_tier)) {
            (false, _) => ladder.remove(0),
            (true, Some(best)) => best,
            (true, None) => (self.only_model(&provider).await?, None),
        };
        let (model, mut stronger) = (self.remote(&provider, first).await?, Vec::new());
        for rung in ladder {
            match self.remote(&provider, rung).await {
                Ok(model) => stronger.push(model),
                Err(stop) => {
                    self.person.tell(Event::warning(format_args!("A stronger tier is unusable: {}", stop.problem)))
                }
            }
        }
        Ok((model, stronger))
    }

    async fn only_model(&self, provider: &Provider) -> Result<String, Stop> {
        let mut known: Vec<_> = provider.settings.models.keys().cloned().collect();
        if known.is_empty() && provider.is_local() {
            let listing = local::list(&self.runtime.service(&self.person), provider).await;
            let hint = format!("Start {}, or choose another provider.", provider.endpoint.preset.name);
            known = listing.map_err(|stop| Stop { problem: stop.problem.hint(hint), ..stop })?.models;
        }
        let hint = format!("Pass --model, or run `xr providers set {} MODEL`.", provider.id());
        Ok(known
            .into_iter()
            .next()
            .ok_or_else(|| Problem::usage(format_args!("{} has no model to use", provider.id())).hint(hint))?)
    }

    async fn remote(&self, provider: &Provider, (model, tier): (String, Option<Tier>)) -> Result<Model, Stop> {
        let own = provider.settings.models.get(&model).cloned().unwrap_or_default();
        let service = self.runtime.service(&self.person);
        let facts =
            if provider.is_local() { local::facts(&service, provider, &model).await? } else { Default::default() };
        let local = provider.is_local() && !facts.in_cloud;
        let listing = listing(&self.runtime.catalogue()?, provider.id(), &model, &own, local)?;
        let mut target = Target::new(&provider.endpoint, &model).with_listing(&listing);
        target.context_window = target.context_window.or(facts.window.filter(|_| local));
        target.vision = facts.vision.unwrap_or(target.vision);
        (target.effort, target.temperature, target.cache_key) =
            (self.effort, own.temperature, Some(self.cache_key.clone()));
        if let Some(native) = own.native_tools.or(facts.native_tools.filter(|native| !native)) {
            target.tool_mode = if native { ToolMode::Native } else { ToolMode::Constrained };
        }
        let name = ModelName { provider: provider.id().to_owned(), model, tier: tier.map(|tier| tier.to_string()) };
        Ok(Model::remote(name, facts.small, listing.price, target, provider.remote(&self.keys, local)?)?)
    }

    #[cfg(feature = "builtin")]
    async fn builtin(&self, named: Option<&str>) -> Result<Model, Stop> {
        let (model, located) = self.runtime.install_builtin(named, &self.person).await?;
        self.person.tell(Event::notice(
            "A built-in model suits only small tasks. `xr providers` shows how to use a stronger one.",
        ));
        Ok(Model::builtin(ModelName { provider: BUILTIN.to_owned(), model, tier: None }, located)?)
    }

    #[cfg(not(feature = "builtin"))]
    async fn builtin(&self, _named: Option<&str>) -> Result<Model, Stop> {
        let problem = Problem::usage("this xr was built without the built-in engine");
        Err(problem.hint("Set up a provider with `xr providers add`, or build xr with its default features.").into())
    }
}
