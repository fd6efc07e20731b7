use std::collections::HashSet;

use serde_json::{Value, json};
use xr_protocol::{Effort, Message};
use xr_providers::{Api, Encoder, Endpoint, PRESETS, Price, Target};

use crate::fixtures::*;

#[test]
fn each_request_extends_the_one_before_and_matches_a_fresh_encoding() {
    for (preset, api) in PRESETS.iter().flat_map(|preset| Api::ALL.map(|api| (preset, api))) {
        let target = Target::new(&Endpoint::resolve(preset.id, Some(api), None), "m1");
        let mut prompt = prompt(awkward_history());
        let mut growing = Encoder::new(target.clone());
        let mut earlier = String::new();
        for step in 0..4 {
            let id = format!("call.{step}");
            prompt.messages.extend([said("Next.", &[(id.as_str(), "{}")]), result(&id, "é\"\n")]);
            growing.prepare(&prompt);
            let request = growing.request(1_000 + step);
            assert_eq!(request, encoder(&target, &prompt).request(1_000 + step));
            let text = String::from_utf8(request.body).unwrap();
            assert!(serde_json::from_str::<Value>(&text).is_ok(), "{text}");
            assert!(text.starts_with(&earlier), "{} {api:?}", preset.id);
            let (messages, tail) = text.rsplit_once("],").unwrap();
            assert!(tail.contains(&(1_000 + step).to_string()) && tail.len() < 80, "{tail}");
            earlier = messages.to_owned();
        }
    }
}

#[test]
fn preparing_after_every_message_leaves_no_trace() {
    for target in Api::ALL.map(target_for) {
        let mut growing = Encoder::new(target.clone());
        let mut prompt = prompt(Vec::new());
        for message in awkward_history() {
            prompt.messages.push(message);
            growing.prepare(&prompt);
        }
        assert_eq!(growing.request(100), encoder(&target, &prompt).request(100));
    }
}

#[test]
fn a_compacted_history_is_encoded_afresh() {
    let target = target_for(Api::Chat);
    let mut growing = encoder(&target, &prompt(history_by(Api::Chat)));
    for messages in [vec![Message::user("A summary.")], vec![Message::user("Another summary.")]] {
        let compacted = prompt(messages);
        growing.prepare(&compacted);
        assert_eq!(growing.request(100), encoder(&target, &compacted).request(100));
    }
}

#[test]
fn reasoning_goes_back_to_its_author_and_to_nobody_else() {
    for author in Api::ALL {
        // The history has been through the store.
        let stored = serde_json::to_string(&history_by(author)).unwrap();
        let prompt = prompt(serde_json::from_str(&stored).unwrap());
        for reader in Api::ALL {
            let text = body(&target_for(reader), &prompt).to_string();
            assert_eq!(text.contains("SEALED00"), reader == author, "{author:?} to {reader:?}");
            assert!(text.contains("Looking.") && text.contains("one line"), "{text}");
        }
        let other_model = Target { model: "other".into(), ..target_for(author) };
        assert!(!body(&other_model, &prompt).to_string().contains("SEALED00"));
    }
}

#[test]
fn replayed_state_keeps_its_place() {
    let sent = |api: Api| body(&target_for(api), &prompt(history_by(api)));
    assert_eq!(
        sent(Api::Anthropic)["messages"][1]["content"],
        json!([
            { "type": "thinking", "thinking": "Hm.", "signature": "SEALED00" },
            { "type": "text", "text": "Looking." },
            { "type": "tool_use", "id": "c1", "name": "read", "input": { "path": "a" } },
        ])
    );
    let gemini = sent(Api::Gemini);
    assert_eq!(gemini["contents"][1]["parts"][1]["thoughtSignature"], "SEALED00");
    assert_eq!(gemini["contents"][2]["parts"][0]["functionResponse"]["id"], "c1");
    let responses = sent(Api::Responses);
    assert_eq!(responses["input"][1]["encrypted_content"], "SEALED00");
    assert_eq!(responses["input"][2]["phase"], "commentary");
    assert_eq!(responses["input"][3]["id"], "fc_1");
    assert_eq!(responses["input"][4]["call_id"], "c1");
}

#[test]
fn anthropic_gets_distinct_plain_ids_with_a_result_each_and_no_blank_text() {
    let body = body(&target_for(Api::Anthropic), &prompt(awkward_history()));
    let messages = body["messages"].as_array().unwrap();
    let field_of = |message: &Value, name: &str| -> Vec<String> {
        let blocks = message["content"].as_array().unwrap();
        blocks.iter().filter_map(|block| block[name].as_str().map(str::to_owned)).collect()
    };
    let mut ids: HashSet<String> = HashSet::new();
    for pair in messages.windows(2) {
        assert_eq!(field_of(&pair[0], "id"), field_of(&pair[1], "tool_use_id"));
        assert!(field_of(&pair[0], "text").iter().all(|text| !text.trim().is_empty()));
        ids.extend(field_of(&pair[0], "id"));
    }
    assert_eq!(ids.len(), 3);
    assert!(ids.iter().all(|id| id.chars().all(|c| c.is_ascii_alphanumeric())), "{ids:?}");
    assert_eq!(messages[2]["content"][0]["input"], json!({ "invalid_json": r#"{"path": "a"# }));
    assert_eq!(messages[3]["content"][1]["content"][1]["type"], "image");
    assert_eq!(messages.last().unwrap()["role"], "user");
}

#[test]
fn mistral_gets_alternating_roles_and_nine_character_ids() {
    let body = body(&target("mistral", "mistral-small-latest"), &prompt(awkward_history()));
    let messages = body["messages"].as_array().unwrap();
    for pair in messages.windows(2).filter(|pair| pair[1]["role"] == "user") {
        assert!(pair[0]["role"] == "assistant" || pair[0]["role"] == "system", "{pair:?}");
    }
    let ids: Vec<&str> = messages.iter().filter_map(|message| message["tool_call_id"].as_str()).collect();
    assert_eq!(ids.iter().map(|id| id.len()).collect::<Vec<_>>(), [9, 9, 9]);
    assert!(body.get("stream_options").is_none());
}

#[test]
fn a_foreign_call_gets_what_gemini_and_deepseek_insist_on() {
    let prompt = prompt(history_by(Api::Anthropic));
    let gemini = body(&target_for(Api::Gemini), &prompt);
    assert_eq!(gemini["contents"][1]["parts"][1]["thoughtSignature"], "skip_thought_signature_validator");
    assert!(body(&target("deepseek", "deepseek-flash"), &prompt)["messages"][2]["reasoning_content"].is_string());
}

#[test]
fn images_arrive_in_every_format_unless_the_model_is_blind() {
    for mut target in Api::ALL.map(target_for) {
        let count =
            |target: &Target| body(target, &prompt(awkward_history())).to_string().matches(&image().base64).count();
        assert_eq!(count(&target), 2, "{:?}", target.api);
        target.vision = false;
        assert_eq!(count(&target), 0);
    }
}

#[test]
fn settings_that_could_raise_the_price_are_pinned() {
    let prompt = prompt(vec![Message::user("hi")]);
    let openai = body(&target_for(Api::Responses), &prompt);
    assert_eq!((&openai["service_tier"], &openai["store"]), (&json!("default"), &json!(false)));
    assert_eq!(body(&target_for(Api::Anthropic), &prompt)["service_tier"], "standard_only");

    let mut routed = target("openrouter", "anthropic/claude-sonnet-5.5");
    routed.price_ceiling = Some(Price::flat(dollars(2.0), dollars(10.0), None, None));
    let routed = body(&routed, &prompt);
    let ceiling = json!({ "prompt": 2.0, "completion": 10.0, "request": 0.0 });
    assert_eq!(routed["provider"], json!({ "require_parameters": true, "max_price": ceiling }));
    assert_eq!(routed["cache_control"]["type"], "ephemeral");

    let ollama = body(&Target { context_window: Some(8_192), ..target_for(Api::Ollama) }, &prompt);
    assert_eq!(ollama["options"], json!({ "num_ctx": 8_192, "num_predict": 4_000 }));
    assert_eq!((&ollama["truncate"], &ollama["shift"]), (&json!(false), &json!(false)));
}

#[test]
fn an_unknown_server_gets_only_the_fields_that_all_of_them_know() {
    let mut target = Target::new(&Endpoint::resolve("openai", None, Some("http://127.0.0.1:8901/v1")), "gpt-4o");
    target.cache_key = Some("conversation".into());
    let body = body(&target, &prompt(vec![Message::user("hi")]));
    let fields: Vec<&str> = body.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(fields, ["model", "stream", "stream_options", "tools", "messages", "max_tokens"]);
}

#[test]
fn effort_is_put_in_each_models_own_terms() {
    for (provider, model, effort, path, expected) in [
        ("openai", "gpt-6-luna", Effort::None, "/reasoning/effort", json!("none")),
        ("openai", "gpt-6.2-sol", Effort::None, "/reasoning/effort", json!("low")),
        ("openai", "gpt-4o", Effort::High, "/reasoning", Value::Null),
        ("anthropic", "claude-opus-5-5", Effort::High, "/output_config/effort", json!("high")),
        ("anthropic", "claude-haiku-4-5", Effort::High, "/thinking/budget_tokens", json!(3_000)),
        ("google", "gemini-3.8-flash", Effort::Low, "/generationConfig/thinkingConfig/thinkingLevel", json!("LOW")),
        ("deepseek", "deepseek-flash", Effort::None, "/thinking/type", json!("disabled")),
        ("openrouter", "qwen/qwen3", Effort::Medium, "/reasoning/effort", json!("medium")),
        ("ollama", "qwen3:4b", Effort::None, "/think", json!(false)),
        ("ollama", "gpt-oss:20b", Effort::High, "/think", json!("high")),
    ] {
        let target = Target { effort: Some(effort), ..target(provider, model) };
        let body = body(&target, &prompt(vec![Message::user("hi")]));
        assert_eq!(body.pointer(path).unwrap_or(&Value::Null), &expected, "{model}");
    }
}
