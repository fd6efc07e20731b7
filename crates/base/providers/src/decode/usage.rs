//! Each format's token counts, brought to one meaning. A report that lacks its input or its output is no report.

use serde_json::Value;
use xr_protocol::{Usage, Usd};

/// The first of `paths` that holds a count. Some gateways write whole numbers with a decimal point.
fn find(report: &Value, paths: &[&str]) -> Option<u64> {
    let number = paths.iter().find_map(|path| report.pointer(path).filter(|value| value.is_number()))?;
    number.as_u64().or_else(|| number.as_f64().filter(|count| *count >= 0.0).map(|count| count.ceil() as u64))
}

fn count(report: &Value, paths: &[&str]) -> u64 {
    find(report, paths).unwrap_or(0)
}

/// Chat and Responses.
pub(super) fn openai(report: &Value) -> Option<Usage> {
    let input = find(report, &["/prompt_tokens", "/input_tokens"])?;
    // xAI and Gemini leave reasoning out of the output count, but not out of the total.
    let beyond_input = find(report, &["/total_tokens"]).map(|total| total.saturating_sub(input));
    let cache_reads = [
        "/prompt_tokens_details/cached_tokens",
        "/input_tokens_details/cached_tokens",
        "/input_tokens_details/cache_read_input_tokens",
        "/prompt_cache_hit_tokens",
        "/cached_tokens",
    ];
    let cache_writes = [
        "/prompt_tokens_details/cache_write_tokens",
        "/input_tokens_details/cache_write_tokens",
        "/input_tokens_details/cache_creation_input_tokens",
    ];
    let reasoning = ["/completion_tokens_details/reasoning_tokens", "/output_tokens_details/reasoning_tokens"];
    Some(Usage {
        input,
        cache_read: count(report, &cache_reads),
        cache_write: count(report, &cache_writes),
        cache_write_long: 0,
        output: find(report, &["/completion_tokens", "/output_tokens"]).max(beyond_input)?,
        reasoning: count(report, &reasoning),
    })
}

/// Anthropic counts cached tokens beside the input, not inside it.
pub(super) fn anthropic(report: &Value) -> Option<Usage> {
    let cache_read = count(report, &["/cache_read_input_tokens"]);
    let cache_write = count(report, &["/cache_creation_input_tokens"]);
    Some(Usage {
        input: find(report, &["/input_tokens"])?.saturating_add(cache_read).saturating_add(cache_write),
        cache_read,
        cache_write,
        cache_write_long: count(report, &["/cache_creation/ephemeral_1h_input_tokens"]),
        output: find(report, &["/output_tokens"])?,
        reasoning: count(report, &["/output_tokens_details/thinking_tokens"]),
    })
}

/// Gemini counts thoughts beside the output, and leaves out a count of zero.
pub(super) fn gemini(report: &Value) -> Option<Usage> {
    let input = find(report, &["/promptTokenCount"])?.saturating_add(count(report, &["/toolUsePromptTokenCount"]));
    let reasoning = count(report, &["/thoughtsTokenCount"]);
    let beyond_input = count(report, &["/totalTokenCount"]).saturating_sub(input);
    Some(Usage {
        input,
        cache_read: count(report, &["/cachedContentTokenCount"]),
        output: count(report, &["/candidatesTokenCount"]).saturating_add(reasoning).max(beyond_input),
        reasoning,
        ..Usage::default()
    })
}

pub(super) fn ollama(last_line: &Value) -> Option<Usage> {
    let input = find(last_line, &["/prompt_eval_count"])?;
    Some(Usage { input, output: count(last_line, &["/eval_count"]), ..Usage::default() })
}

pub(super) fn stated_cost(report: &Value) -> Option<Usd> {
    if let Some(ticks) = find(report, &["/cost_in_usd_ticks"]) {
        return Some(Usd::from_units(ticks));
    }
    let dollars = |path: &str| Usd::from_dollars(report.pointer(path)?.as_f64()?);
    let cost = dollars("/cost").or_else(|| dollars("/cost/total_cost"))?;
    // With the user's own key at the backend, OpenRouter's cost is only its fee.
    let is_own_key = report["is_byok"].as_bool() == Some(true);
    let upstream = if is_own_key { dollars("/cost_details/upstream_inference_cost")? } else { Usd::ZERO };
    Some(cost + upstream)
}
