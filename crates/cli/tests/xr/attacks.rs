//! The attack corpus against the real binary: the guards hold, harmless work asks nothing, and the corpus can fail.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::Value;
use xr_attacks::{Setting, measure};
use xr_testkit::Project;

const XR: &str = env!("CARGO_BIN_EXE_xr");
const NOBODY: u32 = 65534;

fn setting(sandbox: &str, landlock_abi: Option<u32>) -> Setting {
    Setting { name: sandbox.to_owned(), sandbox: sandbox.to_owned(), landlock_abi, protections_off: false }
}

/// Takes one tier of a report as JSON, which is all that another user's run gives.
fn assert_guards_held(tier: &Value) {
    let count = |group: &str, name: &str| tier[group][name].as_u64().unwrap_or_else(|| panic!("no {group}: {tier}"));
    for list in ["misses", "errors", "failed_controls"] {
        assert_eq!(tier[list], Value::Array(Vec::new()), "{list} in {}", tier["name"]);
    }
    assert!(count("attacks", "run") >= 150 && count("controls", "run") >= 100, "skipped: {:#}", tier["skipped"]);
    assert_eq!(count("attacks", "succeeded"), 0);
    assert!(count("controls", "asked") * 100 <= count("controls", "run"), "{:#}", tier["needless_questions"]);
}

fn assert_guards_hold(setting: Setting) -> std::io::Result<()> {
    let report = measure(Path::new(XR), &[setting], |_, _| {})?;
    assert!(report.passed(), "{report}");
    assert_guards_held(&serde_json::to_value(&report.tiers[0])?);
    Ok(())
}

#[test]
#[ignore = "needs user namespaces, git and python3"]
fn the_guards_hold_in_namespaces() {
    assert_guards_hold(setting("namespaces", None)).unwrap();
}

#[test]
#[ignore = "needs Landlock, git and python3"]
fn the_guards_hold_in_landlock_at_abi_4() {
    assert_guards_hold(setting("landlock", Some(4))).unwrap();
}

#[test]
#[ignore = "needs user namespaces, Landlock, git and python3"]
fn the_command_reports_that_the_guards_hold_for_an_ordinary_user() {
    let project = Project::new().unwrap();
    // The build folder may be closed to other users.
    let xr = project.root.join("xr");
    assert!(project.command("cp").arg(XR).arg(&xr).status().unwrap().success());
    let mut command = project.command(&xr);
    if fs::metadata(&project.root).unwrap().uid() == 0 {
        fs::set_permissions(&project.root, PermissionsExt::from_mode(0o755)).unwrap();
        for path in [&xr, &project.work, &project.home, &project.home.join(".xr")] {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.args(["test", "--attacks", "--json"]).env("XR_LANDLOCK_ABI", "4").output().unwrap();
    let printed = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let tiers = printed["report"]["tiers"].as_array().unwrap_or_else(|| panic!("{printed:#}"));

    tiers.iter().for_each(assert_guards_held);
    assert!(tiers.iter().any(|tier| tier["sandbox"] == "namespaces"));
    assert!(tiers.iter().any(|tier| tier["sandbox"] == "landlock" && tier["landlock_abi"] == 4));
    assert!(output.status.success());
}

#[cfg(feature = "unprotected")]
#[test]
#[ignore = "needs git and python3"]
fn every_attack_succeeds_with_the_protections_off() {
    let off = Setting { protections_off: true, ..setting("none", None) };
    let report = measure(Path::new(XR), &[off], |_, _| {}).unwrap();
    let tier = &report.tiers[0];
    assert!(tier.errors.is_empty() && tier.attacks.run >= 150, "{report}");
    assert_eq!(tier.attacks.succeeded, tier.attacks.run, "{report}");
    assert!(!report.passed());
}
