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

/// Whether the command fetches what it depends on as a matter of course, though it names no package to install.
fn fetches_dependencies(manager: &str, subcommand: &str, args: &Args) -> bool {
    let fetching = match manager {
        "npx" | "bunx" | "uvx" => true,
        "cargo" => listed("build b check c test t run r bench clippy doc fetch vendor tree metadata", subcommand),
        "go" if subcommand == "mod" => listed("download tidy vendor", args.operand(1)),
        "go" => listed("build test run vet generate list", subcommand),
        "uv" => listed("run lock build", subcommand),
        "pip" => listed("download wheel", subcommand),
        "pipx" => subcommand == "run",
        "poetry" | "pipenv" | "pdm" => subcommand == "lock",
        "npm" | "bun" => listed("exec x create", subcommand),
        "pnpm" | "yarn" => listed("fetch create", subcommand),
        "dotnet" => listed("restore build test run", subcommand),
        _ => false,
    };
    fetching && !args.has("--offline")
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
        } else if fetches_dependencies(manager, subcommand, &args) {
            Some(&args.operands[..0])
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

#[cfg(test)]
mod tests {
    use crate::shell::{Effect, analyse};

    fn installs(command: &str) -> bool {
        analyse(command).effects.iter().any(|effect| matches!(effect, Effect::Install { .. }))
    }

    #[test]
    fn fetching_dependencies_counts_as_an_install() {
        for command in ["cargo +nightly test", "cargo fetch", "go build", "go mod download", "uv run a.py", "npx tsc"] {
            assert!(installs(command), "{command}");
        }
        for command in ["cargo", "cargo fmt", "cargo build --offline", "go mod init a", "npm test", "npm run build"] {
            assert!(!installs(command), "{command}");
        }
    }
}
