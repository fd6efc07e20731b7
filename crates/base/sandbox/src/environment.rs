//! The variables that a command starts with.

use std::collections::BTreeMap;
use std::path::Path;

use crate::access::{CA_VARIABLES, toolchain_homes};
use crate::home::holds_password;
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

/// A tool that looks for a newer version of itself would raise a question about a host that the task does not need.
const NO_UPDATE_CHECKS: [(&str, &str); 6] = [
    ("npm_config_update_notifier", "false"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PDM_CHECK_UPDATE", "false"),
    ("DENO_NO_UPDATE_CHECK", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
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
        // Without it, bash looks the user up on every start, through two supervised connections.
        set("SHELL", "/bin/sh");
        for name in HARMLESS.split_whitespace().chain(CA_VARIABLES) {
            if let Some(value) = spec.env.get(name).filter(|value| !holds_password(value)) {
                set(name, value);
            }
        }
        for (name, folder) in toolchain_homes(spec) {
            set(name, &folder.to_string_lossy());
        }
    }
    // Every toolchain keeps its cache under HOME, so a private HOME makes them all private.
    set("HOME", &access.private_home().to_string_lossy());
    let tmp = if access.stand_ins.contains_key(Path::new("/tmp")) { "/tmp".into() } else { access.scratch.join("tmp") };
    set("TMPDIR", &tmp.to_string_lossy());
    // Java reads neither HOME nor TMPDIR.
    let java = format!("'-Duser.home={}' '-Djava.io.tmpdir={}'", access.private_home().display(), tmp.display());
    set("JAVA_TOOL_OPTIONS", &java);
    NO_UPDATE_CHECKS.into_iter().for_each(|(name, value)| set(name, value));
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
