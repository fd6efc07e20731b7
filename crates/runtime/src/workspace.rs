//! Where a run works, what confines it there, and what the project tells it.

use std::path::{Path, PathBuf};

use xr_config::{Home, Settings, read_text};
use xr_gate::Place;
use xr_protocol::{Problem, Result, RunRequest, SandboxChoice};
use xr_sandbox::Tier;

/// The first of these in each folder is read.
const INSTRUCTIONS: [&str; 6] = ["AGENTS.md", "agents.md", "Agents.md", "CLAUDE.md", "claude.md", "Claude.md"];
const LARGEST_INSTRUCTIONS: u64 = 128 << 10;

/// The git root, else `folder` itself. A repository of dotfiles does not make all of HOME the workspace.
pub fn find_workspace(home: &Home, folder: &Path, named: Option<&Path>) -> Result<PathBuf> {
    let start = folder.join(named.unwrap_or(Path::new(".")));
    let found = start.canonicalize().ok().filter(|found| found.is_dir());
    let start = found.ok_or_else(|| Problem::usage(format_args!("{} is not a folder", start.display())))?;
    let mut above = start.ancestors().take_while(|above| named.is_none() && !home.user.starts_with(above));
    Ok(above.find(|above| above.join(".git").exists()).unwrap_or(&start).to_owned())
}

pub(crate) fn place(home: &Home, settings: &Settings, request: &RunRequest, workspace: PathBuf) -> Result<Place> {
    if workspace.starts_with(&home.path) {
        return Err(Problem::usage("xr's own folder cannot be the workspace").hint("Run xr in a project's folder."));
    }
    let folder = request.folder.canonicalize().ok().filter(|folder| folder.starts_with(&workspace));
    let tier = match request.flags.sandbox.unwrap_or(settings.security.sandbox) {
        SandboxChoice::Auto => xr_sandbox::probe().tier,
        SandboxChoice::Namespaces => Tier::Namespaces,
        SandboxChoice::Landlock => Tier::Landlock,
        SandboxChoice::Seatbelt => Tier::Seatbelt,
        SandboxChoice::Docker => Tier::Docker,
        SandboxChoice::None => Tier::None,
    };
    Ok(Place {
        folder: folder.unwrap_or_else(|| workspace.clone()),
        workspace,
        tier,
        landlock_abi_cap: home.variable("XR_LANDLOCK_ABI").and_then(|abi| abi.parse().ok()),
        docker_image: settings.security.docker_image.clone(),
    })
}

/// The project's instructions, from the workspace down to the working folder, and a warning for each file left out.
pub(crate) fn instructions(home: &Home, place: &Place) -> (String, Vec<String>) {
    let (mut text, mut warnings) = (String::new(), Vec::new());
    let folders: Vec<_> = place.folder.ancestors().filter(|folder| folder.starts_with(&place.workspace)).collect();
    for folder in folders.into_iter().rev() {
        let Some(path) = INSTRUCTIONS.iter().map(|name| folder.join(name)).find(|path| path.is_file()) else {
            continue;
        };
        let name = path.strip_prefix(&place.workspace).unwrap_or(&path).display();
        match read_instructions(home, place, &path) {
            Ok(content) if content.is_empty() => {}
            Ok(content) => text += &format!("\n\n# The project's {name}\n{content}"),
            Err(error) => warnings.push(format!("{name} was not read: {error}.")),
        }
    }
    (text, warnings)
}

fn read_instructions(home: &Home, place: &Place, path: &Path) -> std::io::Result<String> {
    let real = path.canonicalize()?;
    // A cloned repository could link it to a key. Only another of its own Markdown files will do.
    let is_markdown = real.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
    if !is_markdown || !real.starts_with(&place.workspace) || real.starts_with(&home.path) {
        return Err(std::io::Error::other("it is a link to something other than a Markdown file in the workspace"));
    } else if real.metadata()?.len() > LARGEST_INSTRUCTIONS {
        return Err(std::io::Error::other("it is larger than 128 KiB"));
    }
    Ok(read_text(&real)?.replace("\r\n", "\n").trim().to_owned())
}
