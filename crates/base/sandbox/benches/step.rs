//! What the sandbox adds to one command, the checks for planted files included.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use xr_sandbox::{Sandbox, Spec, Stdin, Tier};

const COMMAND: &str = "echo hi > out; echo hi";
const ROUNDS: usize = 500;

fn median(mut samples: Vec<Duration>) -> f64 {
    samples.sort();
    milliseconds(samples[samples.len() / 2])
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let start = Instant::now();
    let result = work.await;
    (start.elapsed(), result)
}

async fn bare(workspace: &Path) {
    let mut bash = tokio::process::Command::new("/bin/bash");
    bash.args(["-c", COMMAND]).current_dir(workspace).env_clear().stdin(Stdio::null());
    assert_eq!(bash.output().await.unwrap().stdout, b"hi\n");
}

async fn confined(sandbox: &Sandbox) {
    let mut process = sandbox.spawn(COMMAND, Path::new("."), Stdin::Null).await.unwrap();
    let mut output = Vec::new();
    process.output.read_to_end(&mut output).await.unwrap();
    assert!(process.wait().await.unwrap().success() && output == b"hi\n");
}

/// The search for blocked paths in the longest output that a step passes on.
fn explaining(sandbox: &Sandbox, line: &str) -> f64 {
    let output = line.repeat(24 * 1024 / line.len());
    let once = |_| {
        let start = Instant::now();
        assert_eq!(sandbox.explain(&output, Path::new(".")), None);
        start.elapsed()
    };
    median((0..ROUNDS).map(once).collect())
}

async fn measure(files: usize) {
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    std::fs::create_dir_all(at("ws/.git/hooks")).unwrap();
    std::fs::write(at("ws/.git/config"), "[core]\nbare = false\n").unwrap();
    for index in 0..files {
        let folder = at(&format!("ws/{}/{}", index / 1000, index / 10));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(index.to_string()), "").unwrap();
    }
    for tier in [Tier::None, Tier::Landlock, Tier::Namespaces] {
        let spec = Spec::new(tier, std::env::current_exe().unwrap(), at("ws"), at("home"), at("state"), at("scratch"));
        let (start, sandbox) = timed(Sandbox::start(spec, tokio::sync::mpsc::channel(1).0)).await;
        let Ok(sandbox) = sandbox else {
            println!("{files:>7} {tier:<11} unavailable");
            continue;
        };
        let (walk, ()) = timed(confined(&sandbox)).await;
        // Taking turns exposes both to the same load.
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            without.push(timed(bare(&at("ws"))).await.0);
            with.push(timed(confined(&sandbox)).await.0);
        }
        let ordinary = "test parser::reads_a_nested_table (src/parser.rs:120) ... ok\n";
        let [explain, explain_errors] =
            [ordinary, "cat: ../missing/file: No such file or directory\n"].map(|line| explaining(&sandbox, line));
        let close = timed(sandbox.close()).await.0;
        let (without, with) = (median(without), median(with));
        let [start, walk, close] = [start, walk, close].map(milliseconds);
        let figures = [without, with, with - without, explain, explain_errors, start, walk, close];
        println!("{files:>7} {tier:<11}{}", figures.map(|figure| format!("{figure:>10.2}")).concat());
    }
}

fn main() {
    xr_sandbox::run_if_warden();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        println!("All in milliseconds. Bare, sandboxed and explaining are medians of {ROUNDS}.");
        let columns = ["bare", "sandboxed", "added", "explain", "of errors", "start", "first", "close"];
        println!("  files tier       {}", columns.map(|name| format!("{name:>10}")).concat());
        measure(0).await;
        measure(100_000).await;
    });
}
