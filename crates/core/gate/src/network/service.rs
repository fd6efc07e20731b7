//! What xr fetches or sends for itself, outside any run: lists of models, downloads, prices and traces.
//! The addresses come from the user's settings, never from a model.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Response;
use serde_json::Value;
use url::Url;
use xr_infer::{Hub, Located};
use xr_protocol::{Answer, Approver, Context, Effect, Entry, Event, Problem, Question, Result};
use xr_store::{Durability, Store};

use super::{client_for, is_loopback, parse_url, read_bounded};
use crate::{Person, Stop};

const LARGEST_REPLY: usize = 64 << 20;

#[derive(Clone)]
pub struct Service {
    pub store: Arc<Store>,
    pub person: Arc<Person>,
}

impl Service {
    /// A GET or, with a body, a POST. Anything but success is an error.
    pub async fn exchange(&self, url: &str, body: Option<&Value>) -> Result<String, Stop> {
        let url = parse_url(url)?;
        let patience = Duration::from_secs(if is_loopback(&url) { 10 } else { 120 });
        let exchange = async {
            let mut response = send(&url, body).await?;
            let (reply, _) = read_bounded(&mut response, LARGEST_REPLY).await.cannot(format_args!("read {url}"))?;
            Ok(String::from_utf8_lossy(&reply).into_owned())
        };
        let timed = async { tokio::time::timeout(patience, exchange).await.cannot(format_args!("reach {url}"))? };
        self.logged(service(&url), Approver::Policy, timed).await
    }

    /// Has Ollama download a model, and shows its progress. The user has typed its name.
    pub async fn pull(&self, ollama: &str, model: &str) -> Result<(), Stop> {
        let url = parse_url(&format!("{ollama}/api/pull"))?;
        let pull = async {
            let (mut response, mut pending) =
                (send(&url, Some(&serde_json::json!({ "model": model }))).await?, Vec::new());
            while let Some(chunk) = response.chunk().await.cannot("follow the download")? {
                pending.extend(chunk);
                while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                    let line: Value = serde_json::from_slice(pending.drain(..=end).as_slice()).unwrap_or_default();
                    if let Some(error) = line["error"].as_str() {
                        return Err(Problem::failure(format_args!("Ollama cannot pull {model}: {error}")));
                    } else if line["status"] == "success" {
                        return Ok(());
                    } else if let (Some(done), Some(total)) = (line["completed"].as_u64(), line["total"].as_u64()) {
                        self.person.tell(Event::Progress { label: model.to_owned(), done, total });
                    }
                }
            }
            Err(Problem::failure("Ollama stopped before the download ended").hint("Run the command again; it resumes."))
        };
        self.logged(service(&url), Approver::User, pull).await
    }

    /// Sizes a built-in model, asks, and downloads it. The inner error is the hub's refusal of this model.
    pub async fn download(&self, hub: &Hub, spec: &str) -> Result<Result<Located, String>, Stop> {
        let endpoint = parse_url(&hub.endpoint)?;
        let client = client_for(&endpoint)?;
        let plan = async {
            match hub.plan(&client, spec).await {
                Err(refused @ xr_infer::Error::Refused { .. }) => Ok(Err(refused.to_string())),
                plan => plan.map(Ok).map_err(Problem::failure),
            }
        };
        let download = match self.logged(service(&endpoint), Approver::Policy, plan).await? {
            Ok(download) => download,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let effect = Effect::Download { name: spec.to_owned(), bytes: download.bytes };
        let why = format!("the built-in model is not on this machine yet; it goes to {}", hub.cache.display());
        let question = Question::Approve { effect: effect.clone(), why, undoable: false, remember: None };
        let approver = if self.person.yes {
            self.person.tell(Event::notice(format_args!("About to {effect}.")));
            Approver::YesFlag
        } else if self.person.ask(question).await? == Answer::Once {
            Approver::User
        } else {
            let hint = "Pass --yes to allow it, or set up a provider with `xr providers add`.";
            return Err(Problem::usage(format_args!("xr needs to {effect}")).hint(hint).into());
        };
        let fetch = async { download.fetch(self.person.progress(spec)).await.map_err(Problem::failure) };
        self.logged(effect, approver, fetch).await.map(Ok)
    }

    async fn logged<T>(
        &self,
        effect: Effect,
        approver: Approver,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, Stop> {
        let of = self.store.append(None, &Entry::Intent { effect, approver, undoable: false }, Durability::Disk)?;
        let outcome = self.person.unless_interrupted(work).await.and_then(|outcome| Ok(outcome?));
        self.store.append(
            None,
            &Entry::Outcome { of, ok: outcome.is_ok(), detail: String::new() },
            Durability::Process,
        )?;
        outcome
    }
}

/// Without any password or query, since entries that belong to no run cannot be erased.
fn service(url: &Url) -> Effect {
    Effect::Service { url: format!("{}{}", url.origin().ascii_serialization(), url.path()) }
}

async fn send(url: &Url, body: Option<&Value>) -> Result<Response> {
    let client = client_for(url)?;
    let request = match body {
        Some(body) => client.post(url.clone()).header("content-type", "application/json").body(body.to_string()),
        None => client.get(url.clone()),
    };
    let response = request.send().await.and_then(Response::error_for_status).map_err(reqwest::Error::without_url);
    response.cannot(service(url))
}
