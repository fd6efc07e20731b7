//! Verifying the log, receipts, and forgetting a run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use xr_testkit::Turn;

use crate::fixture::{Ran, World, holds};

/// A run with a command, an edit and a refusal. Its task and everything that it writes hold `words`.
fn ran(words: &str) -> (World, String) {
    let edit = Turn::call("write", json!({"path": "notes", "content": words}));
    let outside = Turn::call("write", json!({"path": "../home/.xr/outside", "content": words}));
    let world = World::new(vec![Turn::bash(&format!("echo '{words}' | tee made")), edit, outside, Turn::say(words)]);
    let run = world.xr(&["run", &format!("a task: {words}"), "--json"]).expect(0).json()["run"].clone();
    (world, run.as_str().unwrap().to_owned())
}

fn change_database(world: &World, change: &str) {
    rusqlite::Connection::open(world.home.join(".xr/xr.db")).unwrap().execute_batch(change).unwrap();
}

fn verify(world: &World, receipt: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    world.file("receipt.json", receipt).xr(&[&["receipt", "verify", "receipt.json"], flags].concat())
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn verify_log_names_the_first_bad_entry_and_no_receipt_hides_it() {
    let (world, run) = ran("hello");
    world.xr(&["verify-log"]).expect(0).says("intact");
    let seq = world.xr(&["log", "--kind", "intent", "--json"]).json()[0]["seq"].clone();
    change_database(&world, &format!("UPDATE log SET kind = 'message' WHERE seq = {seq}"));
    world.xr(&["verify-log"]).expect(1).says(&format!("entry {seq}: it was edited"));
    let report = world.xr(&["verify-log", "--json"]).expect(1).json();
    assert_eq!([&report["intact"], &report["entry"]], [&json!(false), &seq]);
    world.xr(&["receipt", &run]).expect(1).says("xr verify-log");
}

#[test]
fn a_checkpoint_finds_a_log_that_was_rolled_back_or_rewritten() {
    let (world, _) = ran("hello");
    world.shell("cp ~/.xr/xr.db ../earlier.db");
    world.xr(&["second task"]).expect(0);
    let note = world.xr(&["log", "checkpoint"]).expect(0).stdout;
    let as_json = world.xr(&["log", "checkpoint", "--json"]).stdout;
    world.xr(&["third task"]).expect(0);
    let against = |text: &str| world.file("kept", text).xr(&["verify-log", "--checkpoint", "kept"]);
    for text in [&note, &as_json, &format!("\u{feff}{}", note.replace('\n', "\r\n"))] {
        against(text).expect(0).says("extends the checkpoint");
    }
    against("no checkpoint").expect(2).says("xr log checkpoint");
    against(&World::new(vec![]).xr(&["log", "checkpoint"]).stdout).expect(1).says("another log");

    world.shell("cp ../earlier.db ~/.xr/xr.db");
    world.xr(&["verify-log"]).expect(0);
    against(&note).expect(1).says("rolled back");
    world.xr(&["another second task"]).expect(0);
    against(&note).expect(1).says("differ");
}

#[test]
fn a_receipt_tells_the_run_and_verifies_in_an_empty_home() {
    let (world, run) = ran("hello");
    let text = world.xr(&["receipt", &run[..6]]).expect(0).stdout;
    let receipt: Value = serde_json::from_str(&text).unwrap();
    assert_eq!([&receipt["task"], &receipt["status"], &receipt["models"][0]["model"]], ["a task: hello", "done", "m1"]);
    assert_eq!(receipt["cost_usd"], world.xr(&["budget", "--json"]).json()["spent_usd"]);
    assert_eq!(receipt["files"][0]["after"], world.shell("sha256sum made")[..64]);
    let effect = |part| receipt["effects"].as_array().unwrap().iter().find(|line| line.to_string().contains(part));
    assert_eq!(["tee made", "outside"].map(|part| &effect(part).unwrap()["verdict"]), ["allowed", "refused"]);

    let (elsewhere, key) = (World::new(vec![]), world.xr(&["log", "key"]).stdout);
    elsewhere.shell("rm -r ~/.xr");
    verify(&elsewhere, &text, &[]).expect(0).says(key.trim()).says("a task: hello").says("--key");
    assert_eq!(verify(&elsewhere, &text, &["--key", key.trim(), "--json"]).expect(0).json()["pinned"], true);
    verify(elsewhere.file("key", &key), &text, &["--key", "key"]).expect(0);
    verify(&elsewhere, &text, &["--key", "no key"]).expect(2).says("xr log key");
    assert!(files_under(&elsewhere.home).is_empty());
    verify(&elsewhere, &text, &["--key", elsewhere.xr(&["log", "key"]).stdout.trim()]).expect(1).says("another key");
}

/// Copies of `value` that each differ in one place. Of a list, only the first item is gone into.
fn alterations(value: &Value) -> Vec<Value> {
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut copy = value.clone();
        change(&mut copy);
        copy
    };
    match value {
        Value::Object(members) => {
            let mut copies = vec![changed(&|copy| copy["added"] = json!(1))];
            for (key, member) in members {
                copies.push(changed(&|copy| drop(copy.as_object_mut().unwrap().remove(key))));
                copies.extend(alterations(member).iter().map(|member| changed(&|copy| copy[key] = member.clone())));
            }
            copies
        }
        Value::Array(items) if items.is_empty() => vec![json!(["added"])],
        Value::Array(items) => {
            let mut copies = vec![json!(items[1..]), json!([&items[..], &items[..1]].concat())];
            copies.extend((items.len() > 1).then(|| json!([&items[1..], &items[..1]].concat())));
            copies.extend(alterations(&items[0]).iter().map(|item| changed(&|copy| copy[0] = item.clone())));
            copies
        }
        Value::String(text) => {
            vec![json!(format!("{}{}", u8::from(text.starts_with('0')), text.get(1..).unwrap_or("")))]
        }
        Value::Number(number) => vec![json!(number.as_f64().unwrap() + 1.0)],
        Value::Bool(truth) => vec![json!(!truth)],
        Value::Null => vec![json!(0)],
    }
}

#[test]
fn every_alteration_of_a_receipt_fails() {
    let (world, _) = ran("hello");
    let receipt = world.xr(&["receipt", "--json"]).json();
    let text = receipt.to_string();
    verify(&world, &text, &[]).expect(0);
    let mut resigned = receipt.clone();
    resigned["signer"] = World::new(vec![]).xr(&["log", "key", "--json"]).json()["key"].clone();
    let mut altered: Vec<_> = alterations(&receipt).iter().chain([&resigned]).map(Value::to_string).collect();
    assert!(altered.len() > 80);
    let repeating = |member| text.replacen(member, &format!("{member}\"forged\",{member}"), 1);
    altered.extend(["\"task\":", "\"action\":"].map(repeating));
    altered.extend([text[..text.len() / 2].to_owned(), format!("{text}{text}"), String::new(), "[]".into()]);
    for text in altered {
        let ran = verify(&world, &text, &[]);
        assert!(ran.code == 1 && ran.stderr.contains("is not valid"), "{}{}\n{text}", ran.stdout, ran.stderr);
    }
}

#[test]
fn reformatting_a_receipt_changes_nothing() {
    let (world, _) = ran("caf\u{e9}: a \"quote\\\"");
    let mut receipt = world.xr(&["receipt", "--json"]).json();
    receipt.sort_all_objects();
    let text = format!("{receipt:#}");
    let whole_numbers = text.replace(".0,\n", ",\n");
    assert_ne!(whole_numbers, text);
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    verify(&world, utf16, &[]).expect(0);
    for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text.replace('\u{e9}', "\\u00e9"), whole_numbers] {
        verify(&world, text, &[]).expect(0);
    }
}

/// What a Markdown line holds outside its code spans.
fn outside_code(mut line: &str) -> String {
    let mut outside = String::new();
    while let Some(start) = line.find('`') {
        let fence_at = |text: &str| text.len() - text.trim_start_matches('`').len();
        let fence = fence_at(&line[start..]);
        outside += &line[..start];
        line = &line[start + fence..];
        loop {
            line = &line[line.find('`').expect("a code span is left open")..];
            let run = fence_at(line);
            line = &line[run..];
            if run == fence {
                break;
            }
        }
    }
    outside + line
}

#[test]
fn nothing_from_a_run_is_live_in_its_markdown() {
    let (world, _) = ran("`@bait` ``` | \\| ![bait](x) </details><img src=bait>\n\n# bait \u{1b}[31m `");
    let markdown = world.xr(&["receipt", "--markdown"]).expect(0).stdout;
    holds(&markdown, "<img src=bait>");
    assert!(!markdown.contains('\u{1b}'));
    // A table is cut into cells before code spans are looked for.
    for cell in markdown.replace("\\|", "").split(['|', '\n']) {
        assert!(!outside_code(cell).contains("bait"), "{cell}");
    }
    let receipt = world.xr(&["receipt"]).stdout;
    assert_eq!(verify(&world, receipt, &["--markdown"]).expect(0).stdout, markdown);
}

#[test]
fn a_forgotten_run_leaves_none_of_its_text_and_breaks_no_proof() {
    const WORDS: &str = "the quince orchard";
    let (world, run) = ran(WORDS);
    let holders = || {
        let holds_words = |path: &PathBuf| String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(WORDS);
        files_under(&world.home).into_iter().filter(holds_words).collect::<Vec<_>>()
    };
    let (receipt, spent) = (world.xr(&["receipt"]).stdout, world.xr(&["budget", "--json"]).json()["spent_usd"].clone());
    world.file("kept", world.xr(&["log", "checkpoint"]).stdout);
    // The baseline for later undos keeps a copy of whatever is still in the workspace.
    world.shell("rm made notes");
    world.xr(&["runs", "forget", &run]).expect(2).says("--yes");
    assert!(!holders().is_empty());

    world.xr(&["runs", "forget", &run, "--yes"]).expect(0);
    assert_eq!(holders(), Vec::<PathBuf>::new());
    world.xr(&["verify-log", "--checkpoint", "kept"]).expect(0).says("erased");
    world.xr(&["log", "--kind", "erasure"]).says(&run);
    verify(&world, receipt, &[]).expect(0).says(WORDS);
    verify(&world, world.xr(&["receipt", &run]).expect(0).stdout, &[]).expect(0).says("(forgotten)");
    world.xr(&["--continue"]).expect(2).says("forgotten");
    assert_eq!(world.xr(&["budget", "--json"]).json()["spent_usd"], spent);
}
