use std::fs;

use xr_sandbox::{Changes, Tier, Watcher};

use crate::fixture::World;

fn dirty(world: &World, paths: &[&str], trees: &[&str]) -> Changes {
    let absolute = |names: &[&str]| names.iter().map(|name| world.path(name)).collect();
    Changes::Dirty { paths: absolute(paths), trees: absolute(trees) }
}

#[test]
fn changes_are_reported_under_their_current_names() {
    let world = World::new(Tier::None);
    world.write("ws/skipped/file", "");
    let mut watcher = Watcher::new(&world.path("ws"), &[world.path("ws/skipped")]);
    world.write("ws/z/b/file", "1");
    world.write("ws/skipped/file", "1");
    assert_eq!(watcher.drain(), dirty(&world, &[], &["ws/z"]));

    fs::rename(world.path("ws/z"), world.path("ws/a")).unwrap();
    assert_eq!(watcher.drain(), dirty(&world, &[], &["ws/a", "ws/z"]));
    world.write("ws/a/b/file", "2");
    assert_eq!(watcher.drain(), dirty(&world, &["ws/a/b/file"], &[]));
    assert_eq!(watcher.drain(), dirty(&world, &[], &[]));
}

#[test]
fn lost_notifications_are_admitted_and_watching_goes_on() {
    let world = World::new(Tier::None);
    let mut watcher = Watcher::new(&world.path("ws"), &[]);
    let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    (0..room / 2 + 1).for_each(|index| fs::write(world.path(["ws/a", "ws/b"][index % 2]), "x").unwrap());
    world.write("ws/late/file", "");
    assert_eq!(watcher.drain(), Changes::Overflow);
    world.write("ws/late/file", "1");
    assert_eq!(watcher.drain(), dirty(&world, &["ws/late/file"], &[]));
}
