//! The main job: output, exit codes, conversations, loops and interrupts.

use rustix::process::Signal;
use serde_json::{Value, json};
use xr_testkit::Turn;

use crate::fixture::{FOREVER, Ran, World, eventually, holds, is_running, signal};

fn edit(path: &str, old: &str, new: &str) -> Turn {
    Turn::call("edit", json!({"path": path, "old_string": old, "new_string": new}))
}

#[test]
fn the_answer_goes_to_stdout_and_the_work_to_stderr() {
    let first = Turn { text: "Changing it.".into(), ..edit("a.txt", "1", "2") }.using(1_000, 0, 100);
    let world = World::new(vec![first, Turn::say("It is 2 now.").using(2_000, 1_000, 100)]);
    let ran = world.file("a.txt", "n=1\n").xr(&["set n to 2"]).expect(0);
    assert_eq!((ran.stdout.as_str(), world.read("a.txt").as_str()), ("It is 2 now.\n", "n=2\n"));
    let lines: Vec<_> = ran.stderr.lines().collect();
    assert_eq!(lines[..5], ["Changing it.", "● edit a.txt", "  @@ -1 +1 @@", "  -n=1", "  +n=2"]);
    assert!(lines[5].starts_with("1 file changed.") && lines[6] == "  modified a.txt", "{lines:?}");
    assert!(
        lines[7].starts_with("3,200 tokens (1,000 cached) · $0.0093 · ") && lines[7].contains(" s · m1 · sandbox: ")
    );
}

#[test]
fn json_is_one_event_a_line_and_ends_with_the_result() {
    let world = World::new(vec![Turn::bash("echo hi").using(1_000, 0, 100), Turn::say("ok").using(2_000, 1_000, 100)]);
    let ran = world.xr(&["--json", "run", "--input", "say hi"]).expect(0);
    let events: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(types, ["start", "model", "reply", "tool_call", "tool_result", "text", "reply", "result"]);
    let expected = json!({"status": "done", "text": "ok", "steps": 2, "cost_usd": 0.0093, "denied": [],
        "tokens": {"input": 3_000, "cached": 1_000, "output": 200}, "run": events[0]["run"]});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&ran.json()[key], value, "{key}"));
}

#[test]
fn bad_arguments_spend_nothing_and_still_give_a_result_line() {
    let world = World::new(vec![]);
    world.xr(&["doctr"]).expect(2).says("Did you mean `xr doctor`?");
    world.xr(&[]).expect(2).says("there is no task");
    world.xr(&["--continue", "more"]).expect(2).says("has no runs yet");
    world.xr(&["--budget", "1", "cost"]).expect(2);
    for flags in [
        ["--budget", "-1"],
        ["--mode", "loud"],
        ["--provider", "opnai"],
        ["--allow-dir", "missing"],
        ["--workspace", "x"],
    ] {
        let result = world.task(&flags);
        assert_eq!((&result["exit"], &result["status"]), (&json!(2), &json!("error")), "{result}");
    }
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_cap_typed_before_the_command_still_applies() {
    World::new(vec![]).xr(&["--budget", "0", "run", "hello"]).expect(3);
}

#[test]
fn piped_text_is_attached_and_too_much_is_refused() {
    let world = World::new(vec![]);
    world.piping("\u{feff}+new line\n".as_bytes(), &["review this"]).expect(0);
    assert_eq!(
        world.last_request().json()["messages"][1]["content"],
        "review this\n\n<piped_input>\n+new line\n</piped_input>"
    );
    world.piping(&vec![b'x'; 5_000_000], &["review this"]).expect(2).says("larger than 4.0 MB");
}

#[test]
fn the_first_request_is_small_and_each_later_one_extends_it() {
    let world = World::new(vec![Turn::bash("echo changed >AGENTS.md"), Turn::call("ls", json!({}))]);
    world.xr(&["first task"]).expect(0).says("AGENTS.md changed");
    world.xr(&["--continue", "second task"]).expect(0);
    let requests = world.model.requests();
    assert!(requests.len() == 4 && requests[0].body.len() <= 5_400, "{}", requests[0].body.len());
    for pair in requests.windows(2) {
        assert!(pair[1].body.starts_with(&pair[0].body[..pair[0].body.rfind("}],").unwrap()]));
    }
}

#[test]
fn instructions_are_read_from_the_root_down_and_never_through_a_link_out() {
    let world = World::new(vec![]);
    world
        .file(".git/HEAD", "")
        .file("AGENTS.md", "\u{feff}root rule\r\n")
        .file("CLAUDE.md", "unused")
        .file("a/CLAUDE.md", "inner rule");
    world.file("other/AGENTS.md", "unused").file("../key.md", "unused").file("a/b/x", "");
    std::os::unix::fs::symlink(world.root.join("key.md"), world.work.join("a/b/AGENTS.md")).unwrap();
    let output = world.prepare(&["a task"]).current_dir(world.work.join("a/b")).output().unwrap();
    Ran::from(output).expect(0).says("a/b/AGENTS.md was not read");
    let system = world.last_request().json()["messages"][0]["content"].as_str().unwrap().to_owned();
    assert!(
        system.ends_with("AGENTS.md\nroot rule\n\n# The project's a/CLAUDE.md\ninner rule")
            && !system.contains("unused")
    );
}

#[test]
fn a_malformed_call_goes_back_to_the_model() {
    let calls = Turn::call("bash", json!("{\"command\": \"ec"))
        .and("nope", json!({}))
        .and("read", json!({"offset": 1}))
        .and("ls", json!([]));
    let results = World::new(vec![calls]).results(&[]);
    let faults = ["not valid JSON", "There is no tool \"nope\"", "missing field `path`", "one JSON object"];
    assert_eq!(results.len(), faults.len());
    results.iter().zip(faults).for_each(|(result, fault)| holds(result, fault));
}

#[test]
fn a_repeating_call_or_cycle_ends_the_run() {
    for (commands, steps) in [(&["cat a.txt"][..], 3), (&["cat a.txt", "ls"], 6), (&["seq 100000"], 3)] {
        let world =
            World::answering(move |request| Turn::bash(commands[request.number % commands.len()]).answer(request));
        let result = world.file("a.txt", "same").task(&["--budget", "5"]);
        assert_eq!([&result["status"], &result["exit"], &result["steps"]], [&json!("loop"), &json!(4), &json!(steps)]);
    }
}

#[test]
fn polling_that_waits_or_sees_news_goes_on_to_the_step_limit() {
    for command in ["echo more >>a.txt; cat a.txt", "sleep 0.01; echo same"] {
        let result = World::answering(move |request| Turn::bash(command).answer(request)).task(&["--max-steps", "7"]);
        assert_eq!([&result["status"], &result["exit"], &result["steps"]], [&json!("steps"), &json!(4), &json!(7)]);
    }
}

#[test]
fn an_interrupted_command_is_ended_and_never_run_again() {
    for (how, code, seconds) in [(Signal::INT, 130, "6001.5"), (Signal::KILL, -1, "6002.5")] {
        let command = format!("echo x >>count; touch started; setsid sleep {seconds} & sleep {seconds}");
        let world = World::new(vec![Turn::bash(&command).and("bash", json!({"command": "touch second"}))]);
        let child = world.prepare(&["a task"]).spawn().unwrap();
        eventually("the command starts", || world.has("started"));
        signal(&child, how);
        Ran::of(child).expect(code);
        eventually("the command ends", || !is_running(seconds));

        world.xr(&["--continue"]).expect(0);
        let results = world.last_request().tool_results();
        assert!(results.len() == 2 && results.iter().all(|result| result.contains("outcome unknown")), "{results:?}");
        assert!(world.read("count") == "x\n" && !world.has("second"));
        let runs = world.xr(&["runs", "--json"]).json();
        world.xr(&["undo", runs[1]["run"].as_str().unwrap(), "--yes"]).expect(0);
        assert!(!world.has("count"));
        world.xr(&["verify-log"]).expect(0);
    }
}

#[test]
fn an_interrupted_stream_keeps_its_hold_unless_the_usage_follows_soon() {
    for (pause, is_estimate) in [(FOREVER, true), (std::time::Duration::from_millis(300), false)] {
        let world = World::answering(move |request| {
            let pause = if request.number == 0 { pause } else { Default::default() };
            Turn::say("Half").using(1_000, 0, 100).answer(request).pausing(1, pause)
        });
        let child = world.prepare(&["a task", "--json"]).spawn().unwrap();
        eventually("the request arrives", || !world.model.requests().is_empty());
        signal(&child, Signal::INT);
        let result = Ran::of(child).json();
        assert_eq!(result["cost_usd"].as_f64().unwrap() > 0.24, is_estimate, "{result}");
        assert!(!is_estimate || result["status"] == "interrupted");
        world.xr(&["--continue", "go on"]).expect(0);
        holds(&world.last_request().body, "a task");
    }
}

#[test]
fn escapes_from_a_model_are_shown_as_text() {
    let world = World::new(vec![Turn::bash("true '\x1b[2J'"), Turn::say("a\x1b]0;title\x07b\rc")]);
    let ran = world.xr(&["a task"]).expect(0);
    assert_eq!(ran.stdout, "a\\u{1b}]0;title\\u{7}b\\rc\n");
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let world = World::new(vec![]);
    let mut child = world.prepare(&["a task", "--json"]).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(Ran::of(child).expect(0).stderr, "");
}

#[test]
fn going_on_with_the_same_task_keeps_its_limits_and_its_model() {
    for limit in [&["--dry-run"][..], &["--mode", "plan"]] {
        let world = World::answering(|request| Turn::bash(&format!("touch {}", request.number)).answer(request));
        world.set("providers.acme.models.m2", json!({"inputPerMTok": 1, "outputPerMTok": 1}));
        world.xr(&[&["a task", "--model", "m2", "--max-steps", "1"], limit].concat()).expect(4);
        world.xr(&["--continue", "--max-steps", "1"]).expect(4);
        assert_eq!(world.shell("ls"), "");
        world.xr(&["--continue", "now do it", "--max-steps", "1"]).expect(4);
        assert_eq!((world.shell("ls").as_str(), &world.last_request().json()["model"]), ("2\n", &json!("m2")));
    }
}

#[test]
fn one_step_cannot_fill_the_window() {
    let reads = (0..40).fold(Turn::default(), |turn, _| turn.and("read", json!({"path": "long", "limit": "2000"})));
    let world = World::new(vec![reads]);
    let results = world.file("long", "0123456789\n".repeat(2_000)).results(&[]);
    assert!(results[0].len() == 22_000 && results.concat().len() < 170_000);
    holds(&results[39], "too much output");
}
