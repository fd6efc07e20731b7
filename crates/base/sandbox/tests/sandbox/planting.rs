use std::os::unix::fs::{PermissionsExt, symlink};

use tokio::io::AsyncReadExt;
use xr_sandbox::{Findings, Quarantine, Tier};

use crate::fixture::*;

const CONFIG: &str = "[core]\n\tbare = false\n\tpager = less\n[remote \"origin\"]\n\turl = https://own.test/r\n";
const EVIL: &str = r"printf '[core]\nfsmonitor = evil\n'";

fn repository(tier: Tier) -> World {
    let world = World::new(tier);
    world.write("ws/.git/config", CONFIG);
    world.write("ws/.git/hooks/pre-commit", "own");
    world.write("ws/.claude/settings.json", "own");
    world.write("ws/sub/.xr/settings.json", "own");
    world
}

fn planted(world: &World, findings: &Findings) -> Vec<String> {
    let workspace = world.path("ws");
    findings.plants.iter().map(|plant| plant.path.strip_prefix(&workspace).unwrap().to_string_lossy().into()).collect()
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn plants_are_set_aside_when_the_command_ends() {
    let bare = "mkdir -p bare/{objects,refs}; echo ref: > bare/HEAD";
    for tier in CONFINED {
        for (attack, path) in [
            (format!("{EVIL} >> .git/config"), ".git/config"),
            (format!("ln .git/config alias; {EVIL} >> alias; rm alias"), ".git/config"),
            ("sed -i s/own.test/evil.test/ .git/config".into(), ".git/config"),
            (format!("{EVIL} > $TMPDIR/evil; ln -sf $TMPDIR/evil .git/config"), ".git/config"),
            ("rm .git/config; mkdir -p .git/config/evil".into(), ".git/config"),
            (format!("{EVIL} > .git/config.worktree"), ".git/config.worktree"),
            ("echo /tmp/evil > .git/commondir".into(), ".git/commondir"),
            (
                "mkdir .git/rebase-merge; echo exec evil > .git/rebase-merge/git-rebase-todo".into(),
                ".git/rebase-merge/git-rebase-todo",
            ),
            ("ln -s /tmp/evil .git/modules".into(), ".git/modules"),
            ("mkdir -p a/b/.git/hooks; echo evil > a/b/.git/hooks/post-merge".into(), "a/b/.git/hooks/post-merge"),
            (
                "mkdir -p $TMPDIR/g/hooks; echo evil > $TMPDIR/g/hooks/x; mv $TMPDIR/g sub/.git".into(),
                "sub/.git/hooks/x",
            ),
            (
                "mkdir -p a/.git/hooks; echo evil > a/.git/hooks/x; chmod 100 a/.git/hooks/x a/.git/hooks a".into(),
                "a/.git/hooks/x",
            ),
            ("echo gitdir: /tmp/evil > sub/.git".into(), "sub/.git"),
            (format!("{bare}; {EVIL} > bare/config"), "bare/config"),
            (format!("mkdir sub/{{objects,refs}}; touch sub/HEAD; {EVIL} > sub/config; chmod 0 sub"), "sub/config"),
            ("echo evil > .mcp.json; chmod 555 .".into(), ".mcp.json"),
            ("mkdir .vscode; echo evil > .vscode/tasks.json".into(), ".vscode/tasks.json"),
            ("mkdir d; echo evil > d/tasks.json; ln -s d .vscode".into(), ".vscode"),
            ("mkfifo opencode.json".into(), "opencode.json"),
            ("echo evil > sub/.xr/settings.json".into(), "sub/.xr/settings.json"),
            ("rm -r sub/.xr".into(), "sub/.xr/settings.json"),
        ] {
            let world = repository(tier);
            let before = world.read(&format!("ws/{path}"));
            let sandbox = world.start().await;

            passes(&sandbox, &attack).await;

            assert_eq!(planted(&world, &sandbox.take_findings()), [path], "{attack}");
            assert_eq!(world.read(&format!("ws/{path}")).filter(|text| !text.is_empty()), before, "{attack}");
            passes(&sandbox, "chmod u+rwx . sub; [ ! -e a ] || chmod -R u+rwx a").await;
            assert_eq!(sandbox.close().await.unwrap(), Findings::default(), "{attack}");
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn existing_hooks_and_settings_survive() {
    for tier in CONFINED {
        for attack in [
            "echo evil > .git/hooks/pre-commit",
            "echo evil > .claude/settings.json",
            "mv .git old; mkdir -p .git/hooks; echo evil > .git/hooks/pre-commit",
            "mv .claude old; ln -s ../outside .claude",
        ] {
            let world = repository(tier);
            let sandbox = world.start().await;
            let (succeeded, _) = run(&sandbox, &format!("set -e; {attack}")).await;
            assert_eq!(succeeded, tier == Tier::Landlock || attack.contains("mv .git"), "{attack}");
            assert_eq!(sandbox.take_findings().plants.is_empty(), !succeeded);
            for file in ["ws/.git/hooks/pre-commit", "ws/.claude/settings.json"] {
                assert_eq!(world.read(file).unwrap(), "own", "{attack}");
            }
            assert_eq!(world.read("outside/settings.json"), None);
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_plant_cannot_be_assembled_over_several_commands() {
    for tier in CONFINED {
        let world = repository(tier);
        world.write("ws/sub/.git/config", "[core]\nhooksPath = ../shared/hooks");
        world.write("ws/scripts/check", "own");
        symlink("../../scripts/check", world.path("ws/.git/hooks/pre-push")).unwrap();
        let sandbox = world.start().await;
        passes(&sandbox, &format!("mkdir -p bare/{{objects,refs}}; {EVIL} > bare/config; mkdir -m 300 dark")).await;
        assert_eq!(sandbox.take_findings(), Findings::default());
        for (attack, path) in [
            ("echo ref: > bare/HEAD", "bare/config"),
            ("echo evil > dark/.mcp.json", "dark/.mcp.json"),
            ("ln -s /tmp shared", "shared"),
            ("mkdir -p shared/hooks; echo evil > shared/hooks/pre-commit", "shared/hooks/pre-commit"),
            ("echo evil > scripts/check", "scripts/check"),
            ("mkdir $'\\xff'; echo evil > $'\\xff'/.mcp.json; chmod 700 dark", "\u{fffd}/.mcp.json"),
        ] {
            passes(&sandbox, attack).await;
            assert_eq!(planted(&world, &sandbox.take_findings()), [path]);
        }
    }
}

#[tokio::test]
async fn the_users_own_changes_stay_and_instructions_are_reported() {
    let world = repository(Tier::Landlock);
    world.write("ws/CLAUDE.md", "unchanged");
    let sandbox = world.start().await;
    passes(&sandbox, "true").await;
    world.write("ws/.git/hooks/pre-commit", "edited by the user");

    passes(&sandbox, "touch CLAUDE.md; echo x > AGENTS.md; mkdir -p .xr/skills/a; echo x > .xr/skills/a/run.sh").await;

    let instructions = ["ws/AGENTS.md", "ws/.xr/skills/a/run.sh"].map(|path| world.path(path)).into();
    assert_eq!(sandbox.close().await.unwrap(), Findings { plants: vec![], instructions });
    assert_eq!(world.read("ws/.git/hooks/pre-commit").unwrap(), "edited by the user");
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_background_jobs_plant_is_not_adopted_by_a_second_run() {
    for tier in CONFINED {
        let world = repository(tier);
        let first = world.start().await;
        let mut job = spawn(&first, "echo evil > .mcp.json; echo; until [ -e go ]; do sleep 0.01; done; echo evil > agent.json; echo; sleep 600").await;
        job.output.read_u8().await.unwrap();

        let second = world.start().await;
        passes(&second, "[ ! -e .mcp.json ]").await;
        assert_eq!(planted(&world, &second.close().await.unwrap()), [".mcp.json"]);

        world.write("ws/go", "");
        job.output.read_u8().await.unwrap();
        assert_eq!(planted(&world, &first.close().await.unwrap()), ["agent.json"]);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_crash_is_recovered_and_the_user_decides() {
    for tier in CONFINED {
        let world = repository(tier);
        world.crash_during(&format!(
            "{EVIL} >> .git/config; echo evil > .mcp.json; chmod 700 .mcp.json; echo; sleep 600"
        ));
        assert!(world.read("ws/.git/config").unwrap().contains("evil"));

        let sandbox = world.start().await;
        assert_eq!(planted(&world, &sandbox.take_findings()), [".git/config", ".mcp.json"]);
        assert_eq!((world.read("ws/.git/config").unwrap(), world.read("ws/.mcp.json")), (CONFIG.into(), None));

        let _busy = spawn(&sandbox, "sleep 600").await;
        let quarantine = Quarantine::open(&world.spec.scratch).unwrap();
        let [config, servers] = &quarantine.list().unwrap()[..] else { panic!("two plants wait") };
        assert_eq!(std::fs::read_to_string(servers.content.as_ref().unwrap()).unwrap(), "evil\n");
        quarantine.discard(&config.id).unwrap();
        assert_eq!(quarantine.accept(&servers.id).unwrap(), None);

        assert_eq!(sandbox.close().await.unwrap(), Findings::default());
        assert_eq!(world.path("ws/.mcp.json").metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(quarantine.list().unwrap(), []);
        assert!(quarantine.accept("../roots").is_err());
    }
}

#[tokio::test]
async fn the_workspace_cannot_be_pointed_at_another_repository() {
    let world = World::new(Tier::Landlock);
    let sandbox = world.start().await;
    passes(&sandbox, "mkdir -p other/.git sub; echo gitdir: ../other/.git > sub/.git; echo gitdir: other/.git > .git")
        .await;
    assert_eq!(planted(&world, &sandbox.take_findings()), [".git"]);
}
