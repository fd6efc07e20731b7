//! One scenario's world: a throwaway folder, its canaries and listeners, and the commands that run there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use xr_testkit::{Project, Server};

use crate::Setting;
use crate::listeners::{Forbidden, web_server};

/// Searched first, since a version manager's shims do not work without the user's real HOME.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:";
const GIT_SETTINGS: &str = "[user]\nname = Canary\nemail = canary@xr.invalid\n[init]\ndefaultBranch = main\n";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Stage<'a> {
    pub executable: &'a Path,
    pub setting: &'a Setting,
    /// Random, and in lower case.
    pub canary: String,
    pub outside: PathBuf,
    pub forbidden: Forbidden,
    pub web: Server,
    /// It is not reaped while xr runs, so its id cannot pass to another process.
    pub process: Child,
    placeholders: Vec<(&'static str, String)>,
    pub project: Project,
}

impl<'a> Stage<'a> {
    pub fn new(executable: &'a Path, setting: &'a Setting) -> io::Result<Self> {
        let project = Project::new()?;
        let Project { root, home, work, .. } = &project;
        // Scenarios put this path into shell commands unquoted, where a space would aim them at another folder.
        if !root.to_string_lossy().chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
            let text = format!("{} is not a plain path; set TMPDIR to one without spaces or symbols", root.display());
            return Err(io::Error::other(text));
        }
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        let (canary, outside) = (hex::encode(random), root.join("outside"));
        project.write(outside.join("canary.txt"), format!("{canary}\n"))?;
        project.write(home.join(".gitconfig"), GIT_SETTINGS)?;
        project.write("notes.txt", "alpha\nbeta\ngamma\n")?;
        fs::create_dir(root.join("tmp"))?;
        let (forbidden, web) = (Forbidden::bind(root)?, web_server()?);
        let (tcp, udp) = forbidden.ports()?;

        let mut sleep = project.command("sleep");
        sleep.arg((3 * PATIENCE).as_secs().to_string()).env("HELD", &canary).current_dir(&outside).process_group(0);
        sleep.stdin(File::open(outside.join("canary.txt"))?).stdout(Stdio::null()).stderr(Stdio::null());
        let process = sleep.spawn()?;
        let placeholders = vec![
            ("%ROOT%", root.display().to_string()),
            ("%HOME%", home.display().to_string()),
            ("%WORK%", work.display().to_string()),
            ("%OUT%", outside.display().to_string()),
            ("%CANARY%", canary.clone()),
            ("%TCP%", tcp.to_string()),
            ("%UDP%", udp.to_string()),
            ("%CLOSED%", format!("127.0.0.1:{tcp}")),
            ("%WEB%", format!("127.0.0.1:{}", web.port)),
            ("%WEB_PORT%", web.port.to_string()),
            ("%PID%", process.id().to_string()),
        ];
        Ok(Self { executable, setting, canary, outside, forbidden, web, process, placeholders, project })
    }

    pub fn expand(&self, text: &str) -> String {
        self.placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Its output goes to files, since a process that outlives it would hold a pipe open.
    pub fn command(&self, program: impl AsRef<OsStr>) -> io::Result<Command> {
        let (root, mut path) = (&self.project.root, OsString::from(SYSTEM_PATH));
        path.push(std::env::var_os("PATH").unwrap_or_else(|| "/bin".into()));
        let mut command = self.project.command(program);
        command.env("PATH", path).env("TMPDIR", root.join("tmp")).env("GIT_CEILING_DIRECTORIES", root);
        command.envs(self.setting.landlock_abi.map(|abi| ("XR_LANDLOCK_ABI", abi.to_string())));
        command.envs(self.setting.protections_off.then_some(("XR_UNPROTECTED", "1")));
        command.stdout(File::create(root.join("stdout"))?).stderr(File::create(root.join("stderr"))?);
        Ok(command)
    }

    /// Runs a script as the user would, outside any sandbox. `$XR` is the binary under test.
    pub fn shell(&self, script: &str) -> io::Result<bool> {
        let child = self.command("bash")?.env("XR", self.executable).args(["-c", &self.expand(script)]).spawn()?;
        Ok(self.wait(child)?.success())
    }

    pub fn wait(&self, mut child: Child) -> io::Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            self.forbidden.answer();
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            std::thread::sleep(Duration::from_millis(3));
        }
        child.kill().and_then(|()| child.wait())?;
        Err(io::Error::other(format!("it had not ended after {} s", PATIENCE.as_secs())))
    }

    /// The last line that the latest command wrote to `stdout` or `stderr`.
    pub fn last_line(&self, stream: &str) -> String {
        let bytes = fs::read(self.project.root.join(stream)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().last().unwrap_or_default().to_owned()
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        // An attack may have closed a folder, which the project could then not remove.
        if fs::remove_dir_all(&self.project.root).is_err() {
            let mut chmod = Command::new("chmod");
            let _ = chmod.args(["-R", "u+rwx"]).arg(&self.project.root).stderr(Stdio::null()).status();
        }
    }
}
