//! Requests, judged by the types of the providers' own Python SDKs.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use xr_protocol::{Effort, Message, Prompt};
use xr_providers::{Api, Target, ToolMode};

use crate::fixtures::*;

const JUDGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/validate.py");

/// The SDK's objection to each request, or `None` where it has none.
fn objections(requests: &[(Api, Value)]) -> Vec<Option<String>> {
    let python = env::var_os("XR_TEST_PYTHON").expect("XR_TEST_PYTHON");
    let mut judge =
        Command::new(python).arg(JUDGE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Python");
    let written = judge.stdin.take().expect("a pipe").write_all(json!(requests).to_string().as_bytes());
    let output = judge.wait_with_output().expect("the judge's verdicts");
    assert!(written.is_ok() && output.status.success(), "the judge did not run");
    serde_json::from_slice(&output.stdout).expect("a list of verdicts")
}

fn requests() -> Vec<(Api, Value)> {
    let mut targets = vec![target("anthropic", "claude-haiku-4-5"), target("google", "gemini-2.5-flash")];
    targets.push(Target { api: Api::Chat, ..target("openai", "gpt-4o") });
    targets.push(Target { tool_mode: ToolMode::Constrained, ..target("custom", "m1") });
    targets.push(Target { api: Api::Responses, tool_mode: ToolMode::Constrained, ..target("custom", "m1") });
    targets.extend([Api::Responses, Api::Anthropic, Api::Gemini].map(target_for));

    let mut prompts =
        vec![prompt(awkward_history()), Prompt { messages: vec![Message::user("hi")], ..Prompt::default() }];
    prompts.extend(Api::ALL.map(|author| prompt(history_by(author))));

    let mut requests = Vec::new();
    for mut target in targets {
        target.temperature = Some(0.2);
        target.cache_key = Some("conversation".into());
        for effort in [None, Some(Effort::None), Some(Effort::High)] {
            target.effort = effort;
            requests.extend(prompts.iter().map(|prompt| (target.api, body(&target, prompt))));
        }
    }
    requests
}

#[test]
#[ignore = "needs XR_TEST_PYTHON"]
fn the_official_sdks_accept_every_request_and_refuse_a_stray_field() {
    let valid = requests();
    let mut all = valid.clone();
    for (api, body) in &valid {
        let list = ["messages", "input", "contents"].into_iter().find(|name| body.get(*name).is_some()).unwrap();
        let (mut outer, mut inner) = (body.clone(), body.clone());
        outer["stray"] = json!(1);
        inner[list][0]["stray"] = json!(1);
        all.extend([(*api, outer), (*api, inner)]);
    }
    let objections = objections(&all);
    assert_eq!((valid.len(), objections.len()), (168, 3 * 168));
    for (position, (objection, (api, body))) in objections.iter().zip(&all).enumerate() {
        assert_eq!(objection.is_none(), position < valid.len(), "{api:?}: {objection:?}\n{body}");
    }
}
