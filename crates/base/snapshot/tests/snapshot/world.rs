//! A throwaway workspace with its history, and an independent reading of what is in it.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;
use xr_snapshot::{Applied, Change, ChangeKind, Conflict, History, Limits, Reason, Tracker};

pub struct World {
    /// Holds the workspace, the history, and whatever a test keeps outside both.
    pub top: PathBuf,
    pub workspace: PathBuf,
    pub history: History,
    temporary: Option<TempDir>,
}

impl World {
    pub fn new(setup: &str) -> Self {
        Self::in_folder(&env::temp_dir(), setup)
    }

    pub fn in_folder(parent: &Path, setup: &str) -> Self {
        let temporary = TempDir::new_in(parent).unwrap();
        fs::create_dir(temporary.path().join("work")).unwrap();
        let mut world = Self::at(&temporary.path().canonicalize().unwrap());
        world.temporary = Some(temporary);
        world.sh(setup);
        world
    }

    pub fn at(top: &Path) -> Self {
        let history = History::open(top.join("history")).unwrap();
        Self { top: top.to_owned(), workspace: top.join("work"), history, temporary: None }
    }

    pub fn limited(mut self, quota: u64, file: u64) -> Self {
        self.history = self.history.clone().with_limits(Limits { quota, file });
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.workspace.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn try_sh(&self, script: &str) -> Output {
        let identity = "'user.name=Test' 'user.email=test@example.com'";
        let settings = format!("{identity} 'init.defaultBranch=main' 'maintenance.auto=false' 'core.fsync=none'");
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(&self.workspace).env_clear().env("PATH", env::var_os("PATH").unwrap());
        shell.env("HOME", &self.top).env("GIT_CEILING_DIRECTORIES", &self.top).env("GIT_CONFIG_NOSYSTEM", "1");
        shell.env("GIT_CONFIG_PARAMETERS", settings).output().unwrap()
    }

    /// Runs a script that has to succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.try_sh(&format!("set -e\n{script}"));
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn start(&self, run: &str) -> Tracker {
        Tracker::start(&self.history, std::slice::from_ref(&self.workspace), run).unwrap()
    }

    #[track_caller]
    pub fn step(&self, tracker: &mut Tracker, step: u32, script: &str) -> Vec<Change> {
        let turn = tracker.before(step, &[]).unwrap();
        self.sh(script);
        tracker.after(turn, false).unwrap()
    }

    /// A whole run, with one script for each step. Steps count from 1.
    #[track_caller]
    pub fn run(&self, run: &str, scripts: &[&str]) {
        let mut tracker = self.start(run);
        for (step, script) in (1..).zip(scripts) {
            self.step(&mut tracker, step, script);
        }
        tracker.finish().unwrap();
    }

    pub fn undo(&self, run: &str) -> Applied {
        self.history.plan_undo(run, None, None).unwrap().apply().unwrap()
    }

    pub fn redo(&self) -> Applied {
        let undo = self.history.last_undo(&self.workspace).unwrap().unwrap();
        self.history.plan_redo(&undo).unwrap().apply().unwrap()
    }

    /// Runs the scripts, and checks that undo, redo and undo again each give the exact tree.
    #[track_caller]
    pub fn assert_reversible(&self, scripts: &[&str]) {
        let original = self.tree();
        self.run("reversible", scripts);
        let changed = self.tree();
        assert_ne!(changed, original);
        assert_eq!(self.undo("reversible").conflicts, []);
        self.assert_tree(&original, "undo");
        assert_eq!(self.redo().conflicts, []);
        self.assert_tree(&changed, "redo");
        assert_eq!(self.undo("reversible").conflicts, []);
        self.assert_tree(&original, "the second undo");
    }

    /// Such as `["-gone", "~edited", "+new"]`.
    pub fn summary(&self, changes: &[Change]) -> Vec<String> {
        let sign = |change: &Change| match change.kind() {
            ChangeKind::Deleted => '-',
            ChangeKind::Modified => '~',
            ChangeKind::Created => '+',
        };
        changes.iter().map(|change| format!("{}{}", sign(change), self.name(&change.path))).collect()
    }

    pub fn changes(&self, run: &str) -> Vec<String> {
        self.summary(&self.history.changes(run, None, None).unwrap())
    }

    pub fn conflict(&self, name: &str, reason: Reason) -> Conflict {
        Conflict { path: self.path(name), reason }
    }

    pub fn tree(&self) -> Tree {
        tree(&self.workspace)
    }

    #[track_caller]
    pub fn assert_tree(&self, expected: &Tree, after: &str) {
        assert_same(&self.tree(), expected, after);
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace).unwrap_or(path).display().to_string()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if self.temporary.is_some() && fs::remove_dir_all(&self.top).is_err() {
            Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.top).status().unwrap();
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub type_and_mode: u32,
    /// Absent if it cannot be read.
    pub content: Option<Vec<u8>>,
    /// An earlier path with the same inode.
    pub link_of: Option<PathBuf>,
}

pub type Tree = BTreeMap<PathBuf, Node>;

pub fn tree(top: &Path) -> Tree {
    let (mut tree, mut first_names, mut paths) = (Tree::new(), HashMap::new(), vec![top.to_owned()]);
    while let Some(path) = paths.pop() {
        let (metadata, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(top).unwrap().to_owned());
        let (mut content, mut link_of) = (None, None);
        if metadata.is_file() {
            content = fs::read(&path).ok();
            link_of = Some(first_names.entry(metadata.ino()).or_insert(name.clone()).clone()).filter(|of| *of != name);
        } else if metadata.is_symlink() {
            content = Some(fs::read_link(&path).unwrap().into_os_string().into_vec());
        } else if metadata.is_dir() {
            let mut inner: Vec<_> = fs::read_dir(&path).into_iter().flatten().map(|e| e.unwrap().path()).collect();
            inner.sort();
            paths.extend(inner);
        }
        tree.insert(name, Node { type_and_mode: metadata.mode(), content, link_of });
    }
    tree
}

#[track_caller]
pub fn assert_same(found: &Tree, expected: &Tree, after: &str) {
    let different = found.keys().chain(expected.keys()).find(|path| found.get(*path) != expected.get(*path));
    if let Some(path) = different {
        panic!("after {after}, {path:?} is\n{:?}\nand not\n{:?}", brief(found, path), brief(expected, path));
    }
}

fn brief(tree: &Tree, path: &Path) -> Option<String> {
    tree.get(path).map(|node| {
        let start = node.content.as_ref().map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(80)]));
        format!("{:o} {start:?} linked to {:?}", node.type_and_mode, node.link_of)
    })
}

/// Lets the file system's coarse clock move on.
pub fn tick() {
    thread::sleep(Duration::from_millis(60));
}

/// A command that runs the calling test again, alone, in a new process.
pub fn this_test() -> Command {
    // The link works for a user who cannot search the build folder.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe().unwrap() };
    let mut command = Command::new(program);
    command.args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"]);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir("/");
    command
}

/// Permissions do not bind root, so root runs the test again as `nobody`.
pub fn as_ordinary_user(test: impl FnOnce()) {
    if !rustix::process::geteuid().is_root() {
        return test();
    }
    let output = this_test().uid(65534).gid(65534).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}
