//! The egress allow-list: which hosts may be reached, and at which of their addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::{Host, Url};

const LOCALHOST: &str = "localhost";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("`{text}` is a URL; give only its host: `{host}`")]
    Url { text: String, host: String },
    #[error("`{0}` has a bad port; use a number from 1 to 65535")]
    Port(String),
    #[error("`{0}` is not a host; write it like `example.com`, `*.example.com`, `example.com:8080` or `[::1]:8080`")]
    Invalid(String),
}

/// Why a connection is not allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is not on the allow-list; allow it with `--allow-host {0}`")]
    NotListed(Destination),
    #[error("{destination} leads to the private address {address}; to allow that, use `--allow-host {address}`")]
    Private { destination: Destination, address: Destination },
    #[error("{0} has no address; check the name")]
    NoAddress(Destination),
}

/// Where a connection is going.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Destination {
    /// A lower-case ASCII name with no trailing dot, or an address in its usual form, without brackets.
    pub host: String,
    pub port: u16,
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Result<Self, HostError> {
        let host = normalise(host).ok_or_else(|| HostError::Invalid(host.to_owned()))?;
        Ok(Self { host, port })
    }

    /// The address, when the host is one and needs no lookup.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_host(f, &self.host, Some(self.port))
    }
}

/// One entry of the allow-list. Without a port it covers every port. `*.domain` does not cover `domain` itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    host: String,
    port: Option<u16>,
    wildcard: bool,
}

impl HostRule {
    pub fn parse(text: &str) -> Result<Self, HostError> {
        let text = text.trim();
        let invalid = || HostError::Invalid(text.to_owned());
        if text.contains('/') {
            let host = host_of_url(text).ok_or_else(invalid)?;
            return Err(HostError::Url { text: text.to_owned(), host });
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                let port = port.parse::<u16>().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or_else(|| HostError::Port(text.to_owned()))?))
            }
            // Without brackets, the end of an IPv6 address could be meant as a port.
            Some(_) if !text.starts_with('[') => return Err(invalid()),
            _ => (text, None),
        };
        let domain = host.strip_prefix("*.");
        let host = normalise(domain.unwrap_or(host)).ok_or_else(invalid)?;
        if domain.is_some() && host.parse::<IpAddr>().is_ok() {
            return Err(invalid());
        }
        Ok(Self { host, port, wildcard: domain.is_some() })
    }

    pub fn matches(&self, destination: &Destination) -> bool {
        let host = destination.host.as_str();
        let host_matches = if self.wildcard {
            host.strip_suffix(self.host.as_str()).is_some_and(|labels| labels.ends_with('.'))
        } else {
            host == self.host
                || (self.host == LOCALHOST && is_loopback(host))
                || (host == LOCALHOST && is_loopback(&self.host))
        };
        host_matches && self.port.is_none_or(|port| port == destination.port)
    }
}

/// The rule for exactly this host and port.
impl From<Destination> for HostRule {
    fn from(destination: Destination) -> Self {
        Self { host: destination.host, port: Some(destination.port), wildcard: false }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.wildcard { "*." } else { "" })?;
        write_host(f, &self.host, self.port)
    }
}

impl FromStr for HostRule {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Self::parse(text)
    }
}

impl TryFrom<String> for HostRule {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        Self::parse(&text)
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}

/// The addresses that a connection may use, out of those that its host resolved to. Never empty.
///
/// Connect to these and do not resolve again: a second answer could differ.
pub fn admit(rules: &[HostRule], destination: &Destination, resolved: &[IpAddr]) -> Result<Vec<IpAddr>, Refusal> {
    let is_listed = |wanted: &Destination| rules.iter().any(|rule| rule.matches(wanted));
    if !is_listed(destination) {
        return Err(Refusal::NotListed(destination.clone()));
    }
    let mut addresses = destination.ip().map_or_else(|| resolved.to_vec(), |ip| vec![ip]);
    addresses.retain(|ip| destination.host != LOCALHOST || ip.to_canonical().is_loopback());
    let at = |ip: &IpAddr| Destination { host: ip.to_canonical().to_string(), port: destination.port };
    let first = addresses.first().map(at).ok_or_else(|| Refusal::NoAddress(destination.clone()))?;
    addresses.retain(|ip| !is_private(*ip) || is_listed(&at(ip)));
    if addresses.is_empty() {
        return Err(Refusal::Private { destination: destination.clone(), address: first });
    }
    Ok(addresses)
}

/// Whether an address is anything other than an ordinary one on the public internet.
pub fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => is_private_v4(ip),
        IpAddr::V6(ip) => is_private_v6(ip),
    }
}

fn is_private_v4(ip: Ipv4Addr) -> bool {
    ip.is_private()
        || ip.is_loopback()
        || ip.is_link_local()
        || ip.is_documentation()
        // This network, multicast and reserved; carrier NAT; protocol assignments; 6to4 relays; benchmarking.
        || matches!(
            ip.octets(),
            [0 | 224..=255, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [192, 88, 99, _] | [198, 18 | 19, ..]
        )
}

fn is_private_v6(ip: Ipv6Addr) -> bool {
    match ip.segments() {
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_private_v4(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)))
        }
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => true,
        // Only 2000::/3 is public.
        [first, ..] => !(0x2000..=0x3fff).contains(&first),
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn normalise(host: &str) -> Option<String> {
    if let Ok(ip) = host.parse::<Ipv6Addr>() {
        return Some(ip.to_canonical().to_string());
    }
    match Host::parse(host.trim_end_matches('.')).ok()? {
        Host::Ipv4(ip) => Some(ip.to_string()),
        Host::Ipv6(ip) => Some(ip.to_canonical().to_string()),
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            let is_label = |label: &str| {
                !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
            };
            name.split('.').all(is_label).then(|| name.to_owned())
        }
    }
}

/// The entry that was probably meant by a pasted URL. An address range such as `10.0.0.0/8` has none.
fn host_of_url(text: &str) -> Option<String> {
    let url = match text.split_once('/') {
        _ if text.contains("://") => Url::parse(text).ok()?,
        Some((_, length)) if length.parse::<u8>().is_ok() => return None,
        _ => Url::parse(&format!("https://{text}")).ok()?,
    };
    let host = url.host_str()?;
    Some(url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")))
}

fn write_host(f: &mut fmt::Formatter<'_>, host: &str, port: Option<u16>) -> fmt::Result {
    if host.contains(':') {
        write!(f, "[{host}]")?;
    } else {
        f.write_str(host)?;
    }
    port.map_or(Ok(()), |port| write!(f, ":{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|ip| ip.parse().unwrap()).collect()
    }

    fn admitted(rules: &str, host: &str, port: u16, resolved: &str) -> Result<Vec<IpAddr>, Refusal> {
        let rules: Vec<HostRule> = rules.split_whitespace().map(|rule| HostRule::parse(rule).unwrap()).collect();
        admit(&rules, &Destination::new(host, port).unwrap(), &addresses(resolved))
    }

    #[test]
    fn rules_are_normalised_and_stored_as_text() {
        for (text, expected) in [
            (" Example.COM. ", "example.com"),
            ("*.Example.com:8080", "*.example.com:8080"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433:80", "127.0.0.1:80"),
            ("[0:0::1]:5432", "[::1]:5432"),
            ("[::1]", "[::1]"),
            ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ] {
            let rule = HostRule::parse(text).unwrap();
            let json = serde_json::to_string(&rule).unwrap();
            assert_eq!(json, format!("\"{expected}\""));
            assert_eq!(serde_json::from_str::<HostRule>(&json).unwrap(), rule);
        }
    }

    #[test]
    fn bad_rules_are_refused_with_the_fix() {
        for text in ["", "*", "*.", "a.*.test", "a..test", "a b", "me@a.test", "::1", "*.10.0.0.1", "10.0.0.0/8"] {
            assert_eq!(HostRule::parse(text), Err(HostError::Invalid(text.to_owned())));
        }
        for text in ["a.test:", "a.test:0", "a.test:65536", "a.test:https"] {
            assert_eq!(HostRule::parse(text), Err(HostError::Port(text.to_owned())));
        }
        let error = HostRule::parse("https://api.example.com:8443/v1").unwrap_err();
        assert!(error.to_string().ends_with("`api.example.com:8443`"), "{error}");
    }

    #[test]
    fn rules_match_whole_labels_and_ports() {
        for (rule, host, port, expected) in [
            ("example.com", "EXAMPLE.com.", 22, true),
            ("example.com", "a.example.com", 443, false),
            ("example.com", "example.com.other.test", 443, false),
            ("example.com:443", "example.com", 80, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "badexample.com", 443, false),
            ("localhost:5432", "::1", 5432, true),
            ("localhost:5432", "127.0.0.1", 22, false),
        ] {
            let destination = Destination::new(host, port).unwrap();
            assert_eq!(HostRule::parse(rule).unwrap().matches(&destination), expected, "{rule} {destination}");
        }
    }

    #[test]
    fn only_the_public_internet_is_not_private() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.8.8.8 169.254.1.1 172.31.0.1 192.0.0.8 192.168.1.1 198.19.0.1 \
            203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 \
            2001::1 2001:db8::1 2002:c0a8:101::1 fc00::1 fe80::1 fec0::1 ff02::1";
        for ip in addresses(private) {
            assert!(is_private(ip), "{ip}");
        }
        for ip in addresses("11.0.0.1 100.128.0.1 172.32.0.1 223.0.0.1 ::ffff:11.0.0.1 64:ff9b::b00:1 2600::1") {
            assert!(!is_private(ip), "{ip}");
        }
    }

    #[test]
    fn private_addresses_need_an_exact_entry() {
        for (rules, host, resolved, expected) in [
            ("a.test", "a.test", "10.0.0.1 11.0.0.1", "11.0.0.1"),
            ("a.test 10.0.0.1:80", "a.test", "10.0.0.1 10.0.0.2", "10.0.0.1"),
            ("localhost:80", "localhost", "::1 127.0.0.1 11.0.0.1", "::1 127.0.0.1"),
            ("127.0.0.1", "localhost", "::1 127.0.0.1", "127.0.0.1"),
            ("10.0.0.1", "10.0.0.1", "", "10.0.0.1"),
        ] {
            assert_eq!(admitted(rules, host, 80, resolved), Ok(addresses(expected)), "{rules}");
        }
        for (rules, host, resolved) in [
            ("a.test", "a.test", "127.0.0.1"),
            ("a.test", "a.test", "::ffff:192.168.0.1"),
            ("*.a.test", "b.a.test", "10.0.0.1"),
            ("*.localhost", "a.localhost", "127.0.0.1"),
            ("a.test localhost:5432", "a.test", "127.0.0.1"),
        ] {
            assert!(matches!(admitted(rules, host, 80, resolved), Err(Refusal::Private { .. })), "{rules}");
        }
        assert!(matches!(admitted("", "a.test", 80, "11.0.0.1"), Err(Refusal::NotListed(_))));
        assert!(matches!(admitted("a.test", "a.test", 80, ""), Err(Refusal::NoAddress(_))));
    }
}
