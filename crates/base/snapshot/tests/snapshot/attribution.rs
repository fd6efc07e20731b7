//! Whose change is whose.

use std::{fs, slice, thread};

use xr_snapshot::{ContentHash, Reason, Tracker};

use crate::world::{World, tick};

#[test]
fn changes_between_effects_are_the_users() {
    let world = World::new("echo 1 > a; echo 1 > b");
    let mut tracker = world.start("run");
    world.step(&mut tracker, 1, "touch one");
    world.sh("echo users > a; rm b; mkdir mine");
    let changes = world.step(&mut tracker, 2, "echo runs > a");
    assert_eq!(world.summary(&changes), ["~a"]);
    assert_eq!(changes[0].before.unwrap().hash, Some(ContentHash::of(b"users\n")));
    world.sh("touch last");
    assert_eq!(tracker.finish().unwrap(), []);
    assert_eq!(world.changes("run"), ["~a", "+one"]);
}

#[test]
fn a_hinted_write_into_new_folders() {
    let world = World::new("");
    let mut tracker = world.start("run");
    let turn = tracker.before(1, &[world.path("a//b/f"), world.top.join("outside")]).unwrap();
    world.sh("mkdir -p a/b; touch a/b/f ../outside");
    assert_eq!(world.summary(&tracker.after(turn, false).unwrap()), ["+a", "+a/b", "+a/b/f"]);
}

#[test]
fn background_jobs_keep_their_changes_even_when_another_run_sees_them_first() {
    let world = World::new("");
    let (mut server, mut other) = (world.start("server"), world.start("other"));
    let turn = server.before(1, &[]).unwrap();
    server.after(turn, true).unwrap();
    world.sh("touch first.log");
    world.step(&mut other, 1, "touch others");
    world.sh("touch second.log");
    assert_eq!(world.summary(&world.step(&mut server, 2, "touch own")), ["+own", "+second.log"]);
    world.sh("touch users");
    server.finish().unwrap();
    assert_eq!(world.changes("server"), ["+first.log", "+own", "+second.log"]);
    assert_eq!(world.changes("other"), ["+others"]);
}

#[test]
fn runs_in_one_folder_or_in_nested_folders_take_turns() {
    let world = World::new("mkdir inner ../sibling");
    let start = |folder| {
        let mut tracker = Tracker::start(&world.history, slice::from_ref(&world.path(folder)), folder).unwrap();
        world.step(&mut tracker, 1, "true");
        tracker
    };
    let [mut outer, mut same, mut inner, mut sibling] = [".", "./.", "inner", "../sibling"].map(start);
    let is_free = |tracker: &mut Tracker| {
        let turn = tracker.try_before(2, &[]).unwrap();
        turn.map(|turn| tracker.after(turn, false).unwrap()).is_some()
    };
    let turn = outer.before(2, &[]).unwrap();
    assert_eq!([&mut outer, &mut same, &mut inner, &mut sibling].map(is_free), [false, false, false, true]);
    outer.after(turn, false).unwrap();
    let turn = inner.before(2, &[]).unwrap();
    assert!(!is_free(&mut outer));
    inner.after(turn, false).unwrap();
    assert!(is_free(&mut outer));
}

#[test]
fn two_concurrent_runs_do_not_undo_each_other() {
    let world = World::new("");
    thread::scope(|scope| {
        for run in ["a", "b"] {
            let world = &world;
            scope.spawn(move || {
                let scripts: Vec<_> = (10..30).map(|n| format!("mkdir -p {run}; echo {n} > {run}/{n}")).collect();
                world.run(run, &scripts.iter().map(String::as_str).collect::<Vec<_>>());
            });
        }
    });
    assert_eq!(world.undo("a").changes.len(), 21);
    assert_eq!(world.sh("ls; ls b | grep -c ."), "b\n20\n");
}

#[test]
fn a_later_runs_change_is_spared_until_it_is_undone() {
    let world = World::new("echo 0 > f");
    world.run("first", &["echo 1 > f"]);
    world.run("second", &["echo 2 > f"]);
    assert_eq!(world.undo("first").conflicts, [world.conflict("f", Reason::ChangedSince)]);
    world.undo("second");
    assert_eq!(world.undo("first").conflicts, []);
    assert_eq!(world.read("f"), "0\n");
}

#[test]
fn an_effect_that_was_never_recorded_is_credited_to_its_step() {
    let world = World::new("mkdir inner; echo 1 > a; echo 2 > inner/b");
    let original = world.tree();
    let mut tracker = world.start("killed");
    world.step(&mut tracker, 1, "touch first");
    let turn = tracker.before(2, &[]).unwrap();
    world.sh("rm a inner/b");
    drop((turn, tracker));

    let mut next = Tracker::start(&world.history, &[world.path("inner")], "next").unwrap();
    assert_eq!(world.step(&mut next, 1, "true"), []);
    world.sh("touch users");
    assert_eq!(world.summary(&world.history.changes("killed", Some(2), None).unwrap()), ["-a", "-inner/b"]);
    world.undo("killed");
    world.sh("rm users");
    world.assert_tree(&original, "undo");
}

#[test]
fn the_default_run_includes_one_that_died_in_its_first_effect() {
    let world = World::new("echo 1 > a");
    let _ = world.start("killed").before(1, &[]).unwrap();
    world.sh("rm a");
    assert_eq!(world.history.last_run(&world.workspace).unwrap().as_deref(), Some("killed"));
}

/// The index is put into the state that a power cut leaves when it loses the opening of the second step.
#[test]
#[cfg(target_os = "linux")]
fn after_a_power_cut_the_last_minute_is_the_runs() {
    let world = World::new("echo 1 > a; echo 1 > b");
    let mut tracker = world.start("cut");
    world.step(&mut tracker, 1, "true");
    let index = rusqlite::Connection::open(world.top.join("history/index.db")).unwrap();
    index.execute_batch("CREATE TEMP TABLE saved AS SELECT * FROM claims").unwrap();
    drop(tracker);
    world.sh("echo runs > a");
    let lease = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    index
        .execute_batch(&format!(
            "INSERT INTO claims SELECT * FROM saved; UPDATE claims SET boot = 'earlier', lease = {lease}"
        ))
        .unwrap();
    tick();
    world.sh("echo users > b");
    assert_eq!(world.changes("cut"), ["~a"]);
}

#[test]
fn lost_notifications_force_a_rescan() {
    let world = World::new("echo 1 > precious");
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").map_or(0, |n| n.trim().parse().unwrap());
    let mut tracker = world.start("run");
    let turn = tracker.before(1, &[]).unwrap();
    // Each write queues at least two events that the kernel cannot merge.
    (0..queue / 2 + 1_u32).for_each(|_| fs::write(world.path("noise"), "x").unwrap());
    world.sh("rm precious; mkdir late");
    assert_eq!(world.summary(&tracker.after(turn, false).unwrap()), ["-precious", "+late", "+noise"]);
    assert_eq!(world.summary(&world.step(&mut tracker, 2, "touch late/f")), ["+late/f"]);
}

#[test]
fn the_stat_cache_is_not_fooled_by_a_kept_size_and_time() {
    let world = World::new("echo 1 > f; touch -r f ../stamp");
    tick();
    world.run("first", &["true"]);
    world.sh("echo 2 > f; touch -r ../stamp f");
    world.run("second", &["rm f"]);
    world.undo("second");
    assert_eq!(world.read("f"), "2\n");
}
