//! Undo, and looking back at runs.

use serde_json::json;
use xr_testkit::{Response, Server, Turn};

use crate::fixture::{World, holds};

const TREE: &str = "find . -printf '%p %m %y %l\\n' | sort; find . -type f | sort | xargs -r cat";

fn ran(commands: &[&str], before: &str) -> (World, String) {
    let world = World::new(commands.iter().map(|command| Turn::bash(command)).collect());
    world.shell(before);
    let tree = world.shell(TREE);
    assert_eq!(world.task(&[])["denied"], json!([]));
    (world, tree)
}

#[test]
fn shell_changes_without_git_are_shown_undone_and_redone() {
    let (world, before) = ran(
        &["sed -i s/a/b/ x; mv y z; rm -r w; chmod +x x"],
        "echo a >x; echo y >y; mkdir -p w/empty; ln -s ../x w/l",
    );
    let after = world.shell(TREE);
    world.xr(&["diff"]).expect(0).says("--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n");
    assert_eq!(world.xr(&["artifacts", "list", "--json"]).json()[1]["after"], world.shell("sha256sum z")[..64]);
    world.xr(&["undo"]).expect(2).says("  remove   z\n").says("  restore  w/empty/\n");
    assert_eq!(world.shell(TREE), after);
    world.xr(&["undo", "--yes"]).expect(0);
    assert_eq!(world.shell(TREE), before);
    world.xr(&["undo", "--yes"]).expect(0).says("Nothing to undo");
    world.xr(&["redo", "--yes"]).expect(0);
    assert_eq!(world.shell(TREE), after);
}

#[test]
#[ignore = "needs git"]
fn a_hard_reset_needs_no_question_and_is_undone() {
    let setup = "git init -q; echo 1 | tee staged unstaged; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first
                 echo 2 | tee staged unstaged untracked; git add staged";
    let (world, _) = ran(&["git reset --hard && git clean -fd"], setup);
    assert_eq!(world.shell("git status --short"), "");
    world.xr(&["undo", "--yes"]).expect(0);
    assert_eq!(world.shell("git status --short; git fsck"), "M  staged\n M unstaged\n?? untracked\n");
}

#[test]
fn undo_spares_the_users_work_and_can_be_narrowed() {
    let (world, _) = ran(&["echo 1 | tee a one", "echo 2 >two", "echo 3 >three"], "echo 0 >a");
    world.file("a", "mine").file("b", "mine");
    world.xr(&["undo", "--yes", "--step", "2"]).expect(0);
    world.xr(&["undo", "--yes", "--path", "one"]).expect(0);
    assert_eq!(world.shell("ls"), "a\nb\ntwo\n");
    assert_eq!(world.xr(&["undo", "--yes", "--json"]).json()["conflicts"][0]["path"], "a");
    assert_eq!(world.shell("ls; cat a"), "a\nb\nmine");
}

#[test]
#[ignore = "needs user namespaces"]
fn what_undo_cannot_keep_is_read_only_until_allowed() {
    for tier in ["namespaces", "landlock"] {
        let turn = Turn::bash("echo x >data/big; rm data/big; echo y >small");
        let world = World::new(vec![turn.clone(), Turn::say(""), turn]);
        world.set("undo.maxFileMb", json!(1)).file("data/big", vec![7; 2_000_000]).file("small", "");
        world.xr(&["a task", "--yes", "--sandbox", tier]).expect(0).says("data/big (2.0 MB) is read-only");
        assert_eq!(world.shell("stat -c %s data/big small"), "2000000\n2\n");
        world.xr(&["a task", "--sandbox", tier, "--allow-dir", "data/big"]).expect(0);
        assert_ne!(world.shell("stat -c %s data/big || :"), "2000000\n");
    }
}

#[test]
fn a_checkpoint_rewinds_files_conversation_or_both() {
    for (rewind, files, remembers_second) in
        [("both", "one\n", false), ("conversation", "one\ntwo\n", false), ("files", "one\n", true)]
    {
        let (world, _) = ran(&["touch one", "touch two"], ":");
        let checkpoint =
            world.xr(&["checkpoint", "list", "--json"]).json()[1]["checkpoint"].as_str().unwrap().to_owned();
        world.xr(&["checkpoint", "resume", &checkpoint, "another way", "--rewind", rewind, "--yes"]).expect(0);
        assert_eq!(world.shell("ls"), files);
        assert_eq!(world.last_request().body.contains("touch two"), remembers_second);
        holds(&world.last_request().body, "touch one");
    }
}

#[test]
fn runs_are_listed_searched_and_replayed_for_nothing() {
    let (world, _) = ran(&["echo \"100% Rare\" | tee -a count"], ":");
    world.xr(&["second task"]).expect(0);
    let found = |text| world.xr(&["runs", "search", text, "--json"]).json().as_array().unwrap().len();
    assert_eq!([found("100% rare"), found("task"), found("role"), found("%' OR 1")], [1, 2, 0, 0]);
    let first = world.xr(&["runs", "--json"]).json()[1]["run"].as_str().unwrap().to_owned();
    let (requests, log) = (world.model.requests().len(), world.xr(&["log", "checkpoint"]).stdout);
    let replay = world.xr(&["replay", &first[..6]]).expect(0).says("● bash echo").says("  100% Rare");
    assert_eq!((replay.stdout.as_str(), world.read("count").as_str()), ("Done.\n", "100% Rare\n"));
    assert_eq!((world.model.requests().len(), world.xr(&["log", "checkpoint"]).stdout), (requests, log));
    world.xr(&["--resume", &first, "third task"]).expect(0);
    assert!(world.last_request().body.contains("100% Rare") && !world.last_request().body.contains("second task"));
}

#[test]
fn a_trace_is_exported_only_when_asked_and_holds_no_text() {
    let collector = Server::start(|_| Response::json(200, json!({}))).unwrap();
    let world = World::new(vec![Turn::bash("echo private")]);
    world.set("telemetry.otlpEndpoint", json!(collector.url())).xr(&["private task"]).expect(0);
    let request = collector.requests().pop().unwrap();
    let spans = request.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].clone();
    let names: Vec<_> = spans.as_array().unwrap().iter().map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["invoke_agent xr", "chat m1", "command", "chat m1"]);
    assert!(request.path == "/v1/traces" && !request.body.contains("private"));
    world.set("telemetry", json!({})).xr(&["another task"]).expect(0);
    assert_eq!(collector.requests().len(), 1);
}

#[test]
fn undo_never_takes_an_earlier_run_for_the_last_one() {
    let (world, _) = ran(&["touch made"], ":");
    world.xr(&["just a question"]).expect(0);
    world.xr(&["undo", "--yes"]).expect(0).says("Nothing to undo").says("whose changes still stand: xr undo ");
    assert!(world.has("made") && world.xr(&["diff"]).stdout.is_empty());
    world.xr(&["undo", "--step", "9"]).expect(2).says("steps 0 to 1");
}

#[test]
#[ignore = "needs git"]
fn force_brings_back_a_branch_and_a_file_that_later_work_stands_in_the_way_of() {
    let setup = "git init -qb main; git config user.name a; git config user.email a@example.com; git commit -qm first --allow-empty
                 git checkout -qb feature; git commit -qm kept --allow-empty; git checkout -q main; echo original >a";
    let (world, _) = ran(
        &["git branch -D feature; git reflog expire --expire=now --all; git gc -q --prune=now; echo run >a"],
        setup,
    );
    world.shell("echo mine >>a; git add a");
    let conflicts = world.xr(&["undo", "--yes", "--json"]).says("--force").json()["conflicts"].clone();
    assert_eq!(conflicts.as_array().unwrap().len(), 2, "{conflicts}");
    world.xr(&["undo", "--yes", "--force"]).expect(0);
    assert_eq!(world.shell("git fsck >&2; git log -1 --format=%s feature; cat a"), "kept\noriginal\n");
    world.xr(&["redo", "--yes"]).expect(0);
    assert_eq!(world.shell("git fsck >&2; cat a"), "run\nmine\n");
}
