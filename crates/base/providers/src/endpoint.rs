//! A preset with the user's overrides applied.

use crate::{Api, Dialect, Preset};

/// How a key is sent: the header `name` holds `prefix` and then the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHeader {
    pub name: &'static str,
    pub prefix: &'static str,
}

impl KeyHeader {
    /// Also how every provider takes a short-lived access token.
    pub const BEARER: Self = Self { name: "authorization", prefix: "Bearer " };
    pub const ANTHROPIC: Self = Self { name: "x-api-key", prefix: "" };
    pub const GOOGLE: Self = Self { name: "x-goog-api-key", prefix: "" };
    pub const AZURE: Self = Self { name: "api-key", prefix: "" };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The preset's own id when an alias named it, else the id as given.
    pub provider: String,
    /// `custom` for an id that names no preset.
    pub preset: &'static Preset,
    pub api: Api,
    pub dialect: Dialect,
    /// With no final slash. Absent when neither the preset nor the user gave one.
    pub base_url: Option<String>,
    pub key_header: KeyHeader,
}

impl Endpoint {
    /// `openai` at another address is taken for an unknown server that speaks Chat. Every other preset keeps its
    /// format and its quirks wherever it is.
    pub fn resolve(id: &str, api: Option<Api>, base_url: Option<&str>) -> Self {
        let known = Preset::find(id);
        let preset = known.unwrap_or(Preset::custom());
        let base_url = base_url.map(|url| url.trim_end_matches('/'));
        let is_lookalike = preset.id == "openai" && base_url.is_some() && base_url != preset.base_url;
        let api = api.unwrap_or(if is_lookalike { Api::Chat } else { preset.api });
        let base_url = base_url.or(preset.base_url_for(api)).map(|url| match api {
            // Ollama's address is often written with the path of its OpenAI layer.
            Api::Ollama => url.trim_end_matches("/v1").to_owned(),
            _ => url.to_owned(),
        });
        let key_header = match api {
            _ if api == preset.api => preset.key_header,
            Api::Anthropic => KeyHeader::ANTHROPIC,
            Api::Gemini => KeyHeader::GOOGLE,
            Api::Chat | Api::Responses | Api::Ollama => KeyHeader::BEARER,
        };
        Self {
            provider: known.map_or(id, |preset| preset.id).to_owned(),
            preset,
            api,
            dialect: if is_lookalike { Dialect::GENERIC } else { preset.dialect },
            base_url,
            key_header,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_openai_at_another_address_becomes_generic_chat() {
        let elsewhere = Some("http://127.0.0.1:8901/v1/");
        let moved = Endpoint::resolve("openai", None, elsewhere);
        assert_eq!((moved.api, moved.dialect), (Api::Chat, Dialect::GENERIC));
        assert_eq!(moved.base_url.as_deref(), Some("http://127.0.0.1:8901/v1"));
        assert_eq!(Endpoint::resolve("openai", Some(Api::Responses), elsewhere).api, Api::Responses);
        assert_eq!(Endpoint::resolve("openai", None, Some("https://api.openai.com/v1/")).api, Api::Responses);
        assert_eq!(Endpoint::resolve("anthropic", None, elsewhere).api, Api::Anthropic);
    }

    #[test]
    fn the_address_and_the_key_header_follow_the_api() {
        let chat = Endpoint::resolve("ollama", Some(Api::Chat), None);
        assert_eq!(chat.base_url.as_deref(), Some("http://127.0.0.1:11434/v1"));
        let native = Endpoint::resolve("ollama", None, Some("http://localhost:11434/v1"));
        assert_eq!(native.base_url.as_deref(), Some("http://localhost:11434"));
        let acme = Endpoint::resolve("acme", Some(Api::Anthropic), None);
        assert_eq!((acme.provider.as_str(), acme.key_header, acme.base_url), ("acme", KeyHeader::ANTHROPIC, None));
        assert_eq!(Endpoint::resolve("gemini", None, None).provider, "google");
    }
}
