//! The effects of package managers.

use super::Effect;
use super::args::Args;
use super::state::{Value, texts};
use super::walk::Walk;
use crate::listed;

const VALUED: &str = "-r -c -C -t --requirement --constraint --target --prefix --index-url --registry --filter \
    --workspace --features --version --python --name --channel --manifest-path";

/// The subcommands with which a package manager installs.
fn installing_subcommands(manager: &str) -> Option<&'static str> {
    Some(match manager {
        "npm" | "pnpm" | "yarn" | "bun" => "install i add ci update upgrade up dlx",
        "pip" | "pipx" | "uv" | "poetry" | "pipenv" | "pdm" => "install add sync update upgrade",
        "conda" | "mamba" | "micromamba" => "install create update",
        "cargo" | "rustup" | "gem" | "bundle" | "dotnet" => "install add update",
        "go" => "install get",
        "composer" => "install require update",
        "apt" | "apt-get" | "dnf" | "yum" | "zypper" | "apk" | "brew" | "snap" => "install add reinstall upgrade",
        "pacman" | "npx" | "bunx" | "uvx" => "",
        _ => return None,
    })
}

impl Walk {
    /// Visits a package manager, and says whether `program` is one.
    pub fn package_tool(&mut self, program: &str, words: &[Value]) -> bool {
        let manager = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let Some(installing) = installing_subcommands(manager) else { return false };
        let args = Args::parse(words, VALUED);
        // The real subcommand comes second in `uv pip install`, `yarn global add` and `cargo +nightly install`.
        let at = usize::from(listed("pip tool global", args.operand(0)) || args.operand(0).starts_with('+'));
        let subcommand = args.operand(at);
        let packages = if manager == "pacman" && args.has("-S") {
            Some(args.operands.as_slice())
        } else if listed(installing, subcommand) || (manager == "yarn" && words.is_empty()) {
            Some(args.operands_after(at + 1))
        } else {
            None
        };
        if let Some(packages) = packages {
            self.effects.push(Effect::Install { manager: manager.to_owned(), packages: texts(packages) });
            self.connects("", false);
        }
        if listed("publish push", subcommand) {
            self.connects("", true);
        }
        // With cargo, go and dotnet, `run` starts the project's own program, whose arguments are its own affair.
        let runs_command = listed("run exec x dlx", subcommand) && !listed("cargo go dotnet", manager);
        if runs_command || listed("npx bunx uvx", manager) || subcommand == "rimraf" {
            self.look_behind(words);
        }
        true
    }
}
