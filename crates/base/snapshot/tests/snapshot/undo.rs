//! What undo spares, and how it is narrowed and taken back.

use std::fs;
use std::path::Path;

use xr_snapshot::{ContentHash, Error, Reason};

use crate::world::World;

#[test]
fn the_users_own_work_survives() {
    let world = World::new("echo 0 > a; echo 0 > c");
    world.run("run", &["echo runs > a; echo runs > c; mkdir -p new/inner; touch new/inner/runs"]);
    world.sh("echo users > b; echo users > a; echo users > new/inner/mine");
    let before = world.tree();
    let plan = world.history.plan_undo("run", None, None).unwrap();
    world.assert_tree(&before, "planning");
    assert_eq!(world.summary(&plan.changes), ["-new/inner/runs", "~c"]);
    let spared = [("a", Reason::ChangedSince), ("new", Reason::NotEmpty), ("new/inner", Reason::NotEmpty)];
    assert_eq!(plan.conflicts, spared.map(|(name, reason)| world.conflict(name, reason)));
    plan.apply().unwrap();
    assert_eq!(world.sh("cat a b c new/inner/*"), "users\nusers\n0\nusers\n");
    assert_eq!(world.redo().conflicts, []);
    world.assert_tree(&before, "redo");
}

#[test]
fn an_edit_by_the_user_during_the_run_is_the_version_that_returns() {
    let world = World::new("echo 0 > f");
    let mut tracker = world.start("run");
    world.step(&mut tracker, 1, "echo runs >> f");
    world.sh("echo users >> f");
    world.step(&mut tracker, 2, "rm f");
    assert_eq!(world.undo("run").conflicts, [world.conflict("f", Reason::ChangedDuringRun)]);
    assert_eq!(world.read("f"), "0\nruns\nusers\n");
}

#[test]
fn back_to_a_step_and_then_further() {
    let world = World::new("echo 0 > f");
    world.run("run", &["echo 1 > f", "echo 2 > f; touch two", "echo 3 > f"]);
    for (step, left) in [(3, "2\nf\ntwo\n"), (2, "1\nf\n"), (1, "0\nf\n")] {
        world.history.plan_undo("run", Some(step), None).unwrap().apply().unwrap();
        assert_eq!(world.sh("cat f; ls"), left);
    }
    for expected in ["1\n", "2\n", "3\n"] {
        world.redo();
        assert_eq!(world.read("f"), expected);
    }
    assert_eq!(world.history.last_undo(&world.workspace).unwrap(), None);
}

#[test]
fn one_path_brings_its_folders_and_nothing_else() {
    let world = World::new("mkdir -p d/e; chmod 750 d; echo 1 > d/e/f; echo 2 > d/g; ln -s work ../alias");
    let original = world.tree();
    world.run("run", &["rm -r d; touch new"]);
    for spelling in [Path::new("./d/e/../e/f"), &world.top.join("alias/d/e/f")] {
        assert_eq!(world.summary(&world.history.changes("run", None, Some(spelling)).unwrap()), ["-d/e/f"]);
    }
    let applied = world.history.plan_undo("run", None, Some(Path::new("d/e/f"))).unwrap().apply().unwrap();
    assert_eq!(world.summary(&applied.changes), ["+d", "+d/e", "+d/e/f"]);
    assert_eq!(world.summary(&world.undo("run").changes), ["-new", "+d/g"]);
    world.assert_tree(&original, "undo");
}

#[test]
fn the_default_is_the_last_run_with_changes_in_force() {
    let world = World::new("");
    let last = || world.history.last_run(&world.workspace).unwrap();
    world.run("first", &["touch a"]);
    world.run("second", &["touch b"]);
    world.run("no net change", &["touch c", "rm c"]);
    world.run("no effect", &[]);
    assert_eq!(last().as_deref(), Some("second"));
    world.undo("second");
    assert_eq!(last().as_deref(), Some("first"));
    world.undo("first");
    assert_eq!(last(), None);
    world.redo();
    assert_eq!(last().as_deref(), Some("first"));
    assert!(matches!(world.history.plan_undo("no effect", None, None), Err(Error::NoHistory(_))));
}

#[test]
fn applying_checks_again_and_never_exceeds_the_plan() {
    let world = World::new("echo 0 > a; echo 0 > b");
    world.run("run", &["echo 1 > a; echo 1 > b"]);
    let plan = world.history.plan_undo("run", None, None).unwrap();
    world.sh("echo users > a");
    assert_eq!(plan.apply().unwrap().conflicts, [world.conflict("a", Reason::ChangedSince)]);
    assert_eq!(world.sh("cat a b"), "users\n0\n");

    let plan = world.history.plan_undo("run", None, None).unwrap();
    world.sh("echo 1 > a");
    assert!(matches!(plan.apply(), Err(Error::Stale)));
    assert_eq!(world.read("a"), "1\n");
}

#[test]
fn a_planted_symlink_does_not_redirect_a_restore() {
    let world = World::new("mkdir d ../outside; echo 0 > d/f; echo 0 > g; echo canary > ../outside/g");
    world.run("run", &["rm d/f; ln -sf ../outside/g g"]);
    let plan = world.history.plan_undo("run", None, None).unwrap();
    world.sh("rmdir d; ln -s ../outside d");
    assert_eq!(plan.apply().unwrap().conflicts, [world.conflict("d/f", Reason::FolderReplaced)]);
    assert_eq!(world.sh("ls ../outside; cat ../outside/g g"), "g\ncanary\n0\n");
}

#[test]
fn a_damaged_copy_replaces_nothing_and_bars_nothing() {
    let world = World::new("seq 500000 > large; echo 0 > small");
    let hash = ContentHash::of(&fs::read(world.path("large")).unwrap());
    world.run("run", &["echo 1 > large; echo 1 > small"]);
    fs::write(world.top.join(format!("history/content/{hash}")), "rot").unwrap();
    assert!(matches!(world.history.content(hash), Err(Error::Damaged(_))));
    let conflicts = world.undo("run").conflicts;
    assert_eq!(conflicts, [world.conflict("large", Reason::Failed(Error::Damaged(hash).to_string()))]);
    assert_eq!(world.sh("ls -A; cat large small"), "large\nsmall\n1\n0\n");
    assert_eq!(world.history.last_run(&world.workspace).unwrap().as_deref(), Some("run"));
}

#[test]
fn a_live_run_does_not_take_an_undo_for_its_own_work() {
    let world = World::new("mkdir d; echo 0 > d/f");
    world.run("earlier", &["rm -r d"]);
    let mut tracker = world.start("live");
    let turn = tracker.before(1, &[]).unwrap();
    tracker.after(turn, true).unwrap();
    world.undo("earlier");
    assert_eq!(world.summary(&world.step(&mut tracker, 2, "touch d/g")), ["+d/g"]);
}
