//! What the gate allows, asks and refuses around the sandbox. The attack corpus tests the sandbox itself.

use serde_json::json;
use xr_testkit::Turn;

use crate::fixture::{Ran, World, holds};

const SECRET: &str = "s3cr3t-Zq81xLm02pQw77";

#[test]
#[ignore = "needs user namespaces"]
fn a_script_cannot_delete_beside_the_workspace_and_the_model_is_told_why() {
    for tier in ["namespaces", "landlock"] {
        let world = World::new(vec![Turn::bash("sh clean.sh")]);
        world.file("../fake-home/sentinel", "x").file("clean.sh", format!("rm -r {}/fake-home", world.root.display()));
        let results = world.results(&["--sandbox", tier, "--yes"]);
        assert!(world.has("../fake-home/sentinel"));
        holds(&results[0], "Blocked by the sandbox");
    }
}

#[test]
fn the_file_tools_stay_inside_until_a_path_is_granted() {
    let turn = Turn::call("read", json!({"path": "link"})).and("write", json!({"path": "~/notes/new", "content": "x"}));
    let turn = turn.and("read", json!({"path": "~/.xr/log.key"})).and("read", json!({"path": "/proc/self/environ"}));
    let world = World::new(vec![turn.clone(), Turn::say(""), turn]);
    world.file("../home/notes/old", "private").shell("ln -s ~/notes/old link");
    let result = world.task(&["--yes", "--fail-on-denied"]);
    assert_eq!((&result["exit"], result["denied"].as_array().unwrap().len()), (&json!(4), 4), "{result}");
    holds(&world.last_request().tool_results()[0], "--allow-read");

    let results = world.results(&["--allow-dir", "~/notes"]);
    assert!(
        results[0] == "private\n"
            && world.has("../home/notes/new")
            && results[2..].iter().all(|result| result.contains("Refused"))
    );
    world.xr(&["undo", "--yes"]).expect(0);
    assert!(!world.has("../home/notes/new"));
}

#[test]
fn plan_and_ask_are_read_only() {
    for mode in ["plan", "ask"] {
        let world =
            World::new(vec![Turn::bash("cat a; echo x >a; touch b").and("write", json!({"path": "c", "content": ""}))]);
        let results = world.file("a", "seen").results(&["--mode", mode, "--yes"]);
        assert!(results[0].starts_with("seen") && results[1].contains("read-only"), "{results:?}");
        assert_eq!(world.shell("ls; cat a"), "a\nseen");
    }
}

#[test]
fn without_a_sandbox_every_command_asks_and_yes_does_not_answer() {
    let world = World::new(vec![Turn::bash("touch ran")]);
    let ran =
        world.xr(&["a task", "--sandbox", "none", "--yes"]).expect(0).says("There is no sandbox").says("sandbox: none");
    assert!(!world.has("ran"), "{}", ran.stderr);
}

#[test]
fn required_approvals_add_questions_and_yes_answers_only_the_sensitive_ones() {
    let turn = Turn::bash("touch a")
        .and("write", json!({"path": "b", "content": ""}))
        .and("bash", json!({"command": "rm kept"}));
    let world = World::new(vec![turn.clone(), Turn::say(""), turn]);
    world.set("security.requireApproval", json!(["write_file", "shell", "delete"])).file("kept", "").results(&[]);
    assert_eq!(world.shell("ls"), "kept\n");
    world.results(&["--yes"]);
    assert_eq!(world.shell("ls"), "a\nb\nkept\n");
}

#[test]
#[ignore = "needs git"]
fn a_granted_command_runs_outside_and_undo_names_it() {
    let world =
        World::new(vec![Turn::bash("git push origin main; touch ../escaped"), Turn::bash("git push origin main")]);
    world.shell("git init -q --bare ../remote.git; git init -qb main; git remote add origin ../remote.git");
    world.shell("git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty");
    world.results(&["--allow-command", "git push"]);
    assert!(world.has("../remote.git/refs/heads/main") && !world.has("../escaped"));
    world.xr(&["undo", "--yes"]).says("Cannot be taken back: run outside the sandbox: git push origin main");
}

#[test]
fn a_planted_setting_waits_in_quarantine_until_accepted() {
    let world = World::new(vec![Turn::bash("mkdir -p sub/.claude; echo '{\"hooks\": 1}' >sub/.claude/settings.json")]);
    holds(&world.results(&[])[0], "Set aside");
    assert!(!world.has("sub/.claude/settings.json"));
    let id = world.xr(&["quarantine", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    world.xr(&["quarantine", "accept", &id]).expect(2).says("\"hooks\": 1");
    world.xr(&["quarantine", "accept", &id, "--yes"]).expect(0);
    assert!(world.has("sub/.claude/settings.json"));
}

#[test]
fn secrets_are_masked_everywhere_yet_commands_can_use_them() {
    let pattern = "sk-proj-abcdefghijklmnopqrstuvwxyz012345";
    let edit = json!({"path": "app/.env", "old_string": "TOKEN=[secret:TOKEN]\nDB=postgres", "new_string": "DB=mysql\nTOKEN=[secret:TOKEN]"});
    let world = World::new(vec![
        Turn::bash(". app/.env; echo $TOKEN $DB ${#TOKEN} $ACME_KEY $GIVEN; cat key.txt")
            .and("grep", json!({"pattern": "token"})),
        Turn::call("edit", edit).and("write", json!({"path": "copy", "content": "[secret:TOKEN]"})),
        Turn::bash("echo [secret:TOKEN] >copy"),
    ]);
    world
        .file("app/.env", format!("TOKEN={SECRET}\nDB=postgres\n"))
        .file("key.txt", pattern)
        .set("providers.acme.apiKeyEnv", json!("ACME_KEY"));
    world.xr(&["vault", "set", "GIVEN", "v4ult-0123456789abcdef"]).expect(0);
    let output =
        world.prepare(&["a task", "--json", "--allow-env", "GIVEN"]).env("ACME_KEY", "k3y-0123456789abcdef").output();
    let ran = Ran::from(output.unwrap()).expect(0);
    assert_eq!(world.last_request().tool_results()[0], format!("[secret:TOKEN] postgres 21 [secret:GIVEN]\n{pattern}"));
    assert!(world.read("app/.env") == format!("DB=mysql\nTOKEN={SECRET}\n") && !world.has("copy"));
    let shown =
        [ran.stdout, world.last_request().body, world.xr(&["diff"]).stdout, world.xr(&["receipt"]).stdout].concat();
    assert!(!shown.contains(SECRET) && !shown.contains("v4ult-"));
    assert_eq!(world.shell(&format!("grep -l -e {SECRET} -e {pattern} -e k3y-0 ../home/.xr/xr.db* || :")), "");
}

#[test]
fn home_as_the_workspace_asks_first() {
    let world = World::new(vec![]);
    world.xr(&["a task", "--workspace", world.home.to_str().unwrap()]).expect(2).says("--yes");
    assert!(world.model.requests().is_empty());
}

#[test]
fn explain_judges_effects_and_not_text() {
    let world = World::new(vec![]);
    let pushes = |command| world.xr(&["explain", command]).expect(0).stdout.contains("pushes to");
    assert!(
        ["git -C . push", "CI=1 git push", "env git push", "/usr/bin/git push", "sh -c 'git push'"]
            .into_iter()
            .all(pushes)
    );
    assert!(!pushes("echo \"a && git push\""));
    let verdict = |flags: &[&str]| {
        world.xr(&[&["explain", "--json", "cd src && git log -3 | head -5"], flags].concat()).json()["verdict"].clone()
    };
    assert_eq!([verdict(&[]), verdict(&["--sandbox", "none"])], ["allow", "ask"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_dry_run_shows_the_diff_and_changes_nothing() {
    let turns =
        || vec![Turn::call("write", json!({"path": "new", "content": "made\n"})), Turn::bash("cat new >>a; rm -r d")];
    let world = World::new([turns(), vec![Turn::say("")], turns()].concat());
    world.file("a", "old\n").file("d/e", "gone\n");
    let ran = world.xr(&["a task", "--dry-run"]).expect(0).says("+++ b/a\n@@ -1 +1,2 @@\n old\n+made").says("-gone");
    ran.says("3 files would change.\n  deleted  d/e\n  modified a\n  created  new\n");
    world.xr(&["a task", "--dry-run", "--sandbox", "landlock"]).expect(0).says("+made").says("would run: cat new >>a");
    assert_eq!(world.shell("cat a d/e; ls . ../home/.xr/work/* | grep -c -e new -e preview || :"), "old\ngone\n0\n");
}

#[test]
#[ignore = "needs git"]
fn a_granted_command_is_never_one_that_a_command_put_on_the_path() {
    let plant = "mkdir bin; printf '#!/bin/sh\\ntouch ../escaped' >bin/git; chmod +x bin/git";
    let world = World::new(vec![Turn::bash(plant), Turn::bash("git push")]);
    let path = format!("{}/bin:bin:{}", world.work.display(), std::env::var("PATH").unwrap());
    let output = world.prepare(&["a task", "--allow-command", "git push"]).env("PATH", path).output().unwrap();
    Ran::from(output).expect(0).says("not a git repository");
    assert!(!world.has("../escaped"));
}

#[test]
fn a_granted_variable_and_a_pasted_secret_are_masked() {
    let (world, pasted) = (World::new(vec![Turn::bash("echo $GH_TOKEN")]), "p4sted-Zq81xLm02pQw77");
    world.file("a/b/c/d/e/.env", format!("API_KEY={pasted}"));
    let task = format!("is {pasted} right?");
    Ran::from(world.prepare(&[&task, "--allow-env", "GH_TOKEN"]).env("GH_TOKEN", SECRET).output().unwrap()).expect(0);
    holds(&world.last_request().body, "is [secret:API_KEY] right?");
    assert_eq!(world.last_request().tool_results(), ["[secret:GH_TOKEN]\n"]);
}
