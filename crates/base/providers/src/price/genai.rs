//! Reads Pydantic's genai-prices, which knows start dates and peak hours.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::Deserialize;
use serde_json::Value;
use xr_protocol::Usd;

use super::quote::{self, dollars};
use super::{Peak, Price, Rates};

pub const GENAI_PRICES_URL: &str =
    "https://raw.githubusercontent.com/pydantic/genai-prices/main/prices/new_data/v2/data.json";

/// In the order of [`Rates::from_array`].
const RATE_NAMES: [&str; 5] =
    ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok"];
/// Output that a model may produce unasked, at a rate of its own.
const OTHER_OUTPUT: [&str; 3] = ["output_reasoning_mtok", "output_image_mtok", "output_video_mtok"];

#[derive(Deserialize)]
pub(super) struct Provider {
    pub(super) id: String,
    models: Vec<Value>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// Each quote with its first day, oldest first. The first has always applied.
    pub(super) periods: Vec<(Option<Date>, Price)>,
    pub(super) context_window: Option<u64>,
}

impl Provider {
    /// By name in lower case. Of the source's rules for matching a name, only the exact ones are used.
    pub(super) fn entries(&self) -> BTreeMap<String, Entry> {
        let mut entries = BTreeMap::new();
        for model in &self.models {
            let (Some(id), Some(entry)) = (model["id"].as_str(), entry(model)) else { continue };
            for alias in exact_names(&model["match"]) {
                entries.entry(alias.to_ascii_lowercase()).or_insert_with(|| entry.clone());
            }
            entries.insert(id.to_ascii_lowercase(), entry);
        }
        entries
    }
}

fn exact_names(rule: &Value) -> Vec<&str> {
    let alternatives = rule["or"].as_array().into_iter().flatten();
    rule["equals"].as_str().into_iter().chain(alternatives.flat_map(exact_names)).collect()
}

/// `None` when a price has a condition of a kind that is not understood.
fn entry(model: &Value) -> Option<Entry> {
    let context_window = model["context_window"].as_u64();
    let Some(conditional) = model["prices"].as_array() else {
        return Some(Entry { periods: vec![(None, quote_of(&model["prices"]))], context_window });
    };
    let mut periods: Vec<(Option<Date>, Price)> = Vec::new();
    let mut peak: Option<Peak> = None;
    for case in conditional {
        let (condition, quote) = (&case["constraint"], quote_of(&case["prices"]));
        if condition.is_null() {
            periods.push((None, quote));
        } else if let Some(day) = condition["start_date"].as_str() {
            periods.push((Some(day.parse().ok()?), quote));
        } else {
            let busy = peak.get_or_insert_with(|| Peak { windows: Vec::new(), rates: Rates::default() });
            busy.windows.push((minute_of(&condition["start_time"])?, minute_of(&condition["end_time"])?));
            busy.rates = busy.rates.dearer(quote.rates_for(u64::MAX, None));
        }
    }
    periods.sort_by_key(|period| period.0);
    for period in &mut periods {
        period.1.peak.clone_from(&peak);
    }
    (!periods.is_empty()).then_some(Entry { periods, context_window })
}

/// Reads `HH:MM:SSZ`.
fn minute_of(time: &Value) -> Option<u16> {
    let mut numbers = time.as_str()?.strip_suffix('Z')?.split(':').map(|number| number.parse::<u8>().ok());
    Some(u16::from(numbers.next()??) * 60 + u16::from(numbers.next()??))
}

fn quote_of(prices: &Value) -> Price {
    let all_tiers = RATE_NAMES.into_iter().flat_map(|name| tiers(&prices[name]));
    let rates_for = |input: u64| {
        let rates = Rates::from_array(RATE_NAMES.map(|name| rate_for(&prices[name], input)));
        let other_output = OTHER_OUTPUT.into_iter().map(|name| rate_for(&prices[name], input));
        Rates { output: other_output.fold(rates.output, Usd::max), ..rates }
    };
    Price {
        per_request: dollars(prices["requests_kcount"].as_f64()).scaled(1, 1_000),
        ..quote::tiered(all_tiers.map(|(start, _)| start).collect(), rates_for)
    }
}

/// A rate is a number, or a base with tiers.
fn rate_for(rate: &Value, input: u64) -> Usd {
    let base = dollars(rate.as_f64().or(rate["base"].as_f64()));
    tiers(rate).into_iter().filter(|&(start, _)| input > start).map(|(_, price)| price).fold(base, Usd::max)
}

fn tiers(rate: &Value) -> Vec<(u64, Usd)> {
    let listed = rate["tiers"].as_array().into_iter().flatten();
    listed.map(|tier| (tier["start"].as_u64().unwrap_or(0), dollars(tier["price"].as_f64()))).collect()
}
