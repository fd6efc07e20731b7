use serde_json::{Value, json};
use xr_protocol::{Message, Reply, Usage};
use xr_providers::{Api, Failure, FailureKind, Target, ToolMode};

use crate::fixtures::*;

const CALL: &str = r#"{"name": "read", "arguments": {"path": "1", "limit": 2}}"#;

/// Streams `text` a character at a time, and checks that exactly the reply's text was shown.
fn reply_to(target: &Target, text: &str, reason: &str) -> Reply {
    let mut events: Vec<Value> = text.chars().map(|c| chunk(json!({ "content": c }), None)).collect();
    events.push(chunk(json!({}), Some(reason)));
    let (_, outcome, shown) = decode(target, &sse(&events));
    let reply = outcome.expect("a reply").reply;
    assert_eq!(shown, reply.text);
    reply
}

#[test]
fn a_printed_call_is_recovered_in_each_known_shape() {
    let qwen = "<function=read>\n<parameter=path>\n1\n</parameter>\n<parameter=limit>\n2\n</parameter>\n</function>";
    for (prose, printed) in [
        ("", format!("<tool_call>\n{CALL}\n</tool_call>")),
        ("I will read example.txt.\n", format!("<tool_call>{CALL}</tool_call>\n")),
        ("", CALL.to_owned()),
        ("", format!("```json\n{CALL}\n```")),
        ("", format!("[TOOL_CALLS][{CALL}]")),
        ("Reading it.\n", format!("{CALL}\n</tool_call>")),
        ("", format!("<tool_call>\n{qwen}\n</tool_call>")),
        ("Reading it.\n\n", format!("{qwen}\n</tool_call>")),
        ("<think>\n{ not this }\n</think>\n", CALL.replace('"', "'")),
    ] {
        let reply = reply_to(&target("llamacpp", "qwen3"), &format!("{prose}{printed}"), "stop");
        assert_eq!((reply.text.as_str(), reply.calls.len()), (prose, 1), "{printed}");
        let call = &reply.calls[0];
        assert_eq!((call.name.as_str(), call.id.is_empty()), ("read", false));
        assert_eq!(serde_json::from_str::<Value>(&call.arguments).unwrap(), json!({ "path": "1", "limit": 2 }));
    }
}

#[test]
fn a_call_that_is_quoted_unknown_or_cut_stays_text() {
    let tagged = format!("<tool_call>{CALL}</tool_call>");
    for (text, reason) in [
        (format!("You can write {tagged}"), "stop"),
        (format!("For example:\n{tagged}"), "stop"),
        (format!("A call:\n{tagged}\nThat is how it looks."), "stop"),
        (format!("A call:\n```\n{tagged}\n```"), "stop"),
        (format!("The file holds:\n{CALL}"), "stop"),
        (format!("A call:\n\n    {tagged}"), "stop"),
        (format!("<think>\n{tagged}"), "stop"),
        (tagged.replace("read", "erase"), "stop"),
        (r#"{"name": "read", "version": "1.0"}"#.to_owned(), "stop"),
        (CALL.trim_end_matches('}').to_owned(), "stop"),
        (tagged.clone(), "length"),
    ] {
        let reply = reply_to(&target("llamacpp", "qwen3"), &text, reason);
        assert_eq!((reply.text, reply.calls), (text, Vec::new()));
    }
    assert_eq!(reply_to(&target_for(Api::Chat), &tagged, "stop").calls, []);
}

#[test]
fn a_model_without_tools_is_given_a_schema_and_a_history_in_its_form() {
    let refusal = br#"{"error":"library/tiny:latest does not support tools"}"#;
    let failure = Failure::from_response(400, |_| None, refusal, jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(failure.kind, FailureKind::ToolsUnsupported);
    let ollama = target("ollama", "tiny").adapted_to(&failure).unwrap();

    let mut messages = history_by(Api::Anthropic);
    messages.extend([said("It has one line.", &[]), Message::user("Thanks.")]);
    let prompt = prompt(messages);
    for (target, schema) in
        [(ollama, "/format"), (target("llamacpp", "SmolLM2-1.7B"), "/response_format/json_schema/schema")]
    {
        assert_eq!(target.tool_mode, ToolMode::Constrained);
        let body = body(&target, &prompt);
        assert!(body.get("tools").is_none());
        assert_eq!(body.pointer(schema).unwrap()["anyOf"][0]["properties"]["arguments"], tools()[0].parameters);
        let messages = body["messages"].as_array().unwrap();
        assert!(messages[0]["content"].as_str().unwrap().contains("read: Reads a file."));
        assert_eq!(
            messages[2..5],
            [
                json!({ "role": "assistant", "content": r#"{"name":"read","arguments":{"path":"a"}}"# }),
                json!({ "role": "user", "content": "Result of read:\none line" }),
                json!({ "role": "assistant", "content": r#"{"answer":"It has one line."}"# }),
            ]
        );
    }
}

#[test]
fn a_constrained_reply_becomes_an_ordinary_one() {
    let target = target("llamacpp", "SmolLM2-1.7B");
    for (written, reason, text, calls) in [
        (CALL, "stop", "", 1),
        (r#"{"answer": "Two\nlines"}"#, "stop", "Two\nlines", 0),
        ("Plain prose.", "stop", "Plain prose.", 0),
        (r#"{"answer": "Cut sho"#, "length", "Cut sho", 0),
        (r#"{"name": "read", "arguments": {"path": "a"#, "length", "", 0),
    ] {
        let reply = reply_to(&target, written, reason);
        assert_eq!((reply.text.as_str(), reply.calls.len()), (text, calls), "{written}");
    }
}

#[test]
fn a_prompt_that_the_server_cut_is_noticed() {
    let was_cut = |text: String, input: u64| {
        let usage = Usage { input, ..Usage::default() };
        encoder(&target_for(Api::Ollama), &prompt(vec![Message::user(text)])).prompt_was_cut(&usage)
    };
    let long = "the cat sat on a mat. ".repeat(1_130);
    assert!(was_cut(long.clone(), 2_050));
    assert!(!was_cut(long, 7_900));
    assert!(!was_cut("-".repeat(32_000), 600));
}
