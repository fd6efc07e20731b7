//! Real exchanges with eleven providers, recorded by the rig project (MIT).

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use xr_protocol::{Finish, ToolSpec};
use xr_providers::{Api, Decoder, Endpoint, Failure, FailureKind, Target, ToolMode};

use crate::fixtures::{Dice, shown_text};
use crate::plain_reading::{self, list, text};

#[derive(Deserialize)]
struct Exchange {
    name: String,
    path: String,
    request: Value,
    status: u16,
    content_type: String,
    body: String,
}

#[test]
#[ignore = "needs XR_TEST_DATA"]
fn every_recorded_exchange_decodes_whole_and_split() {
    let folder = PathBuf::from(env::var_os("XR_TEST_DATA").expect("XR_TEST_DATA")).join("recordings");
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    let mut dice = Dice(4);
    for provider in "anthropic deepseek gemini groq llamacpp mistral ollama openai openrouter perplexity xai".split(' ')
    {
        for line in fs::read_to_string(folder.join(format!("{provider}.jsonl"))).unwrap().lines() {
            let exchange: Exchange = serde_json::from_str(line).unwrap();
            let outcome = if exchange.status != 200 {
                check_error(&exchange);
                "checked: error"
            } else if let Some(reason) = unsent_feature(&exchange.request) {
                reason
            } else {
                for longest_piece in [None, Some(7), Some(900)] {
                    check_reply(provider, &exchange, longest_piece, &mut dice);
                }
                "checked: reply"
            };
            *tally.entry(outcome).or_default() += 1;
        }
    }
    let expected = [
        ("checked: error", 69),
        ("checked: reply", 1875),
        ("skipped: audio", 4),
        ("skipped: history held by the server", 10),
        ("skipped: several choices", 28),
        ("skipped: tools run by the server", 35),
    ];
    assert_eq!(tally, BTreeMap::from(expected));
}

fn unsent_feature(request: &Value) -> Option<&'static str> {
    let is_server_tool =
        |tool: &Value| tool["codeExecution"].is_object() || text(&tool["type"]).starts_with("web_search");
    let choices = request["n"].as_u64().or(request["generationConfig"]["candidateCount"].as_u64());
    if choices > Some(1) {
        Some("skipped: several choices")
    } else if list(&request["tools"]).iter().any(is_server_tool) {
        Some("skipped: tools run by the server")
    } else if request["cachedContent"].is_string() || request["previous_response_id"].is_string() {
        Some("skipped: history held by the server")
    } else if request["messages"].to_string().contains("input_audio") {
        Some("skipped: audio")
    } else {
        None
    }
}

fn check_reply(provider: &str, exchange: &Exchange, longest_piece: Option<u64>, dice: &mut Dice) {
    let api = match exchange.path.rsplit('/').next() {
        Some("completions") => Api::Chat,
        Some("responses") => Api::Responses,
        Some("messages") => Api::Anthropic,
        Some("chat") => Api::Ollama,
        _ => Api::Gemini,
    };
    let mut target = Target::new(&Endpoint::resolve(provider, Some(api), None), &text(&exchange.request["model"]));
    target.tool_mode = ToolMode::Native;
    // With the request's tools known, ordinary text must still never be taken for a call.
    let spec = |tool: &Value| ToolSpec {
        name: text(&tool["function"]["name"]),
        description: String::new(),
        parameters: json!({}),
    };
    let are_offered = exchange.request["tool_choice"] != "none";
    let tools: Vec<ToolSpec> = list(&exchange.request["tools"]).iter().filter(|_| are_offered).map(spec).collect();

    let name = format!("{provider} {}", exchange.name);
    let mut decoder = Decoder::new(&target, &tools, &exchange.content_type);
    let mut deltas = Vec::new();
    let mut rest = exchange.body.as_bytes();
    while !rest.is_empty() {
        let size = longest_piece.map_or(usize::MAX, |longest| dice.below(longest) as usize + 1);
        let (piece, after) = rest.split_at(size.min(rest.len()));
        decoder.feed(piece, &mut deltas).expect(&name);
        rest = after;
    }
    let completion = decoder.finish().expect(&name);

    let mut expected = plain_reading::read(api, &exchange.content_type, &exchange.body);
    let gave = |reason: &str| expected.reasons.iter().any(|given| given.eq_ignore_ascii_case(reason));
    let finish = if gave("length") || gave("max_tokens") || gave("max_output_tokens") {
        Finish::Truncated
    } else if gave("content_filter") {
        Finish::Other("content_filter".into())
    } else {
        Finish::Complete
    };
    if finish != Finish::Complete {
        expected.calls.clear();
    }
    assert_eq!(completion.finish, finish, "{name}");
    assert_eq!(completion.reply.text, expected.text, "{name}");
    assert_eq!(shown_text(&deltas), expected.text, "{name}");
    assert_eq!(completion.usage, Some(expected.usage), "{name}");
    assert_eq!(completion.stated_cost, expected.cost, "{name}");
    assert_eq!(completion.reply.calls.len(), expected.calls.len(), "{name}");
    for (call, [id, tool, arguments]) in completion.reply.calls.iter().zip(&expected.calls) {
        assert!(!call.id.is_empty() && (id.is_empty() || call.id == *id) && call.name == *tool, "{name}");
        let arguments = if matches!(arguments.as_str(), "" | "null") { "{}" } else { arguments.as_str() };
        let parse = |text: &str| serde_json::from_str::<Value>(text).expect(&name);
        assert_eq!(parse(&call.arguments), parse(arguments), "{name}");
    }
}

fn check_error(exchange: &Exchange) {
    let Exchange { name, status, body, .. } = exchange;
    let failure = Failure::from_response(*status, |_| None, body.as_bytes(), Timestamp::UNIX_EPOCH);
    let kind = match status {
        _ if body.to_lowercase().contains("api key") => FailureKind::Auth,
        _ if body.contains("nonexistent") || body.contains("not-a-model") => FailureKind::UnknownModel,
        _ if body.contains("n_ctx") => FailureKind::ContextOverflow,
        _ if body.contains("--jinja") => FailureKind::ToolsUnsupported,
        500 if !body.contains("mmproj") => FailureKind::Server,
        _ => FailureKind::BadRequest,
    };
    assert_eq!(failure.kind, kind, "{name}");
    assert_eq!(failure.retryable(), kind == FailureKind::Server, "{name}");
    assert!(*status == 500 || !failure.billed, "{name}");

    let json: Value = serde_json::from_str(body).expect("an error that is JSON");
    let stated = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]].map(text).concat();
    assert_eq!(failure.message, format!("HTTP {status}: {stated}"), "{name}");
}
