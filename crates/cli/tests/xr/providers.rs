//! Wire formats, keys, and the choice of a model.

use serde_json::json;
use xr_testkit::{Response, Server, Turn};

use crate::fixture::{Ran, World, holds};

const KEY: &str = "k3y-0123456789abcdefghij";

/// Also points the other local presets at itself, where they find no model, so that no real server is probed.
fn ollama(world: &World, answer: fn(usize) -> Turn) -> Server {
    let server = Server::start(move |request| match request.path.as_str() {
        "/api/tags" => {
            Response::json(200, json!({"models": [{"name": "far", "remote_host": "x"}, {"name": "near:7b"}]}))
        }
        "/api/show" if request.json()["model"] == "far" => {
            Response::json(200, json!({"remote_host": "https://cloud.example"}))
        }
        "/api/show" => Response::json(200, json!({"model_info": {"llama.context_length": 8_192}})),
        "/api/chat" => answer(request.json()["messages"].as_array().unwrap().len()).answer(request),
        "/api/pull" => {
            Response::new(200, "application/x-ndjson", "{\"completed\":5,\"total\":9}\n{\"status\":\"success\"}\n")
        }
        _ => Response::json(404, json!({})),
    });
    let server = server.unwrap();
    for id in ["ollama", "lmstudio", "llamacpp", "vllm"] {
        world.set(&format!("providers.{id}.baseUrl"), json!(server.url()));
    }
    server
}

#[test]
fn every_format_calls_a_tool_and_prices_the_cache_alike() {
    for (api, header, cost) in [
        ("chat", "authorization", 0.0405),
        ("responses", "authorization", 0.0405),
        ("anthropic", "x-api-key", 0.0405),
        ("gemini", "x-goog-api-key", 0.0405),
        ("ollama", "authorization", 0.3105),
    ] {
        let world = World::new(vec![
            Turn::bash("echo $((6 * 7))").using(1, 0, 0),
            Turn::say("ok").using(101_000, 100_000, 500),
        ]);
        world.set("providers.acme.api", json!(api)).xr(&["config", "set", "acme_key", KEY]).expect(0);
        let result = world.task(&["--max-steps", "1"]);
        assert_eq!(result["status"], "steps", "{api}: {result}");
        let result = world.task(&["--continue"]);
        assert_eq!([&result["text"], &result["cost_usd"]], [&json!("ok"), &json!(cost)], "{api}");
        holds(&world.last_request().body, "42\\n");
        holds(world.last_request().header(header).unwrap(), KEY);
    }
}

#[test]
fn a_conversation_can_change_provider_and_a_key_goes_only_to_its_own() {
    let world = World::new(vec![Turn::bash("echo first-result")]);
    let other = Server::scripted(vec![]).unwrap();
    world
        .set("providers.anthropic.baseUrl", json!(other.url()))
        .file("../home/.xr/.env", format!("\u{feff}ANTHROPIC_API_KEY={KEY}\r\n"));
    let with_openai_key = |flags: &[&str]| Ran::from(world.prepare(flags).env("OPENAI_API_KEY", KEY).output().unwrap());
    with_openai_key(&["a task"]).expect(0);
    with_openai_key(&["--continue", "and now?", "--provider", "anthropic"]).expect(0).says("[standard]");
    assert!(world.model.requests().iter().all(|request| !format!("{request:?}").contains(KEY)));
    let request = other.requests().pop().unwrap();
    assert_eq!((request.path.as_str(), request.header("x-api-key")), ("/messages", Some(KEY)));
    assert_eq!(request.json()["messages"][2]["content"][0]["type"], "tool_result");
}

#[test]
fn a_token_command_is_run_again_when_its_token_expires() {
    let world = World::answering(|request| match request.number {
        0 => Turn::call("ls", json!({})).answer(request),
        1 => Response::json(401, json!({"error": {"message": "expired"}})),
        _ => Turn::say("ok").answer(request),
    });
    world.set("providers.acme.apiKeyCommand", json!("printf x >>n; echo token-$(cat n)")).xr(&["a task"]).expect(0);
    let tokens: Vec<_> =
        world.model.requests().iter().map(|request| request.header("authorization").unwrap().to_owned()).collect();
    assert_eq!(tokens, ["Bearer token-x", "Bearer token-x", "Bearer token-xx"]);
}

#[test]
fn with_nothing_configured_a_key_comes_first_then_a_local_server_then_the_built_in_model() {
    let world = World::new(vec![]);
    world.configure(&json!({})).unwrap();
    let (server, hub) =
        (ollama(&world, |_| Turn::say("local")), Server::start(|_| Response::json(403, json!({}))).unwrap());
    let run = |variables: &[(&str, &str)]| {
        Ran::from(
            world.prepare(&["a task"]).env("HF_ENDPOINT", hub.url()).envs(variables.iter().copied()).output().unwrap(),
        )
    };
    run(&[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &world.model.url())])
        .expect(0)
        .says("at openai: found OPENAI_API_KEY");
    run(&[]).expect(0).says("Using near:7b at ollama: it is running").says("$0.00");
    let chat = server.requests().pop().unwrap().json();
    assert_eq!([&chat["options"]["num_ctx"], &chat["truncate"]], [&json!(8_192), &json!(false)]);

    world.set("providers.ollama.baseUrl", json!(hub.url()));
    let ran = run(&[]).expect(2);
    ran.says(if cfg!(feature = "builtin") {
        "The next best is HuggingFaceTB/SmolLM2-1.7B-Instruct"
    } else {
        "without the built-in"
    });
}

#[test]
fn a_local_server_is_not_free_for_a_cloud_model_and_may_not_cut_the_prompt() {
    let world = World::new(vec![]);
    let server = ollama(&world, |_| Turn::bash("touch ran").using(2_050, 0, 5));
    world.xr(&["a task", "--provider", "ollama", "--model", "far"]).expect(2).says("no price for far");
    assert!(server.requests().iter().all(|request| request.path != "/api/chat"));
    let long: String = (0..8_000).map(|number| format!("word{number} ")).collect();
    world.piping(long.as_bytes(), &["sum up", "--provider", "ollama"]).expect(1).says("cut the prompt");
    assert!(!world.has("ran"));
}

#[test]
fn a_call_printed_as_text_passes_through_the_gate_and_one_quoted_in_prose_does_not() {
    let world = World::new(vec![]);
    let _server = ollama(&world, |messages| match messages {
        2 => Turn::say(r#"<tool_call>{"name": "bash", "arguments": {"command": "touch ran"}}</tool_call>"#),
        _ => Turn::say(r#"You could send {"name": "bash", "arguments": {"command": "touch quoted"}} next time."#),
    });
    world.xr(&["a task", "--provider", "ollama"]).expect(0);
    assert!(world.has("ran") && !world.has("quoted"));
}

#[test]
fn auto_picks_a_tier_for_free_and_escalates_when_it_keeps_failing() {
    let world = World::answering(|request| {
        if request.json()["model"] == "big" { Turn::say("solved") } else { Turn::bash("false") }.answer(request)
    });
    let price = json!({"inputPerMTok": 1, "outputPerMTok": 1});
    world
        .set("providers.acme.models", json!({"small": price, "mid": price, "big": price}))
        .set("defaults.model", json!("auto"));
    world.set("model_tiers.acme", json!({"fast": "small", "standard": "mid", "best": "big"}));
    world.xr(&["fix the bug in engine.ts"]).expect(0).says("big [best]");
    assert_eq!(world.model.requests().len(), 1);
    world.xr(&["ok thanks"]).expect(0).says("Using mid [standard] at acme: small kept failing").says("big [best]");
    assert_eq!(world.model.requests().len(), 1 + 3 + 3 + 1);
}

#[test]
fn hybrid_routing_falls_from_cloud_to_local_and_never_back() {
    let world = World::new(vec![]);
    let _server = ollama(&world, |_| Turn::say("local answer"));
    world.set("localModels", json!({"enabled": true, "selected": "near:7b"}));
    world.xr(&["hi there"]).expect(0).says("the task is easy").says("local answer");
    world
        .xr(&["fix the bug", "--budget", "0.001"])
        .expect(0)
        .says("Using near:7b [local] at ollama: the cap for this run");
    world.xr(&["fix the bug", "--provider", "ollama"]).expect(0);
    world.xr(&["--continue", "fix the other bug"]).expect(0).says("local answer");
    let down = Server::start(|_| Response::json(400, json!({"error": "broken"}))).unwrap();
    world.set("providers.ollama.baseUrl", json!(down.url())).xr(&["hi there"]).expect(1);
    assert!(world.model.requests().is_empty());
    assert_eq!(world.xr(&["fix the bug"]).stdout, "Done.\n");
}

#[test]
fn providers_and_models_can_be_listed_added_and_tested() {
    let world = World::new(vec![]);
    let _server = ollama(&world, |_| Turn::say("ready"));
    world
        .piping(format!("{KEY}\r\n").as_bytes(), &["providers", "add", "own", "--base-url", &world.model.url()])
        .expect(0);
    world.xr(&["providers", "set", "own", "m2"]).expect(0);
    world.xr(&["prices", "set", "own", "m2", "1", "2"]).expect(0);
    world.xr(&["providers"]).says("own (default)").says("own_key in the vault").says("bedrock");
    world.xr(&["models", "test"]).expect(0);
    assert_eq!(world.last_request().header("authorization").unwrap(), format!("Bearer {KEY}"));
    world.xr(&["a task", "--provider", "groq"]).expect(2).says("Set GROQ_API_KEY");
    world.xr(&["models"]).says("near:7b");
    world.xr(&["models", "install", "other:1b"]).expect(0).says("other:1b is installed");
    assert!(world.xr(&["models", "recommend", "--json"]).json()["hardware"]["ram_bytes"].as_u64().unwrap() > 0);
}

#[test]
fn refreshed_prices_are_used_and_a_bad_download_changes_nothing() {
    let world = World::new(vec![]);
    let mirror = Server::start(|request| match request.path.as_str() {
        "/genai" => Response::json(
            200,
            json!([{"id": "groq", "models": [{"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 7, "output_mtok": 9}}]}]),
        ),
        "/litellm" => Response::json(
            200,
            json!({"groq/new": {"litellm_provider": "groq", "mode": "chat", "input_cost_per_token": 8e-6, "output_cost_per_token": 1e-6}}),
        ),
        _ => Response::new(200, "text/html", "<html>"),
    });
    let url = mirror.as_ref().unwrap().url();
    let refresh = |genai: &str| {
        world.xr(&[
            "prices",
            "refresh",
            "--genai-prices",
            &format!("{url}/{genai}"),
            "--litellm",
            &format!("{url}/litellm"),
        ])
    };
    refresh("genai").expect(0).says("0 days old");
    refresh("portal").expect(1);
    let price = &world.xr(&["prices", "list", "groq", "--json"]).json()["new"];
    assert_eq!([&price["input"], &price["output"]], [&json!(8.0), &json!(9.0)]);
}

#[test]
fn a_key_goes_to_the_address_that_was_set_beside_it() {
    let world = World::new(vec![]);
    world.file("../home/.xr/.env", format!("OPENAI_BASE_URL={}\nOPENAI_API_KEY={KEY}", world.model.url()));
    world.xr(&["config", "set", "openai_key", "sk-for-the-usual-address-0123"]).expect(0);
    world.xr(&["a task", "--provider", "openai"]).expect(0);
    assert_eq!(world.last_request().header("authorization").unwrap(), format!("Bearer {KEY}"));
}
