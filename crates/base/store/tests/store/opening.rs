//! Opening a home that is new, foreign, newer, damaged or without its key.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use xr_protocol::Entry;
use xr_store::{Durability, LogQuery, Store, Verdict};

use crate::fixture::{Home, begin};

fn refusal(home: &Home) -> String {
    Store::open(home.0.path()).err().unwrap().to_string()
}

/// An empty journal counts as none, since reading a database makes one.
fn bytes(home: &Home, name: &str) -> [Vec<u8>; 2] {
    ["", "-wal"].map(|suffix| fs::read(home.path(format!("{name}{suffix}"))).unwrap_or_default())
}

/// With `killed`, the changes are left in the journal, as by a process that never closed the file.
fn write_as_another_program(home: &Home, changes: &str, killed: bool) {
    let sql = home.sql();
    sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, killed).unwrap();
    sql.execute_batch(changes).unwrap();
}

fn typescript_database(home: &Home, journal: &str, killed: bool) -> [Vec<u8>; 2] {
    let tables = "PRAGMA user_version = 7; CREATE TABLE runs (task); INSERT INTO runs VALUES ('old')";
    write_as_another_program(home, &format!("PRAGMA journal_mode = {journal}; {tables}"), killed);
    bytes(home, "xr.db")
}

#[track_caller]
fn assert_kept(home: &Home, name: &str, before: &[Vec<u8>; 2]) {
    let store = home.open();
    assert_eq!(store.set_aside, Some(home.path(name)));
    assert_eq!(store.verify(None), Ok(Verdict::Intact { entries: 1, erased: 0 }));
    assert!(bytes(home, name) == *before);
    let task = Connection::open(home.path(name)).unwrap().query_row("SELECT task FROM runs", [], |row| row.get(0));
    assert_eq!(task, Ok("old".to_owned()));
    assert_eq!(home.open().set_aside, None);
}

#[test]
fn the_typescript_database_is_kept_whole_and_never_over_an_earlier_one() {
    for (journal, killed) in [("DELETE", false), ("WAL", false), ("WAL", true)] {
        let home = Home::new();
        for name in ["xr-typescript.db", "xr-typescript-2.db"] {
            let before = typescript_database(&home, journal, killed);
            assert_eq!(before[1].is_empty(), !killed);
            assert_kept(&home, name, &before);
            fs::remove_file(home.path("xr.db")).unwrap();
        }
    }
}

#[test]
fn a_move_that_was_cut_short_is_finished_with_its_journal() {
    let moves =
        [("xr.db", "xr.db.moving"), ("xr.db-wal", "xr-typescript.db-wal"), ("xr.db-shm", "xr-typescript.db-shm")];
    for done in 1..=moves.len() {
        let home = Home::new();
        let before = typescript_database(&home, "WAL", true);
        moves[..done].iter().for_each(|(from, to)| fs::rename(home.path(from), home.path(to)).unwrap());
        assert_kept(&home, "xr-typescript.db", &before);
    }
}

#[test]
fn a_newer_database_is_untouched() {
    for killed in [false, true] {
        let home = Home::new();
        drop(home.open());
        write_as_another_program(&home, "PRAGMA user_version = 99; DROP TABLE head", killed);
        let before = bytes(&home, "xr.db");
        assert!(refusal(&home).contains("newer xr"));
        assert!(bytes(&home, "xr.db") == before && before[1].is_empty() != killed);
    }
}

#[test]
fn a_process_stops_writing_once_a_newer_xr_has_migrated_the_file() {
    let home = Home::new();
    let store = home.open();
    let append = || store.append(None, &Entry::Action { description: "a change".into() }, Durability::Process);
    assert_eq!(append(), Ok(2));
    write_as_another_program(&home, "PRAGMA user_version = 99", false);
    assert!(append().unwrap_err().message.contains("newer xr"));
}

#[test]
fn a_file_that_is_no_database_or_no_key_is_named_and_untouched() {
    for name in ["xr.db", "log.key"] {
        let (home, junk) = (Home::new(), b"\xffnot what xr wrote".repeat(40));
        drop(home.open());
        fs::write(home.path(name), &junk).unwrap();
        let said = refusal(&home).to_lowercase();
        assert!(said.contains(name) && said.contains("restore it"), "{said}");
        assert_eq!(fs::read(home.path(name)).unwrap(), junk);
    }
}

#[test]
fn after_a_lost_key_the_log_goes_on_under_a_new_one_even_if_the_first_try_fails() {
    let home = Home::new();
    let (old_key, checkpoint) = Some(home.open()).map(|store| (store.verifier(), store.checkpoint().unwrap())).unwrap();
    fs::remove_file(home.path("log.key")).unwrap();
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON log BEGIN SELECT raise(ABORT, 'no room'); END";
    write_as_another_program(&home, fail, false);
    assert!(refusal(&home).contains("no room"));
    write_as_another_program(&home, "DROP TRIGGER fail", false);

    let store = home.open();
    let _run = begin(&store, "/work", "a task");
    assert_eq!(home.open().verify(Some(&checkpoint)), Ok(Verdict::Intact { entries: 3, erased: 0 }));
    let keys = store.records(&LogQuery { kind: Some("key".into()), ..LogQuery::default() }).unwrap();
    let expected = [old_key, store.verifier()].map(|key| Some(Entry::Key { verifier: key.to_string() }));
    assert_eq!(keys.into_iter().map(|record| record.entry).collect::<Vec<_>>(), expected);
    assert_ne!(old_key, store.verifier());
}

#[test]
fn another_homes_key_signs_nothing() {
    let [home, other] = [Home::new(), Home::new()];
    drop((home.open(), other.open()));
    fs::copy(other.path("log.key"), home.path("log.key")).unwrap();
    assert!(home.open().reset_budget(jiff::civil::Date::ZERO).unwrap_err().message.contains("log.key"));
    assert!(matches!(home.open().verify(None), Ok(Verdict::Broken { .. })));
}

#[test]
fn many_first_runs_at_once_share_one_key_and_one_private_log() {
    for foreign in [false, true].repeat(5) {
        let (home, gate) = (Home::new(), Barrier::new(12));
        let before = foreign.then(|| typescript_database(&home, "WAL", true));
        let first_run = || {
            gate.wait();
            let store = home.open();
            drop(begin(&store, "/work", "a task"));
            (store.verifier(), store.set_aside.is_some())
        };
        let seen = std::thread::scope(|scope| [(); 12].map(|()| scope.spawn(first_run)).map(|run| run.join().unwrap()));
        let store = home.open();
        assert!(seen.iter().all(|(key, _)| *key == store.verifier()));
        assert_eq!(seen.iter().filter(|(_, moved)| *moved).count(), usize::from(foreign));
        assert!(before.is_none_or(|before| bytes(&home, "xr-typescript.db") == before));
        assert_eq!(store.verify(None), Ok(Verdict::Intact { entries: 13, erased: 0 }));
        for name in ["xr.db", "xr.db-wal", "log.key"] {
            assert_eq!(home.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        }
    }
}
