//! Reads LiteLLM's table of models, which knows output limits and abilities.

use std::collections::BTreeMap;

use serde_json::Value;

use super::quote::{self, dollars};
use super::{Listing, Price, Rates};
use crate::Fields;

pub const LITELLM_URL: &str =
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";

/// In the order of [`Rates::from_array`]. Each is the price of one token.
const RATE_NAMES: [&str; 5] = [
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "cache_creation_input_token_cost_above_1hr",
];

/// The chat models of `providers`, by name in lower case. Each price is a quote.
pub(super) fn entries(table: &Fields, providers: &[&str]) -> BTreeMap<String, Listing> {
    let mut entries: BTreeMap<String, Listing> = BTreeMap::new();
    for (key, model) in table {
        let is_chat = model["mode"] == "chat" || model["mode"] == "responses";
        // Prices by range of input are a form that is not read, so its base rate could be too low.
        let is_readable = model.get("tiered_pricing").is_none();
        if !is_chat || !is_readable || !providers.iter().any(|&provider| model["litellm_provider"] == provider) {
            continue;
        }
        // A key may or may not start with its provider, and some models are listed both ways.
        let name = providers.iter().find_map(|&provider| key.strip_prefix(provider)?.strip_prefix('/')).unwrap_or(key);
        let listing = entries.entry(name.to_ascii_lowercase()).or_default();
        listing.price = quote::dearer(&listing.price, &quote_of(model));
        listing.context_window = listing.context_window.max(model["max_input_tokens"].as_u64());
        listing.max_output_tokens = listing.max_output_tokens.or(model["max_output_tokens"].as_u64());
        listing.reasoning = listing.reasoning.max(model["supports_reasoning"].as_bool());
        listing.vision = listing.vision.max(model["supports_vision"].as_bool());
    }
    entries
}

fn quote_of(model: &Value) -> Price {
    let per_million = |name: &str| dollars(model[name].as_f64().map(|rate| rate * 1e6));
    let rates_named = |suffix: &str| Rates::from_array(RATE_NAMES.map(|name| per_million(&format!("{name}{suffix}"))));
    let mut base = rates_named("");
    for other_output in ["output_cost_per_reasoning_token", "output_cost_per_image_token"] {
        base.output = base.output.max(per_million(other_output));
    }
    let names = model.as_object().into_iter().flat_map(|fields| fields.keys());
    let tiers: Vec<(u64, Rates)> = names
        .filter_map(|name| {
            let suffix = name.strip_prefix(RATE_NAMES[0])?;
            let thousands: u64 = suffix.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse().ok()?;
            // One token early, since xAI's higher rate starts at the threshold itself.
            Some((thousands.checked_mul(1_000)?.checked_sub(1)?, rates_named(suffix)))
        })
        .collect();
    let rates_for =
        |input: u64| tiers.iter().filter(|tier| input > tier.0).map(|tier| tier.1).fold(base, Rates::dearer);
    Price {
        per_request: dollars(model["input_cost_per_request"].as_f64()),
        ..quote::tiered(tiers.iter().map(|tier| tier.0).collect(), rates_for)
    }
}
