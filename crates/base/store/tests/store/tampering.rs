//! What verification finds when the file is changed behind the store's back.

use xr_protocol::{Entry, RunId, RunResult};
use xr_store::{Checkpoint, Durability, Verdict};

use crate::fixture::{Home, begin, say};

const ENTRIES: u64 = 11;

/// The key's entry, then one run.
fn history(words: &str) -> (Home, RunId) {
    let home = Home::new();
    let run = extend(&home, words);
    (home, run)
}

fn extend(home: &Home, words: &str) -> RunId {
    let store = home.open();
    let run = begin(&store, "/work", "a task");
    (0..ENTRIES - 3).for_each(|number| say(&store, &run, &format!("{words} {number}")));
    store.end_run(&run, &mut RunResult::default()).unwrap();
    run.id.clone()
}

fn changed(home: &Home, change: &str) -> Home {
    let copy = home.copy_to(Home::new());
    copy.sql().execute_batch(change).unwrap();
    copy
}

fn can_append(home: &Home) -> bool {
    home.open().append(None, &Entry::Action { description: "later".into() }, Durability::Process).is_ok()
}

#[track_caller]
fn assert_names(home: &Home, checkpoint: Option<&Checkpoint>, first: u64, words: &str) {
    let verdict = home.open().verify(checkpoint).unwrap();
    let is_named = matches!(&verdict, Verdict::Broken { entry, reason } if *entry == first && reason.contains(words));
    assert!(is_named, "expected {words:?} at {first}, and got {verdict:?}");
}

#[test]
fn each_change_to_each_entry_is_named_also_after_honest_appends() {
    let (home, run) = history("words");
    assert_eq!(changed(&home, "").open().verify(None), Ok(Verdict::Intact { entries: ENTRIES, erased: 0 }));
    for seq in 1..=ENTRIES {
        let set = |columns: &str| format!("UPDATE log SET {columns} WHERE seq = {seq}");
        let swap = "UPDATE log SET seq = 0 WHERE seq = N; UPDATE log SET seq = N WHERE seq = N + 1;
                    UPDATE log SET seq = N + 1 WHERE seq = 0";
        for (change, words) in [
            (set("at = at + 1"), "edited"),
            (set("kind = 'prompt'"), "edited"),
            (set("run = 'another'"), "edited"),
            (set("run = iif(run IS NULL, '', NULL)"), "edited"),
            (set("digest = zeroblob(32)"), "edited"),
            (set("digest = x'00'"), "edited"),
            (set("nodes = zeroblob(length(nodes))"), "edited"),
            (set("content = content || ' '"), "altered"),
            (set("salt = zeroblob(16)"), "altered"),
            (set("content = NULL"), "altered"),
            (set("salt = NULL, content = NULL"), "removed"),
            (format!("DELETE FROM log WHERE seq = {seq}"), ""),
            (format!("DELETE FROM log WHERE seq >= {seq}"), ""),
            (swap.replace('N', &seq.to_string()), ""),
        ] {
            let copy = changed(&home, &change);
            assert_names(&copy, None, seq, words);
            assert!(seq == 1 || copy.open().prove(&run).is_err(), "it was proved after: {change}");
            can_append(&copy);
            assert_names(&copy, None, seq, words);
        }
    }
}

#[test]
fn the_first_altered_content_is_named_among_megabytes() {
    let (home, _) = history(&"long ".repeat(100_000));
    for seq in 3..=ENTRIES {
        let change = format!("UPDATE log SET content = content || ' ' WHERE seq >= {seq}");
        assert_names(&changed(&home, &change), None, seq, "altered");
    }
}

#[test]
fn a_cut_leaves_a_gap_that_later_entries_do_not_close() {
    let home = changed(&history("words").0, "DELETE FROM log WHERE seq > 7");
    assert_names(&home, None, 8, "cut off");
    extend(&home, "later");
    assert_names(&home, None, 8, "missing");
}

#[test]
fn the_earlier_of_two_faults_is_named() {
    let (home, _) = history("words");
    let (remove, edit) =
        ("UPDATE log SET salt = NULL, content = NULL WHERE seq =", "UPDATE log SET at = 0 WHERE seq =");
    assert_names(&changed(&home, &format!("{remove} 4; {edit} 8")), None, 4, "removed");
    assert_names(&changed(&home, &format!("{edit} 4; {remove} 8")), None, 4, "edited");
}

#[test]
fn honestly_erased_entries_are_not_blamed_for_a_later_fault() {
    let (home, run) = history("words");
    extend(&home, "later");
    home.open().forget(&run).unwrap();
    let erasure = 2 * ENTRIES;
    assert_names(&changed(&home, "UPDATE log SET at = 0 WHERE seq = 15"), None, 15, "edited");
    assert_names(&changed(&home, "UPDATE log SET content = '' WHERE kind = 'erasure'"), None, erasure, "altered");
    assert_names(&changed(&home, "DELETE FROM log WHERE kind = 'erasure'"), None, erasure, "cut off");
}

/// Gives `home` the entries of `donor` from `first` on. Their hashes are all right, and the head stays as it was.
fn graft(home: &Home, donor: &Home, first: u64) -> Home {
    let donor = donor.path("xr.db");
    let copy = format!("REPLACE INTO log SELECT * FROM donor.log WHERE seq >= {first}");
    changed(home, &format!("ATTACH '{}' AS donor; {copy}", donor.display()))
}

#[test]
fn well_formed_entries_without_a_signature_are_found_and_never_signed() {
    let (home, _) = history("words");
    assert!((ENTRIES..16).all(|_| can_append(&home)));
    let forger = changed(&home, "");
    extend(&forger, "forged");
    let appended = graft(&home, &forger, 17);
    assert!(!can_append(&appended));
    assert_names(&appended, None, 17, "without a signature");

    // The head's first subtree vouches for 16 entries, so the fault is placed after them.
    extend(&home, "honest");
    assert_names(&graft(&home, &forger, 17), None, 17, "rewritten");
}

#[test]
fn a_head_that_was_changed_is_reported_and_never_extended() {
    let (home, _) = history("words");
    let root = hex::encode(crate::oracle::root_of(&home.open().checkpoint().unwrap().to_string()).0);
    for change in [
        "UPDATE head SET size = size - 1",
        "UPDATE head SET signature = zeroblob(64)",
        "UPDATE head SET frontier = zeroblob(96)",
        &format!("UPDATE head SET frontier = x'{root}'"),
        "DELETE FROM head",
    ] {
        let copy = changed(&home, change);
        assert!(!can_append(&copy) && copy.open().checkpoint().is_err(), "{change}");
        assert_names(&copy, None, ENTRIES, "head of the log");
    }
}

#[test]
fn a_checkpoint_finds_what_the_holder_of_the_key_rolled_back_or_rewrote() {
    let (home, _) = history("words");
    let earlier = changed(&home, "");
    extend(&home, "the truth");
    let checkpoint = home.open().checkpoint().unwrap();
    extend(&home, "more");
    assert!(matches!(home.open().verify(Some(&checkpoint)), Ok(Verdict::Intact { .. })));

    assert_names(&earlier, Some(&checkpoint), ENTRIES + 1, "rolled back");
    extend(&earlier, "a story");
    assert!(matches!(earlier.open().verify(None), Ok(Verdict::Intact { .. })));
    assert_names(&earlier, Some(&checkpoint), 1, "differ");
    assert_names(&history("words").0, Some(&checkpoint), 1, "another log");
    let altered = checkpoint.to_string().replace("\n21\n", "\n20\n").parse().unwrap();
    assert_names(&home, Some(&altered), 1, "altered");
}
