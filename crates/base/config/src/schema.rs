//! Every key that `config.json` may hold, and the shape of its value.

use serde_json::Value;
use xr_policy::hosts::HostRule;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Object(&'static [(&'static str, Shape)]),
    /// An object whose keys are the user's own names.
    Named(&'static Shape),
    List(&'static Shape),
    Text,
    Url,
    Host,
    Flag,
    Count,
    Number,
    DollarCap,
    TokenCap,
    OneOf(&'static [&'static str]),
    /// A setting of the TypeScript xr that this version does not read. It is kept, and raises no warning.
    Unread,
}

use Shape::*;

const MODEL: Shape = Object(&[
    ("inputPerMTok", Number),
    ("outputPerMTok", Number),
    ("cacheReadPerMTok", Number),
    ("cacheWritePerMTok", Number),
    ("contextWindow", Count),
    ("maxOutputTokens", Count),
    ("temperature", Number),
    ("nativeTools", Flag),
]);

const PROVIDER: Shape = Object(&[
    ("api", OneOf(&["chat", "responses", "anthropic", "gemini", "ollama"])),
    ("baseUrl", Url),
    ("apiKeyEnv", Text),
    ("apiKeyCommand", Text),
    ("stallSeconds", Count),
    ("models", Named(&MODEL)),
]);

const DEFAULTS: Shape = Object(&[
    ("provider", Text),
    ("model", Text),
    ("mode", OneOf(&["agent", "plan", "ask"])),
    ("effort", OneOf(&["none", "low", "medium", "high"])),
    ("fallbackProvider", Unread),
    ("fallbackModel", Unread),
]);

const BUDGET: Shape = Object(&[
    ("perTaskUsd", DollarCap),
    ("perTaskTokens", TokenCap),
    ("dailyUsd", DollarCap),
    ("monthlyUsd", DollarCap),
]);

const SECURITY: Shape = Object(&[
    ("egressAllowlist", List(&Host)),
    ("allowedHosts", List(&Host)),
    ("requireApproval", List(&OneOf(&["write_file", "delete", "shell", "send"]))),
    ("sandbox", OneOf(&["auto", "namespaces", "landlock", "seatbelt", "docker", "none"])),
    ("dockerImage", Text),
    ("hardened", Unread),
]);

const LOCAL_MODELS: Shape = Object(&[
    ("enabled", Flag),
    ("runtime", Text),
    ("selected", Text),
    ("routing", OneOf(&["local-only", "hybrid", "cloud-first"])),
    ("provider", Unread),
    ("recommended", Unread),
    ("recommendationReason", Unread),
    ("installedAt", Unread),
    ("useCase", Unread),
    ("runtimes", Unread),
    ("installed", Unread),
]);

pub const ROOT: Shape = Object(&[
    ("version", Count),
    ("defaults", DEFAULTS),
    ("providers", Named(&PROVIDER)),
    ("budget", BUDGET),
    ("security", SECURITY),
    ("model_tiers", Named(&Object(&[("fast", Text), ("standard", Text), ("best", Text)]))),
    ("localModels", LOCAL_MODELS),
    ("undo", Object(&[("quotaMb", Count), ("maxFileMb", Count)])),
    ("telemetry", Object(&[("otlpEndpoint", Url)])),
    ("$schema", Unread),
    ("mcpServers", Unread),
    ("webhooks", Unread),
    ("preferFreeProviders", Unread),
    ("voice", Unread),
    ("memory", Unread),
    ("control", Unread),
    ("plugins", Unread),
    ("providerEngine", Unread),
    ("intelligencePlane", Unread),
    ("knowledge", Unread),
    ("environment", Unread),
    ("capabilities", Unread),
    ("business", Unread),
    ("research", Unread),
    ("workspace", Unread),
    ("theme", Unread),
    ("accessibility", Unread),
    ("envOverrides", Unread),
]);

/// The sections in which nothing may be guessed.
pub const LIMITS: [(&str, Shape); 2] = [("budget", BUDGET), ("security", SECURITY)];

impl Shape {
    pub fn member(self, key: &str) -> Option<Shape> {
        match self {
            Object(members) => members.iter().find(|(name, _)| *name == key).map(|(_, shape)| *shape),
            Named(shape) => Some(*shape),
            Unread => Some(Unread),
            _ => None,
        }
    }

    pub fn keys(self) -> impl Iterator<Item = &'static str> {
        let members = if let Object(members) = self { members } else { &[] };
        members.iter().map(|(name, _)| *name)
    }

    /// What `value` should have been, if it does not fit. The members of objects and lists are not looked at.
    pub fn misfit(self, value: &Value) -> Option<String> {
        let text = value.as_str().unwrap_or_default();
        let unlimited = text.eq_ignore_ascii_case("unlimited");
        let amount = value.as_f64().is_some_and(|number| number >= 0.0);
        let (fits, expected) = match self {
            Object(_) | Named(_) => (value.is_object(), "an object in { }"),
            List(_) => (value.is_array(), "a list in [ ]"),
            Text => (!text.is_empty(), "text in quotes"),
            Url => (text.starts_with("http://") || text.starts_with("https://"), "an http:// or https:// address"),
            Host => return HostRule::parse(text).err().map(|error| format!("a host, *.domain or host:port ({error})")),
            Flag => (value.is_boolean(), "true or false"),
            Count => (value.as_u64().is_some_and(|count| count > 0), "a whole number above 0"),
            Number => (amount, "a number, 0 or more"),
            DollarCap => (amount || unlimited, "a number of dollars such as 0.5, or \"unlimited\""),
            TokenCap => (value.is_u64() || unlimited, "a whole number such as 200000, or \"unlimited\""),
            OneOf(words) => return (!words.contains(&text)).then(|| format!("one of {}", words.join(", "))),
            Unread => return None,
        };
        (!fits).then(|| expected.to_owned())
    }
}

/// The name most like `word`, and how many edits away it is, whatever the letter case.
pub fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let distances = names.into_iter().map(|name| (name, strsim::damerau_levenshtein(&word, &name.to_lowercase())));
    distances.min_by_key(|(_, distance)| *distance)
}
