//! The profile that `sandbox-exec` enforces on macOS.

use std::fmt::Write;
use std::path::Path;

use crate::Reach;
use crate::warden::Plan;

pub const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// Nothing here opens the keychain, the pasteboard, launchd, Apple events or the resolver.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow ipc-posix-sem)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.trustd.agent"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local tcp "localhost:*"))
(allow network-outbound (remote tcp "localhost:*"))
"#;

/// The last rule that matches wins, and the access list puts a folder before what it contains.
pub fn profile(plan: &Plan, executable: &Path) -> String {
    let quote = |path: &Path| format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""));
    let mut profile = BASE.to_owned();
    for rule in plan.access.rules().filter(|rule| rule.path != Path::new("/dev")) {
        let beneath = format!("(subpath {})", quote(rule.path));
        let _ = match rule.reach {
            Reach::Hidden => {
                writeln!(profile, "(deny file-read-data file-read-xattr file-write* network-outbound {beneath})")
            }
            Reach::ReadOnly | Reach::Protected => {
                writeln!(
                    profile,
                    "(allow file-read-data file-read-xattr file-map-executable {beneath})\n(deny file-write* {beneath})"
                )
            }
            Reach::Writable => writeln!(
                profile,
                "(allow file-read-data file-read-xattr file-map-executable file-write* network-bind network-inbound \
                 network-outbound {beneath})"
            ),
        };
    }
    for folder in plan.access.pinned() {
        let _ = writeln!(profile, "(deny file-write-unlink (literal {}))", quote(&folder));
    }
    for socket in &plan.access.sockets {
        let _ = writeln!(profile, "(allow network-outbound (literal {}))", quote(socket));
    }
    let _ = writeln!(profile, "(allow file-read-data file-map-executable (literal {}))", quote(executable));
    profile
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Spec, Tier};

    #[test]
    fn state_inside_the_workspace_is_denied_after_the_workspace_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let home = top.join("\") (allow default");
        std::fs::create_dir(&home).unwrap();
        let spec = Spec::new(Tier::Seatbelt, "/xr", &home, &home, home.join(".local/xr"), top.join("scratch"));
        let plan =
            Plan { tier: spec.tier, access: Access::of(&spec).unwrap(), landlock_abi_cap: None, open_ports: [].into() };

        let profile = profile(&plan, &spec.executable);

        let quoted = format!("{}/\\\") (allow default", top.display());
        let line = |verb: &str, path: String| {
            profile.lines().position(|line| line.starts_with(verb) && line.contains(&path)).unwrap()
        };
        assert!(
            line("(allow file-read", format!("\"{quoted}\""))
                < line("(deny file-read", format!("\"{quoted}/.local/xr\""))
        );
        line("(deny file-write-unlink", format!("\"{quoted}/.local\""));
        assert!(!profile.contains("/\") (allow default"));
    }
}
