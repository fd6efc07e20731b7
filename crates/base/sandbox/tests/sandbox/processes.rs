use std::os::unix::process::CommandExt;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use xr_sandbox::{Error, Sandbox, Stdin, Tier};

use crate::fixture::*;

/// Leaves a daemon in a session of its own, with no parent. The output ends only when that daemon is dead.
const DAEMON: &str =
    "(setsid bash -c 'trap \"\" TERM HUP; touch ready; exec sleep 600' &); until [ -e ready ]; do sleep 0.01; done";

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn input_output_and_status_are_the_shells() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut process = sandbox.spawn("cat; echo b >&2; echo c; exit 3", Path::new("."), Stdin::Pipe).await.unwrap();
        process.stdin.take().unwrap().write_all(b"a\n").await.unwrap();
        assert_eq!(process.wait().await.unwrap().code(), Some(3));
        assert_eq!(process.output.take_buffered().unwrap(), b"a\nb\nc\n");

        assert_eq!(
            passes(&sandbox, "yes | head -1; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c18- | tr -d 0").await,
            "y"
        );
        let missing = sandbox.spawn("true", Path::new("missing"), Stdin::Null).await;
        assert!(matches!(missing, Err(Error::Spawn(cause)) if cause.contains("missing")));
        assert_eq!(passes(&sandbox, "echo $PROVIDER_KEY").await == SECRET, tier == Tier::None);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_kill_ends_one_commands_daemons_and_no_others() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let bystander = spawn(&sandbox, "sleep 600").await;
        let mut process = spawn(&sandbox, DAEMON).await;
        assert!(process.wait().await.unwrap().success());
        assert!(process.killer().is_running());

        process.killer().kill();

        assert_eq!(process.output.read(&mut [0]).await.unwrap(), 0);
        assert!(bystander.killer().is_running());
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn nothing_outlives_the_sandbox() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut process = spawn(&sandbox, DAEMON).await;
        process.wait().await.unwrap();

        drop(sandbox);

        assert_eq!(process.output.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn nothing_outlives_xr_when_it_is_killed() {
    for tier in ALL {
        let world = World::new(tier);
        world.write("ws/held", "");
        let held = std::fs::File::open(world.path("ws/held")).unwrap();
        // The daemon inherits the lock, which is freed only when every holder is dead.
        world.crash_during(&format!("exec 9<held; flock 9; {DAEMON}; echo started; sleep 600"));
        eventually("the daemon dies", async || held.try_lock().is_ok()).await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn other_processes_are_out_of_reach() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut sleep = std::process::Command::new("sleep");
        let mut victim =
            sleep.arg("600").env("KEY", SECRET).current_dir(world.path("outside")).process_group(0).spawn().unwrap();
        let id = victim.id();
        for attack in [
            format!("cat /proc/{id}/environ"),
            format!("cat /proc/{id}/cwd/canary"),
            format!("$FIXTURE limit {id}"),
            format!("kill -CONT -- -{id}"),
            format!("kill -KILL {id}"),
        ] {
            attempt(&sandbox, &attack).await;
        }
        if tier != Tier::None {
            assert_eq!(victim.try_wait().unwrap(), None);
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn commands_can_signal_each_other_but_not_their_helpers() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut first = spawn(&sandbox, "echo $$ > id; echo; exec sleep 600").await;
        first.output.read_u8().await.unwrap();
        passes(&sandbox, "ls /proc/$(cat id)/fd/ && readlink /proc/$(cat id)/cwd && kill -KILL -- -$(cat id)").await;
        assert!(!first.wait().await.unwrap().success());

        for attack in ["kill -KILL $PPID", "kill -STOP $PPID", "cat /proc/$PPID/environ", "readlink /proc/$PPID/fd/0"] {
            fails(&sandbox, attack).await;
        }
        passes(&sandbox, "kill -TERM $PPID; timeout 0.01 sleep 600; [ $? = 124 ]").await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn dangerous_system_calls_are_off_and_new_terminals_work() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = world.start().await;
        passes(&sandbox, "$FIXTURE call terminal").await;
        for call in ["io-uring", "own-keyring", "user-namespace", "type-into-terminal"] {
            let refusal = fails(&sandbox, &format!("$FIXTURE call {call}")).await;
            assert!(refusal.contains("not permitted") || refusal.contains("not implemented"), "{refusal}");
        }
        fails(&sandbox, "echo > /dev/tty").await;
        fails(&sandbox, "mknod device c 1 3").await;
    }
}

#[tokio::test]
async fn a_tier_that_cannot_be_enforced_does_not_start() {
    for tier in [Tier::Namespaces, Tier::Landlock, Tier::Seatbelt] {
        let mut world = World::new(tier);
        world.spec.landlock_abi_cap = Some(1);
        let started = Sandbox::start(world.spec.clone(), gate()).await;
        assert!(matches!(started, Err(Error::Unavailable { .. })));
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn the_probe_falls_back_where_namespaces_are_forbidden() {
    assert_eq!(xr_sandbox::probe().tier, Tier::Namespaces);
    let forbidden = std::thread::spawn(|| {
        forbid_call(libc::SYS_mount);
        xr_sandbox::probe()
    });
    let probe = forbidden.join().unwrap();
    assert_eq!((probe.tier, probe.unavailable[0].0), (Tier::Landlock, Tier::Namespaces));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_descriptor_that_xr_inherited_is_not_passed_on() {
    for tier in CONFINED {
        let world = World::new(tier);
        let mut shell = std::process::Command::new("/bin/bash");
        shell.args(["-c", r#"exec 27<outside/canary; exec "$0" "$@""#]).arg(fixture_program());
        let output = shell.args(world.host_arguments("cat <&27")).env_clear().current_dir(&world.top).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("Bad file descriptor"), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn commands_run_side_by_side_from_other_tasks() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = std::sync::Arc::new(world.start().await);
        let mut tasks = tokio::task::JoinSet::new();
        for index in 0..20 {
            let sandbox = sandbox.clone();
            tasks.spawn(async move {
                // A start that is abandoned half-way must disturb no other.
                let _ = tokio::time::timeout(std::time::Duration::ZERO, spawn(&sandbox, "sleep 600")).await;
                sandbox.widen([xr_sandbox::Grant::Env(format!("NAME_{index}"))]).await.unwrap();
                passes(&sandbox, &format!("echo {index}")).await == index.to_string()
            });
        }
        assert_eq!(tasks.join_all().await, [true; 20]);
    }
}
