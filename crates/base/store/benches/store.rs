//! Verifying a long log, and what a run pays the store, with an empty log and with a long one.
//!
//! `cargo bench -p xr-store [-- ENTRIES]`. It exits 1 if a target is missed.

#![allow(clippy::unwrap_used)]

#[path = "../tests/store/fixture.rs"]
mod fixture;

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use jiff::civil::{Date, date};
use sha2::{Digest, Sha256};
use xr_protocol::{Approver, Effect, Entry, RunResult};
use xr_store::{Durability, RunQuery, Store, Verdict};

use self::fixture::{Home, begin, billed, hold, say};

const TODAY: Date = date(2030, 1, 1);
/// Room for noise. Work that grew with the log would take hundreds of times longer.
const NOISE: f64 = 1.5;

fn main() -> ExitCode {
    let entries = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let on_disk = || Home(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let (empty, long) = (on_disk(), fill(entries).copy_to(on_disk()));
    File::open(long.path("xr.db")).unwrap().sync_all().unwrap();

    let verifies_in_time = verification(&long);
    println!("\n{:36}{:>12}{:>12}", "median", "empty log", "long log");
    let [from_empty, from_long] = compare("open, recover, find the last run", [&empty, &long].map(start_up));
    let stores = [empty.open(), long.open()];
    for (name, durability) in [("append", Durability::Process), ("append, to the disk", Durability::Disk)] {
        compare(name, stores.each_ref().map(|store| move || _ = store.append(None, &intent(), durability).unwrap()));
    }
    compare("reserve (to the disk) and settle", stores.each_ref().map(request));

    let starts_in_time = from_long < from_empty.mul_f64(NOISE);
    println!("\nverification meets its target: {verifies_in_time}\nstart-up does not grow: {starts_in_time}");
    if verifies_in_time && starts_in_time { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn intent() -> Entry {
    let effect = Effect::Command { command: "cargo test -p parser --lib".into(), confined: true };
    Entry::Intent { effect, approver: Approver::Policy, undoable: true }
}

/// Runs of 16 steps, each with a request, a reply, a command and its output of up to 4 kB.
fn fill(entries: u64) -> Home {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let (store, text) = (home.open(), "test parser::reads_a_table ... ok\n".repeat(128));
    while store.checkpoint().unwrap().size < entries {
        let run = begin(&store, &format!("/projects/{}", random.u8(..20)), &text[..100]);
        for _ in 0..16 {
            store.settle(hold(&store, &run, TODAY, "m1"), billed(900, 200)).unwrap();
            say(&store, &run, &text[..random.usize(50..500)]);
            let of = store.append(Some(&run.id), &intent(), Durability::Process).unwrap();
            let outcome = Entry::Outcome { of, ok: true, detail: "exit 0".into() };
            store.append(Some(&run.id), &outcome, Durability::Process).unwrap();
            say(&store, &run, &text[..32 << random.u32(..8)]);
        }
        store.end_run(&run, &mut RunResult::default()).unwrap();
    }
    home
}

fn verification(home: &Home) -> bool {
    // An entry hashes its salted content, its leaf, and on average one node of the tree.
    let sizes =
        "SELECT count(*), sum(16 + octet_length(content) + 85 + length(kind) + ifnull(length(run), 0) + 65) FROM log";
    let (entries, bytes): (i64, i64) = home.sql().query_row(sizes, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    let block = vec![7; 1 << 16];
    let mut hash = || {
        let blocks = 0..bytes as usize / block.len();
        black_box(blocks.fold(Sha256::new(), |hasher, _| hasher.chain_update(black_box(&block))).finalize());
    };
    let mut read_file = || {
        let (mut file, mut buffer) = (File::open(home.path("xr.db")).unwrap(), block.clone());
        while file.read(&mut buffer).unwrap() > 0 {}
    };
    let mut read_rows = || {
        let sql = home.sql();
        let mut select = sql.prepare("SELECT * FROM log").unwrap();
        let mut rows = select.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            (0..8).for_each(|column| _ = black_box(row.get_ref_unwrap(column)));
        }
    };
    let mut verify =
        || assert_eq!(home.open().verify(None).unwrap(), Verdict::Intact { entries: entries as u64, erased: 0 });
    let [hash, file, rows, verify] =
        medians::<&mut dyn FnMut(), 4>(5, [&mut hash, &mut read_file, &mut read_rows, &mut verify]);
    let target = hash * 3 + file;
    println!("{entries} entries, {} MB to hash", bytes / 1_000_000);
    for (name, time) in [
        ("hash as many bytes in one stream", hash),
        ("read the file", file),
        ("read the rows through SQLite", rows),
        ("verify", verify),
        ("target: 3 x hashing + the file", target),
    ] {
        println!("{name:36}{time:>12.2?}");
    }
    verify < target
}

fn start_up(home: &Home) -> impl FnMut() {
    move || {
        let store = home.open();
        store.recover().unwrap();
        black_box(store.runs(&RunQuery { workspace: Some("/projects/1"), containing: None, limit: 1 }).unwrap());
    }
}

fn request(store: &Store) -> impl FnMut() {
    let run = begin(store, "/projects/1", "a task");
    move || _ = store.settle(hold(store, &run, TODAY, "m1"), billed(900, 200)).unwrap()
}

fn compare(name: &str, tasks: [impl FnMut(); 2]) -> [Duration; 2] {
    let [empty, long] = medians(301, tasks);
    println!("{name:36}{empty:>12.2?}{long:>12.2?}");
    [empty, long]
}

/// The tasks take turns, so that other work on the machine weighs on all of them alike.
fn medians<F: FnMut(), const N: usize>(rounds: usize, mut tasks: [F; N]) -> [Duration; N] {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..rounds {
        for (task, times) in tasks.iter_mut().zip(&mut times) {
            let start = Instant::now();
            task();
            times.push(start.elapsed());
        }
    }
    times.map(|mut times| *times.select_nth_unstable(rounds / 2).1)
}
