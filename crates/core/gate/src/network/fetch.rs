//! Fetching a page for the model, through the same proxy and allow-list as commands.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, LOCATION};
use url::Url;
use xr_protocol::{Context, Effect, Problem, Result};
use xr_sandbox::Proxy;

use super::{builder, parse_url, read_bounded};
use crate::permit::{Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::{Fault, Scope};

const LARGEST_PAGE: usize = 2 << 20;
const MOST_REDIRECTS: u32 = 8;
const PAGES_REMEMBERED: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// Untrusted text.
pub struct Page {
    pub url: String,
    pub status: u16,
    pub content_type: String,
    pub text: String,
}

enum Hop {
    Page(Page),
    Redirect(Url),
}

impl Scope {
    /// Gives the page to `read` on another thread, since a page can be built to be slow to parse.
    pub async fn fetch<T: Send + 'static>(
        &self,
        address: &str,
        read: impl FnOnce(Page) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let gate = self.acting()?;
        let mut url = parse_url(address).map_err(Fault::failed)?;
        let mut carries_nothing = lock(&gate.egress.state).known_text.iter().any(|text| quotes(text, address.trim()));
        for _ in 0..MOST_REDIRECTS {
            let effect = Effect::Fetch { url: url.to_string() };
            // The proxy judges the host of each hop.
            let permit =
                gate.permit(Proposal { resolved: url, effect, verdict: Verdict::ALLOW, undoable: false }).await?;
            let act = async |url: Url| {
                let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
                // A running job could slip its own connection in under the exemption.
                let exempt = carries_nothing && !gate.jobs.any_running();
                lock(&gate.egress.state).harmless =
                    url.port_or_known_default().filter(|_| exempt).map(|port| (host, port));
                let hop = gate.person.unless_interrupted(gate.get(url)).await;
                lock(&gate.egress.state).harmless = None;
                hop?
            };
            let describe = |hop: &Hop| match hop {
                Hop::Page(page) => format!("HTTP {}", page.status),
                Hop::Redirect(_) => "redirected".to_owned(),
            };
            match gate.perform(permit, act, describe).await? {
                Hop::Page(page) => return gate.in_bounded_time(|| read(page)).await,
                // The server wrote the next address, from nothing that it did not have already.
                Hop::Redirect(next) => (url, carries_nothing) = (next, true),
            }
        }
        Err(Fault::failed("The address redirects too many times."))
    }
}

/// Whether `text` holds all of `address`, and not just as the start of a longer one: where it was cut could carry data.
fn quotes(text: &str, address: &str) -> bool {
    let ends_it = |letter: char| letter.is_whitespace() || "\"'<>)]".contains(letter);
    text.split(address).skip(1).any(|rest| rest.trim_start_matches(['.', ',']).chars().next().is_none_or(ends_it))
}

impl Gate {
    async fn get(&self, url: Url) -> Result<Hop, Fault> {
        let (proxy, client) = self.egress.fetcher.get_or_try_init(|| self.start_fetcher()).await?;
        let mut exchange = std::pin::pin!(async {
            let mut response = client.get(url.clone()).send().await?;
            let body = read_bounded(&mut response, LARGEST_PAGE).await?.0;
            Ok::<_, reqwest::Error>((response, body))
        });
        let outcome = loop {
            match tokio::time::timeout(PATIENCE, &mut exchange).await {
                Ok(outcome) => break outcome,
                Err(_) if self.person.finish_answering().await => {}
                Err(_) => return Err(Fault::failed("The server did not answer in time.")),
            }
        };
        if let Some(blocked) = proxy.take_blocked().pop() {
            return Err(Fault::failed(blocked));
        }
        let (response, body) = outcome.cannot("fetch the page").map_err(Fault::failed)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some(location) = header(LOCATION).filter(|_| response.status().is_redirection()) {
            let next = url.join(location).map_err(Fault::failed)?;
            return Ok(Hop::Redirect(parse_url(next.as_str()).map_err(Fault::failed)?));
        }
        self.mark_untrusted().await?;
        let content_type = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let label = content_type.split_once("charset=").map_or("", |(_, label)| label.trim_matches(['"', ' ']));
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap_or(encoding_rs::UTF_8);
        let text = encoding.decode(&body).0.into_owned();
        let known = &mut lock(&self.egress.state).known_text;
        known.insert(1, text.clone());
        known.truncate(1 + PAGES_REMEMBERED);
        Ok(Hop::Page(Page { url: url.to_string(), status: response.status().as_u16(), content_type, text }))
    }

    async fn start_fetcher(&self) -> Result<(Proxy, reqwest::Client)> {
        let proxy =
            Proxy::start(self.egress.requests.clone(), &self.home.environment).await.map_err(Problem::failure)?;
        // No connection is kept, so that each fetch is judged. The connect may wait long for the user's answer.
        let builder = builder().pool_max_idle_per_host(0).connect_timeout(Duration::from_secs(86_400));
        let client = reqwest::Proxy::all(proxy.url()).and_then(|through| builder.proxy(through).build());
        Ok((proxy, client.cannot("set up HTTPS")?))
    }
}
