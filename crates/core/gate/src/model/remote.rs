//! One attempt at a model behind HTTP.

use std::process::Stdio;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Response};
use url::Url;
use xr_protocol::{Approver, Completion, Context, Effect, Event, Problem, Prompt, Result, Usage};
use xr_providers::{Decoder, Encoder, Failure, FailureKind, KeyHeader, Price, Target, ToolMode};
use xr_store::Settlement;

use super::{Attempt, Bounds, Setback, Shown};
use crate::network::{client_for, is_loopback, parse_url, read_bounded};
use crate::permit::{Proposal, Verdict};
use crate::scope::Gate;
use crate::{Fault, Stop};

/// After an interrupt, a paid reply is read on for this long, unseen: its usage settles for less than its hold.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// No server's window is smaller, so a lower count is of something else, such as only the uncached tokens.
const SMALLEST_WINDOW: u64 = 512;

/// A stream wraps each token in a few hundred bytes.
const MOST_BYTES_PER_TOKEN: u64 = 1_000;

pub enum Key {
    None,
    Value(KeyHeader, String),
    /// A shell command of the user's that prints a token.
    Command(String),
}

/// How a provider is reached.
pub struct Remote {
    pub base_url: String,
    pub key: Key,
    /// How long it may stay silent.
    pub stall: Duration,
    /// It is taken to be free because it runs on the user's own hardware.
    pub local: bool,
}

pub(super) struct Link {
    pub encoder: Encoder,
    remote: Remote,
    origin: Url,
    client: Option<Client>,
    token: Option<String>,
    /// The token has been accepted before, so a refusal means that it has expired.
    token_worked: bool,
    doubted_count: bool,
}

impl Link {
    pub fn new(target: Target, remote: Remote) -> Result<Self> {
        let (encoder, origin) = (Encoder::new(target), parse_url(&remote.base_url)?);
        Ok(Self { encoder, remote, origin, client: None, token: None, token_worked: false, doubted_count: false })
    }

    pub async fn prepare(&mut self, gate: &Gate, prompt: &Prompt, small: bool) -> Result<Bounds, Stop> {
        if let (Key::Command(command), None) = (&self.remote.key, &self.token) {
            (self.token, self.token_worked) = (Some(gate.fetch_token(command).await?), false);
        }
        if small && self.encoder.target().tool_mode == ToolMode::Constrained {
            // Never trained to call tools, it would answer at once without having seen it done.
            let messages = [xr_infer::examples(&prompt.tools), prompt.messages.clone()].concat();
            self.encoder.prepare(&Prompt { messages, system: prompt.system.clone(), tools: prompt.tools.clone() });
        } else {
            self.encoder.prepare(prompt);
        }
        let Target { context_window, max_output_tokens, .. } = *self.encoder.target();
        Ok(Bounds { input: self.encoder.input_bound(), window: context_window, longest_reply: max_output_tokens })
    }

    pub async fn attempt(
        &mut self,
        gate: &Gate,
        prompt: &Prompt,
        price: &Price,
        limit: u64,
        shown: &mut Shown<'_>,
    ) -> Attempt {
        let (sent_at, mut decoder) = (Timestamp::now(), None);
        let request = match self.request(limit) {
            Ok(request) => request,
            Err(problem) => {
                return Attempt { settlement: Settlement::Released, outcome: Err(Setback::Final(problem.into())) };
            }
        };
        let give_up = async {
            gate.person.interrupted().await;
            tokio::time::sleep(if *price == Price::free() { Duration::ZERO } else { SETTLING_TIME }).await;
        };
        let outcome = tokio::select! {
            outcome = self.exchange(gate, request, prompt, limit, &mut decoder, shown) => outcome,
            () = give_up => Err(Failure::new(FailureKind::Cut, "interrupted")),
        };
        let settlement = match (decoder.as_ref().and_then(|decoder| billed(decoder, price, sent_at)), &outcome) {
            (Some(billed), _) => billed,
            (None, Err(failure)) if !failure.billed => Settlement::Released,
            (None, _) => Settlement::Unknown,
        };
        let outcome = match (gate.person.check_interrupt(), outcome) {
            (Err(stop), _) => Err(Setback::Final(stop)),
            (_, Ok(completion)) => {
                let cloud = decoder.as_ref().and_then(Decoder::remote_host);
                self.accept(gate, completion, cloud.filter(|_| *price == Price::free()))
                    .map_err(|problem| Setback::Final(problem.into()))
            }
            (_, Err(failure)) => Err(self.setback(&failure)),
        };
        Attempt { settlement, outcome }
    }

    fn request(&mut self, limit: u64) -> Result<reqwest::RequestBuilder> {
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert(client_for(&self.origin)?),
        };
        let wire = self.encoder.request(limit);
        // A base address may carry a query, as Azure's do.
        let url = match self.remote.base_url.split_once('?') {
            Some((base, query)) => {
                format!("{base}{}{}{query}", wire.path, if wire.path.contains('?') { '&' } else { '?' })
            }
            None => format!("{}{}", self.remote.base_url, wire.path),
        };
        let request =
            wire.headers.iter().fold(client.post(url), |request, (name, value)| request.header(*name, *value));
        let (header, key) = match (&self.remote.key, &self.token) {
            (Key::Value(header, key), _) => (*header, key),
            (_, Some(token)) => (KeyHeader::BEARER, token),
            _ => return Ok(request.body(wire.body)),
        };
        let mut value = HeaderValue::try_from(format!("{}{key}", header.prefix)).map_err(|_| {
            Problem::usage("the provider's key holds a line break or a control character").hint("Set the key again.")
        })?;
        value.set_sensitive(true);
        Ok(request.header(header.name, value).body(wire.body))
    }

    async fn exchange(
        &self,
        gate: &Gate,
        request: reqwest::RequestBuilder,
        prompt: &Prompt,
        limit: u64,
        decoder: &mut Option<Decoder>,
        shown: &mut Shown<'_>,
    ) -> Result<Completion, Failure> {
        let mut response = self.unless_stalled(request.send()).await?;
        if !response.status().is_success() {
            let (body, _) = self.unless_stalled(read_bounded(&mut response, 1 << 20)).await.unwrap_or_default();
            let status = response.status().as_u16();
            return Err(Failure::from_response(status, |name| header(&response, name), &body, Timestamp::now()));
        }
        let content_type = header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
        let decoder = decoder.insert(Decoder::new(self.encoder.target(), &prompt.tools, content_type));
        let (mut deltas, mut progressed) = (Vec::new(), Instant::now());
        let mut room = self.encoder.output_bound(limit).saturating_mul(MOST_BYTES_PER_TOKEN).max(8 << 20);
        while let Some(chunk) = self.unless_stalled(response.chunk()).await? {
            if !is_keep_alive(&chunk) {
                progressed = Instant::now();
            } else if progressed.elapsed() > 2 * self.remote.stall {
                return Err(Failure::new(FailureKind::Cut, "it kept the connection open, but wrote nothing"));
            }
            let overlong = || Failure::new(FailureKind::Malformed, "the reply runs far past its output limit");
            room = room.checked_sub(chunk.len() as u64).ok_or_else(overlong)?;
            let fed = decoder.feed(&chunk, &mut deltas);
            deltas.drain(..).filter(|_| gate.person.check_interrupt().is_ok()).for_each(|delta| shown.show(delta));
            fed?;
            if decoder.is_closed() {
                // Reading to the end lets the connection be used again, and need not hold the step up.
                tokio::spawn(tokio::time::timeout(Duration::from_secs(5), async move {
                    read_bounded(&mut response, 1 << 16).await.is_ok()
                }));
                break;
            }
        }
        decoder.finish()
    }

    async fn unless_stalled<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        let stall = self.remote.stall;
        let silent = |_| Failure::new(FailureKind::Cut, &format!("it sent nothing for {} s", stall.as_secs()));
        tokio::time::timeout(stall, step).await.map_err(silent)?.map_err(|error| {
            let unsent = error.is_connect() || error.is_builder();
            let action = if unsent { "reach" } else { "read the reply from" };
            let cause = Err::<(), _>(error.without_url()).cannot(format_args!("{action} {}", self.origin.authority()));
            let failure = Failure::new(FailureKind::Cut, &cause.err().map(|cause| cause.message).unwrap_or_default());
            // A server on this machine that is not listening will not start by itself.
            Failure { billed: !unsent, should_retry: (unsent && is_loopback(&self.origin)).then_some(false), ..failure }
        })
    }

    fn accept(&mut self, gate: &Gate, completion: Completion, cloud: Option<&str>) -> Result<Completion> {
        let Target { provider, model, .. } = self.encoder.target();
        if let Some(cloud) = cloud.filter(|_| self.remote.local) {
            let problem =
                Problem::failure(format_args!("{model} is not local: {provider} passed the request to {cloud}"));
            return Err(problem.hint(format_args!("Give it a price: xr prices set {provider} {model} INPUT OUTPUT")));
        }
        if let Some(usage) = completion.usage.filter(|usage| self.remote.local && self.encoder.prompt_was_cut(usage)) {
            let (counted, least) = (usage.input, self.encoder.least_input());
            let text = format!("{provider} counted {counted} tokens of a prompt that has at least {least}");
            if counted >= SMALLEST_WINDOW {
                let problem = Problem::failure(format_args!("{text}, so it cut the prompt and the reply is void"));
                return Err(problem.hint("Load the model with a larger context window."));
            } else if !std::mem::replace(&mut self.doubted_count, true) {
                gate.tell(Event::warning(format_args!("{text}. It may have cut the prompt: check its context size.")))?;
            }
        }
        completion.usage.iter().for_each(|usage| self.encoder.observe(usage));
        self.token_worked = true;
        Ok(completion)
    }

    fn setback(&mut self, failure: &Failure) -> Setback {
        let Target { provider, model, .. } = self.encoder.target();
        let hint = match failure.kind {
            FailureKind::Auth => format!("Check the key, or set another with `xr providers add {provider}`."),
            FailureKind::EmptyAccount => {
                "Add credit or raise the limit at the provider, then run `xr --continue`.".into()
            }
            FailureKind::ContextOverflow => {
                "The conversation no longer fits. Start a new one, or choose a model with a larger window.".into()
            }
            FailureKind::UnknownModel => format!("Check that this account or server has {model}, or pass --model."),
            FailureKind::Cut if !failure.billed => {
                format!("Check that it is running, and providers.{provider}.baseUrl.")
            }
            FailureKind::Malformed => format!("Check providers.{provider}.api and providers.{provider}.baseUrl."),
            _ if failure.retryable() => "Go on later with `xr --continue`.".into(),
            _ => format!("Check providers.{provider} in the settings, and the model's maxOutputTokens."),
        };
        let problem = Problem::failure(format_args!("{provider}: {failure}")).hint(hint);
        if let Some(target) = self.encoder.target().adapted_to(failure) {
            self.encoder = Encoder::new(target);
            Setback::Passing(problem, Some(Duration::ZERO))
        } else if failure.kind == FailureKind::Auth && self.token_worked && self.token.take().is_some() {
            Setback::Passing(problem, Some(Duration::ZERO))
        } else if failure.retryable() {
            Setback::Passing(problem, failure.retry_after)
        } else {
            Setback::Final(problem.into())
        }
    }
}

/// Nothing but blank lines, comments or pings.
fn is_keep_alive(chunk: &[u8]) -> bool {
    let is_idle = |line: &str| {
        line.is_empty() || line.starts_with(':') || ["event:ping", r#"data:{"type":"ping"}"#].contains(&line)
    };
    chunk.len() < 200 && String::from_utf8_lossy(chunk).replace(' ', "").lines().all(is_idle)
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn billed(decoder: &Decoder, price: &Price, sent_at: Timestamp) -> Option<Settlement> {
    let cost_of = |usage: &Usage| {
        let cost = price.cost(usage, sent_at);
        if decoder.is_surcharged() { price.with_surcharge(cost) } else { cost }
    };
    let usage = decoder.usage();
    let cost = decoder.stated_cost().or(usage.as_ref().map(cost_of))?;
    let uncached = |usage: Usage| cost_of(&Usage { cache_read: 0, cache_write: 0, cache_write_long: 0, ..usage });
    let saved_by_cache = usage.map(|usage| uncached(usage) - cost_of(&usage)).unwrap_or_default();
    Some(Settlement::Billed { cost, usage, saved_by_cache })
}

impl Gate {
    /// The command comes from the user's own settings, and starts in their home, away from the workspace's files.
    async fn fetch_token(&self, command: &str) -> Result<String, Fault> {
        let effect = Effect::Command { command: command.to_owned(), confined: false };
        let verdict = Verdict::Allow(Approver::Grant);
        let permit = self.permit(Proposal { resolved: command, effect, verdict, undoable: false }).await?;
        let act = async |command: &str| {
            let mut shell = tokio::process::Command::new("/bin/sh");
            shell.args(["-c", command]).env_clear().envs(&self.home.environment).current_dir(&self.home.user);
            let output =
                tokio::time::timeout(Duration::from_secs(60), shell.stdin(Stdio::null()).kill_on_drop(true).output());
            let output = self
                .person
                .unless_interrupted(output)
                .await?
                .cannot("run apiKeyCommand")?
                .cannot("run apiKeyCommand")?;
            let token = String::from_utf8_lossy(&output.stdout).trim().to_owned();
            if !output.status.success() || token.is_empty() {
                let said = String::from_utf8_lossy(&output.stderr);
                let problem = Problem::usage(format_args!("apiKeyCommand printed no token: {:.300}", said.trim()));
                return Err(problem.hint("Run it yourself to see why; you may need to log in again.").into());
            }
            self.secrets.add("TOKEN", &token);
            Ok(token)
        };
        self.perform(permit, act, |_| String::new()).await
    }
}
