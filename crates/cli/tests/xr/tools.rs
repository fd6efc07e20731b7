//! The tools, through the real gate and sandbox.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use xr_testkit::Turn;

use crate::fixture::{World, holds, is_running};

fn each(calls: &[(&str, Value)]) -> World {
    World::new(vec![calls.iter().fold(Turn::default(), |turn, (name, arguments)| turn.and(name, arguments.clone()))])
}

#[test]
fn edits_in_one_reply_all_land_and_the_mode_stays() {
    let edit = |old, new| ("edit", json!({"path": "a", "old_string": old, "new_string": new}));
    let world =
        each(&[edit("1", "x"), edit("2", "y"), edit("3", "z"), ("write", json!({"path": "new/b", "content": "b\n"}))]);
    world.file("a", b"1\r\n2\n3\xfc").shell("chmod 640 a");
    assert_eq!(world.results(&[])[2..], ["Edited a.", "Wrote new/b (1 line)."]);
    assert_eq!(std::fs::read(world.work.join("a")).unwrap(), b"x\r\ny\nz\xfc");
    assert_eq!(world.work.join("a").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(world.shell("ls -A . new"), ".:\na\nnew\n\nnew:\nb\n");
}

#[test]
fn a_file_that_changed_since_it_was_read_is_not_overwritten() {
    let write = json!({"path": "a", "content": "mine"});
    let world =
        each(&[("read", json!({"path": "a"})), ("bash", json!({"command": "echo theirs >>a"})), ("write", write)]);
    holds(&world.file("a", "old\n").results(&[])[2], "has changed since you last saw it");
    assert_eq!(world.read("a"), "old\ntheirs\n");
}

#[test]
fn reading_is_bounded_whatever_the_file() {
    let read = |path| ("read", json!({ "path": path }));
    let window = ("read", json!({"path": "long", "offset": 99_999, "limit": 5}));
    let world = each(&[
        read("long"),
        window,
        read("wide"),
        read("binary"),
        read("pipe"),
        read("."),
        read("utf16"),
        read("none"),
    ]);
    world.file("wide", "é".repeat(3_000_000)).file("binary", b"\x7fELF\0\0").file("utf16", b"\xff\xfeh\0i\0\r\0\n\0");
    world.shell("seq 100000 >long; mkfifo pipe");
    let results = world.results(&[]);
    assert!(results[0].ends_with("2000\n[Lines 1 to 2000. Go on with offset 2001.]"));
    assert_eq!([&results[1], &results[6]], ["99999\n100000\n", "hi\n"]);
    assert!(results[2].len() < 2_100);
    for (index, part) in [(3, "binary file of 6 bytes"), (4, "not a regular file"), (5, "use ls"), (7, "No such file")]
    {
        holds(&results[index], part);
    }
}

#[test]
fn an_image_reaches_the_model_as_an_image() {
    let world = each(&[("read", json!({"path": "a.png"}))]);
    world.file("a.png", b"\x89PNG\r\n\x1a\n").results(&["--image", "a.png"]);
    assert_eq!(world.last_request().body.matches("data:image/png;base64,iVBORw0KGgo=").count(), 2);
}

#[test]
fn searches_follow_gitignore_and_are_sorted_and_bounded() {
    let world = each(&[
        ("grep", json!({"pattern": "needle$"})),
        ("grep", json!({"pattern": "Needle", "path": "src/b.rs"})),
        ("grep", json!({"pattern": "\\d", "glob": "*.txt"})),
        ("grep", json!({"pattern": "("})),
        ("glob", json!({"pattern": "*.rs"})),
        ("glob", json!({"pattern": "src/*.rs"})),
        ("ls", json!({"path": "src"})),
    ]);
    world
        .file("src/b.rs", "x\nNeedle\r\n")
        .file("src/deep/a.rs", "needle\n")
        .file("out/c.rs", "needle\n")
        .file(".gitignore", "out/\n");
    world.file(".git/d.rs", "needle\n").file("e.bin", "\0needle\n").shell("seq 1000 >n.txt");
    let results = world.results(&[]);
    assert_eq!(results[..2], ["src/b.rs:2:Needle\nsrc/deep/a.rs:1:needle\n", "src/b.rs:2:Needle\n"]);
    assert!(results[2].ends_with("n.txt:200:200\n[There are more. Narrow the pattern or the path.]"));
    holds(&results[3], "unclosed group");
    assert_eq!(results[4..], ["src/b.rs\nsrc/deep/a.rs\n", "src/b.rs\n", "b.rs\ndeep/\n"]);
}

#[test]
fn no_command_waits_for_a_keyboard_or_for_its_children() {
    let bash = |command| ("bash", json!({ "command": command }));
    let world = each(&[
        bash("cat; read line </dev/tty"),
        bash("(while :; do echo t; sleep 0.1; done; : 7001.5) & echo ok"),
        ("bash", json!({"command": "echo started; setsid sleep 7002.5 & wait", "timeout": 1})),
        bash("exit 3"),
    ]);
    let results = world.results(&[]);
    holds(&results[0], "[exit 1]");
    assert!(results[1].contains("ok\n") && results[1].ends_with("[left a process running as job 1]"), "{}", results[1]);
    assert_eq!(results[2..], ["started\n[timed out, and was killed]", "[exit 3]"]);
    assert!(!is_running("7001.5") && !is_running("7002.5"));
}

#[test]
fn a_job_can_be_listed_written_to_read_and_stopped() {
    let job = |arguments| ("job", arguments);
    let world = each(&[
        ("bash", json!({"command": "read name; echo hello $name", "background": true})),
        ("bash", json!({"command": "sleep 600", "background": true})),
        job(json!({"action": "list"})),
        job(json!({"action": "write", "id": 1, "input": "you"})),
        job(json!({"action": "read", "id": 1, "wait": 60})),
        job(json!({"action": "stop", "id": 2})),
        job(json!({"action": "list"})),
    ]);
    let results = world.results(&[]);
    assert_eq!(results[2], "1 running: read name; echo hello $name\n2 running: sleep 600\n");
    holds(&results[3..5].concat(), "hello you");
    assert_eq!(results[6], "No jobs.");
}

#[test]
fn a_flood_keeps_both_ends_and_can_be_paged() {
    let world = World::answering(|request| {
        let results = request.tool_results();
        let turn = match &results[..] {
            [] => Turn::bash("seq 200000; yes | head -c 200M; echo end"),
            [flood] => {
                let path = flood.rsplit("is in ").next().unwrap().trim_end_matches(']');
                Turn::call("read", json!({"path": path, "offset": 150_000, "limit": 1}))
            }
            _ => Turn::say("Done."),
        };
        turn.answer(request)
    });
    let results = world.results(&[]);
    assert!(results[0].starts_with("1\n2\n") && results[0].contains("y\nend\n") && results[0].len() < 26_000);
    assert!(results[1].starts_with("150000\n"), "{}", results[1]);
    assert_eq!(world.shell("find ../home -size +9M"), "");
}

#[test]
fn an_edit_elsewhere_does_not_license_overwriting_an_unseen_change() {
    let (read, edit) = (json!({"path": "a"}), json!({"path": "a", "old_string": "old", "new_string": "new"}));
    let write = json!({"path": "a", "content": "mine"});
    let world =
        each(&[("read", read), ("bash", json!({"command": "echo theirs >>a"})), ("edit", edit), ("write", write)]);
    world.file("a", "old\n").results(&[]);
    assert_eq!(world.read("a"), "new\ntheirs\n");
}

#[test]
fn writing_back_a_file_that_is_not_utf_8_does_not_spoil_it() {
    let world =
        each(&[("read", json!({"path": "a"})), ("write", json!({"path": "a", "content": "n=2\n# \u{fffd}ber\n"}))]);
    world.file("a", b"n=1\n# \xfcber\n").results(&[]).iter().for_each(|result| holds(result, "not UTF-8"));
    assert_eq!(std::fs::read(world.work.join("a")).unwrap(), b"n=1\n# \xfcber\n");
}
