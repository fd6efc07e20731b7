//! Runs real commands on the real kernel, against canaries in throwaway folders and listeners on loopback.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod files;
mod fixture;
mod home;
mod network;
mod planting;
mod processes;
mod proxy;
mod surroundings;
mod toolchains;
mod watcher;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

/// Root and other users take different paths through the kernel, so root runs every other test again as nobody.
#[test]
#[ignore = "needs git, curl, make, npm, python3, unshare, nsenter and ip, outside HOME"]
fn everything_holds_for_an_ordinary_user() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o755)).unwrap();
    let (tests, program) = (folder.path().join("tests"), folder.path().join("program"));
    // Copying in this process would let a concurrent fork hold the file open for writing, and so unrunnable.
    for (from, to) in [(std::env::current_exe().unwrap(), &tests), (fixture::fixture_program(), &program)] {
        assert!(std::process::Command::new("cp").arg(from).arg(to).status().unwrap().success());
    }
    let mut command = std::process::Command::new(tests);
    command.args(["--include-ignored", "--skip", "ordinary_user", "--skip", "cargo_builds"]);
    command.env_clear().env("XR_FIXTURE", program).env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let output = command.current_dir("/").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("nothing_outlives_the_sandbox ... ok"), "{report}");
}
