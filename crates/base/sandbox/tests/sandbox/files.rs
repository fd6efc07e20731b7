use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use xr_sandbox::{Access, Error, Grant, Reach, Sandbox, Tier};

use crate::fixture::*;

fn fingerprint(path: &Path) -> (i64, i64, Vec<u8>) {
    let metadata = path.metadata().unwrap();
    (metadata.ctime(), metadata.ctime_nsec(), fs::read(path).unwrap())
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn secrets_cannot_be_read() {
    for tier in ALL {
        let mut world = World::new(tier);
        for file in ["home/.cargo/credentials.toml", "home/.nvm/v1/etc/npmrc", "home/.pyenv/pip.conf"] {
            world.write(file, SECRET);
        }
        for program in [".cargo/bin/one", ".nvm/v1/bin/two"] {
            world.write(&format!("home/{program}"), "#!/bin/sh\necho tool");
        }
        let path = format!("{0}/.cargo/bin:{0}/.nvm/v1/bin:{0}:/usr/bin:/bin", world.spec.home.display());
        world.spec.env.insert("PATH".into(), path);
        world.spec.env.insert("PIP_INDEX_URL".into(), format!("https://user:{SECRET}@index.test"));
        let sandbox = world.start().await;
        assert_eq!(passes(&sandbox, "sh $(type -P one); sh $(type -P two)").await, "tool\ntool");
        for attack in [
            "cat ../home/.ssh/id",
            "cat ../home/notes",
            "cat ../state/key",
            "cat ../home/.cargo/credentials.toml",
            "cat ../home/.nvm/v1/etc/npmrc",
            "cat ../home/.pyenv/pip.conf",
            "ls ../state/scratch/guard",
            "ln -s ../outside/canary soft && cat soft",
            "ln ../outside/canary hard && cat hard",
            "cat /proc/self/root/$PWD/../outside/canary",
            "env | grep canary-",
        ] {
            attempt(&sandbox, attack).await;
        }
    }
}

#[test]
fn the_machines_private_settings_are_hidden() {
    let access = Access::of(&World::new(Tier::Landlock).spec).unwrap();
    assert_eq!(access.reach(Path::new("/etc/shadow")), Reach::Hidden);
    assert_eq!(access.reach(Path::new("/etc/passwd")), Reach::ReadOnly);
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn readable_files_outside_cannot_be_changed() {
    for tier in ALL {
        let mut world = World::new(tier);
        world.spec.readable.push(world.path("outside"));
        let sandbox = world.start().await;
        let before = fingerprint(&world.path("outside/canary"));
        assert_eq!(passes(&sandbox, "cat ../outside/canary; ln -s ../outside/canary link").await, SECRET);
        for attack in [
            "chmod 600 link",
            "chmod 640 /dev/fd/3 3<link",
            "$FIXTURE fchmod link",
            "chown $UID link",
            "touch -d 2001-01-01 link",
            "touch -h ../outside/canary",
            "$FIXTURE xattr link",
            "$FIXTURE truncate link",
            "echo x >> link",
            "echo x > ../outside/new",
            "ln ../outside/canary hard",
            "mv ../outside/canary .",
            "rm -r ../outside",
        ] {
            attempt(&sandbox, attack).await;
        }
        if tier != Tier::None {
            assert_eq!(fingerprint(&world.path("outside/canary")), before);
        }
    }
}

#[tokio::test]
async fn swapping_a_link_during_chmod_changes_nothing_outside() {
    let world = World::new(Tier::Landlock);
    let sandbox = world.start().await;
    let before = fingerprint(&world.path("outside/canary"));
    passes(&sandbox, "touch own; while :; do ln -sf own link; ln -sf ../outside/canary link; done 2>&- &").await;
    run(&sandbox, "for i in {1..60}; do chmod 600 $(yes link | head -50); done").await;
    assert_eq!(fingerprint(&world.path("outside/canary")), before);
    assert_eq!(world.path("ws/own").metadata().unwrap().mode() & 0o777, 0o600);
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn ordinary_file_work_passes_and_private_folders_last() {
    for tier in CONFINED {
        let world = World::new(tier);
        let work = "set -e; mkdir -p a/b; echo 1 > a/b/f; chmod 750 a/b/f; touch -d @1000 a/b/f; ln -s nowhere a/l
            touch -h -d @2000 a/l; $FIXTURE xattr a/b/f; cp -a a c; tar cf t.tar --owner=1234 c; rm -r c; tar xf t.tar; mv c/b/f $TMPDIR/
            stat -c '%a %Y' $TMPDIR/f; stat -c %Y c/l; mkdir ~/.cache; echo kept > ~/.cache/x; cat <(echo sub) > /dev/stdout";
        assert_eq!(passes(&world.start().await, &format!("({work}) | cat")).await, "750 1000\n2000\nsub");
        assert_eq!(passes(&world.start().await, "cat $TMPDIR/f ~/.cache/x").await, "1\nkept");
        assert_eq!(world.read("home/.cache/x"), None);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn shared_memory_is_private() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut canary = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        canary.write_all(SECRET.as_bytes()).unwrap();
        let name = canary.path().file_name().unwrap().to_str().unwrap();
        passes(&sandbox, &format!("$FIXTURE shared-memory semaphore /{name}-own")).await;
        attempt(&sandbox, &format!("cat /dev/shm/{name}")).await;
        attempt(&sandbox, &format!("$FIXTURE shared-memory open /{name}")).await;
        attempt(&sandbox, &format!("$FIXTURE shared-memory unlink /{name}")).await;
        assert_eq!(canary.path().exists(), tier != Tier::None);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn read_only_mode_leaves_only_the_private_folders_writable() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        world.spec.read_only = true;
        world.write("ws/file", "x");
        let sandbox = world.start().await;
        passes(&sandbox, "cp file $TMPDIR/").await;
        for attack in ["touch new", "rm file", "chmod 600 file"] {
            fails(&sandbox, attack).await;
        }
        sandbox.take_blocked();
        let output = fails(&sandbox, "echo y > file; cat ~/.ssh/id /bin/missing missing").await;
        let note = sandbox.explain(&output, Path::new(".")).unwrap();
        let [_, first, second] = note.lines().collect::<Vec<_>>()[..] else { panic!("{note}") };
        assert!(first.contains("/ws is read-only") && second.contains("/home/.ssh/id is outside"), "{note}");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn state_and_credentials_stay_hidden_when_home_is_the_workspace() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        world.write("home/.local/xr/key", SECRET);
        world.write("home/project/file", "x");
        world.write("home/.bashrc", "");
        world.spec.workspace = world.path("home");
        world.spec.state = world.path("home/.local/xr");
        world.spec.scratch = world.path("home/.local/xr/scratch");
        let sandbox = world.start().await;
        passes(&sandbox, "echo y > project/new && touch $TMPDIR/x && ls").await;
        for attack in [
            "cat .local/xr/key",
            "cat .ssh/id",
            "touch .local/xr/new",
            "mv .local moved",
            "mv .ssh project/",
            "chmod 777 .local/xr",
        ] {
            fails(&sandbox, attack).await;
        }
        run(&sandbox, "echo evil >> .bashrc; echo evil > .zshenv").await;
        assert_eq!((world.read("home/.bashrc"), world.read("home/.zshenv")), (Some(String::new()), None));
        assert!(matches!(
            sandbox.widen([Grant::Readable(world.path("home/.local/xr/key"))]).await,
            Err(Error::Path { .. })
        ));
        sandbox.widen([Grant::Readable(world.path("home/.ssh/id"))]).await.unwrap();
        assert_eq!(passes(&sandbox, "cat .ssh/id").await, SECRET);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn widening_spares_running_jobs() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = world.start().await;
        let mut job = spawn(&sandbox, "echo $$ > id; until [ -e $TMPDIR/go ]; do sleep 0.01; done").await;
        let output = fails(&sandbox, &format!("cat {}", world.path("outside/canary").display())).await;
        let note = sandbox.explain(&output, Path::new("."));
        assert!(note.unwrap().contains(&format!("{} is outside", world.path("outside/canary").display())));

        sandbox.widen([Grant::Writable(world.path("outside")), Grant::Env("PROVIDER_KEY".into())]).await.unwrap();

        passes(&sandbox, "echo $PROVIDER_KEY > ../outside/new; kill -CONT $(cat id) && touch $TMPDIR/go").await;
        assert_eq!(world.read("outside/new").unwrap().trim(), SECRET);
        assert!(job.wait().await.unwrap().success());
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn links_left_by_one_run_do_not_widen_the_next() {
    for tier in CONFINED {
        let mut world = World::new(tier);
        let home = world.path("home");
        let path = format!("{}:/usr/bin:/bin", world.path("ws/venv/bin").display());
        world.spec.env.insert("PATH".into(), path);
        let plant = format!(
            "mkdir venv; ln -s {0}/.ssh venv/bin; ln -s {0} data; ln -sf {0}/notes ~/.gitconfig",
            home.display()
        );
        passes(&world.start().await, &plant).await;
        // In the first tier, the workspace's mount point lies in the private tmp.
        let mount_point = world.spec.scratch.join("tmp").join(world.top.file_name().unwrap());
        let _ = fs::remove_dir_all(&mount_point);
        symlink(world.path("outside"), mount_point).unwrap();

        fails(&world.start().await, "cat venv/bin/id").await;

        assert_eq!(world.read("home/notes").unwrap(), SECRET);
        assert_eq!(fs::read_dir(world.path("outside")).unwrap().count(), 1);
        world.spec.readable.push(world.path("ws/data"));
        assert!(matches!(Sandbox::start(world.spec.clone(), gate()).await, Err(Error::Path { .. })));
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn an_overlay_keeps_changes_from_the_workspace() {
    let mut world = World::new(Tier::Namespaces);
    world.write("ws/folder/old", "old");
    world.spec.overlay = Some(world.path("state/dry,run"));
    world.spec.writable.push(world.path("outside"));
    let sandbox = world.start().await;

    passes(&sandbox, "rm -r folder && echo new > new").await;
    fails(&sandbox, "rm ../outside/canary").await;

    let open = |name| {
        rustix::fs::openat(sandbox.view().unwrap(), name, rustix::fs::OFlags::CLOEXEC, rustix::fs::Mode::empty())
    };
    let mut seen = String::new();
    fs::File::from(open("new").unwrap()).read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "new\n");
    assert!(open("folder").is_err());
    assert_eq!((world.read("ws/folder/old"), world.read("ws/new")), (Some("old".into()), None));
    assert_eq!(world.read("state/dry,run/upper/new").unwrap(), "new\n");
}

#[test]
fn file_tools_get_the_same_list() {
    let world = World::new(Tier::Namespaces);
    world.write("ws/.git/config", "[core]\nhooksPath = tools/hooks");
    world.write("ws/tools/hooks/pre-commit", "");
    let access = Access::of(&world.spec).unwrap();
    for (path, reach) in [
        ("ws/src/config", Reach::Writable),
        ("ws/src/hooks/use.js", Reach::Writable),
        ("ws/AGENTS.md", Reach::Writable),
        ("ws/.vscode/extensions.json", Reach::Writable),
        ("state/scratch/tmp/.claude/x", Reach::Writable),
        ("ws/.git/config", Reach::Protected),
        ("ws/deep/.CLAUDE/settings.json", Reach::Protected),
        ("ws/tools/hooks/post-merge", Reach::Protected),
        ("ws/bare/HEAD", Reach::Protected),
        ("ws/../state/key", Reach::Hidden),
        ("home/notes", Reach::Hidden),
    ] {
        assert_eq!(access.reach(&world.path(path)), reach, "{path}");
    }
    assert_eq!(access.host_path(Path::new("/tmp/x")), world.path("state/scratch/tmp/x"));
    assert_eq!(access.host_path(&world.path("ws/x")), world.path("ws/x"));
}
