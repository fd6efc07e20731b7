//! Git's state is restored whole, or left whole.

use std::path::Path;

use xr_snapshot::{Reason, Tracker};

use crate::world::{World, assert_same, tick, tree};

const REPOSITORY: &str = "git init -q --template= $OPTIONS; echo 0 | tee staged > unstaged; echo ignored > .gitignore
                          git add .; git commit -qm first";
const DIRTY: &str = "echo 1 | tee staged unstaged untracked > ignored; git add staged";
const STATUS: &str = "git status --porcelain --ignored";

fn repository(then: &str) -> World {
    World::new(&format!("{REPOSITORY}\n{then}"))
}

#[test]
#[ignore = "needs git"]
fn a_hard_reset_and_a_clean_are_undone() {
    let world = repository(DIRTY);
    world.assert_reversible(&["git reset -q --hard && git clean -qfdx", "git gc -q --prune=now"]);
    assert_eq!(world.sh(STATUS), "M  staged\n M unstaged\n?? untracked\n!! ignored\n");
    assert_eq!(world.sh("git fsck; git show :staged"), "1\n");
}

#[test]
#[ignore = "needs git"]
fn stashes_branches_and_the_whole_folder_come_back() {
    let world = repository(&format!("{DIRTY}; git stash -qu; git branch side"));
    world.assert_reversible(&["git stash clear; git branch -qD side", "rm -rf .git"]);
}

#[test]
#[ignore = "needs git"]
fn a_refreshed_index_stops_nothing() {
    for (options, version) in [("", 2), ("", 4), ("--object-format=sha256", 2), ("--object-format=sha256", 4)] {
        let world = World::new(&format!("OPTIONS={options}; {REPOSITORY}; git update-index --index-version {version}"));
        let status = world.sh(&format!("{DIRTY}; {STATUS}"));
        world.run("run", &["git reset -q --hard"]);
        world.sh("cp .git/index ../index; touch -t 202001010000 staged; git status; ! cmp -s .git/index ../index");
        assert_eq!(world.undo("run").conflicts, []);
        assert_eq!(world.sh(STATUS), status);
    }
}

#[test]
#[ignore = "needs git"]
fn a_run_that_only_refreshed_the_index_changed_nothing() {
    let world = repository("touch -t 202001010000 staged");
    let changes = world.step(&mut world.start("run"), 1, "git status");
    assert_eq!(world.summary(&changes), ["~.git/index"]);
    assert_eq!(world.changes("run"), [""; 0]);
    assert_eq!(world.history.last_run(&world.workspace).unwrap(), None);
}

#[test]
#[ignore = "needs git"]
fn git_is_left_whole_once_the_user_has_built_on_the_run() {
    for (by_run, by_user) in [
        ("echo 2 > staged; git commit -qam second", "git commit -q --allow-empty -m third"),
        ("echo 2 > staged; git add staged", "git commit -qm second"),
        ("git reset -q --hard", "git add untracked"),
        ("git reset -q --hard", "git prune"),
        ("git branch side", "git symbolic-ref HEAD refs/heads/side"),
        ("git checkout -qb side", "git branch -qD main"),
        ("git branch side", "git worktree add -q ../tree side"),
        ("git init -q --template= inner", "cd inner; git hash-object -w ../staged"),
    ] {
        let world = repository(DIRTY);
        world.run("run", &[by_run]);
        world.sh(by_user);
        let git = world.path(if by_run.contains("inner") { "inner/.git" } else { ".git" });
        let before = tree(&git);
        assert!(world.undo("run").conflicts.iter().any(|conflict| conflict.path.starts_with(&git)), "{by_user}");
        assert_same(&tree(&git), &before, by_user);
    }
}

#[test]
#[ignore = "needs git"]
fn objects_stay_for_the_users_new_branch() {
    let world = repository("");
    world.run("run", &["echo 2 > staged; git commit -qam second"]);
    world.sh("git branch keep");
    assert_eq!(world.undo("run").conflicts, []);
    assert_eq!(world.sh("git fsck; git log --format=%s; git show keep:staged; git status -s"), "first\n2\n");
}

#[test]
#[ignore = "needs git"]
fn a_commit_by_the_user_during_the_run_is_kept() {
    let world = repository("");
    let mut tracker = world.start("run");
    world.step(&mut tracker, 1, "echo 2 > staged; git commit -qam runs");
    world.sh("git commit -q --allow-empty -m users");
    world.step(&mut tracker, 2, "git reset -q --hard HEAD~2");
    let plan = world.history.plan_undo("run", None, None).unwrap();
    assert!(plan.conflicts.iter().any(|conflict| conflict.reason == Reason::GitMovedOn));
    assert!(plan.changes.iter().all(|change| !change.path.starts_with(world.path(".git"))));
    assert_eq!(world.history.plan_undo("run", Some(2), None).unwrap().apply().unwrap().conflicts, []);
    assert_eq!(world.sh("git fsck; git log --format=%s; git status -s"), "users\nruns\nfirst\n");
}

#[test]
#[ignore = "needs git"]
fn runs_that_commit_are_undone_in_turn() {
    let world = repository("");
    let original = world.tree();
    world.run("first", &["echo 1 > staged; git commit -qam one"]);
    world.run("second", &["echo 2 > new; git add new; git commit -qm two"]);
    assert_eq!([world.undo("second").conflicts, world.undo("first").conflicts], [[], []]);
    world.assert_tree(&original, "undo");
}

#[test]
#[ignore = "needs git"]
fn forgetting_a_later_run_does_not_hide_that_it_used_git() {
    let world = repository("");
    world.run("first", &["echo 1 > staged; git commit -qam one"]);
    world.run("second", &["git branch keep"]);
    world.history.forget("second").unwrap();
    world.undo("first");
    assert_eq!(world.sh("git fsck; git show keep:staged"), "1\n");
}

#[test]
#[ignore = "needs git"]
fn asking_for_part_of_gits_state_asks_for_all_of_it() {
    let world = repository("");
    let original = tree(&world.path(".git"));
    world.run("run", &["echo 2 > staged; git commit -qam second"]);
    world.history.plan_undo("run", None, Some(Path::new(".git/objects"))).unwrap().apply().unwrap();
    assert_same(&tree(&world.path(".git")), &original, "undo");
    assert_eq!(world.read("staged"), "2\n");
}

#[test]
#[ignore = "needs git"]
fn a_worktrees_shared_folder_is_covered_under_any_name() {
    let world = World::new(&format!(
        "mkdir ../origin; cd ../origin; {REPOSITORY}; git clone -q --bare . ../shared
         git -C ../shared worktree add -q ../work"
    ));
    let roots = [world.workspace.clone(), world.top.join("shared")];
    let original = tree(&roots[1]);
    let mut tracker = Tracker::start(&world.history, &roots, "run").unwrap();
    world.step(&mut tracker, 1, "echo 2 > staged; git commit -qam second");
    assert_eq!(world.undo("run").conflicts, []);
    assert_same(&tree(&roots[1]), &original, "undo");
    world.redo();
    world.sh("git tag keep");
    world.undo("run");
    assert_eq!(world.sh("git fsck; git show keep:staged; git log --format=%s"), "2\nfirst\n");
}

#[test]
#[ignore = "needs git"]
fn a_snapshot_never_writes_in_the_project() {
    let world = repository("git -c protocol.file.allow=always submodule -q add ./ module; git status");
    world.sh("touch ../stamp");
    tick();
    let original = world.tree();
    drop(world.start("abandoned"));
    world.run("run", &["true"]);
    world.assert_tree(&original, "a snapshot");
    assert_eq!(world.sh("find . -cnewer ../stamp; git fsck"), "");
}

const MODULES: &str = "mkdir -p app/node_modules/x; touch app/package.json; echo 0 > app/node_modules/x/index.js";

#[test]
#[ignore = "needs git"]
fn build_output_that_git_tracks_is_protected() {
    for (options, then) in [
        ("", "true"),
        ("--object-format=sha256", "git update-index --index-version 4"),
        ("", "git update-index --split-index"),
        ("--separate-git-dir=../git", "true"),
    ] {
        let world = World::new(&format!("OPTIONS={options}; {MODULES}; {REPOSITORY}; {then}"));
        world.sh("echo edit >> app/node_modules/x/index.js; mkdir app/__pycache__");
        let mut tracker = Tracker::start(&world.history, &[world.path("app")], "run").unwrap();
        let changes = world.step(&mut tracker, 1, "git reset -q --hard; touch app/__pycache__/untracked.pyc");
        assert_eq!(world.summary(&changes), ["~app/node_modules/x/index.js"], "{options} {then}");
        world.undo("run");
        assert_eq!(world.read("app/node_modules/x/index.js"), "0\nedit\n");
    }
}

#[test]
#[ignore = "needs git"]
fn staging_build_output_protects_it_and_does_not_make_it_the_runs() {
    let world = repository(MODULES);
    world.run("stage", &["git add app"]);
    assert!(world.changes("stage").iter().all(|change| !change.contains("node_modules")));
    world.assert_reversible(&["rm app/node_modules/x/index.js"]);
    assert_eq!(world.undo("stage").conflicts, []);
    assert_eq!(world.read("app/node_modules/x/index.js"), "0\n");
}

#[test]
fn an_index_that_cannot_be_read_protects_build_output() {
    let world = World::new(&format!("{MODULES}; mkdir .git; echo damaged > .git/index"));
    world.assert_reversible(&["rm app/node_modules/x/index.js"]);
}
