//! One module for each family of commands. Each returns the exit code.

pub mod budget;
pub mod history;
pub mod log;
pub mod models;
mod receipt;
mod run;
pub mod safety;
pub mod settings;

use std::path::{Path, PathBuf};

use xr_config::Home;
use xr_protocol::{Context as _, Problem, Result};
use xr_runtime::{Runtime, find_workspace};

use crate::arguments::{Arguments, Command};
use crate::show::Screen;

/// What every command is given. The home and the database are opened only by those that need them.
pub struct Context<'a> {
    pub screen: &'a Screen,
    pub yes: bool,
    named_workspace: Option<PathBuf>,
}

impl Context<'_> {
    pub fn runtime(&self) -> Result<Runtime> {
        let runtime = Runtime::boot(Home::from_process()?)?;
        if let Some(path) = &runtime.store.set_aside {
            self.screen
                .warning(&format!("xr.db came from the TypeScript xr. It is kept, whole, as {}.", path.display()));
        }
        Ok(runtime)
    }

    /// For commands that report on runs: one whose process has died must not read as running.
    pub fn recovered(&self) -> Result<Runtime> {
        self.runtime().and_then(|runtime| runtime.recover().map(|()| runtime))
    }

    pub fn folder(&self) -> Result<PathBuf> {
        std::env::current_dir().cannot("find the current folder")
    }

    pub fn workspace(&self, home: &Home) -> Result<PathBuf> {
        find_workspace(home, &self.folder()?, self.named_workspace.as_deref())
    }

    pub fn confirm(&self, question: &str) -> Result<()> {
        crate::terminal::require_consent(self.screen, self.yes, question)
    }
}

/// A file that the user named, or `-` for stdin.
fn read_named(path: &Path) -> Result<String> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    xr_config::read_text(source)
        .map_err(|error| Problem::usage(format_args!("cannot read {}: {error}", path.display())))
}

pub fn dispatch(Arguments { command, run, yes, workspace, .. }: Arguments, screen: &Screen) -> Result<u8> {
    let context = &Context { screen, yes, named_workspace: workspace };
    match command {
        None => run::bare(context, run),
        Some(Command::Run(run)) => run::run(context, run, None),
        Some(Command::Diff(diff)) => history::diff(context, diff),
        Some(Command::Undo(undo)) => history::undo(context, undo),
        Some(Command::Redo) => history::redo(context),
        Some(Command::Runs(runs)) => history::runs(context, runs),
        Some(Command::Replay { run }) => history::replay(context, run.as_deref()),
        Some(Command::Checkpoint(action)) => history::checkpoint(context, action),
        Some(Command::Artifacts(action)) => history::artifacts(context, action),
        Some(Command::Receipt(receipt)) => log::receipt(context, receipt),
        Some(Command::Log(browse)) => log::log(context, browse),
        Some(Command::VerifyLog { checkpoint }) => log::verify(context, checkpoint.as_deref()),
        Some(Command::Budget { action }) => budget::budget(context, action),
        Some(Command::Cost) => budget::report(context, None),
        Some(Command::Prices { action }) => budget::prices(context, action),
        Some(Command::Providers { action }) => models::providers(context, action),
        Some(Command::Models { action }) => models::models(context, action),
        Some(Command::Explain { command, limits }) => safety::explain(context, &command, limits),
        Some(Command::Grants { action }) => safety::grants(context, action),
        Some(Command::Quarantine { action }) => safety::quarantine(context, action),
        Some(Command::Test(test)) => safety::test(context, test),
        Some(Command::Doctor { apparmor }) => safety::doctor(context, apparmor),
        Some(Command::Config { action }) => settings::config(context, action),
        Some(Command::Vault(action)) => settings::vault(context, action),
        Some(Command::Reset) => settings::reset(context),
    }
}
