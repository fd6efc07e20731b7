//! The kinds of confinement, which of them this system allows, and what each leaves open.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Namespaces,
    Landlock,
    Seatbelt,
    Docker,
    None,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
            Self::Docker => "docker",
            Self::None => "none",
        })
    }
}

impl Tier {
    /// What this tier does not stop, or stops at a cost to ordinary work.
    pub fn gaps(self) -> &'static [&'static str] {
        match self {
            Self::Namespaces => &[
                "if HOME is writable, a credential file that appears or is replaced there during the run is not hidden",
            ],
            Self::Landlock => &[
                "other processes' names and command lines, and the host's connection table, are visible in /proc",
                "the existence, size, times and extended attributes of outside files are visible",
                "a command can lock a file that it can read, and take a free port or abstract socket name",
                "hooks and agent settings are put back after a command, instead of being read-only during it",
                "a signal can interrupt a supervised call, such as chmod, that would otherwise never fail with EINTR",
                "/tmp is closed: programs must honour TMPDIR",
                "datagram sockets (UDP on loopback too) and System V IPC are unavailable",
                "if the workspace holds xr's state or credentials, no entry can be added to the folders above them",
            ],
            Self::Seatbelt => &[
                "never run on a real Mac: only the generated profile is tested",
                "services on the host's loopback are reachable",
                "a daemon that leaves its process group outlives the run, though it stays confined",
                "the check for planted files rescans the workspace after each command",
            ],
            Self::Docker => &[
                "never run against a real engine: only the generated arguments are tested",
                "there is no network, so hosts and forwards cannot be granted",
                "each command has its own container, so background jobs end with it",
            ],
            Self::None => &["nothing is confined"],
        }
    }

    /// Why this system cannot enforce the tier, if it cannot.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn obstacle(self, abi_cap: Option<u32>) -> Option<String> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Namespaces | Self::Landlock => crate::linux::obstacle(self, abi_cap),
            #[cfg(not(target_os = "linux"))]
            Self::Namespaces | Self::Landlock => Some("it needs Linux".into()),
            Self::Seatbelt => {
                let present = cfg!(target_os = "macos") && Path::new(crate::seatbelt::SANDBOX_EXEC).exists();
                (!present).then(|| "it needs macOS and its sandbox-exec".into())
            }
            Self::Docker => None,
            Self::None => None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    /// The best tier. Docker is never chosen unasked.
    pub tier: Tier,
    pub landlock_abi: Option<u32>,
    /// Each better tier, with the reason that it is unavailable.
    pub unavailable: Vec<(Tier, String)>,
    pub gaps: &'static [&'static str],
}

/// Finds the best tier by trying the system calls that each depends on.
pub fn probe() -> Probe {
    let candidates: &[Tier] =
        if cfg!(target_os = "linux") { &[Tier::Namespaces, Tier::Landlock] } else { &[Tier::Seatbelt] };
    let unavailable: Vec<_> = candidates.iter().map_while(|&tier| Some((tier, tier.obstacle(None)?))).collect();
    let tier = candidates.get(unavailable.len()).copied().unwrap_or(Tier::None);
    #[cfg(target_os = "linux")]
    let landlock_abi = crate::linux::kernel_abi();
    #[cfg(not(target_os = "linux"))]
    let landlock_abi = None;
    Probe { tier, landlock_abi, unavailable, gaps: tier.gaps() }
}

/// The text for `/etc/apparmor.d/xr` that lets `executable` create user namespaces on Ubuntu 24.04 and later.
pub fn apparmor_profile(executable: &Path) -> String {
    let mut pattern = String::new();
    for character in executable.to_string_lossy().chars() {
        if "\\\"*?[]{}^@".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    format!(
        "abi <abi/4.0>,\ninclude <tunables/global>\n\n\
         profile xr \"{pattern}\" flags=(unconfined) {{\n  userns,\n\n  include if exists <local/xr>\n}}\n"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_apparmor_profile_names_one_file_and_not_a_pattern() {
        let profile = super::apparmor_profile("/opt/my tools/*/xr".as_ref());
        assert!(profile.contains(r#"profile xr "/opt/my tools/\*/xr" flags=(unconfined) {"#), "{profile}");
    }
}
