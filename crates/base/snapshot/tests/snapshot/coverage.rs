//! What can be put back, and what is left out.

use std::os::unix::fs::MetadataExt;

use xr_snapshot::{Reason, Tracker, Unprotected};

use crate::world::{World, as_ordinary_user, assert_same, tick, tree};

const TAG: &str = "echo 'Signature: 8a477f597d28d172789f06886806bc55'";

#[test]
fn shell_changes_in_a_folder_without_git() {
    let world = World::new("echo a > x; echo y > y; echo w > w");
    world.assert_reversible(&["sed -i.bak s/a/b/ x; rm x.bak; mv y z; rm w; chmod +x x"]);
    assert_eq!(world.changes("reversible"), ["-w", "-y", "~x", "+z"]);
}

#[test]
fn links_empty_folders_and_changes_of_type() {
    let world = World::new("mkdir -p d/e empty; echo 1 > d/e/f; echo 2 > file; ln -s d link; ln -s nowhere dangling");
    world.assert_reversible(&[
        "rm -r d; echo now a file > d; rm file; mkdir -p file/inner; rmdir empty",
        "rm link; mkdir link; ln -sf / dangling; chmod 700 .",
    ]);
}

#[test]
#[cfg(target_os = "linux")]
fn pipes_odd_names_and_paths_beyond_the_length_limit() {
    let world = World::new(r#"mkfifo pipe; echo 1 > "$(printf 'a\377\nb')"; mkdir "$(printf '\376')""#);
    world.assert_reversible(&["rm -r ./*; mkfifo other"]);

    let descend = "n=$(printf %0200d 0); for i in $(seq 25); do mkdir -p $n; cd -P $n; done";
    world.sh(&format!("{descend}; echo deep > f"));
    world.run("deep", &[&format!("{descend}; echo lost > f")]);
    assert_eq!(world.undo("deep").changes.len(), 1);
    assert_eq!(world.sh(&format!("{descend}; cat f")), "deep\n");
}

#[test]
fn large_files_and_large_folders() {
    let world = World::new("seq 500000 > large; mkdir many; cd many; seq 2048 | xargs touch");
    world.assert_reversible(&["echo more >> large; cp large copy; rm many/1*", "rm -r many"]);
}

#[test]
fn a_link_out_is_not_followed() {
    let world = World::new("mkdir ../outside; echo secret > ../outside/f; ln -s ../outside out; ln -s ../outside/f f");
    world.run("run", &["echo changed > ../outside/f"]);
    assert_eq!(world.changes("run"), [""; 0]);
    assert_eq!(world.history.used().unwrap(), ("../outside".len() + "../outside/f".len()) as u64);
}

#[test]
fn hard_links_are_joined_and_parted_again() {
    let world = World::new("echo 1 > a; mkdir d; ln a d/b; echo 2 > c; ln c e; echo 2 > f");
    world.assert_reversible(&["echo more >> a; rm e", "ln -f c f; mv d moved"]);
}

#[test]
fn files_with_equal_content_are_linked_only_as_they_were() {
    World::new("echo 1 | tee a > b").assert_reversible(&["ln -f b a", "rm b"]);
    World::new("echo 1 | tee a > c; ln a b").assert_reversible(&["rm b", "rm a", "mv c a"]);
    World::new("echo 1 | tee a > b").assert_reversible(&["ln a c", "mv a t; mv b a; mv t b; rm c", "rm a"]);
}

#[test]
fn a_write_through_one_name_is_recorded_for_all() {
    let world = World::new("echo 1 > a; mkdir d; ln a d/b; echo 2 > c");
    let changes = world.step(&mut world.start("run"), 1, "echo more >> a; ln c new; echo more >> new");
    assert_eq!(world.summary(&changes), ["~a", "~c", "~d/b", "+new"]);
}

#[test]
fn a_hard_link_to_an_outside_file_is_mended_in_place() {
    let world = World::new("echo original > ../outside; ln ../outside inside");
    world.assert_reversible(&["echo damaged > inside; chmod 400 inside; mv inside renamed"]);
    assert_eq!(world.read("../outside"), "original\n");
    let inode = |name| world.path(name).metadata().unwrap().ino();
    assert_eq!(inode("inside"), inode("../outside"));
}

#[test]
fn the_users_write_through_an_outside_name_is_kept() {
    let world = World::new("echo original > ../outside; ln ../outside inside");
    let mut tracker = world.start("run");
    world.step(&mut tracker, 1, "true");
    world.sh("echo users > ../outside");
    world.step(&mut tracker, 2, "echo runs > inside");
    world.undo("run");
    assert_eq!(world.read("../outside"), "users\n");
}

#[test]
fn a_write_that_raises_no_notification_is_found_at_the_end() {
    World::new("echo 1 > a").assert_reversible(&["ln a ../b; echo 2 > ../b; rm ../b"]);
}

#[test]
fn read_only_and_closed_entries() {
    as_ordinary_user(|| {
        let world = World::new("mkdir -p fixed d/e; echo 1 > fixed/f; echo 2 > d/e/f; echo 3 > g; chmod 555 fixed");
        world.assert_reversible(&["chmod 755 fixed; rm fixed/f; chmod 555 fixed; chmod 000 g d"]);

        let original = world.tree();
        world.run("hide", &["echo lost > d/e/f; chmod 000 d/e d; chmod 000 g; mkdir -m 0 new"]);
        assert_eq!(world.undo("hide").conflicts, []);
        world.assert_tree(&original, "undo");
    });
}

#[test]
fn unreadable_entries_are_reported_and_never_mistaken_for_the_runs() {
    as_ordinary_user(|| {
        let world = World::new("mkdir d moved; echo 1 > d/f; echo 2 > moved/f; echo 123 > g; chmod 000 d moved g");
        let original = world.tree();
        let mut tracker = world.start("run");
        let turn = tracker.before(1, &[]).unwrap();
        let unprotected = [("d", 0), ("g", 4), ("moved", 0)];
        assert_eq!(turn.unprotected, unprotected.map(|(name, bytes)| Unprotected { path: world.path(name), bytes }));
        world.sh("chmod 755 d g; mv moved elsewhere");
        tracker.after(turn, false).unwrap();
        assert_eq!(world.undo("run").conflicts, []);
        world.assert_tree(&original, "undo");
        assert_eq!(world.sh("chmod 700 d moved g; cat d/f moved/f g"), "1\n2\n123\n");
    });
}

#[test]
fn build_output_is_left_out_on_evidence_only() {
    let world = World::new(&format!(
        "mkdir -p cache web/node_modules venv/bin __pycache__
         {TAG} > cache/CACHEDIR.TAG; touch web/package.json; echo 'home = /usr' > venv/pyvenv.cfg
         mkdir -p target node_modules forged project/src notes/__pycache__
         echo forged > forged/CACHEDIR.TAG; echo 'home = /usr' > project/pyvenv.cfg; touch notes/__pycache__/mine"
    ));
    let folders = "cache web/node_modules venv/bin __pycache__ target node_modules forged project notes/__pycache__";
    world.run("run", &[&format!("for d in {folders}; do touch $d/x.pyc; done")]);
    let protected = ["forged", "node_modules", "notes/__pycache__", "project", "target"];
    assert_eq!(world.changes("run"), protected.map(|folder| format!("+{folder}/x.pyc")));
}

#[test]
fn planted_evidence_unprotects_nothing() {
    let world = World::new("mkdir src node_modules docs; echo 1 > src/f; echo 2 > node_modules/f; echo 3 > docs/f");
    world.run("plant", &[&format!("{TAG} | tee src/CACHEDIR.TAG > docs/CACHEDIR.TAG; touch package.json; mv docs b")]);
    world.assert_reversible(&["rm src/f node_modules/f b/f"]);
}

#[test]
fn a_file_moved_into_build_output_comes_back() {
    let world = World::new(&format!("mkdir target; {TAG} > target/CACHEDIR.TAG; echo mine > f"));
    world.run("run", &["mv f target/", "rm target/f"]);
    assert_eq!(world.undo("run").conflicts, []);
    assert_eq!(world.read("f"), "mine\n");
}

#[test]
fn build_output_moves_back_with_its_project_and_outlives_its_evidence() {
    let world = World::new("mkdir -p app/node_modules/x; touch app/package.json app/node_modules/x/index.js");
    world.assert_reversible(&["mv app renamed"]);
    assert_eq!(world.changes("reversible"), ["-app", "-app/package.json", "+renamed", "+renamed/package.json"]);
    let original = world.tree();
    world.run("run", &["rm app/package.json"]);
    assert_eq!(world.summary(&world.undo("run").changes), ["+app/package.json"]);
    world.assert_tree(&original, "undo");
}

#[test]
fn the_runs_own_build_output_goes_unless_it_was_used_since() {
    let world = World::new("");
    world.run("run", &[&format!("for d in a b; do mkdir -p $d/out/deep; {TAG} > $d/out/CACHEDIR.TAG; done")]);
    tick();
    world.sh("touch b/out/deep/mine");
    let plan = world.history.plan_undo("run", None, None).unwrap();
    assert_eq!(plan.irreversible, [world.path("a/out")]);
    assert_eq!(plan.build_output, [world.path("b/out")]);
    assert_eq!(plan.apply().unwrap().conflicts, [world.conflict("b", Reason::NotEmpty)]);
    assert!(!world.path("a").exists() && world.path("b/out/deep/mine").exists());
}

#[test]
fn deleted_build_output_is_reported_as_deleted() {
    let world = World::new(&format!("for d in a b c; do mkdir -p $d/deep; {TAG} > $d/CACHEDIR.TAG; done"));
    world.run("run", &[&format!("mkdir new; {TAG} > new/CACHEDIR.TAG; rm -r a b c/deep; mv new b")]);
    assert_eq!(world.changes("run"), ["-a"]);
    let plan = world.history.plan_undo("run", None, None).unwrap();
    assert_eq!((plan.deleted_build_output, plan.build_output), (vec![world.path("a")], vec![world.path("b")]));
    assert_eq!(world.history.last_run(&world.workspace).unwrap(), None);
}

#[test]
fn a_large_file_that_the_user_added_beside_a_job_stays() {
    let world = World::new("").limited(1 << 20, 100);
    let mut tracker = world.start("run");
    let turn = tracker.before(1, &[]).unwrap();
    tracker.after(turn, true).unwrap();
    world.sh("mkdir d; seq 1000 > d/video");
    world.step(&mut tracker, 2, "touch small");
    tracker.finish().unwrap();
    let conflicts = [world.conflict("d", Reason::NotEmpty), world.conflict("d/video", Reason::WouldBeLost)];
    assert_eq!(world.undo("run").conflicts, conflicts);
    assert_eq!(world.sh("ls; grep -c . d/video"), "d\n1000\n");
}

#[test]
fn a_file_that_grew_too_large_goes_back_once_it_is_moved_away() {
    let world = World::new("echo 0 > f").limited(1 << 20, 100);
    world.run("run", &["seq 1000 >> f"]);
    assert_eq!(world.undo("run").conflicts, [world.conflict("f", Reason::WouldBeLost)]);
    world.sh("mv f grown");
    assert_eq!(world.undo("run").conflicts, []);
    assert_eq!(world.sh("cat f; grep -c . grown"), "0\n1001\n");
}

#[test]
fn unreadable_files_are_not_destroyed() {
    as_ordinary_user(|| {
        let world = World::new("");
        world.run("run", &["mkdir d; echo 1 > d/f; echo 2 > g; chmod 000 d g"]);
        let conflicts = [world.conflict("d", Reason::NotEmpty), world.conflict("g", Reason::WouldBeLost)];
        assert_eq!(world.undo("run").conflicts, conflicts);
        assert_eq!(world.sh("chmod 700 d g; cat d/f g"), "1\n2\n");
    });
}

#[test]
fn a_rescan_of_many_folders_misses_nothing() {
    let world = World::new("seq 300 | xargs mkdir; for d in *; do echo $d > $d/f; done");
    tick();
    world.run("first", &["true"]);
    world.sh("echo users > 7/f; rm 8/f; mkdir 9/new; echo users > 9/new/f");
    world.assert_reversible(&["rm -r 7 9; for f in */f; do ln $f ../link; echo runs > ../link; rm ../link; done"]);
}

#[test]
fn what_is_too_large_is_reported_once() {
    let world = World::new("seq 1000 > large; echo 1 > small").limited(1 << 20, 100);
    let mut tracker = world.start("run");
    let mut unprotected = |step, script| {
        let turn = tracker.before(step, &[]).unwrap();
        let unprotected = turn.unprotected.clone();
        world.sh(script);
        tracker.after(turn, false).unwrap();
        unprotected
    };
    assert_eq!(unprotected(1, "seq 1000 > own"), [Unprotected { path: world.path("large"), bytes: 3893 }]);
    world.sh("seq 100 > later");
    assert_eq!(unprotected(2, "true"), [Unprotected { path: world.path("later"), bytes: 292 }]);
    assert_eq!(unprotected(3, "true"), []);
    tick();
    world.run("warm", &["true"]);
    assert_eq!(world.start("next").before(1, &[]).unwrap().unprotected.len(), 3);
}

#[test]
fn a_large_file_moves_back() {
    let world = World::new("mkdir data; seq 1000 > data/a; seq 2000 > data/b").limited(1 << 20, 100);
    world.assert_reversible(&["mv data old; cd old; mv a c; mv b a; mv c b; chmod 600 a"]);
}

#[test]
fn the_only_copy_of_a_large_file_stays() {
    let world = World::new("seq 1000 > large").limited(1 << 20, 100);
    world.run("run", &["cp large copy; rm large; touch small"]);
    let conflicts = [world.conflict("copy", Reason::MayBeOnlyCopy), world.conflict("large", Reason::NotKept)];
    assert_eq!(world.undo("run").conflicts, conflicts);
    assert!(world.path("copy").exists() && !world.path("small").exists());
}

#[test]
fn a_folder_granted_during_the_run() {
    let world = World::new(&format!(
        "mkdir -p ../granted out/in; echo 1 | tee ../granted/f > out/in/f; {TAG} > out/CACHEDIR.TAG"
    ));
    let (granted, original) = (world.top.join("granted"), world.tree());
    let original_granted = tree(&granted);
    let mut tracker = world.start("run");
    let turn = tracker.before(1, &[]).unwrap();
    tracker.add_root(&granted).unwrap();
    tracker.add_root(&world.path("out/in")).unwrap();
    tracker.after(turn, true).unwrap();
    assert_eq!(world.step(&mut tracker, 2, "rm -r ../granted; echo 2 > out/in/f; touch new").len(), 4);
    assert_eq!(world.undo("run").conflicts, []);
    world.assert_tree(&original, "undo");
    assert_same(&tree(&granted), &original_granted, "undo");
}

#[test]
fn xrs_own_folders_are_left_out() {
    let world = World::new("mkdir ../state; echo secret > ../state/key");
    let history = world.history.clone().excluding(&world.top.join("state")).unwrap();
    let mut tracker = Tracker::start(&history, std::slice::from_ref(&world.top), "run").unwrap();
    assert_eq!(world.summary(&world.step(&mut tracker, 1, "echo 1 > f; echo other > ../state/key")), ["+f"]);
    assert_eq!((tracker.finish().unwrap(), history.used().unwrap()), (Vec::new(), 2));
}
