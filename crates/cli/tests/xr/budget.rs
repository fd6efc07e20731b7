//! The cap, and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use xr_testkit::{Response, Turn};

use crate::fixture::{FOREVER, Ran, World, eventually, holds, signal};

fn dollars(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A model that never finishes, and uses up to `most` of the output that it is allowed. It keeps its own bill, in
/// millionths of a dollar.
fn spender(most: u64, withholds_usage: bool) -> (World, Arc<AtomicU64>) {
    let bill = Arc::new(AtomicU64::new(0));
    let own_bill = bill.clone();
    let world = World::answering(move |request| {
        let (input, output) = (request.body.len() as u64 / 4, request.output_limit().unwrap().min(most));
        own_bill.fetch_add(input * 3 + output * 15, Ordering::Relaxed);
        let turn = Turn::call("read", json!({"path": request.number.to_string()})).using(input, 0, output);
        Turn { withholds_usage, ..turn }.answer(request)
    });
    (world, bill)
}

#[test]
fn a_greedy_model_never_passes_any_cap_and_the_run_can_go_on() {
    for withholds_usage in [false, true] {
        for cap in ["budget.perTaskUsd", "budget.dailyUsd", "budget.monthlyUsd"] {
            let (world, bill) = spender(u64::MAX, withholds_usage);
            let result = world.set(cap, json!(0.6)).task(&[]);
            let billed = bill.load(Ordering::Relaxed) as f64 / 1e6;
            assert_eq!([&result["status"], &result["exit"]], [&json!("budget"), &json!(3)]);
            assert!(
                0.5 < billed && billed <= dollars(&result["cost_usd"]) && dollars(&result["cost_usd"]) <= 0.6,
                "{result}"
            );
            assert_eq!(result["estimated_usd"] == result["cost_usd"], withholds_usage);
            assert_eq!(world.set(cap, json!(5)).task(&["--continue", "--max-steps", "1"])["status"], "steps");
        }
    }
}

#[test]
fn small_calls_can_spend_nine_tenths_and_each_mark_warns() {
    let (world, bill) = spender(300, false);
    world
        .xr(&["a task", "--budget", "0.5"])
        .expect(3)
        .says("50% of the cap")
        .says("80% of the cap")
        .says("--budget USD");
    assert!((450_000..=500_000).contains(&bill.load(Ordering::Relaxed)), "{bill:?}");
}

#[test]
fn the_token_cap_holds() {
    let result = spender(u64::MAX, false).0.task(&["--max-tokens", "40000"]);
    let used = result["tokens"]["input"].as_u64().unwrap() + result["tokens"]["output"].as_u64().unwrap();
    assert!(result["exit"] == 3 && (30_000..=40_000).contains(&used), "{result}");
}

#[test]
fn an_unknown_price_is_refused_with_the_line_that_sets_one() {
    let world = World::new(vec![]);
    let flags = ["a task", "--model", "never-heard.of-it"];
    world.xr(&flags).expect(2).says("xr prices set acme never-heard.of-it INPUT OUTPUT");
    assert!(world.model.requests().is_empty());
    world.xr(&["prices", "set", "acme", "never-heard.of-it", "0", "0"]).expect(0);
    world.xr(&[&flags[..], &["--budget", "0"]].concat()).expect(0);
}

#[test]
fn the_limit_grows_after_a_cut_reply_whose_calls_never_run() {
    let world =
        World::new(vec![Turn { text: "One ".into(), truncated: true, ..Turn::bash("touch ran") }, Turn::say("two.")]);
    assert_eq!(world.task(&[])["text"], "One two.");
    let limits: Vec<_> = world.model.requests().iter().map(|request| request.output_limit().unwrap()).collect();
    assert!(limits == [16_000, 32_000] && !world.has("ran"));
}

#[test]
fn a_silent_server_gets_five_attempts_and_each_stays_charged() {
    let world = World::answering(|request| Turn::say("").answer(request).pausing(0, FOREVER));
    let result = world.set("providers.acme.stallSeconds", json!(1)).task(&["--budget", "9"]);
    holds(&result["error"]["message"].to_string(), "sent nothing for 1 s (5 attempts)");
    assert!(result["exit"] == 1 && world.model.requests().len() == 5 && dollars(&result["estimated_usd"]) > 5.0 * 0.24);
    assert_eq!(world.xr(&["log", "--kind", "request", "--json"]).json().as_array().unwrap().len(), 5);
}

#[test]
fn a_refusal_is_free_and_a_cut_stream_is_not() {
    let world = World::answering(|request| match request.number {
        0 => Response::json(429, json!({"error": {"message": "slow down"}})).with_header("retry-after-ms", 70),
        1 => Turn::bash("touch ran").answer(request).cut_after(2),
        _ => Turn::say("ok").using(1_000, 0, 5).answer(request),
    });
    let ran = world.xr(&["a task", "--json"]).expect(0).says(r#""attempt":2,"wait_ms":70"#);
    assert!((0.24..0.3).contains(&dollars(&ran.json()["estimated_usd"])) && !world.has("ran"), "{}", ran.stdout);
}

#[test]
fn what_waiting_cannot_mend_is_not_retried() {
    let error = |status, code: &str| Response::json(status, json!({"error": {"type": code, "message": "no"}}));
    for (response, fix) in [
        (error(429, "insufficient_quota"), "Add credit"),
        (error(401, "invalid_api_key"), "xr providers add acme"),
        (error(429, "rate_limit").with_header("retry-after", 3_600), "a wait of 3600 s"),
        (error(307, "moved").with_header("location", "/elsewhere"), "providers.acme"),
    ] {
        let world = World::answering(move |_| response.clone());
        world.xr(&["a task"]).expect(1).says(fix).says("$0.00");
        assert_eq!(world.model.requests().len(), 1);
    }
}

#[test]
fn a_model_that_bills_above_its_worst_case_is_booked_in_full_and_not_used_again() {
    let world = World::new(vec![Turn::say("ok").using(1_000, 0, 100_000)]);
    world.xr(&["a task"]).expect(0).says("above its worst case").says("$1.5030");
    world.xr(&["a task"]).expect(2).says("xr budget unblock acme/m1");
    world.xr(&["budget", "unblock", "acme/m1"]).expect(0);
    world.xr(&["a task"]).expect(0);
}

#[test]
fn a_run_waits_for_a_live_hold_and_a_dead_one_becomes_spend() {
    let world = World::answering(|request| Turn::say("").answer(request).pausing(0, FOREVER));
    let first = world.set("budget.dailyUsd", json!(0.1)).prepare(&["first task"]).spawn().unwrap();
    eventually("the first request", || !world.model.requests().is_empty());
    assert!(dollars(&world.xr(&["budget", "--json"]).json()["held_usd"]) > 0.099);
    let mut second = world.prepare(&["second task"]).spawn().unwrap();
    let mut said = std::io::BufRead::lines(std::io::BufReader::new(second.stderr.take().unwrap()));
    holds(&said.next().unwrap().unwrap(), "Waiting for another run's request");
    signal(&first, rustix::process::Signal::KILL);
    Ran::of(first);
    Ran::of(second).expect(3);
    let budget = world.xr(&["budget", "--json"]).json();
    assert!(budget["held_usd"] == 0.0 && dollars(&budget["spent_usd"]) > 0.099 && world.model.requests().len() == 1);
}

#[test]
fn reports_show_spend_and_a_reset_erases_no_history() {
    let world = World::new(vec![Turn::say("ok").using(101_000, 100_000, 500)]);
    world.xr(&["a task"]).expect(0);
    world.xr(&["budget", "set", "5"]).expect(0);
    let month = |world: &World| {
        ["cap_usd", "spent_usd", "held_usd"].map(|key| dollars(&world.xr(&["budget", "--json"]).json()[key]))
    };
    assert_eq!(month(&world), [5.0, 0.0405, 0.0]);
    world.xr(&["budget", "reset"]).expect(2).says("--yes");
    world.xr(&["budget", "reset", "--yes"]).expect(0);
    assert_eq!(month(&world), [5.0, 0.0, 0.0]);
    world
        .xr(&["cost"])
        .says("$0.0405 in all. The prompt cache saved $0.27.")
        .says("acme/m1")
        .says("█")
        .says("Prices are from");
    assert_eq!(
        world.xr(&["budget", "history", "--json"]).json()["by_project"][0]["name"],
        world.work.to_str().unwrap()
    );
    world.xr(&["log"]).says("budget_reset");
}

#[test]
fn lowering_the_monthly_cap_binds_a_run_that_is_under_way() {
    let world = World::new(vec![Turn::bash("touch started; until [ -e go ]; do sleep 0.01; done")]);
    let child = world.prepare(&["a task"]).spawn().unwrap();
    eventually("the command starts", || world.has("started"));
    world.xr(&["budget", "set", "0.001"]).expect(0);
    world.file("go", "");
    Ran::of(child).expect(3).says("the monthly cap is $0.0010");
}

#[test]
fn an_outage_is_reported_as_one_even_when_it_uses_up_the_cap() {
    let world =
        World::answering(|_| Response::json(500, json!({"error": {"message": "down"}})).with_header("retry-after", 0));
    world.xr(&["a task", "--budget", "0.3"]).expect(1).says("down").says("no room for another attempt");
}

#[test]
fn keep_alives_do_not_hide_a_stall() {
    let world = World::answering(|request| match request.number {
        0 => {
            let parts = vec![(std::time::Duration::from_millis(200), ": ping\n\n".to_owned()); 3_000];
            Response { parts, ..Response::new(200, "text/event-stream", "") }
        }
        _ => Turn::say("ok").answer(request),
    });
    world.set("providers.acme.stallSeconds", json!(1)).xr(&["a task"]).expect(0).says("Attempt 2");
}

#[test]
fn half_a_price_never_makes_a_model_cheaper() {
    let world = World::new(vec![]);
    let tiered = |world: &World| {
        let all = world.xr(&["prices", "list", "google", "--json"]).json();
        all.as_object().unwrap().iter().find(|(_, price)| price["long_context"].is_array()).unwrap().0.clone()
    };
    let model = tiered(&world);
    world.xr(&["config", "set", &format!("providers.google.models.{model}.cacheReadPerMTok"), "0.2"]).expect(0);
    assert_eq!(tiered(&world), model);
    world.set("providers.acme.models.m1.outputPerMtok", json!(30)).xr(&["a task"]).expect(2).says("outputPerMTok");
}
