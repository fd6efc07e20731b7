use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::Tier;

/// What a sandbox lets its commands reach. All paths are absolute.
#[derive(Clone)]
pub struct Spec {
    pub tier: Tier,
    /// A program that calls [`run_if_warden`](crate::run_if_warden) first thing in `main`.
    pub executable: PathBuf,
    pub workspace: PathBuf,
    /// The user's real home. Commands get a private one in `scratch`.
    pub home: PathBuf,
    /// xr's own state, which no grant can open.
    pub state: PathBuf,
    /// This workspace's private tmp, home, caches and quarantine. It lasts between runs and may lie inside `state`.
    /// Keep the path under 64 bytes: programs put sockets in `TMPDIR`, and a socket's path holds only 107.
    pub scratch: PathBuf,
    /// More folders to keep out of reach even inside the workspace, such as xr's settings folder.
    pub hidden: Vec<PathBuf>,
    /// Nothing but the private folders is writable.
    pub read_only: bool,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Paths inside writable folders that stay read-only, unless `writable` names them too.
    pub frozen: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    /// The user's environment. Confined commands see only its harmless variables and `granted_env`.
    pub env: BTreeMap<String, String>,
    pub granted_env: Vec<String>,
    /// TCP ports on the host's loopback that commands may connect to. Each connection is still put to the egress.
    pub forwards: Vec<u16>,
    /// Use no Landlock feature newer than this, as an older kernel would.
    pub landlock_abi_cap: Option<u32>,
    pub docker_image: Option<String>,
    /// First tier only: changes to the workspace go to `upper` in this folder, and other grants are read-only.
    pub overlay: Option<PathBuf>,
}

/// One more thing that commands may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Writable(PathBuf),
    Readable(PathBuf),
    /// The one entry that narrows.
    Frozen(PathBuf),
    Socket(PathBuf),
    Env(String),
    Forward(u16),
}

impl Spec {
    /// A spec with no grants and an empty environment.
    pub fn new(
        tier: Tier,
        executable: impl Into<PathBuf>,
        workspace: impl Into<PathBuf>,
        home: impl Into<PathBuf>,
        state: impl Into<PathBuf>,
        scratch: impl Into<PathBuf>,
    ) -> Self {
        Self {
            tier,
            executable: executable.into(),
            workspace: workspace.into(),
            home: home.into(),
            state: state.into(),
            scratch: scratch.into(),
            hidden: Vec::new(),
            read_only: false,
            writable: Vec::new(),
            readable: Vec::new(),
            frozen: Vec::new(),
            sockets: Vec::new(),
            env: BTreeMap::new(),
            granted_env: Vec::new(),
            forwards: Vec::new(),
            landlock_abi_cap: None,
            docker_image: None,
            overlay: None,
        }
    }

    pub fn grant(&mut self, grant: Grant) {
        fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
            if !list.contains(&item) {
                list.push(item);
            }
        }
        match grant {
            Grant::Writable(path) => add(&mut self.writable, path),
            Grant::Readable(path) => add(&mut self.readable, path),
            Grant::Frozen(path) => add(&mut self.frozen, path),
            Grant::Socket(path) => add(&mut self.sockets, path),
            Grant::Env(name) => add(&mut self.granted_env, name),
            Grant::Forward(port) => add(&mut self.forwards, port),
        }
    }
}
