//! What commands find in their private HOME.

use std::fs;

use xr_sandbox::Grant;

use crate::fixture::*;

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_granted_path_has_its_usual_spelling_for_as_long_as_the_grant() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        for file in ["data/f", "out/f", "project/f", ".cargo/env", ".cargo/registry/f"] {
            world.write(&format!("home/{file}"), "real");
        }
        world.write("home/.npmrc", &format!("_auth={SECRET}"));
        world.spec.workspace = world.path("home/project");
        let sandbox = world.start().await;
        passes(&sandbox, "cat ~/project/f && mkdir ~/data && echo own > ~/.gitconfig").await;

        let readable = ["data", ".npmrc", ".cargo"].map(|name| Grant::Readable(world.spec.home.join(name)));
        sandbox.widen(readable.into_iter().chain([Grant::Writable(world.path("home/out"))])).await.unwrap();

        assert_eq!(passes(&sandbox, "cat ~/data/f ~/.cargo/env ~/.gitconfig").await, "realrealown");
        assert!(passes(&sandbox, "cat ~/.npmrc").await.contains(SECRET));
        passes(&sandbox, "echo new > ~/out/f && mkdir ~/.cargo/registry").await;
        assert_eq!(world.read("home/out/f").unwrap(), "new\n");
        fails(&sandbox, "echo new > ~/data/f").await;
        fails(&sandbox, "cat ~/data/../notes").await;
        drop(sandbox);
        passes(&world.start().await, "mkdir ~/data ~/out && ! test -L ~/.npmrc").await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn granting_all_of_home_leaves_caches_writable_and_credentials_hidden() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        world.write("home/.cache/f", "");
        world.spec.readable.push(world.path("home"));
        let sandbox = world.start().await;
        assert_eq!(passes(&sandbox, "mkdir ~/.cache && cat ~/notes").await, SECRET);
        fails(&sandbox, "cat ~/.ssh/id").await;
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn furnishing_follows_no_link_that_a_command_left() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        world.write("home/deep/canary", "granted");
        world.write("home/old/canary", "granted");
        world.spec.readable.push(world.path("home/old/canary"));
        let outside = world.path("outside");
        std::os::unix::fs::symlink("canary", outside.join("link")).unwrap();
        let plant = format!(
            "set -e; cd; rm -r old; for name in old deep .cargo .config; do ln -s {0} $name; done; ln -s {0}/canary .npmrc",
            outside.display()
        );
        world.write("home/old/link", "granted");
        world.spec.readable.push(world.path("home/old/link"));
        passes(&world.start().await, &plant).await;
        world.write("home/.npmrc", "registry=https://mirror.test");
        world.write("home/.config/pip/pip.conf", "[global]\nindex-url = https://mirror.test");
        world.write("home/.cargo/config.toml", "[registries.a]\nindex = 'https://mirror.test'");
        world.spec.readable = vec![world.path("home/deep/canary")];

        let sandbox = world.start().await;

        assert_eq!(passes(&sandbox, "cat ~/deep/canary").await, "granted");
        passes(
            &sandbox,
            "cd; for f in .npmrc .config/pip/pip.conf .cargo/config.toml; do grep mirror $f || exit; done",
        )
        .await;
        assert_eq!(world.read("outside/canary").unwrap(), SECRET);
        assert_eq!(fs::read_dir(outside).unwrap().count(), 2);
    }
}
