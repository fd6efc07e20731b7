//! A project with a scripted model, and what came of running xr in it.

use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use xr_testkit::{Project, Request, Response, Server, Turn};

pub const XR: &str = env!("CARGO_BIN_EXE_xr");

pub struct World {
    pub project: Project,
    pub model: Server,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Deref for World {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl World {
    pub fn new(turns: Vec<Turn>) -> Self {
        Self::around(Server::scripted(turns).unwrap())
    }

    pub fn answering(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::around(Server::start(answer).unwrap())
    }

    fn around(model: Server) -> Self {
        let project = Project::new().unwrap();
        project.configure(&Project::settings_for(&model)).unwrap();
        Self { project, model }
    }

    /// Sets one dotted setting.
    pub fn set(&self, key: &str, value: Value) -> &Self {
        let mut settings: Value = serde_json::from_str(&self.read(self.home.join(".xr/config.json"))).unwrap();
        *key.split('.').fold(&mut settings, |part, name| &mut part[name]) = value;
        self.configure(&settings).unwrap();
        self
    }

    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        self.write(path, content).unwrap();
        self
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.work.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.work.join(path).symlink_metadata().is_ok()
    }

    pub fn prepare(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(XR);
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn xr(&self, arguments: &[&str]) -> Ran {
        self.prepare(arguments).output().unwrap().into()
    }

    pub fn piping(&self, input: &[u8], arguments: &[&str]) -> Ran {
        let mut child = self.prepare(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let _ = std::io::Write::write_all(&mut child.stdin.take().unwrap(), input);
        Ran::of(child)
    }

    /// Runs a task with `--json`, and returns its result line, with the exit code added as `exit`.
    pub fn task(&self, flags: &[&str]) -> Value {
        let ran = self.xr(&[&["run", "do the task", "--json"], flags].concat());
        let mut result = ran.json();
        result["exit"] = json!(ran.code);
        result
    }

    /// Runs a task that must end as done, and returns the tool results that the model saw.
    pub fn results(&self, flags: &[&str]) -> Vec<String> {
        let result = self.task(flags);
        assert_eq!(result["status"], "done", "{result}");
        self.last_request().tool_results()
    }

    pub fn last_request(&self) -> Request {
        self.model.requests().pop().unwrap()
    }

    /// Runs a script as the user, outside xr.
    pub fn shell(&self, script: &str) -> String {
        Ran::from(self.command("bash").args(["-ec", script]).output().unwrap()).expect(0).stdout
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Checks that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        holds(&format!("{}{}", self.stdout, self.stderr), text);
        self
    }

    /// The last line of stdout.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.stdout.lines().last().unwrap_or_else(|| panic!("no output: {}", self.stderr)))
            .unwrap()
    }
}

#[track_caller]
pub fn holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Whether a process has `word` in its command line.
pub fn is_running(word: &str) -> bool {
    let command_lines =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    command_lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(word))
}

/// A pause that no test outlasts.
pub const FOREVER: Duration = Duration::from_secs(600);
