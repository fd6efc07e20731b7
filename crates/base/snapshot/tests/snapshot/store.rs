//! The store's privacy, format, size and erasure.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use xr_snapshot::{ContentHash, Error, History, Plan, Tracker, Turn};

use crate::world::{World, tree};

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(History, Tracker, Turn, Plan, Error)>();
};

fn in_days(days: u64) -> SystemTime {
    SystemTime::now() + Duration::from_secs(days * 24 * 3600)
}

fn is_on_disk(world: &World, text: &str) -> bool {
    world.try_sh(&format!("grep -rqa {text} ../history")).status.success()
}

#[test]
fn it_is_private_and_holds_each_content_once() {
    let world = World::new("chmod 755 ../history; seq 500000 | tee a > b; printf abc | tee c > d");
    History::open(world.top.join("history")).unwrap();
    assert_eq!(world.top.join("history").metadata().unwrap().mode() & 0o777, 0o700);
    world.run("run", &["cp a e; cp c f"]);
    assert_eq!(world.history.used().unwrap(), world.path("a").metadata().unwrap().len() + 3);
    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad".parse().unwrap();
    assert_eq!(world.history.content(abc).unwrap().unwrap(), b"abc");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let world = World::new("");
    world.run("run", &["touch f"]);
    let folder = world.top.join("history");
    rusqlite::Connection::open(folder.join("index.db")).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = tree(&folder);
    assert!(matches!(History::open(&folder), Err(Error::Newer { found: 99, .. })));
    assert!(matches!(world.start("next").before(1, &[]), Err(Error::Newer { .. })));
    assert!(tree(&folder) == before);
}

#[test]
fn roots_that_cannot_be_tracked_are_refused() {
    let world = World::new("");
    let start = |roots: &[_]| Tracker::start(&world.history, roots, "run").err().unwrap();
    assert!(matches!(start(&[]), Error::BadRoot(_)));
    assert!(matches!(start(&["/".into()]), Error::BadRoot(_)));
    assert!(matches!(start(&[world.path("missing")]), Error::Io { .. }));
}

#[test]
fn the_quota_holds_and_large_files_leave_room_for_small_ones() {
    let world = World::new("seq 250000 > a; seq 2 250000 > b; seq 100000 > c").limited(3_400_000, 1 << 30);
    let turn = world.start("run").before(1, &[]).unwrap();
    assert_eq!(turn.unprotected.iter().map(|left| left.path.clone()).collect::<Vec<_>>(), [world.path("b")]);
    drop(turn);
    world.run("fill", &["for n in 3 4 5 6; do seq $n 100000 > $n; done"]);
    assert!(world.history.used().unwrap() <= 3_400_000);
}

#[test]
fn pruning_spares_the_last_seven_days() {
    let world = World::new("seq 500000 > old; echo kept > f");
    world.run("run", &["rm old"]);
    assert_eq!(world.history.prune(in_days(6)).unwrap(), 0);
    assert_eq!(world.changes("run"), ["-old"]);
    let used = world.history.used().unwrap();
    assert_eq!(world.history.prune(in_days(8)).unwrap(), used);
    assert_eq!(fs::read_dir(world.top.join("history/content")).unwrap().count(), 0);
    assert!(matches!(world.history.plan_undo("run", None, None), Err(Error::NoHistory(_))));
    world.assert_reversible(&["rm f"]);
}

#[test]
fn pruning_spares_a_live_run_and_remembers_what_is_protected() {
    let world = World::new("mkdir src; echo 1 > src/f");
    let mut tracker = world.start("live");
    world.step(&mut tracker, 1, "echo 'Signature: 8a477f597d28d172789f06886806bc55' > src/CACHEDIR.TAG");
    assert_eq!(world.history.prune(in_days(30)).unwrap(), 0);
    assert!(matches!(world.history.forget("live"), Err(Error::Busy(_))));
    tracker.finish().unwrap();
    assert!(world.history.prune(in_days(30)).unwrap() > 0);
    world.assert_reversible(&["rm src/f"]);
}

#[test]
fn forgetting_erases_what_only_that_run_held() {
    let world =
        World::new("echo shared > a; echo shared > b; echo SECRET-small > small; seq -f SECRET-%g 200000 > large");
    world.run("other", &["rm a"]);
    world.run("run", &["rm b small large; echo SECRET-made > SECRET-name"]);
    world.undo("run");
    world.redo();
    world.sh("rm SECRET-name");
    // An open connection keeps SQLite from deleting its log at the end.
    world.sh("mkdir ../elsewhere");
    let mut bystander = Tracker::start(&world.history, &[world.top.join("elsewhere")], "bystander").unwrap();
    world.step(&mut bystander, 1, "true");
    assert!(is_on_disk(&world, "SECRET"));
    world.history.forget("run").unwrap();
    assert!(!is_on_disk(&world, "SECRET"));
    assert_eq!(world.history.content(ContentHash::of(b"SECRET-small\n")).unwrap(), None);
    assert_eq!((world.changes("run").len(), world.history.last_undo(&world.workspace).unwrap()), (0, None));
    world.undo("other");
    assert_eq!(world.read("a"), "shared\n");
}
