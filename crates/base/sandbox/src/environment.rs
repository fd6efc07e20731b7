//! The variables and the git settings that a command starts with.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::access::{CA_VARIABLES, toolchain_homes};
use crate::git_config::{self, Setting};
use crate::{Access, Spec, Tier};

const HARMLESS: &str = "PATH USER LOGNAME SHELL LANG LANGUAGE TZ CI CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS \
    MAKEFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH LIBRARY_PATH CPATH SDKROOT DEVELOPER_DIR RUSTFLAGS RUSTDOCFLAGS \
    RUSTUP_TOOLCHAIN RUST_BACKTRACE RUST_LOG CARGO_BUILD_JOBS CARGO_INCREMENTAL VIRTUAL_ENV CONDA_PREFIX PYENV_VERSION \
    PYTHONPATH NODE_ENV NODE_PATH GOFLAGS GOPROXY GOPRIVATE GOTOOLCHAIN CGO_ENABLED PIP_INDEX_URL UV_INDEX_URL \
    UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY npm_config_registry GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME \
    GIT_COMMITTER_EMAIL SOURCE_DATE_EPOCH LC_ALL LC_COLLATE LC_CTYPE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME";

const NON_INTERACTIVE: [(&str, &str); 10] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PYTHONUNBUFFERED", "1"),
];

const PROXY_VARIABLES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY http_proxy https_proxy all_proxy CARGO_HTTP_PROXY \
    npm_config_proxy npm_config_https_proxy YARN_HTTP_PROXY YARN_HTTPS_PROXY";

pub fn for_commands(spec: &Spec, access: &Access, proxy_url: Option<&str>) -> BTreeMap<String, String> {
    let mut env = if spec.tier == Tier::None { spec.env.clone() } else { confined(spec, access, proxy_url) };
    env.extend(NON_INTERACTIVE.map(|(name, value)| (name.into(), value.into())));
    env
}

fn confined(spec: &Spec, access: &Access, proxy_url: Option<&str>) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    let mut set = |name: &str, value: &str| drop(env.insert(name.to_owned(), value.to_owned()));
    // A container has its own programs, which the host's paths would not find.
    if spec.tier != Tier::Docker {
        set("PATH", "/usr/local/bin:/usr/bin:/bin");
        for name in HARMLESS.split_whitespace().chain(CA_VARIABLES) {
            // A package index's URL may carry a password.
            if let Some(value) = spec.env.get(name).filter(|value| !(value.contains("://") && value.contains('@'))) {
                set(name, value);
            }
        }
        for (name, folder) in toolchain_homes(spec) {
            set(name, &folder.to_string_lossy());
        }
    }
    // Every toolchain keeps its cache under HOME, so a private HOME makes them all private.
    set("HOME", &access.scratch.join("home").to_string_lossy());
    let tmp = if access.stand_ins.contains_key(Path::new("/tmp")) { "/tmp".into() } else { access.scratch.join("tmp") };
    set("TMPDIR", &tmp.to_string_lossy());
    // Java reads neither HOME nor TMPDIR.
    let java = format!("'-Duser.home={}' '-Djava.io.tmpdir={}'", access.scratch.join("home").display(), tmp.display());
    set("JAVA_TOOL_OPTIONS", &java);
    set("XR_SANDBOX", &spec.tier.to_string());
    for (name, value) in spec.env.iter().filter(|(name, _)| spec.granted_env.contains(name)) {
        set(name, value);
    }
    if let Some(url) = proxy_url {
        PROXY_VARIABLES.split_whitespace().for_each(|name| set(name, url));
        ["NO_PROXY", "no_proxy"].into_iter().for_each(|name| set(name, "localhost,127.0.0.1,::1,0.0.0.0"));
        set("NODE_USE_ENV_PROXY", "1");
    }
    env
}

/// Copies the user's name and harmless git settings into the private HOME.
pub fn write_git_settings(spec: &Spec, access: &Access) -> io::Result<()> {
    let config_home = spec.env.get("XDG_CONFIG_HOME").map_or_else(|| spec.home.join(".config"), PathBuf::from);
    let mut settings = Vec::new();
    for file in [config_home.join("git/config"), spec.home.join(".gitconfig")] {
        collect_settings(&file, spec, 4, &mut settings);
    }
    settings.retain(|setting| setting.is_harmless() && setting.name != "url");
    let ignored = [spec.home.join(".gitignore_global"), spec.home.join(".config/git/ignore")];
    settings.extend(ignored.iter().find(|file| file.is_file()).map(|file| Setting {
        section: "core".into(),
        subsection: None,
        name: "excludesfile".into(),
        value: Some(file.to_string_lossy().into_owned()),
    }));
    // Renaming replaces a link that an earlier command left there, where writing would follow it.
    let mut file = tempfile::NamedTempFile::new_in(&access.scratch)?;
    file.write_all(git_config::render(&settings).as_bytes())?;
    let target = access.scratch.join("home/.gitconfig");
    if target.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        std::fs::remove_dir_all(&target)?;
    }
    file.persist(target)?;
    Ok(())
}

fn collect_settings(file: &Path, spec: &Spec, depth: u32, all: &mut Vec<Setting>) {
    let expand =
        |path: &str| path.strip_prefix("~/").map_or_else(|| file.with_file_name(path), |rest| spec.home.join(rest));
    for setting in git_config::read(file).and_then(|text| git_config::parse(&text)).unwrap_or_default() {
        // People keep a work identity in a file that is included for one folder of projects.
        let folder = setting.subsection.as_deref().and_then(|condition| condition.strip_prefix("gitdir:"));
        let applies = folder.is_some_and(|folder| spec.workspace.starts_with(expand(folder.trim_end_matches("**"))));
        if depth > 0 && (setting.is("include", "path") || (setting.is("includeif", "path") && applies)) {
            collect_settings(&expand(setting.text()), spec, depth - 1, all);
        } else {
            all.push(setting);
        }
    }
}
