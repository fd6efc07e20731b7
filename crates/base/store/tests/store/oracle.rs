//! Cloudflare's `signed_note` and `tlog_tiles` check our checkpoints and proofs. Leaves follow docs/proof.md.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use signed_note::{Note, StandardVerifier, VerifierList};
use tlog_tiles::{Checkpoint, Hash, check_record, record_hash};
use xr_protocol::{Entry, RunId};
use xr_store::Durability;

use crate::fixture::{Home, begin};

fn is_signed(note: &str, key: &str) -> bool {
    let known = VerifierList::new(vec![Box::new(StandardVerifier::new(key).unwrap())]);
    Note::from_bytes(note.as_bytes()).unwrap().verify(&known).is_ok_and(|(verified, _)| verified.len() == 1)
}

fn parse(note: &str) -> Checkpoint {
    Checkpoint::from_bytes(Note::from_bytes(note.as_bytes()).unwrap().text()).unwrap()
}

pub fn root_of(note: &str) -> Hash {
    *parse(note).hash()
}

fn is_included(entry: &Value, run: &RunId, checkpoint: &Checkpoint) -> bool {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let unhex = |value: &Value| hex::decode(text(value)).unwrap();
    let (seq, kind, opening) = (entry["seq"].as_u64().unwrap(), text(&entry["kind"]), &entry["opening"]);
    let digest = match opening {
        Value::Null => unhex(&entry["digest"]),
        _ => Sha256::digest([unhex(&opening["salt"]), text(&opening["content"]).into_bytes()].concat()).to_vec(),
    };
    let leaf = [
        &seq.to_be_bytes()[..],
        &entry["at"].as_i64().unwrap().to_be_bytes(),
        &unhex(&entry["previous"]),
        &digest,
        &(kind.len() as u32).to_be_bytes(),
        kind.as_bytes(),
        run.as_str().as_bytes(),
    ];
    let path = entry["proof"].as_array().unwrap().iter().map(|hash| Hash::parse_hash(&text(hash)).unwrap()).collect();
    check_record(&path, checkpoint.size(), *checkpoint.hash(), seq - 1, record_hash(&leaf.concat())).is_ok()
}

#[test]
fn every_checkpoint_and_proof_of_a_growing_log_is_accepted() {
    let home = Home::new();
    let store = home.open();
    let (run, key) = (begin(&store, "/work", "a task, naïvely \"quoted\""), store.verifier().to_string());
    for size in 2..=35 {
        let (note, entries) = store.prove(&run.id).map(|(head, entries)| (head.to_string(), entries)).unwrap();
        let checkpoint = parse(&note);
        assert!(is_signed(&note, &key) && key.starts_with(&format!("{}+", checkpoint.origin())));
        assert_eq!((checkpoint.size(), entries.len() as u64), (size, size - 1));
        assert!(entries.iter().all(|entry| is_included(&json!(entry), &run.id, &checkpoint)));
        store.append(Some(&run.id), &Entry::SetAside { paths: vec![size.to_string()] }, Durability::Process).unwrap();
    }
    store.forget(&run.id).unwrap();
    let (head, erased) = store.prove(&run.id).unwrap();
    let checkpoint = parse(&head.to_string());
    assert!(erased.iter().all(|entry| entry.content().is_none() && is_included(&json!(entry), &run.id, &checkpoint)));
}

#[test]
fn altered_checkpoints_and_entries_are_rejected() {
    let [home, other] = [Home::new(), Home::new()];
    let store = home.open();
    let (run, key) = (begin(&store, "/work", "a task"), store.verifier().to_string());
    let (note, entry) = store.prove(&run.id).map(|(head, entries)| (head.to_string(), json!(entries[0]))).unwrap();
    assert!(is_signed(&note, &key) && is_included(&entry, &run.id, &parse(&note)));

    assert!(!is_signed(&note.replace("\n2\n", "\n3\n"), &key));
    assert!(!is_signed(&note, &other.open().verifier().to_string()));
    assert!(!is_included(&entry, &RunId("another".into()), &parse(&note)));
    for (pointer, value) in [
        ("/seq", json!(1)),
        ("/at", json!(0)),
        ("/kind", json!("end")),
        ("/previous", entry["digest"].clone()),
        ("/opening/content", json!("{}")),
        ("/proof/0", json!(root_of(&note).to_string())),
    ] {
        let mut altered = entry.clone();
        *altered.pointer_mut(pointer).unwrap() = value;
        assert!(!is_included(&altered, &run.id, &parse(&note)), "{pointer}");
    }
}
