//! The folder that holds xr's state, and the environment that xr was started in.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use xr_protocol::{Context, Problem, Result};

#[derive(Clone, Debug)]
pub struct Home {
    /// `$XR_HOME`, or `~/.xr`, without links.
    pub path: PathBuf,
    /// The user's own home folder, without links.
    pub user: PathBuf,
    pub environment: BTreeMap<String, String>,
}

impl Home {
    pub fn from_process() -> Result<Self> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Self::new(std::env::vars_os().filter_map(text).collect())
    }

    /// Creates the folder, private to the user, if it is missing.
    pub fn new(environment: BTreeMap<String, String>) -> Result<Self> {
        let folder = |name: &str| environment.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user = folder("HOME").or_else(std::env::home_dir);
        let user = user.ok_or_else(|| Problem::usage("there is no home folder").hint("Set HOME."))?;
        let path = folder("XR_HOME").unwrap_or_else(|| user.join(".xr"));
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| path.canonicalize());
        let path = created.cannot(format_args!("create {}", path.display())).map_err(|problem| match problem.hint {
            Some(_) => problem,
            None => problem.hint("Set XR_HOME to a folder that you can write to."),
        })?;
        Ok(Self { path, user: user.canonicalize().unwrap_or(user), environment })
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Keeps other xr processes from changing a file between our read and our write.
    pub(crate) fn lock(&self) -> Result<File> {
        let lock = File::open(&self.path).and_then(|folder| folder.lock().map(|()| folder));
        lock.cannot(format_args!("lock {}", self.path.display()))
    }

    /// The text of a file in the folder, or `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path.join(name);
        match read_text(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).cannot(format_args!("read {}", path.display())),
        }
    }

    /// Replaces a file in the folder atomically, with mode 0600. A link, as dotfile tools make, is written through.
    pub fn replace(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let path = path.canonicalize().unwrap_or(path);
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(&self.path);
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(folder)?.sync_all()
        };
        write().cannot(format_args!("write {}", path.display()))
    }
}

/// Reads a file that a person saved: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&fs::read(path)?).0.into_owned())
}
