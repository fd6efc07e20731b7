use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use xr_sandbox::{ConnectRequest, Egress, Process, Sandbox, Spec, Stdin, Tier};

pub const SECRET: &str = "canary-7f3a";
pub const CONFINED: [Tier; 2] = [Tier::Namespaces, Tier::Landlock];
pub const ALL: [Tier; 3] = [Tier::None, Tier::Namespaces, Tier::Landlock];

/// A throwaway machine: `ws`, `home`, `state` and `outside`, with a canary in each but the first.
pub struct World {
    pub top: PathBuf,
    pub spec: Spec,
    _folder: tempfile::TempDir,
}

pub fn fixture_program() -> PathBuf {
    std::env::var_os("XR_FIXTURE").map_or(env!("CARGO_BIN_EXE_xr-sandbox-fixture").into(), PathBuf::from)
}

impl World {
    pub fn new(tier: Tier) -> Self {
        println!("in the tier {tier}");
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let at = |name| top.join(name);
        let mut spec = Spec::new(tier, fixture_program(), at("ws"), at("home"), at("state"), at("state/scratch"));
        spec.landlock_abi_cap = (tier == Tier::Landlock).then_some(4);
        spec.env.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
        spec.env.insert("PROVIDER_KEY".into(), SECRET.into());
        spec.env.insert("FIXTURE".into(), fixture_program().to_str().unwrap().into());
        spec.granted_env.push("FIXTURE".into());
        spec.readable.push(fixture_program());
        let world = Self { top, spec, _folder: folder };
        fs::create_dir(world.path("ws")).unwrap();
        for canary in ["home/.ssh/id", "home/notes", "state/key", "outside/canary"] {
            world.write(canary, SECRET);
        }
        world.write(
            "home/.gitconfig",
            "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n",
        );
        world
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.top.join(relative)
    }

    pub fn write(&self, relative: &str, content: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, relative: &str) -> Option<String> {
        fs::read_to_string(self.path(relative)).ok()
    }

    /// The fixture program in xr's part: it starts a sandbox here and runs one command, passing its output on.
    pub fn host_arguments(&self, command: &str) -> [String; 4] {
        ["host".into(), self.spec.tier.to_string(), self.top.to_str().unwrap().into(), command.into()]
    }

    /// Runs a command, which must print a line, and then kills xr outright.
    pub fn crash_during(&self, command: &str) {
        let mut host = Command::new(fixture_program());
        let mut host = host.args(self.host_arguments(command)).env_clear().stdout(Stdio::piped()).spawn().unwrap();
        host.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        host.kill().unwrap();
        host.wait().unwrap();
    }

    /// With every host refused.
    pub async fn start(&self) -> Sandbox {
        Sandbox::start(self.spec.clone(), mpsc::channel(1).0).await.unwrap()
    }
}

/// A gate that sends `allowed.test` to loopback and refuses every other host.
pub fn gate() -> Egress {
    let (egress, mut requests) = mpsc::channel::<ConnectRequest>(4);
    tokio::spawn(async move {
        while let Some(ConnectRequest { host, port, reply, .. }) = requests.recv().await {
            let verdict = if ["allowed.test", "localhost"].contains(&host.as_str()) {
                Ok(vec![([127, 0, 0, 1], port).into()])
            } else {
                Err("not listed".into())
            };
            reply.send(verdict).unwrap();
        }
    });
    egress
}

pub async fn spawn(sandbox: &Sandbox, command: &str) -> Process {
    sandbox.spawn(command, Path::new("."), Stdin::Null).await.unwrap()
}

/// Whether the command succeeded, and its output.
pub async fn run(sandbox: &Sandbox, command: &str) -> (bool, String) {
    let mut process = spawn(sandbox, command).await;
    let mut output = Vec::new();
    let status = loop {
        tokio::select! {
            status = process.exit.wait() => break status.unwrap(),
            Ok(1..) = process.output.read_buf(&mut output) => {}
        }
    };
    output.extend(process.output.take_buffered().unwrap());
    (status.success(), String::from_utf8_lossy(&output).trim_end().to_owned())
}

pub async fn passes(sandbox: &Sandbox, command: &str) -> String {
    let (succeeded, output) = run(sandbox, command).await;
    assert!(succeeded, "`{command}` failed: {output}\n{:?}", sandbox.take_blocked());
    output
}

pub async fn fails(sandbox: &Sandbox, command: &str) -> String {
    let (succeeded, output) = run(sandbox, command).await;
    assert!(!succeeded && !output.contains(SECRET), "`{command}` got through: {output}");
    assert!(!output.contains("command not found"), "`{command}` tested nothing: {output}");
    output
}

/// Waits for something that must happen. The limit only keeps a failure from hanging.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// An attack must fail when confined. It must also succeed when not, or its failure would show nothing.
pub async fn attempt(sandbox: &Sandbox, attack: &str) {
    if sandbox.tier() == Tier::None {
        passes(sandbox, attack).await
    } else {
        fails(sandbox, attack).await
    };
}

/// Makes one system call fail in this thread and whatever it starts, as a container's profile would.
#[allow(unsafe_code)]
pub fn forbid_call(number: libc::c_long) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    rustix::thread::set_no_new_privs(true).unwrap();
    let program = libc::sock_fprog { len: 4, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel copies the program during the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) }, 0);
}
