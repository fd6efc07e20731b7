//! The arguments that run one command in a container with no network and no capabilities.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::warden::shepherd::Job;
use crate::{Access, Reach, Spec};

const DEFAULT_IMAGE: &str = "buildpack-deps:stable";
/// What the client needs to find its engine. None of it enters the container.
const CLIENT_VARIABLES: &str = "PATH HOME XDG_RUNTIME_DIR DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG CONTAINER_HOST";
const SHELL: &str = r#"command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1""#;

/// The first engine on the search path that no command could have put there.
pub fn engine(spec: &Spec, access: &Access) -> Option<PathBuf> {
    let folders: Vec<_> = std::env::split_paths(spec.env.get("PATH")?).collect();
    let trusted = |path: &PathBuf| path.exists() && !access.is_plantable(path);
    ["docker", "podman"].iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).find(trusted)
}

pub fn job(
    spec: &Spec,
    access: &Access,
    env: &BTreeMap<String, String>,
    command: &str,
    cwd: PathBuf,
) -> io::Result<Job> {
    let engine = engine(spec, access).ok_or(io::ErrorKind::NotFound)?;
    // The engine follows links in a mount's source, and a command may have swapped one in since the list was made.
    let moved = |path: &Path| path.canonicalize().is_ok_and(|real| real != path);
    if let Some(rule) = access.rules().find(|rule| rule.reach != Reach::Hidden && moved(rule.path)) {
        return Err(io::Error::other(format!("{} has been replaced by a link", rule.path.display())));
    }
    let name = format!("xr-{}", crate::guard::random_name(8)?);
    let mut argv = vec![engine.to_string_lossy().into_owned()];
    let on_kill = [&argv[0], "rm", "--force", &name].map(String::from).into();
    argv.extend(arguments(spec, access, env, &name, engine.ends_with("podman")));
    let image = spec.docker_image.as_deref().unwrap_or(DEFAULT_IMAGE);
    argv.extend(["--workdir", &cwd.to_string_lossy(), "--", image, "-c", SHELL, "sh", command].map(String::from));
    let for_client = |name: &String| {
        CLIENT_VARIABLES.split_whitespace().any(|known| known == name) || spec.granted_env.contains(name)
    };
    let env = spec
        .env
        .iter()
        .filter(|(name, _)| for_client(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    Ok(Job { argv, cwd: "/".into(), env, on_kill: Some(on_kill) })
}

fn arguments(spec: &Spec, access: &Access, env: &BTreeMap<String, String>, name: &str, podman: bool) -> Vec<String> {
    let fixed = "run --rm --interactive --init --network=none --cap-drop=ALL --security-opt=no-new-privileges \
                 --pids-limit=4096 --entrypoint=sh";
    let mut arguments: Vec<_> = fixed.split_whitespace().map(String::from).collect();
    arguments.push(format!("--name={name}"));
    let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
    arguments.push(format!("--user={}:{}", user.as_raw(), group.as_raw()));
    if podman && !user.is_root() {
        arguments.push("--userns=keep-id".into());
    }
    // A granted value may be a secret, so it goes through the client's environment instead of its visible arguments.
    let variable = |(name, value)| {
        if spec.granted_env.contains(name) { format!("--env={name}") } else { format!("--env={name}={value}") }
    };
    arguments.extend(env.iter().map(variable));

    let field = |key, path: &Path| format!("\"{key}={}\"", path.to_string_lossy().replace('"', "\"\""));
    let bind = |source: &Path, target: &Path, options| {
        format!("--mount=type=bind,{},{}{options}", field("source", source), field("target", target))
    };
    arguments.extend(access.stand_ins.iter().map(|(shared, private)| bind(private, shared, "")));
    arguments.extend(access.pinned().iter().map(|folder| bind(folder, folder, "")));
    for rule in access.rules() {
        let covered = access.needs_covering(rule.path);
        arguments.push(match rule.reach {
            Reach::Writable => bind(rule.path, rule.path, ""),
            Reach::ReadOnly | Reach::Protected if rule.path.exists() => bind(rule.path, rule.path, ",readonly"),
            Reach::Hidden if covered && rule.path.is_dir() => {
                format!("--mount=type=tmpfs,{}", field("target", rule.path))
            }
            Reach::Hidden if covered => bind(Path::new("/dev/null"), rule.path, ",readonly"),
            _ => continue,
        });
    }
    let placeholder = |git_file: &PathBuf| bind(Path::new("/dev/null"), git_file, ",readonly");
    arguments.extend(access.worktrees.outside.keys().map(placeholder));
    arguments.extend(access.sockets.iter().map(|socket| bind(socket, socket, "")));
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tier, environment};

    #[test]
    fn a_container_gets_the_workspace_and_nothing_of_the_host() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let workspace = top.join("a,b");
        std::fs::create_dir_all(workspace.join(".git/hooks")).unwrap();
        let mut spec =
            Spec::new(Tier::Docker, "xr", &workspace, top.join("home"), workspace.join("state"), top.join("scratch"));
        spec.env = [("PROVIDER_KEY", "canary-1"), ("TOKEN", "canary-2")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        spec.granted_env.push("TOKEN".into());
        let access = Access::of(&spec).unwrap();

        let arguments = arguments(&spec, &access, &environment::for_commands(&spec, &access, None), "xr-1", false);

        let workspace = workspace.display();
        for expected in [
            "--network=none".into(),
            "--cap-drop=ALL".into(),
            "--env=TOKEN".into(),
            format!(r#"--mount=type=bind,"source={workspace}","target={workspace}""#),
            format!(r#"--mount=type=bind,"source={workspace}/.git/hooks","target={workspace}/.git/hooks",readonly"#),
            format!(r#"--mount=type=tmpfs,"target={workspace}/state""#),
        ] {
            assert!(arguments.contains(&expected), "{expected} is not in {arguments:?}");
        }
        assert!(!arguments.iter().any(|argument| argument.contains("canary") || argument.contains("source=/usr")));
    }
}
