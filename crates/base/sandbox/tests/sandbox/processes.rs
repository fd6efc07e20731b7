use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use xr_sandbox::{Error, Stdin, Tier};

use crate::fixture::*;

/// Leaves a daemon in a session of its own, with no parent. The output ends only when that daemon is dead.
const DAEMON: &str =
    "(setsid bash -c 'trap \"\" TERM HUP; touch ready; exec sleep 600' &); until [ -e ready ]; do sleep 0.01; done";

#[tokio::test]
async fn input_output_and_status_are_the_shells() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut process = sandbox.spawn("cat; echo b >&2; echo c; exit 3", Path::new("."), Stdin::Pipe).await.unwrap();
        process.stdin.take().unwrap().write_all(b"a\n").await.unwrap();
        assert_eq!(process.wait().await.unwrap().code(), Some(3));
        assert_eq!(process.output.take_buffered().unwrap(), b"a\nb\nc\n");

        assert_eq!(
            passes(&sandbox, "yes | head -1; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | tr -d 0").await,
            "y"
        );
        let missing = sandbox.spawn("true", Path::new("missing"), Stdin::Null).await;
        assert!(matches!(missing, Err(Error::Spawn(cause)) if cause.contains("missing")));
        assert_eq!(passes(&sandbox, "echo $PROVIDER_KEY").await == SECRET, tier == Tier::None);
    }
}

#[tokio::test]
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
