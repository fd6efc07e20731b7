//! Forgetting a run.

use xr_protocol::{Entry, RunId};
use xr_store::{Durability, LogQuery, Verdict};

use crate::fixture::{Home, begin, say};

/// Searches a copy made by another process, since closing the file in this one would drop SQLite's locks.
fn holds(home: &Home, needle: &[u8]) -> bool {
    let bytes = std::process::Command::new("cat").args(["xr.db", "xr.db-wal"].map(|name| home.path(name))).output();
    hex::encode(bytes.unwrap().stdout).contains(&hex::encode(needle))
}

fn salt_of(home: &Home, run: &RunId) -> Vec<u8> {
    home.sql().query_row("SELECT salt FROM log WHERE run = ?", [run.as_str()], |row| row.get(0)).unwrap()
}

#[test]
fn no_byte_is_left_in_the_file_or_its_journal_and_proofs_still_hold() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let (store, bystander) = (home.open(), home.open());
    let secrets = ["<alpha>", "<bravo>", "<charlie>"];
    let runs = secrets.map(|secret| begin(&store, "/work", secret));
    // The runs share pages, and their longer entries spill over several.
    for _ in 0..150 {
        let at = random.usize(..3);
        say(&store, &runs[at], &secrets[at].repeat(1 << random.u8(..11)));
    }
    let mut erased = 0;
    for (run, secret) in runs.iter().map(|run| &run.id).zip(secrets) {
        let (salt, (checkpoint, before)) = (salt_of(&home, run), store.prove(run).unwrap());
        assert!(holds(&home, secret.as_bytes()) && holds(&home, &salt));
        erased += store.forget(run).unwrap();
        assert!(!holds(&home, secret.as_bytes()) && !holds(&home, &salt));

        let (later, after) = store.prove(run).unwrap();
        assert_eq!(bystander.verify(Some(&checkpoint)), Ok(Verdict::Intact { entries: checkpoint.size + 1, erased }));
        assert!(before[0].is_in(&checkpoint, run) && before[0].content().unwrap().contains(secret));
        assert!(after[0].is_in(&later, run) && after[0].content().is_none());
        assert_eq!((store.run(run.as_str()).unwrap().task, store.forget(run)), (None, Ok(0)));
        let last = store.records(&LogQuery { limit: Some(1), ..LogQuery::default() }).unwrap().remove(0);
        assert_eq!(last.entry, Some(Entry::Erasure { of: run.clone() }));
    }
    assert_eq!(erased, 153);
}

#[test]
fn an_erasure_excuses_nothing_that_came_after_it() {
    let home = Home::new();
    let store = home.open();
    let run = begin(&store, "/work", "a task");
    store.forget(&run.id).unwrap();
    let seq = store.append(Some(&run.id), &Entry::SetAside { paths: Vec::new() }, Durability::Process).unwrap();
    home.sql().execute("UPDATE log SET salt = NULL, content = NULL WHERE run IS NOT NULL", []).unwrap();
    assert!(matches!(store.verify(None), Ok(Verdict::Broken { entry, .. }) if entry == seq));
}
