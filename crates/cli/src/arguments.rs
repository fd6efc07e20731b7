//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use serde::de::DeserializeOwned;
use xr_protocol::{Effort, Limit, Mode, SandboxChoice, Usd};

use crate::commands::{budget, history, log, models, safety, settings};

const EXAMPLES: &str = r#"Examples:
  xr "fix the failing test"          one run in this folder
  git diff | xr "review this"        piped text is attached to the task
  xr --continue "now add a test"     go on with the last conversation
  xr --budget 0.25 --json "…"        a cap for this run, and one event a line
  xr diff; xr undo                   see what the last run changed, and take it back"#;

/// The AI agent that you can leave running: capped, confined, undoable and provable.
#[derive(Parser)]
#[command(name = "xr", version, after_help = EXAMPLES)]
#[command(override_usage = "xr [OPTIONS] \"TASK\"\n       xr COMMAND [OPTIONS]")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Run,
    /// Print JSON; for a run, one event a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Confirm what you typed, downloads and sensitive actions; never a new host or a way out of the sandbox
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// The folder to work in [default: the git root, else this folder]
    #[arg(long, global = true, value_name = "PATH")]
    pub workspace: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Do a task in this folder
    Run(Run),
    /// Show what a run changed
    Diff(history::Diff),
    /// Take back a run's changes
    Undo(history::Undo),
    /// Take back the last undo
    Redo,
    /// List, search, show, export or forget runs
    Runs(history::Runs),
    /// Show a run again from its record, with no request and no effect
    Replay {
        /// [default: this folder's last run]
        run: Option<String>,
    },
    /// List a run's steps, or go on from one of them
    #[command(subcommand)]
    Checkpoint(history::Checkpoint),
    /// List the files that a run made or changed
    #[command(subcommand)]
    Artifacts(history::Artifacts),
    /// Print or verify a run's signed record
    Receipt(log::Receipt),
    /// Browse the log, or print its signed head or its key
    Log(log::Log),
    /// Check that the log is intact
    VerifyLog {
        /// Also check that it extends this earlier checkpoint
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Show or change the caps
    Budget {
        #[command(subcommand)]
        action: Option<budget::Budget>,
    },
    /// Show all spend by day, model and project
    Cost,
    /// Show, set or refresh prices
    Prices {
        #[command(subcommand)]
        action: Option<budget::Prices>,
    },
    /// List providers, add one, or choose the default
    Providers {
        #[command(subcommand)]
        action: Option<models::Providers>,
    },
    /// Show, recommend, install or test local models
    Models {
        #[command(subcommand)]
        action: Option<models::Models>,
    },
    /// Show what a command would do, and whether xr would ask
    Explain {
        command: String,
        #[command(flatten)]
        limits: Limits,
    },
    /// List or revoke remembered answers
    Grants {
        #[command(subcommand)]
        action: Option<safety::Grants>,
    },
    /// Review the hooks and settings that commands tried to leave behind
    Quarantine {
        #[command(subcommand)]
        action: Option<safety::Review>,
    },
    /// Measure the guards against a scripted, hostile model
    Test(safety::Test),
    /// Check that each part works
    Doctor {
        /// Print the AppArmor profile that unlocks the first sandbox tier on Ubuntu
        #[arg(long)]
        apparmor: bool,
    },
    /// Show or change the settings
    Config {
        #[command(subcommand)]
        action: Option<settings::Config>,
    },
    /// Keep secrets, encrypted
    #[command(subcommand)]
    Vault(settings::Vault),
    /// Delete xr's settings, keys and history
    Reset,
}

#[derive(Args, Default)]
pub struct Run {
    /// What to do
    pub task: Vec<String>,
    /// The task, as a flag
    #[arg(long, value_name = "TASK", conflicts_with = "task", allow_hyphen_values = true)]
    pub input: Option<String>,
    /// Attach an image
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// Go on with this folder's last conversation
    #[arg(short = 'c', long = "continue")]
    pub go_on: bool,
    /// Go on with the conversation of another run
    #[arg(long, value_name = "RUN", conflicts_with = "go_on")]
    pub resume: Option<String>,
    /// A preset, one of your own, or builtin
    #[arg(long, value_name = "ID")]
    pub provider: Option<String>,
    /// A model, or auto; for builtin, a hub id, a folder or a GGUF file
    #[arg(long, value_name = "ID")]
    pub model: Option<String>,
    /// How hard the model thinks: none, low, medium or high
    #[arg(long, value_parser = word::<Effort>)]
    pub effort: Option<Effort>,
    /// The most that this run may cost, or unlimited
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    pub budget: Option<Limit<Usd>>,
    /// The most tokens that this run may use, or unlimited
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<Limit<u64>>,
    /// The most replies in this run [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_steps: Option<u32>,
    #[command(flatten)]
    pub limits: Limits,
    /// Exit 4 if any action was refused
    #[arg(long)]
    pub fail_on_denied: bool,
}

#[derive(Args, Default)]
pub struct Limits {
    /// agent, or plan or ask, which are read-only
    #[arg(long, value_parser = word::<Mode>)]
    pub mode: Option<Mode>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// auto, namespaces, landlock, seatbelt, docker or none
    #[arg(long, value_name = "TIER", value_parser = word::<SandboxChoice>)]
    pub sandbox: Option<SandboxChoice>,
    /// Let this run reach a host
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow_host: Vec<String>,
    /// Let this run read and change a path
    #[arg(long, value_name = "PATH")]
    pub allow_dir: Vec<String>,
    /// Let this run read a path
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<String>,
    /// Pass a variable, or a secret from the vault, to commands
    #[arg(long, value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// Let commands use a Unix socket
    #[arg(long, value_name = "PATH")]
    pub allow_socket: Vec<String>,
    /// Run a command such as "git push" outside the sandbox, unasked
    #[arg(long, value_name = "COMMAND")]
    pub allow_command: Vec<String>,
}

/// One of the words that the settings use for the same choice.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_value(text.to_ascii_lowercase().into())
        .map_err(|error| error.to_string().replace("variant", "value"))
}

pub fn parse(mut words: Vec<OsString>) -> Result<Arguments, clap::Error> {
    let matches = Arguments::command().try_get_matches_from(&words)?;
    // Flags typed before a command belong to it, so none of them, such as a cap, can be silently dropped.
    let command = matches.subcommand_name().and_then(|name| words.iter().skip(1).position(|word| word == name));
    match command {
        Some(before @ 1..) => {
            words[1..=before + 1].rotate_right(1);
            Arguments::try_parse_from(words)
        }
        _ => clap::FromArgMatches::from_arg_matches(&matches),
    }
}

/// The command that a lone word was probably meant to be.
pub fn mistyped_command(task: &str) -> Option<String> {
    if task.len() < 3 || !task.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '-') {
        return None;
    }
    let command = Arguments::command();
    let names = command.get_subcommands().map(clap::Command::get_name).chain(["help"]);
    let (name, distance) = xr_config::nearest(task, names)?;
    (distance <= if task.len() > 5 { 2 } else { 1 }).then(|| name.to_owned())
}
