//! A kill, and a full disk, at every system call that writes. Each test runs itself again as the victim, which has
//! strace attach to it and inject the fault.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::{env, fs, thread};

use rustix::process::{PTracer, getpid, set_ptracer};
use xr_snapshot::{Error, Result};

use crate::world::{Tree, World, this_test};

const WRITES: &str = "write,pwrite64,fsync,fdatasync,ftruncate,?rename,?renameat,renameat2,?unlink,unlinkat,?mkdir,\
                      mkdirat,linkat,symlinkat,mknodat,fchmod,fchownat";
const SETUP: &str = "mkdir -p d/e fixed; echo 1 > d/e/f; echo 2 > fixed/f; chmod 555 fixed; ln -s d link
                     echo original > ../outside; ln ../outside shared; echo 3 > a; ln a b; seq 1000 > large
                     echo original > ../parted; ln ../parted last";
const EFFECT: &str = "rm -r d link a b; echo file > d; mkdir new; mv large new/; echo damaged > shared
                      chmod 755 fixed; echo 4 > fixed/f; chmod 555 fixed; echo damaged > last; rm last";

fn new_world(setup: &str) -> World {
    // A sync makes no difference to a killed process, and costs nothing in memory.
    let memory = Path::new("/dev/shm");
    World::in_folder(&if memory.is_dir() { memory.to_owned() } else { env::temp_dir() }, setup)
}

fn limited(world: World) -> World {
    world.limited(1 << 30, 1000)
}

/// From here on, strace watches this thread, or with `all_threads` the whole process.
fn attach_strace(world: &World, all_threads: bool) {
    // This fails only where there is no Yama, and then no permission is needed.
    let _ = set_ptracer(PTracer::ProcessID(getpid()));
    let mut strace = Command::new("strace");
    strace.args(all_threads.then_some("-f")).arg("-o").arg(world.top.join("trace")).arg(format!("--trace={WRITES}"));
    strace.arg(format!("--inject={}", env::var("FAULT").unwrap()));
    strace.arg("-p").arg(rustix::thread::gettid().as_raw_nonzero().to_string()).stderr(Stdio::piped());
    let mut said = BufReader::new(strace.spawn().map(|mut strace| strace.stderr.take()).unwrap().unwrap());
    let mut line = String::new();
    said.read_line(&mut line).unwrap();
    assert!(line.contains("attached"), "{line}");
    // strace has more to say, and would die of a closed pipe.
    std::mem::forget(said);
}

fn at_every_write<T>(
    prepare: impl Fn() -> (World, T) + Sync,
    victim: impl FnOnce(&Path) -> Result<()>,
    verify: impl Fn(&World, T, &str) + Sync,
) {
    if let Some(top) = env::var_os("WORLD") {
        process::exit(if victim(Path::new(&top)).is_ok() { 0 } else { 3 });
    }
    let strikes = |mut command: Command, fault: &str| {
        let (world, expected) = prepare();
        let output = command.env("WORLD", &world.top).env("FAULT", fault).output().unwrap();
        let killed = output.status.signal() == Some(9);
        let struck = killed || fs::read_to_string(world.top.join("trace")).unwrap().contains("INJECTED");
        let may_fail = struck && output.status.code() == Some(3);
        assert!(killed || may_fail || output.status.success(), "{fault}: {output:?}");
        verify(&world, expected, fault);
        struck
    };

    // strace counts each system call apart, so each is struck later and later, until the victim gets through.
    let name = thread::current().name().unwrap().to_owned();
    let faults: usize = thread::scope(|scope| {
        let series = WRITES.split(',').flat_map(|call| [(call, "signal=KILL"), (call, "error=ENOSPC")]);
        let threads: Vec<_> = series
            .map(|(call, fault)| {
                let strikes = &strikes;
                let count =
                    move || (1..).take_while(|nth| strikes(this_test(), &format!("{call}:{fault}:when={nth}"))).count();
                thread::Builder::new().name(name.clone()).spawn_scoped(scope, count).unwrap()
            })
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(faults > 40, "only {faults} faults struck");
    println!("{name}: {faults} faults");
}

fn untouched(setup: &str) -> (World, Tree) {
    let world = limited(new_world(setup));
    let original = world.tree();
    (world, original)
}

fn assert_undone(world: &World, original: &Tree, fault: &str) {
    match world.history.plan_undo("run", None, None) {
        Err(Error::NoHistory(_)) => {}
        plan => assert_eq!(plan.unwrap().apply().unwrap().conflicts, [], "{fault}"),
    }
    world.assert_tree(original, fault);
    assert_eq!([world.read("../outside"), world.read("../parted")], ["original\n"; 2], "{fault}");
}

#[test]
#[ignore = "needs strace"]
fn the_first_baseline() {
    let victim = |top: &Path| {
        let world = World::at(top);
        attach_strace(&world, true);
        let mut tracker = world.start("victim");
        let turn = tracker.before(1, &[])?;
        tracker.after(turn, false).map(drop)
    };
    let prepare = || {
        let world =
            new_world("echo 1 > small; printf %01100000d 0 > large; echo original | tee ../outside > ../parted");
        let original = world.tree();
        (world, original)
    };
    at_every_write(prepare, victim, |world, original, fault| {
        world.assert_tree(&original, fault);
        world.run("run", &["rm small large"]);
        assert_undone(world, &original, fault);
    });
}

#[test]
#[ignore = "needs strace"]
fn recording() {
    let victim = |top: &Path| {
        let world = limited(World::at(top));
        let mut tracker = world.start("run");
        let turn = tracker.before(1, &[])?;
        tracker.after(turn, false)?;
        attach_strace(&world, false);
        let turn = tracker.before(2, &[])?;
        world.sh(EFFECT);
        tracker.after(turn, false)?;
        tracker.finish().map(drop)
    };
    at_every_write(|| untouched(SETUP), victim, |world, original, fault| assert_undone(world, &original, fault));
}

fn undo_victim(top: &Path) -> Result<()> {
    let world = limited(World::at(top));
    let plan = world.history.plan_undo("run", None, None)?;
    attach_strace(&world, false);
    plan.apply().map(drop)
}

#[test]
#[ignore = "needs strace"]
fn undoing() {
    let prepare = || {
        let (world, original) = untouched(SETUP);
        world.run("run", &[EFFECT]);
        let changed = world.tree();
        (world, (original, changed))
    };
    at_every_write(prepare, undo_victim, |world, (original, changed), fault| {
        // A second `xr undo` must find this run again, unless all of it is back.
        if world.history.last_run(&world.workspace).unwrap().is_none() {
            world.assert_tree(&original, fault);
        }
        assert_undone(world, &original, fault);
        assert_eq!(world.redo().conflicts, [], "{fault}");
        world.assert_tree(&changed, fault);
    });
}

/// The victim is killed as it is about to replace the second file of git's state.
#[test]
#[ignore = "needs strace and git"]
fn the_user_goes_on_with_git_after_an_interrupted_undo() {
    if let Some(top) = env::var_os("WORLD") {
        return undo_victim(Path::new(&top)).unwrap();
    }
    for (by_user, check, expected) in [
        ("touch -t 202001010000 f; git status", "git log --format=%s; git status -s", "first\n"),
        ("git commit -q --allow-empty -m users", "git log --format=%s", "users\nsecond\nfirst\n"),
        ("git branch keep", "git log --format=%s; git show keep:f", "first\n2\n"),
    ] {
        let world = new_world("git init -q --template=; echo 1 > f; git add f; git commit -qm first");
        world.run("run", &["echo 2 > f; git commit -qam second"]);
        let fault = "?renameat,renameat2:signal=KILL:when=2";
        assert_eq!(this_test().env("WORLD", &world.top).env("FAULT", fault).output().unwrap().status.signal(), Some(9));
        world.sh(by_user);
        world.run("next", &["true"]);
        assert_eq!(world.sh(&format!("git fsck --no-dangling; find . -name '.xr-*'; {check}")), expected);
    }
}
