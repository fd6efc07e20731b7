//! `config`, `vault`, `reset` and `doctor`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::fixture::{World, holds};

const CONFIG: &str = "../home/.xr/config.json";

#[test]
fn the_config_is_made_on_first_use_and_an_edit_keeps_comments() {
    let world = World::new(vec![]);
    world.shell("rm -r ../home/.xr");
    assert_eq!(world.xr(&["config", "get", "budget.monthlyUsd"]).stdout, "10.0\n");
    assert_eq!(world.home.join(".xr").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    holds(&world.read(CONFIG), "\"version\": 21");

    world.file(CONFIG, "\u{feff}{\r\n  // mine\r\n  \"budget\": {\"dailyUsd\": 2,},\r\n}\r\n");
    for [key, value] in [
        ["budget.dailyUsd", "unlimited"],
        ["security.egressAllowlist", "a.example, *.b.example"],
        ["ollama_url", "http://h:1"],
    ] {
        world.xr(&["config", "set", key, value]).expect(0);
    }
    let settings = world.xr(&["config", "list", "--json"]).json();
    assert_eq!(settings["budget"]["dailyUsd"], "unlimited");
    assert_eq!(settings["security"]["egressAllowlist"], json!(["a.example", "*.b.example"]));
    assert_eq!(settings["providers"]["ollama"]["baseUrl"], "http://h:1");
    let saved = world.read(CONFIG);
    holds(&saved, "// mine\r\n");
    world.xr(&["config", "set", "budget.dailyUsd", "-3"]).expect(2).says("must be a number of dollars");
    world.xr(&["config", "set", "budget.daylyUsd", "3"]).expect(2).says("Did you mean \"dailyUsd\"");
    assert_eq!(world.read(CONFIG), saved);
}

#[test]
fn a_mistyped_limit_stops_a_run_before_any_request() {
    let world = World::new(vec![]);
    world.set("defaults.efort", json!("low")).xr(&["a task"]).expect(0).says("did you mean \"effort\"");
    world.set("budget.perTaskUSD", json!(0.1)).xr(&["a task"]).expect(2).says("config.json, line ");
    assert_eq!(world.model.requests().len(), 1);
    world.xr(&["doctor"]).expect(1).says("✗ settings");
}

#[test]
fn the_vault_is_private_encrypted_and_tamper_evident() {
    let world = World::new(vec![]);
    world.piping(b"hunter2-0123456789\n", &["vault", "set", "DB"]).expect(0);
    world.xr(&["config", "set", "openai_key", "sk-abcdef0123456789"]).expect(0);
    assert_eq!(world.xr(&["vault", "get", "DB"]).stdout, "hunter2-0123456789\n");
    assert_eq!(world.xr(&["vault", "list", "--json"]).json(), json!(["DB", "openai_key"]));
    assert_eq!(world.shell("cd ../home/.xr; grep -rl -e hunter2 -e sk-abc . || :; stat -c %a vault.*"), "600\n600\n");
    world.xr(&["vault", "remove", "DB"]).expect(0);
    world.xr(&["vault", "get", "DB"]).expect(2);

    let damaged = world.read("../home/.xr/vault.enc").replace("\"ciphertext\":\"", "\"ciphertext\":\"00");
    world.file("../home/.xr/vault.enc", &damaged).xr(&["vault", "set", "X", "y"]).expect(1).says("damaged");
    assert_eq!(world.read("../home/.xr/vault.enc"), damaged);
}

#[test]
#[ignore = "needs gnome-keyring, dbus and secret-tool"]
fn the_vaults_key_goes_to_a_real_keychain() {
    let world = World::new(vec![]);
    let inside = format!(
        "echo -n password | gnome-keyring-daemon --foreground --unlock --components=secrets & daemon=$!; trap \"kill $daemon\" EXIT
         until dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames | grep -q secrets; do sleep 0.1; done
         {xr} vault set DB value-0123456789 2>&1; {xr} vault get DB",
        xr = crate::fixture::XR
    );
    let said = world.file("../inside.sh", inside).shell("dbus-run-session -- bash ../inside.sh");
    holds(&said, "its key is in the OS keychain");
    assert!(said.ends_with("value-0123456789\n") && !world.has("../home/.xr/vault.key"));
    world.xr(&["vault", "get", "DB"]).expect(1).says("Unlock the keychain");
}

#[test]
fn reset_lists_what_it_deletes_asks_and_spares_other_files() {
    let world = World::new(vec![]);
    world.file("../home/.xr/notes.txt", "mine").xr(&["a task"]).expect(0);
    world.xr(&["reset"]).expect(2).says("the log, the ledger and every conversation (xr.db").says("--yes");
    assert!(world.has(CONFIG));
    world.xr(&["reset", "--yes"]).expect(0);
    assert_eq!(world.shell("ls ../home/.xr"), "notes.txt\n");
}

#[test]
fn the_typescript_database_is_kept_and_the_run_goes_on() {
    let world = World::new(vec![]);
    let path = world.home.join(".xr/xr.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE memories (content TEXT)").unwrap();
    let bytes = std::fs::read(&path).unwrap();
    world.xr(&["a task"]).expect(0).says("xr-typescript.db");
    assert_eq!(std::fs::read(world.home.join(".xr/xr-typescript.db")).unwrap(), bytes);
}

#[test]
fn doctor_exercises_the_sandbox() {
    World::new(vec![]).xr(&["doctor"]).expect(0).says("a test command was confined").says("m1 at acme");
}
