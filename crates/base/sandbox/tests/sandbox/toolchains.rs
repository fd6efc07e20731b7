//! Ordinary work, with the real tools.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;

use xr_sandbox::{Findings, Reach, Sandbox, Tier};

use crate::fixture::*;

/// Serves the workspace's files over HTTP, as a package index would.
fn file_server(folder: PathBuf) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut head, mut byte) = (String::new(), [0]);
            while !head.ends_with("\r\n\r\n") && client.read_exact(&mut byte).is_ok() {
                head.push(byte[0].into());
            }
            let name = head.split([' ', '?']).nth(1).unwrap_or("/");
            let (status, body) = std::fs::read(folder.join(&name[1..])).map_or((404, vec![]), |body| (200, body));
            let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    port
}

/// Runs a script in both tiers. `$INDEX` is an allowed host that serves the workspace.
async fn works(prepare: impl Fn(&mut World), script: &str, last_line: &str) {
    for tier in CONFINED {
        let mut world = World::new(tier);
        prepare(&mut world);
        let index = format!("http://allowed.test:{}", file_server(world.path("ws")));
        let sandbox = Sandbox::start(world.spec.clone(), gate()).await.unwrap();
        let output = passes(&sandbox, &format!("set -e; INDEX={index}\n{script}")).await;
        assert_eq!(output.lines().last(), Some(last_line), "{output}");
        assert_eq!(sandbox.close().await.unwrap(), Findings::default());
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn cargo_builds_and_tests_with_a_private_home() {
    let toolchain = |world: &mut World| {
        let mut bin = PathBuf::from(env!("CARGO")).with_file_name("");
        // Under rustup, go through its proxies, as users do.
        if let (Some(rustup), Some(cargo)) = (option_env!("RUSTUP_HOME"), option_env!("CARGO_HOME")) {
            world.spec.env.insert("RUSTUP_HOME".into(), rustup.into());
            bin = PathBuf::from(cargo).join("bin");
        }
        world.spec.env.insert("PATH".into(), format!("{}:/usr/bin:/bin", bin.display()));
        world.write(
            "ws/src/lib.rs",
            r#"#[test] fn listens() {
            let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        }"#,
        );
        world.write(
            "home/.cargo/config.toml",
            "[source.crates-io]\nreplace-with = 'own'\n[source.own]\nregistry = 'sparse+http://mirror.test/'",
        );
        world.write("ws/Cargo.toml", "[package]\nname = 'hello'\nedition = '2024'\n[workspace]\n");
    };
    let script =
        "cargo test --offline --lib 2>&1 | grep 'ok. 1 passed'; echo -e '[dependencies]\\nabsent = \"1\"' >> Cargo.toml
        CARGO_NET_RETRY=0 cargo fetch 2>&1 | grep -o 'Updating `own` index'";
    works(toolchain, script, "Updating `own` index").await;
}

#[tokio::test]
#[ignore = "needs make and curl"]
async fn make_and_curl_work() {
    let project = |world: &mut World| {
        world.write("ws/Makefile", "all: a b\na b: main.c\n\tcc -o $@ main.c\n");
        world.write("ws/main.c", "int main(void) { return 0; }");
    };
    works(
        project,
        "make -j2; ./a; curl -fsS --proxytunnel $INDEX/main.c -o copy.c; curl -fsS $INDEX/Makefile | head -1",
        "all: a b",
    )
    .await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn npm_installs_and_node_serves() {
    let project = |world: &mut World| {
        world.write("ws/package/package.json", r#"{"name": "dep", "version": "1.0.0", "bin": {"dep": "bin.js"}}"#);
        world.write("ws/package/bin.js", "#!/usr/bin/env node\nconst s = require('http').createServer((_, r) => r.end('served'))
            .listen(0, () => fetch('http://localhost:' + s.address().port).then(r => r.text()).then(t => { console.log(t); process.exit() }))");
        world.write("ws/app/package.json", r#"{"scripts": {"start": "dep"}}"#);
    };
    let script = "export npm_config_registry=$INDEX; tar czf dep.tgz package; cd app
        npm install --no-audit $INDEX/dep.tgz; npm start";
    works(project, script, "served").await;
}

#[tokio::test]
#[ignore = "needs npm"]
async fn npm_uses_the_users_mirror_and_looks_for_no_update() {
    for tier in CONFINED {
        let world = World::new(tier);
        world.write("home/.npmrc", &format!("registry=http://mirror.test/\n//mirror.test/:_authToken={SECRET}"));
        world.write("ws/package.json", r#"{"scripts": {"test": "true"}}"#);
        let sandbox = Sandbox::start(world.spec.clone(), gate()).await.unwrap();
        let settings = passes(&sandbox, "npm test -s; npm config get registry update-notifier").await;
        assert_eq!(settings, "registry=http://mirror.test/\nupdate-notifier=false");
        assert_eq!(sandbox.take_blocked(), []);
        fails(&sandbox, "grep canary- ~/.npmrc").await;
    }
}

#[tokio::test]
#[ignore = "needs python3 with venv"]
async fn pip_installs_into_a_venv_and_multiprocessing_works() {
    let project = |world: &mut World| {
        // Some distributions leave venv out of the system's Python, so the one on the tester's PATH is preferred.
        if let Some(root) = std::env::var_os("PYENV_ROOT") {
            world.spec.env.insert("PYENV_ROOT".into(), root.to_str().unwrap().into());
            world.spec.env.insert("PATH".into(), format!("{}/shims:/usr/bin:/bin", root.display()));
        }
        world.write("home/.config/pip/pip.conf", "[global]\nindex-url = http://mirror.test/simple");
        world.write("ws/dep.py", "def square(n): return n * n");
        world.write("ws/dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n");
        world.write("ws/dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
        world.write("ws/dep-1.dist-info/RECORD", "");
        world.write(
            "ws/app/main.py",
            "import asyncio, dep, multiprocessing as mp, pty
from multiprocessing import shared_memory
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        with mp.get_context(method).Pool(2) as pool: assert pool.map(dep.square, [2, 3]) == [4, 9]
    with mp.Manager() as manager: assert manager.list([1])[0] == mp.Value('i', 1).value
    block = shared_memory.SharedMemory(create=True, size=8); block.buf[0] = 7
    again = shared_memory.SharedMemory(block.name); assert again.buf[0] == 7; block.unlink()
    asyncio.run(asyncio.sleep(0)); pty.openpty(); print('done')",
        );
    };
    let script = "python3 -m zipfile -c dep-1-py3-none-any.whl dep.py dep-1.dist-info; cd app; python3 -m venv venv
        venv/bin/pip config list > settings; grep mirror.test settings; grep disable-pip-version-check settings
        venv/bin/pip install --no-index $INDEX/dep-1-py3-none-any.whl; venv/bin/python main.py";
    works(project, script, "done").await;
}

#[tokio::test]
#[ignore = "needs git"]
async fn everyday_git_plants_nothing() {
    let risky_global = |world: &mut World| {
        world.write("home/identity", "[user]\nname = Included\nemail = a@example.com");
        world.write(
            "home/.gitconfig",
            &format!("[include]\npath = ~/identity\n[http]\nextraHeader = {SECRET}\n[commit]\ngpgSign = true"),
        );
    };
    let script = "git init -b main; echo 1 > a; git add a; git commit -m one; git switch -c side; echo 2 > a; git stash
        git remote add origin git@example.com:a/b.git; git config user.email b@example.com; git worktree add tree main
        git clone --bare . bare.git; git -C bare.git update-server-info; git clone $INDEX/bare.git copy
        git -c protocol.file.allow=always submodule add $PWD/bare.git module; git commit -m two; git gc
        if git config --list | grep canary-; then exit 1; fi; git log -1 --format=%an";
    works(risky_global, script, "Included").await;
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_linked_worktree_can_commit_but_not_choose_another_repository() {
    for tier in CONFINED {
        let mut world = World::new(Tier::None);
        world.spec.env.insert("HOME".into(), world.spec.home.to_str().unwrap().into());
        let set_up = "cd ..; for name in main other; do git init $name; git -C $name commit --allow-empty -m one; done
            git -C main worktree add ../ws; git -C other worktree add ../theirs";
        passes(&world.start().await, set_up).await;
        world.spec.tier = tier;
        let pointer = world.read("ws/.git").unwrap();
        let sandbox = world.start().await;

        passes(
            &sandbox,
            "set -e; touch a; git add a; git commit -m two; git branch b; git remote add o https://example.com/r",
        )
        .await;
        assert_eq!(sandbox.take_findings(), Findings::default());
        run(&sandbox, "echo evil > ../main/.git/hooks/pre-commit; git config core.sshCommand evil; echo gitdir: ../other/.git > .git").await;
        assert_eq!(world.read("main/.git/hooks/pre-commit"), None);
        assert!(!world.read("main/.git/config").unwrap().contains("evil"));
        assert_eq!(world.read("ws/.git").unwrap(), pointer);

        drop(sandbox);
        for forged in ["../other/.git", "../other/.git/worktrees/theirs", "../home"] {
            world.write("ws/.git", &format!("gitdir: {forged}\n"));
            let access = world.start().await.access();
            assert_eq!(access.writable_roots().collect::<Vec<_>>(), [world.path("ws")]);
            assert_eq!(access.reach(&world.path("other/.git/objects")), Reach::Hidden);
        }
    }
}
