//! Files that have a name outside the roots, once a run has removed their last name inside.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use xr_snapshot::Reason;

use crate::world::World;

const LINKED: &str = "echo original > ../outside; ln ../outside inside";
const DAMAGE: &str = "echo damaged > inside; rm inside";

fn link_count(world: &World, name: &str) -> u64 {
    world.path(name).metadata().unwrap().nlink()
}

#[test]
fn the_outside_name_is_mended_and_joined_again() {
    for scripts in [
        &[DAMAGE][..],
        &["echo damaged > inside", "rm inside"],
        &["echo first > inside; mv inside moved", "echo damaged > moved; chmod 400 moved; rm -f moved"],
        &["cp inside copy; echo damaged > inside; mv copy inside; touch new"],
        &["rm inside"],
    ] {
        let world = World::new(LINKED);
        let outside = || (world.read("../outside"), world.path("../outside").metadata().unwrap().mode());
        let original = outside();
        world.run("run", scripts);
        let left = outside();
        assert!(world.changes("run").iter().all(|change| !change.contains('/')), "{scripts:?}");
        for _ in 0..2 {
            let applied = world.undo("run");
            assert_eq!((applied.conflicts, outside()), (Vec::new(), original.clone()), "{scripts:?}");
            assert!(applied.changes.iter().all(|change| change.path.starts_with(&world.workspace)));
            world.sh("test inside -ef ../outside");
            assert_eq!((world.redo().conflicts, outside()), (Vec::new(), left.clone()), "{scripts:?}");
        }
    }
}

#[test]
fn it_is_mended_after_the_run_was_killed() {
    let world = World::new(LINKED);
    let _ = world.start("killed").before(1, &[]).unwrap();
    world.sh(DAMAGE);
    world.run("next", &["true"]);
    assert_eq!(world.undo("killed").conflicts, []);
    assert_eq!(world.read("../outside"), "original\n");
}

#[test]
fn it_is_mended_only_as_far_as_asked() {
    let world = World::new(LINKED);
    world.run("run", &["echo first > inside; touch other", DAMAGE]);
    for (step, path, left) in [(1, "other", "damaged\n"), (2, "inside", "first\n"), (1, "inside", "original\n")] {
        let plan = world.history.plan_undo("run", Some(step), Some(Path::new(path))).unwrap();
        assert_eq!(plan.apply().unwrap().conflicts, []);
        assert_eq!(world.read("../outside"), left);
    }
}

#[test]
fn the_users_later_write_to_the_outside_name_stays() {
    for (script, conflicts) in [(DAMAGE, 1), ("rm inside", 0)] {
        let world = World::new(LINKED);
        world.run("run", &[script]);
        world.sh("echo users > ../outside");
        let plan = world.history.plan_undo("run", None, None).unwrap();
        assert_eq!(plan.conflicts, vec![world.conflict("inside", Reason::OutsideNames); conflicts]);
        plan.apply().unwrap();
        assert_eq!(world.sh("cat inside ../outside"), "original\nusers\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn with_the_history_on_another_file_system_it_is_unprotected() {
    let mut world = World::new(&format!("{LINKED}; echo 1 > a; ln a b"));
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    world.history = xr_snapshot::History::open(elsewhere.path()).unwrap();
    let mut tracker = world.start("run");
    let turn = tracker.before(1, &[]).unwrap();
    assert_eq!(turn.unprotected, [xr_snapshot::Unprotected { path: world.path("inside"), bytes: 9 }]);
    world.sh(DAMAGE);
    tracker.after(turn, false).unwrap();
    assert_eq!(world.undo("run").conflicts, [world.conflict("inside", Reason::OutsideNames)]);
    assert_eq!(world.read("inside"), "original\n");
}

#[test]
fn the_history_holds_its_link_only_while_undo_can_need_it() {
    let world = World::new(&format!("{LINKED}; echo 1 > a; ln a b; echo 2 > c; ln c ../d"));
    world.run("run", &[DAMAGE]);
    assert_eq!(["../outside", "a", "c"].map(|name| link_count(&world, name)), [2, 2, 3]);
    world.sh("rm ../d");
    world.run("next", &["true"]);
    assert_eq!(["../outside", "c"].map(|name| link_count(&world, name)), [2, 1]);
    world.history.forget("run").unwrap();
    assert_eq!(link_count(&world, "../outside"), 1);
}
