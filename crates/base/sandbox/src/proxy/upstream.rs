//! The user's own proxy, from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use super::request::{Request, read_head};

/// A setting that cannot be honoured fails the connection, since going direct would bypass the user's proxy.
type Setting = Option<Result<Upstream, &'static str>>;

pub struct Upstreams {
    tunnels: Setting,
    plain: Setting,
    exceptions: String,
}

pub struct Upstream {
    address: String,
    authorization: Option<String>,
}

impl Upstreams {
    pub fn from_env(env: &BTreeMap<String, String>) -> Self {
        let get =
            |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase())).filter(|value| !value.is_empty());
        let setting = |name| get(name).or_else(|| get("all_proxy")).map(|url| Upstream::parse(url));
        let exceptions = get("no_proxy").map(|list| list.to_lowercase()).unwrap_or_default();
        Self { tunnels: setting("https_proxy"), plain: setting("http_proxy"), exceptions }
    }

    pub fn route(&self, request: &Request) -> Result<Option<&Upstream>, &'static str> {
        let mut exceptions = self.exceptions.split([',', ' ']).chain(["localhost", "127.0.0.0/8", "::1"]);
        if exceptions.any(|entry| entry == request.authority() || covers(entry, &request.host)) {
            return Ok(None);
        }
        let setting = if request.plain.is_some() { &self.plain } else { &self.tunnels };
        setting.as_ref().map(|parsed| parsed.as_ref().map_err(|reason| *reason)).transpose()
    }
}

fn covers(entry: &str, host: &str) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        let (network, address, width): (u128, u128, u32) = match (network.parse(), host.parse()) {
            (Ok(IpAddr::V4(network)), Ok(IpAddr::V4(host))) => (network.to_bits().into(), host.to_bits().into(), 32),
            (Ok(IpAddr::V6(network)), Ok(IpAddr::V6(host))) => (network.to_bits(), host.to_bits(), 128),
            _ => return false,
        };
        let spare = bits.parse().ok().and_then(|bits| width.checked_sub(bits));
        return spare.is_some_and(|spare| (network ^ address).checked_shr(spare).unwrap_or(0) == 0);
    }
    let domain = entry.trim_start_matches(['*', '.']);
    let beneath = host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    entry == "*" || (!domain.is_empty() && beneath)
}

impl Upstream {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const UNUSABLE: &str = "the proxy in your environment is not an http:// URL, the only kind that xr can use";
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
        let url = url.ok().filter(|url| url.scheme() == "http").ok_or(UNUSABLE)?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        Ok(Self {
            address: format!("{}:{}", url.host_str().ok_or(UNUSABLE)?, url.port().unwrap_or(80)),
            authorization: (login != ":").then(|| super::basic(&percent_decode_str(&login).collect::<Vec<_>>())),
        })
    }

    pub fn login_header(&self) -> String {
        self.authorization.as_ref().map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default()
    }

    pub async fn connect(&self, request: &Request) -> io::Result<BufReader<TcpStream>> {
        let mut stream = BufReader::new(TcpStream::connect(&self.address).await?);
        if request.plain.is_none() {
            let (target, login) = (request.authority(), self.login_header());
            stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes()).await?;
            let head = read_head(&mut stream).await?;
            let status = String::from_utf8_lossy(&head).split_whitespace().nth(1).unwrap_or_default().to_owned();
            if !status.starts_with('2') {
                return Err(io::Error::other(format!("your own proxy answered {status}")));
            }
        }
        Ok(stream)
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn exceptions_match_whole_labels_and_networks() {
        for (entry, host) in [(".a.test", "b.a.test"), ("a.test", "a.test"), ("*", "x"), ("10.0.0.0/8", "10.9.8.7")] {
            assert!(covers(entry, host), "{entry} {host}");
        }
        for (entry, host) in
            [("a.test", "ba.test"), ("", "a."), ("10.0.0.0/8", "11.0.0.1"), ("10.0.0.0/99", "10.0.0.0")]
        {
            assert!(!covers(entry, host), "{entry} {host}");
        }
    }
}
