//! Kills and failed writes at the database's write points, and many processes on one cap.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use serde_json::{Value, json};
use xr_testkit::{Request, Response, Turn};

use crate::fixture::{Ran, World, XR};

const TASK: &str = "leave a mark, then change the setting";
const WRITING_CALLS: &str = "pwrite64,fsync,fdatasync,ftruncate,?unlink,unlinkat";
const KILL: &str = "signal=KILL";
const NO_SPACE: &str = "error=ENOSPC";

/// Its model goes by the conversation alone, and refuses one that a real provider would refuse.
fn world() -> World {
    let world = World::answering(|request| {
        let messages = request.json()["messages"].as_array().unwrap().clone();
        let (mut open, mut calls) = (Vec::new(), 0);
        for message in &messages {
            if message["role"] == "tool" {
                if open.is_empty() || open.remove(0) != message["tool_call_id"] {
                    return refusal("a result has no call");
                }
            } else if open.is_empty() {
                open = message["tool_calls"].as_array().into_iter().flatten().map(|call| call["id"].clone()).collect();
                calls += open.len();
            } else {
                break;
            }
        }
        match calls {
            _ if !open.is_empty() => return refusal("a call has no result"),
            _ if !request.body.contains(TASK) => return refusal("the task is missing"),
            0 => Turn::bash("echo mark >>marks"),
            1 => Turn::call("edit", json!({"path": "setting", "old_string": "old", "new_string": "new"})),
            _ => Turn::say("Done."),
        }
        .using(1_000, 0, 200)
        .answer(request)
    });
    world.file("setting", "old").file("marks", "");
    world
}

/// The other kinds of entry go in with the next of these.
const OWN_COMMIT: [&str; 5] = ["start", "request", "settlement", "intent", "end"];
const COMMITS: usize = 10;
const COST_OF_A_REPLY: f64 = 0.006;

fn refusal(message: &str) -> Response {
    Response::json(400, json!({"error": {"message": message}}))
}

/// strace counts each thread's calls apart, so the two threads that write are taken in turn.
#[derive(Clone, Copy, Debug)]
enum Writer {
    /// It creates the database, and folds the journal into it at the end.
    Main,
    /// It appends to the journal. With the database made beforehand, it is the first to do so.
    Run,
}

/// Runs the task under strace, which sees only the writes to the database's files. Returns the trace too.
fn traced(world: &World, writer: Writer, options: &[&str]) -> (Ran, String) {
    let mut strace = world.command("strace");
    let suffixes = match writer {
        Writer::Main => &["", "-wal", "-shm", "-journal"][..],
        Writer::Run => {
            world.xr(&["log", "key"]).expect(0);
            strace.arg("-f");
            &["-wal"]
        }
    };
    for suffix in suffixes {
        strace.arg("-P").arg(world.home.join(format!(".xr/xr.db{suffix}")));
    }
    strace.args(["-xx", "-e", &format!("trace={WRITING_CALLS}"), "-o"]).arg(world.root.join("trace"));
    let ran = strace.args(options).args([XR, TASK]).output().unwrap();
    (ran.into(), world.read(world.root.join("trace")))
}

/// One system call of an undisturbed run.
struct WritePoint {
    writer: Writer,
    call: String,
    /// Among the calls of that name, from 1.
    number: usize,
    /// One of a row of like writes, and neither its first nor its last. A commit ends a row.
    is_inner: bool,
}

fn write_points(writer: Writer) -> Vec<WritePoint> {
    let world = world();
    let (ran, trace) = traced(&world, writer, &["--successful-only", "-e", "signal=none", "-qq"]);
    ran.expect(0);
    assert_eq!([world.read("marks"), world.read("setting")], ["mark\n", "new"]);
    let thread = &trace[..trace.find(char::is_alphabetic).unwrap()];
    let lines: Vec<_> = trace.lines().filter_map(|line| line.strip_prefix(thread)).collect();

    // In the journal each page follows a 24-byte header, whose second word is 0 unless the page ends a commit.
    let heads_a_commit =
        |line: &str| line.contains("\", 24, ") && line.split("\\x").skip(5).take(4).any(|byte| byte != "00");
    let call_and_file = |index: usize| lines.get(index).and_then(|line| line.split([',', ')']).next());
    let ends_a_row = |index: usize| {
        call_and_file(index) != call_and_file(index + 1) || index > 0 && heads_a_commit(lines[index - 1])
    };
    let mut counts = HashMap::new();
    let point = |(index, line): (usize, &&str)| {
        let call = line.split('(').next().unwrap().to_owned();
        let number = *counts.entry(call.clone()).and_modify(|count| *count += 1).or_insert(1);
        WritePoint { writer, call, number, is_inner: index > 0 && !ends_a_row(index - 1) && !ends_a_row(index) }
    };
    let commits = lines.iter().filter(|line| heads_a_commit(line)).count();
    match writer {
        Writer::Main => assert_eq!(commits, 2, "the tables, and the key's entry"),
        Writer::Run => {
            let commits_at_once = |record: &&Value| OWN_COMMIT.iter().any(|kind| record["kind"] == *kind);
            assert_eq!(log(&world).iter().filter(commits_at_once).count(), COMMITS);
            assert!(commits >= COMMITS, "only {commits} commits were seen");
        }
    }
    lines.iter().enumerate().map(point).collect()
}

fn log(world: &World) -> Vec<Value> {
    world.xr(&["log", "--json"]).expect(0).json().as_array().unwrap().clone()
}

/// Injects one fault, checks what it leaves, and returns the number of entries that had been logged, if it struck.
fn survive(writer: Writer, injection: &str) -> Option<usize> {
    let world = world();
    let (ran, trace) = traced(&world, writer, &["-e", &format!("inject={injection}")]);
    // A run that stalled while the points were being listed made one more commit than this one may.
    let struck = trace.contains(if injection.contains(KILL) { "killed by SIGKILL" } else { "(INJECTED)" });
    assert!(struck || ran.code == 0, "{}", ran.stderr);
    assert!(!ran.stderr.contains("panicked"), "{}", ran.stderr);

    world.xr(&["verify-log"]).expect(0);
    let log = log(&world);
    let logged = |key: &str, value: &str| log.iter().filter(|record| record["entry"][key] == value).count();
    assert!(world.read("marks").lines().count() <= logged("effect", "command"), "a command ran without its intent");
    assert!(world.read("setting") == "old" || logged("effect", "write") == 1, "an edit was made without its intent");
    match ran.code {
        _ if injection.contains(KILL) => {}
        // SQLite loses nothing if it cannot tidy its files up.
        0 => assert_eq!((logged("status", "done"), world.read("setting").as_str()), (1, "new")),
        _ => drop(ran.expect(1).says("xr.db").says("Free some disk space")),
    }

    let (asked, budget) = (world.model.requests().len(), world.xr(&["budget", "--json"]).expect(0).json());
    assert!(logged("kind", "request") >= asked && budget["held_usd"] == 0.0, "{budget}");
    assert!(budget["spent_usd"].as_f64().unwrap() + 1e-9 >= asked as f64 * COST_OF_A_REPLY, "{budget}");

    world.xr(&[if logged("kind", "start") == 0 { TASK } else { "--continue" }]).expect(0).says("Done.");
    assert!(world.read("marks").lines().count() <= 1, "a command was run again unasked");
    world.xr(&["verify-log"]).expect(0);
    struck.then_some(log.len())
}

/// By default, the inner writes of a row are left out: SQLite discards a commit that lacks its last write, whichever
/// others it has. `XR_TEST_EVERY_WRITE=1` takes them all, in a few minutes.
fn survive_at_each_write_point(fault: impl Fn(usize, &WritePoint) -> String + Sync) {
    let mut points: Vec<_> = [Writer::Main, Writer::Run].into_iter().flat_map(write_points).collect();
    points.retain(|point| !point.is_inner || std::env::var_os("XR_TEST_EVERY_WRITE").is_some());
    let next = AtomicUsize::new(0);
    let work = || {
        let (mut sizes, mut failed) = (Vec::new(), Vec::new());
        while let Some(index) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < points.len()) {
            let injection = format!("{}:{}", points[index].call, fault(index, &points[index]));
            match std::panic::catch_unwind(|| survive(points[index].writer, &injection)) {
                Ok(size) => sizes.extend(size),
                Err(_) => failed.push((points[index].writer, injection)),
            }
        }
        (sizes, failed)
    };
    let outcomes = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap()));
    let failed: Vec<_> = outcomes.iter().flat_map(|(_, failed)| failed).collect();
    assert!(failed.is_empty(), "{failed:?} of {} write points", points.len());
    let struck: usize = outcomes.iter().map(|(sizes, _)| sizes.len()).sum();
    assert!(struck * 10 >= points.len() * 8, "only {struck} of {} faults struck", points.len());
    let sizes: std::collections::BTreeSet<_> = outcomes.iter().flat_map(|(sizes, _)| sizes).collect();
    println!("{struck} of {} write points left logs of these sizes: {sizes:?}", points.len());
    assert!(sizes.len() >= COMMITS, "the faults missed parts of the run: {sizes:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_write_point_leaves_a_state_that_verifies_and_resumes() {
    survive_at_each_write_point(|_, point| format!("{KILL}:when={}", point.number));
}

#[test]
#[ignore = "needs strace"]
fn a_full_disk_at_any_write_point_stops_the_run_says_why_and_loses_nothing() {
    // A commit has two points. At one the disk stays full; at the other one write fails, which must not go unnoticed.
    survive_at_each_write_point(|index, point| format!("{NO_SPACE}:when={}{}", point.number, ["+", ""][index % 2]));
}

/// Starts 16 runs at once in a new home with a daily cap of $1. Returns the model's own bill, in dollars.
fn bill_of_sixteen_runs(longest_reply: u64) -> f64 {
    let millionths = Arc::new(AtomicU64::new(0));
    let own_bill = millionths.clone();
    let world = World::answering(move |request: &Request| {
        let (input, output) = (request.body.len() as u64 / 4, request.output_limit().unwrap());
        own_bill.fetch_add(input * 3 + output * 15, Ordering::Relaxed);
        Turn::call("read", json!({"path": request.number.to_string()})).using(input, 0, output).answer(request)
    });
    world.set("budget.dailyUsd", json!(1)).set("providers.acme.models.m1.maxOutputTokens", json!(longest_reply));
    // A zone in which it is about noon, so that the day cannot end during the test.
    let zone = format!("XXX{}", jiff::Timestamp::now().as_second() / 3_600 % 24 - 12);
    let runs = [(); 16].map(|()| world.prepare(&["a task"]).env("TZ", &zone).spawn().unwrap());
    for run in runs {
        Ran::of(run).expect(3).says("daily cap");
    }
    world.xr(&["verify-log"]).expect(0);
    let budget = Ran::of(world.prepare(&["budget", "--json"]).env("TZ", &zone).spawn().unwrap()).json();
    let bill = millionths.load(Ordering::Relaxed) as f64 / 1e6;
    assert!(budget["spent_usd"] == bill && budget["held_usd"] == 0.0, "{budget} after a bill of {bill}");
    bill
}

#[test]
fn sixteen_processes_never_pass_one_daily_cap_and_can_spend_nine_tenths_of_it() {
    for longest_reply in [16_000, 500] {
        let bill = bill_of_sixteen_runs(longest_reply);
        println!("replies of up to {longest_reply} tokens billed ${bill}");
        assert!((0.9..=1.0).contains(&bill), "{bill}");
    }
}
