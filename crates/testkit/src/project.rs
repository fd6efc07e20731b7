//! A throwaway HOME and workspace, side by side in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Server;

pub struct Project {
    pub home: PathBuf,
    pub work: PathBuf,
    /// The folder that holds both. Whatever else is put there is outside the sandbox.
    pub root: PathBuf,
    _folder: TempDir,
}

impl Project {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("xr-").tempdir()?;
        let root = folder.path().canonicalize()?;
        let project = Self { home: root.join("home"), work: root.join("work"), root, _folder: folder };
        fs::create_dir_all(project.home.join(".xr"))?;
        fs::create_dir(&project.work).map(|()| project)
    }

    /// Settings whose default is the model `m1` of the provider `acme`, at $3, $0.30 cached and $15 a million.
    pub fn settings_for(model: &Server) -> Value {
        let price = json!({"inputPerMTok": 3, "cacheReadPerMTok": 0.3, "outputPerMTok": 15});
        let acme = json!({"baseUrl": format!("{}/v1", model.url()), "models": {"m1": price}});
        json!({"defaults": {"provider": "acme", "model": "m1"}, "providers": {"acme": acme}})
    }

    pub fn configure(&self, settings: &Value) -> io::Result<()> {
        fs::write(self.home.join(".xr/config.json"), format!("{settings:#}"))
    }

    /// Writes a file, and the folders above it. A relative path starts at the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.work.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, content)
    }

    /// A command that starts in the workspace, with no input and a cleared environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", &self.home).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(&self.work).stdin(Stdio::null());
        command
    }
}
