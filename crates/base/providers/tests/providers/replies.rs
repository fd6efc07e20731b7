use serde_json::{Value, json};
use xr_protocol::{Finish, Message};
use xr_providers::{Api, Decoder, FailureKind, MAX_EVENT_BYTES, MAX_REPLY_BYTES};

use crate::fixtures::*;

fn fragment(index: Option<u8>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    let call = json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments } });
    chunk(json!({ "tool_calls": [call] }), None)
}

#[test]
fn a_stream_cut_anywhere_gives_neither_a_partial_reply_nor_a_running_total() {
    for api in Api::ALL {
        let (target, stream) = (target_for(api), reasoned_call(api));
        let whole = completion(&target, &stream);
        assert_eq!((whole.reply.text.as_str(), whole.reply.calls.len()), ("Looking.", 1));
        assert_eq!(whole.usage.map(|usage| (usage.input, usage.output)), Some((50, 900)));
        let mut cuts = 0;
        for end in 0..stream.len() {
            let mut decoder = Decoder::new(&target, &[], EVENT_STREAM);
            decoder.feed(&stream.as_bytes()[..end], &mut Vec::new()).unwrap();
            match decoder.finish() {
                Ok(completion) => assert_eq!(completion.reply, whole.reply),
                Err(failure) => {
                    assert_eq!((failure.kind, failure.billed), (FailureKind::Cut, true), "{api:?} at {end}");
                    cuts += 1;
                }
            }
            assert!(decoder.usage().is_none() || decoder.usage() == whole.usage, "{api:?} at {end}");
        }
        assert!(cuts > stream.len() / 2, "{api:?}");
    }
}

#[test]
fn parallel_calls_stay_apart_however_the_server_numbers_them() {
    let (a, b, read) = (Some("a"), Some("b"), Some("read"));
    let (start, one, two, whole_one, whole_two) = (r#"{"n":"#, "1}", "2}", r#"{"n":1}"#, r#"{"n":2}"#);
    let in_turn = |index: Option<u8>| {
        vec![
            fragment(index, a, read, start),
            fragment(index, None, None, one),
            fragment(index, b, read, start),
            fragment(index, None, None, two),
        ]
    };
    let interleaved = vec![
        fragment(Some(0), a, read, start),
        fragment(Some(1), b, read, start),
        fragment(Some(0), a, read, one),
        fragment(Some(1), None, None, two),
    ];
    let without_ids = vec![fragment(Some(0), None, read, whole_one), fragment(Some(0), None, read, whole_two)];
    let with_one_id = vec![fragment(Some(0), a, read, whole_one), fragment(Some(1), a, read, whole_two)];
    for mut events in [in_turn(None), in_turn(Some(0)), interleaved, without_ids, with_one_id] {
        events.push(chunk(json!({}), Some("stop")));
        let calls = completion(&target("custom", "m1"), &sse(&events)).reply.calls;
        assert_eq!(calls.iter().map(|call| call.arguments.as_str()).collect::<Vec<_>>(), [whole_one, whole_two]);
        assert!(calls.iter().all(|call| call.name == "read" && !call.id.is_empty()));
        assert_ne!(calls[0].id, calls[1].id);
    }
}

#[test]
fn a_truncated_reply_carries_no_calls_and_no_state() {
    for (api, complete, truncated) in [
        (Api::Chat, r#""finish_reason":"tool_calls""#, r#""finish_reason":"length""#),
        (
            Api::Chat,
            r#""finish_reason":"tool_calls""#,
            r#""finish_reason":"tool_calls","native_finish_reason":"length""#,
        ),
        (Api::Responses, r#""response":{"#, r#""response":{"incomplete_details":{"reason":"max_output_tokens"},"#),
        (Api::Anthropic, r#""stop_reason":"tool_use""#, r#""stop_reason":"max_tokens""#),
        (Api::Gemini, "STOP", "MAX_TOKENS"),
        (Api::Ollama, r#""stop""#, r#""length""#),
    ] {
        let cut = completion(&target_for(api), &reasoned_call(api).replace(complete, truncated));
        assert_eq!((cut.finish, cut.reply.calls.len(), cut.reply.native), (Finish::Truncated, 0, None), "{api:?}");
    }
}

#[test]
fn an_error_in_a_stream_fails_it_and_keeps_the_usage_that_came_with_it() {
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": 4, "cost": 0.25 });
    let error = json!({ "error": { "code": 502, "message": "Backend gone" }, "choices": [], "usage": usage });
    let (decoder, outcome, _) =
        decode(&target("openrouter", "m1"), &sse(&[chunk(json!({ "content": "Hi" }), None), error]));
    let failure = outcome.unwrap_err();
    assert_eq!((failure.kind, failure.billed, failure.message.as_str()), (FailureKind::Server, true, "Backend gone"));
    assert_eq!((decoder.usage().unwrap().total(), decoder.stated_cost()), (13, Some(dollars(0.25))));

    for (api, event, kind) in [
        (Api::Anthropic, json!({ "type": "error", "error": { "type": "overloaded_error" } }), FailureKind::Overloaded),
        (Api::Chat, json!({ "error": { "code": "tool_use_failed" } }), FailureKind::BadToolCall),
        (Api::Chat, json!({ "x_groq": { "error": "over capacity" } }), FailureKind::Server),
        (Api::Chat, chunk(json!({}), Some("insufficient_system_resource")), FailureKind::Overloaded),
        (Api::Responses, json!({ "type": "error", "code": "rate_limit_exceeded" }), FailureKind::RateLimited),
        (
            Api::Responses,
            json!({ "type": "response.failed", "response": { "error": { "code": "context_length_exceeded" } } }),
            FailureKind::ContextOverflow,
        ),
        (
            Api::Gemini,
            json!({ "candidates": [{ "finishReason": "MALFORMED_FUNCTION_CALL" }] }),
            FailureKind::BadToolCall,
        ),
        (Api::Ollama, json!({ "error": "the runner has stopped" }), FailureKind::Server),
    ] {
        // As a server-sent event, and as bare JSON over several lines.
        for stream in [format!("data: {event}\n\n"), format!(": wait\n\n{event:#}\n")] {
            assert_eq!(decode(&target_for(api), &stream).1.unwrap_err().kind, kind, "{stream}");
        }
    }
}

#[test]
fn usage_that_is_early_or_zero_is_missing_and_an_unknown_servers_cost_is_ignored() {
    let with_usage = |reason: Option<&str>, usage: Value| {
        let mut event = chunk(json!({ "content": "Hi" }), reason);
        event["usage"] = usage;
        event
    };
    let counts = |input: u64, output: u64| json!({ "prompt_tokens": input, "completion_tokens": output, "cost": 0 });
    for events in [
        vec![with_usage(None, counts(9, 1)), with_usage(Some("stop"), Value::Null)],
        vec![with_usage(Some("stop"), counts(0, 0))],
        vec![with_usage(Some("stop"), counts(9, 0))],
    ] {
        let completion = completion(&target("custom", "m1"), &(sse(&events) + "data: [DONE]\n\n"));
        assert_eq!((completion.usage, completion.stated_cost), (None, None));
    }
}

#[test]
fn fragments_of_routed_reasoning_go_back_as_one_signed_block() {
    let detail = |field: &str, text: &str| {
        chunk(json!({ "reasoning_details": [{ "type": "reasoning.text", "index": 0, field: text }] }), None)
    };
    let end = chunk(json!({ "content": "Yes." }), Some("stop"));
    let target = target("openrouter", "anthropic/claude-sonnet-5.5");
    let reply =
        completion(&target, &sse(&[detail("text", "a"), detail("text", "b"), detail("signature", "s"), end])).reply;
    let sent = body(&target, &prompt(vec![Message::user("hi"), Message::Assistant(reply)]));
    let block = json!({ "type": "reasoning.text", "index": 0, "text": "ab", "signature": "s" });
    assert_eq!(sent["messages"][2]["reasoning_details"], json!([block]));
}

#[test]
fn a_dearer_region_and_a_cloud_behind_ollama_are_reported() {
    let (anthropic, stream) = (target_for(Api::Anthropic), reasoned_call(Api::Anthropic));
    assert!(!decode(&anthropic, &stream).0.is_surcharged());
    let in_us = stream.replace(r#""input_tokens":50"#, r#""input_tokens":50,"inference_geo":"us""#);
    assert!(decode(&anthropic, &in_us).0.is_surcharged());
    let proxied = decode(&target_for(Api::Ollama), r#"{"remote_host":"https://cloud.example","done":true}"#).0;
    assert_eq!(proxied.remote_host(), Some("https://cloud.example"));
}

#[test]
fn what_is_not_a_reply_or_is_too_large_is_malformed() {
    let target = target("custom", "m1");
    for (content_type, body) in [
        ("text/html", "<html>Sign in</html>\n"),
        ("application/json", r#"{"object":"list"}"#),
        (EVENT_STREAM, "data: {\"choices\":\n\n"),
    ] {
        let mut decoder = Decoder::new(&target, &[], content_type);
        let outcome = decoder.feed(body.as_bytes(), &mut Vec::new()).and_then(|()| decoder.finish());
        assert_eq!(outcome.unwrap_err().kind, FailureKind::Malformed, "{body}");
    }
    for (size, limit) in [(MAX_EVENT_BYTES + 1, "an event"), (MAX_REPLY_BYTES + 1, "the reply")] {
        let failure = Decoder::new(&target, &[], EVENT_STREAM).feed(&vec![0; size], &mut Vec::new()).unwrap_err();
        assert!(failure.kind == FailureKind::Malformed && failure.message.starts_with(limit), "{failure}");
    }
}
