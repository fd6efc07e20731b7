use xr_protocol::{Image, Message, Usage, UserMessage};
use xr_providers::{Api, Target};

use crate::fixtures::*;

fn long_text() -> String {
    "Some words of a file. ".repeat(5_000)
}

#[test]
fn the_input_bound_is_the_bytes_and_a_preamble_clipped_at_the_window() {
    let prompt = prompt(vec![Message::user(long_text())]);
    for target in Api::ALL.map(target_for) {
        let unclipped = encoder(&target, &prompt);
        let bytes = unclipped.request(16_000).body.len() as u64;
        assert!((bytes + 1_024..bytes + 1_100).contains(&unclipped.input_bound()));
        assert_eq!(encoder(&Target { context_window: Some(9_000), ..target }, &prompt).input_bound(), 9_000);
    }
}

#[test]
fn an_image_counts_as_its_allowance_whatever_its_bytes() {
    for target in Api::ALL.map(target_for) {
        let bound_with = |base64: String| {
            let message = UserMessage { text: "Look.".into(), images: vec![Image { base64, ..image() }] };
            encoder(&target, &prompt(vec![Message::User(message)])).input_bound()
        };
        assert_eq!(bound_with("AAAA".into()), bound_with("AAAA".repeat(100_000)));
        assert!(bound_with("AAAA".into()) > target.profile.image_tokens + 1_024);
    }
}

#[test]
fn encrypted_reasoning_counts_at_its_original_length() {
    for api in [Api::Responses, Api::Anthropic, Api::Gemini] {
        let encoder = encoder(&target_for(api), &prompt(history_by(api)));
        assert!(encoder.input_bound() >= encoder.request(100).body.len() as u64 + 1_024 + 900, "{api:?}");
    }
}

#[test]
fn a_believable_report_tightens_the_bound_and_a_low_one_does_not() {
    let bound_after = |inputs: &[u64]| {
        let mut prompt = prompt(vec![Message::user(long_text())]);
        let mut encoder = encoder(&target_for(Api::Chat), &prompt);
        for &input in inputs {
            encoder.observe(&Usage { input, output: 50, ..Usage::default() });
        }
        prompt.messages.extend([said("Yes.", &[]), Message::user("x".repeat(2_000))]);
        encoder.prepare(&prompt);
        encoder.input_bound()
    };
    assert!((32_050..32_500).contains(&bound_after(&[30_000])));
    assert!(bound_after(&[]) > 112_000);
    assert_eq!(bound_after(&[100]), bound_after(&[]));
    assert_eq!(bound_after(&[30_000, 20_000]), bound_after(&[30_000]));
}

#[test]
fn a_report_does_not_outlive_the_history_that_it_counted() {
    let target = target_for(Api::Chat);
    let mut reused = encoder(&target, &prompt(vec![Message::user(long_text())]));
    reused.observe(&Usage { input: 30_000, ..Usage::default() });
    let rewritten = prompt(vec![Message::user(long_text().to_uppercase())]);
    reused.prepare(&rewritten);
    assert_eq!(reused.input_bound(), encoder(&target, &rewritten).input_bound());
}

#[test]
fn the_output_bound_is_the_window_where_the_limit_does_not_cover_reasoning() {
    let bound = |provider: &str, model: &str, limit: u64| {
        let target =
            Target { context_window: Some(500_000), max_output_tokens: Some(8_000), ..target(provider, model) };
        encoder(&target, &prompt(Vec::new())).output_bound(limit)
    };
    assert_eq!([1, 1_000, 16_000].map(|limit| bound("openai", "gpt-6-luna", limit)), [32, 1_016, 8_016]);
    assert_eq!(bound("xai", "grok-4.7", 1_000), 500_016);
    assert_eq!(bound("openrouter", "x-ai/grok-4.7", 1_000), 500_016);
}
