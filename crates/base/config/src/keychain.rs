//! The operating system's keychain, through its own command: `security` on macOS, `secret-tool` elsewhere.
//! A secret travels on standard input, where no other process can list it.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::Home;

const SERVICE: &str = "xr";

/// `account` and `secret` are hex. Returns whether the keychain gives the secret back.
pub fn store(home: &Home, account: &str, secret: &str) -> bool {
    if cfg!(target_os = "macos") {
        run(home, "security", &["-i"], &format!("add-generic-password -U -s {SERVICE} -a {account} -w {secret}\n"));
    } else {
        run(home, "secret-tool", &["store", "--label=xr vault", "service", SERVICE, "account", account], secret);
    }
    load(home, account).as_deref() == Some(secret)
}

pub fn load(home: &Home, account: &str) -> Option<String> {
    if cfg!(target_os = "macos") {
        run(home, "security", &["find-generic-password", "-s", SERVICE, "-a", account, "-w"], "")
    } else {
        run(home, "secret-tool", &["lookup", "service", SERVICE, "account", account], "")
    }
}

fn run(home: &Home, program: &str, arguments: &[&str], input: &str) -> Option<String> {
    // Only the system's own copy: PATH may name a folder that a run can write to.
    let folders = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];
    let program = folders.iter().map(|folder| std::path::Path::new(folder).join(program)).find(|path| path.exists())?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&home.environment);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    // A command that has already failed closes its input, and its status says so.
    let _ = child.stdin.take()?.write_all(input.as_bytes());
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
