//! Every connection: those that commands and `web_fetch` make through the proxy, and xr's own.

mod egress;
mod fetch;
mod service;

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response};
use url::{Host, Url};
use xr_protocol::{Context, Problem, Result};

pub(crate) use self::egress::Egress;
pub use self::fetch::Page;
pub use self::service::Service;

/// Each attempt must be seen and each address judged, so the client neither retries nor follows redirects.
fn builder() -> ClientBuilder {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly with any C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("xr/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(20))
}

/// A client for one server. The system's certificates are loaded only if it needs them, since that takes milliseconds.
pub(crate) fn client_for(url: &Url) -> Result<Client> {
    let local = is_loopback(url);
    let builder = if local { builder().no_proxy() } else { builder() };
    let builder = if local && url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    builder.build().cannot("set up HTTPS").map_err(|problem| problem.hint("Install the system's CA certificates."))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| Problem::usage(format_args!("\"{text}\" is not an http:// or https:// address")))
}

/// Reads at most `limit` bytes of a body, and says whether there was more.
pub(crate) async fn read_bounded(response: &mut Response, limit: usize) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            body.truncate(limit);
            return Ok((body, true));
        }
    }
    Ok((body, false))
}
