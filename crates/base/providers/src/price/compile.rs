//! Merges the two public catalogues into the table of prices.

use std::collections::BTreeSet;

use jiff::civil::Date;

use super::catalogue::HEADER;
use super::{Catalogue, CatalogueError, Listing, Price, Rates, genai, litellm, quote, row};
use crate::Fields;

const GENAI: &str = "genai-prices";
const LITELLM: &str = "LiteLLM";

/// Each preset, with its name in genai-prices and its names in LiteLLM.
const PROVIDERS: &[(&str, &str, &[&str])] = &[
    ("anthropic", "anthropic", &["anthropic"]),
    ("azure", "azure", &["azure"]),
    ("bedrock", "aws", &["bedrock_mantle", "bedrock_converse"]),
    ("cerebras", "cerebras", &["cerebras"]),
    ("deepseek", "deepseek", &["deepseek"]),
    ("fireworks", "fireworks", &["fireworks_ai"]),
    ("google", "google", &["gemini"]),
    ("groq", "groq", &["groq"]),
    ("kimi", "moonshotai", &["moonshot"]),
    ("mistral", "mistral", &["mistral"]),
    ("openai", "openai", &["openai"]),
    ("openrouter", "openrouter", &["openrouter"]),
    ("perplexity", "perplexity", &["perplexity"]),
    ("together", "together", &["together_ai"]),
    ("vertex", "google", &["vertex_ai", "vertex_ai-language-models"]),
    ("xai", "x-ai", &["xai"]),
];

/// Marks a model that runs tools on the server or hands the request to another model. Nothing bounds its cost.
const UNBOUNDED: [&str; 7] = ["online", "search", "sonar", "compound", "multi-agent", "router", "auto"];

/// A workspace can be set to run in the US only, at 1.1 times the price.
const ANTHROPIC_SURCHARGE_PERCENT: u16 = 10;

impl Catalogue {
    /// The text of a table, from the JSON at [`crate::GENAI_PRICES_URL`] and [`crate::LITELLM_URL`].
    ///
    /// Where the two disagree the higher figure wins, unless genai-prices shows LiteLLM's to be an earlier price or
    /// the peak price.
    pub fn compile(genai_prices_json: &str, litellm_json: &str, date: Date) -> Result<String, CatalogueError> {
        let genai_providers: Vec<genai::Provider> = serde_json::from_str(genai_prices_json)
            .map_err(|cause| CatalogueError::Unreadable { name: GENAI, cause })?;
        let litellm_table: Fields =
            serde_json::from_str(litellm_json).map_err(|cause| CatalogueError::Unreadable { name: LITELLM, cause })?;
        let mut lines = BTreeSet::from([format!("{HEADER}\t{date}\n")]);
        let (mut genai_count, mut litellm_count) = (0, 0);
        for &(provider, genai_id, litellm_ids) in PROVIDERS {
            let source = genai_providers.iter().find(|source| source.id == genai_id);
            let dated = source.map(genai::Provider::entries).unwrap_or_default();
            let undated = litellm::entries(&litellm_table, litellm_ids);
            genai_count += dated.len();
            litellm_count += undated.len();
            for model in dated.keys().chain(undated.keys()).filter(|model| is_offered(provider, model)) {
                lines.extend(rows(provider, model, dated.get(model), undated.get(model), date));
            }
        }
        match (genai_count, litellm_count) {
            (0, _) => Err(CatalogueError::Empty { name: GENAI }),
            (_, 0) => Err(CatalogueError::Empty { name: LITELLM }),
            _ => Ok(lines.into_iter().collect()),
        }
    }
}

fn is_offered(provider: &str, model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model);
    let is_reachable = match provider {
        "google" | "vertex" => model.starts_with("gem"),
        // The rest are LiteLLM's own names for regions.
        "azure" | "bedrock" => !model.contains('/'),
        "perplexity" => model.contains('/') && !model.starts_with("preset/"),
        "openrouter" => {
            let is_chosen_by_router = model.starts_with("openrouter/") || model.starts_with('~');
            // OpenAI's pro mode bills input that the request does not show.
            let is_pro_mode = model.starts_with("openai/") && model.ends_with("-pro");
            model.contains('/') && !is_chosen_by_router && !is_pro_mode && !model.ends_with(":batch")
        }
        _ => true,
    };
    is_reachable
        && model.chars().all(|c| c.is_ascii_graphic())
        && !UNBOUNDED.into_iter().any(|mark| name.contains(mark))
}

/// A row for the price in force on `date`, and one for each announced change. None, unless all of them are known.
fn rows(
    provider: &str,
    model: &str,
    dated: Option<&genai::Entry>,
    undated: Option<&Listing>,
    date: Date,
) -> Vec<String> {
    let no_periods = [(None, Price::default())];
    let periods = dated.map_or(no_periods.as_slice(), |entry| entry.periods.as_slice());
    let current = periods.iter().rposition(|period| period.0 <= Some(date)).unwrap_or(0);
    let mut listing = undated.cloned().unwrap_or_default();
    let second_quote = listing.price.clone();
    // The window clips the input bound, so the larger figure is the safe one.
    listing.context_window =
        listing.context_window.max(dated.and_then(|entry| entry.context_window)).filter(|tokens| *tokens > 0);
    listing.max_output_tokens = listing.max_output_tokens.filter(|tokens| *tokens > 0);

    let mut rows = Vec::new();
    for (position, (first_day, first_quote)) in periods.iter().enumerate().skip(current) {
        let earlier = periods[..position].iter().map(|period| period.1.rates);
        let mut other_times = earlier.chain(first_quote.peak.as_ref().map(|peak| peak.rates));
        let is_explained = other_times.any(|rates| have_same_headline(rates, second_quote.rates));
        let merged = if is_explained { first_quote.clone() } else { quote::dearer(first_quote, &second_quote) };
        let is_free = provider == "openrouter" && model.ends_with(":free") && merged == Price::free();
        let Some(price) = quote::completed(merged).or(is_free.then(Price::free)) else { return Vec::new() };
        let surcharge_percent = if provider == "anthropic" { ANTHROPIC_SURCHARGE_PERCENT } else { 0 };
        listing.price = Price { surcharge_percent, ..price };
        let from = first_day.filter(|_| position > current).map(|day| day.to_string()).unwrap_or_default();
        rows.push(format!("{provider}\t{model}\t{from}\t{}\n", row::write(&listing)));
    }
    rows
}

fn have_same_headline(ours: Rates, theirs: Rates) -> bool {
    ours.input == theirs.input && ours.output == theirs.output
}
