//! The places around the workspace: what commands are told about them, and what they cannot leave there.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;

use xr_sandbox::{Access, Sandbox, Tier};

use crate::fixture::*;

async fn note_on(sandbox: &Sandbox, command: &str) -> String {
    let output = passes(sandbox, &format!("{command}; true")).await;
    sandbox.explain(&output, Path::new(".")).unwrap_or_default()
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_write_beside_the_workspace_fails_and_is_explained() {
    for (tier, shared) in CONFINED.into_iter().flat_map(|tier| [(tier, "/tmp"), (tier, "/var/tmp")]) {
        for inner in ["", "deep/project"] {
            let mut world = World::new(tier);
            let folder = tempfile::tempdir_in(shared).unwrap();
            world.spec.workspace = folder.path().join(inner).components().collect();
            std::fs::create_dir_all(&world.spec.workspace).unwrap();
            let name = format!("{}-beside", folder.path().file_name().unwrap().display());
            let beside = world.spec.workspace.with_file_name(&name);
            let sandbox = world.start().await;
            for write in ["echo x >", "mkdir"] {
                let output = fails(&sandbox, &format!("{write} ../{name}")).await;
                let note = sandbox.explain(&output, Path::new(".")).unwrap();
                assert!(note.contains(&format!("{} is outside", beside.display())), "{note}");
            }
            assert_eq!(sandbox.access().host_path(&beside), beside);
            passes(&sandbox, "touch own $TMPDIR/own").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn only_real_blocks_are_explained_when_a_command_succeeds() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = world.start().await;
        for (command, blocked) in [
            ("cat ../outside/canary | head", "outside/canary"),
            ("echo x > ../outside/new", "outside/new"),
            ("mkdir -p ../new/deep", "new"),
            ("cat ~/notes", "home/notes"),
        ] {
            let note = note_on(&sandbox, command).await;
            assert!(note.contains(&format!("{} is outside", world.path(blocked).display())), "{command}: {note}");
        }
        for command in [
            "cat ../outside/missing ../missing /missing/too ~/missing missing",
            "echo 'open /missing/file: permission denied'",
            "echo 'a.rs:3: // Reading ../outside/canary gives permission denied.'",
            "echo 'ModuleNotFoundError: No module named a'",
        ] {
            assert_eq!(note_on(&sandbox, command).await, "", "{command}");
        }
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn worktrees_outside_survive_pruning() {
    for tier in CONFINED {
        for workspace in ["main", "linked"] {
            let mut world = World::new(Tier::None);
            world.spec.env.insert("HOME".into(), world.spec.home.to_str().unwrap().into());
            let user = world.start().await;
            let set_up = "set -e; git init ../main; cd ../main; git commit --allow-empty -m one
                for name in linked early old/moved deleted; do git worktree add ../$name; done
                rm -r ../deleted; mv ../old ../new; ln -s new ../old";
            passes(&user, set_up).await;
            (world.spec.tier, world.spec.workspace) = (tier, world.path(workspace));
            let sandbox = world.start().await;
            let prune = "git worktree prune && git -c gc.worktreePruneExpire=now gc";
            passes(&sandbox, prune).await;
            passes(&user, "git -C ../main worktree add ../late").await;

            passes(&sandbox, prune).await;
            fails(&sandbox, "git worktree remove --force ../early").await;

            fails(&sandbox, "cat ../early/.git").await;
            passes(&user, "for name in linked early new/moved late; do git -C ../$name status || exit; done").await;
            assert!(!world.path("main/.git/worktrees/deleted").exists());
        }
    }
}

#[test]
fn the_whole_file_system_cannot_be_granted() {
    let world = World::new(Tier::Landlock);
    symlink("/", world.path("outside/top")).unwrap();
    for path in ["/".into(), world.path("outside/top")] {
        let mut spec = world.spec.clone();
        spec.writable.push(path);
        assert!(Access::of(&spec).unwrap_err().to_string().contains("grant only the folder"));
    }
}

#[tokio::test]
async fn a_program_planted_on_the_path_does_not_run_outside() {
    let mut world = World::new(Tier::Landlock);
    world.spec.env.insert("PATH".into(), format!("{}::bin:/usr/bin:/bin", world.path("ws/venv").display()));
    let confined = world.start().await;
    passes(
        &confined,
        "mkdir venv bin; for at in venv bin .; do echo echo planted > $at/uname; chmod +x $at/uname; done",
    )
    .await;
    world.spec.tier = Tier::None;
    assert_eq!(passes(&world.start().await, "uname").await, "planted");

    world.spec.env = confined.access().without_writable_paths(world.spec.env.clone());

    assert_eq!(passes(&world.start().await, "uname").await, "Linux");
}

#[test]
fn variables_lose_every_place_that_commands_can_write() {
    let mut world = World::new(Tier::Landlock);
    world.write("granted/file", "");
    world.spec.writable.push(world.path("granted"));
    for (link, target) in
        [("outside/in", "../ws/later"), ("ws/out", "/usr"), ("outside/via", "../ws/out"), ("outside/loop", "loop")]
    {
        symlink(target, world.path(link)).unwrap();
    }
    let access = Access::of(&world.spec).unwrap();
    let variables = |lines: &str| -> BTreeMap<_, _> {
        let lines = lines.replace('%', world.top.to_str().unwrap());
        lines
            .lines()
            .map(|line| line.trim().split_once('=').unwrap())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    let given = "PATH=.:%/ws/bin
        PYTHONPATH=%/outside/in:%/outside/via/lib:%/outside/loop:%/outside/lib:%/granted::%/state/scratch/home/lib
        NODE_PATH=node_modules
        BASH_ENV=%/outside/../ws/rc
        VIRTUAL_ENV=%/ws/.venv
        LD_PRELOAD=/usr/lib/a.so %/ws/b.so
        NODE_OPTIONS=--require=./hook.js
        GIT_SSH_COMMAND=ssh -i ~/.ssh/id
        GIT_CONFIG_GLOBAL=%/home/.gitconfig
        OTHER=%/ws";
    let kept = "PATH=/usr/bin:/bin
        PYTHONPATH=%/outside/lib
        GIT_SSH_COMMAND=ssh -i ~/.ssh/id
        GIT_CONFIG_GLOBAL=%/home/.gitconfig
        OTHER=%/ws";
    assert_eq!(access.without_writable_paths(variables(given)), variables(kept));
}
