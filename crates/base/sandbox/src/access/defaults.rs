//! What is readable with no grant, and the secrets that are cut out of it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Spec;

#[cfg(not(target_os = "macos"))]
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix/store /gnu/store /snap \
    /run/current-system /home/linuxbrew/.linuxbrew /var/lib/dpkg /var/lib/rpm /var/lib/ca-certificates \
    /var/cache/fontconfig";
#[cfg(target_os = "macos")]
const SYSTEM: &str = "/usr /bin /sbin /etc /opt /nix/store /System/Library /System/Cryptexes \
    /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Developer /Library/Frameworks /Library/Java \
    /Applications/Xcode.app /var/db/timezone /var/db/dyld /var/select";

/// Version managers find their toolchains through HOME, which is private, so these variables point them back.
const TOOLCHAIN_HOMES: [(&str, &str); 11] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("RBENV_ROOT", ".rbenv"),
    ("NVM_DIR", ".nvm"),
    ("VOLTA_HOME", ".volta"),
    ("FNM_DIR", ".local/share/fnm"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("ELAN_HOME", ".elan"),
    ("JAVA_HOME", ".sdkman/candidates/java/current"),
    ("GOROOT", ".go"),
];

const TOOLCHAINS: &str = ".cargo/bin .sdkman/candidates .ghcup .opam .local/share/uv/python .local/share/uv/tools \
    .local/share/pipx/venvs .local/pipx/venvs .cache/ms-playwright .config/git/ignore .gitignore_global";

/// What a program in `PREFIX/bin` loads from beside that folder.
const BESIDE_BIN: &str = "lib lib64 libexec include pyvenv.cfg";

const TOOLCHAIN_CREDENTIALS: &str = ".npmrc etc/npmrc pip.conf .condarc .netrc .env credentials credentials.toml";

/// Hidden even when HOME is the workspace or is granted.
const HOME_CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .yarnrc.yml .pypirc .pgpass \
    .my.cnf .git-credentials .vault-token .password-store .terraform.d .Xauthority .bash_history .zsh_history .pki \
    .mozilla .thunderbird .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml \
    .gradle/gradle.properties .cache/huggingface/token .claude .claude.json .codex .gemini .config/gh .config/gcloud \
    .config/git/credentials .config/op .config/rclone .config/google-chrome .config/chromium .config/BraveSoftware \
    .local/share/keyrings .local/share/opencode Library/Keychains Library/Cookies .cursor .windsurf .continue .qwen \
    .kiro .opencode";

/// What a login, a shell or git would act on. It matters when HOME is writable.
const HOME_STARTUP: &str = ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshrc .zshenv \
    .zprofile .zlogin .ssh .gitconfig .config/git .config/fish .config/autostart .config/systemd .cargo/config.toml \
    Library/LaunchAgents";

/// Where a machine keeps its own secrets, and how deep to look for files that not everyone may read.
const SYSTEM_SETTINGS: [(&str, u32); 3] = [("/etc", 8), ("/usr/local/etc", 8), ("/opt", 3)];

pub const CA_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "NPM_CONFIG_CAFILE",
];

fn each<'a>(folder: &'a Path, names: &'static str) -> impl Iterator<Item = PathBuf> + 'a {
    names.split_whitespace().map(|name| folder.join(name))
}

pub fn startup_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    each(home, HOME_STARTUP)
}

pub fn system() -> impl Iterator<Item = PathBuf> {
    SYSTEM.split_whitespace().map(PathBuf::from)
}

pub fn toolchain_homes(spec: &Spec) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let folder = |name, usual| spec.env.get(name).map_or_else(|| spec.home.join(usual), PathBuf::from);
    TOOLCHAIN_HOMES.into_iter().map(move |(name, usual)| (name, folder(name, usual))).filter(|(_, path)| path.is_dir())
}

fn search_path(spec: &Spec) -> impl Iterator<Item = PathBuf> {
    spec.env.get("PATH").into_iter().flat_map(std::env::split_paths)
}

/// The installation folders of the programs on the search path.
fn prefixes(spec: &Spec) -> impl Iterator<Item = PathBuf> {
    let bins = search_path(spec).filter(|folder| folder.ends_with("bin"));
    bins.filter_map(|bin| bin.parent().map(Path::to_owned)).filter(|prefix| *prefix != spec.home)
}

pub fn toolchains(spec: &Spec) -> impl Iterator<Item = PathBuf> {
    let mut paths: Vec<_> = each(&spec.home, TOOLCHAINS).chain(search_path(spec)).collect();
    paths.extend(toolchain_homes(spec).map(|(_, folder)| folder));
    for prefix in prefixes(spec) {
        paths.extend(each(&prefix, BESIDE_BIN));
    }
    paths.extend(CA_VARIABLES.iter().filter_map(|name| spec.env.get(*name)).map(PathBuf::from));
    paths.into_iter().filter(|path| path.is_absolute())
}

/// Paths to hide. Most of them do not exist.
pub fn secrets<'a>(spec: &Spec, readable: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let mut paths = vec![spec.home.clone(), "/dev".into(), "/run".into(), "/proc".into(), "/sys".into()];
    paths.extend(each(&spec.home, HOME_CREDENTIALS));
    for folder in readable.cloned().chain(prefixes(spec).filter(|prefix| !prefix.starts_with(&spec.workspace))) {
        paths.extend(each(&folder, TOOLCHAIN_CREDENTIALS));
    }
    for (folder, depth) in SYSTEM_SETTINGS {
        find_private(Path::new(folder), depth, &spec.workspace, &mut paths);
    }
    paths
}

/// Root owns files such as `/etc/shadow`, so dropping capabilities is not enough to keep them from it.
fn find_private(folder: &Path, depth: u32, workspace: &Path, found: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
        if metadata.mode() & 0o004 == 0 {
            found.push(path);
        } else if metadata.is_dir() && depth > 1 && path != workspace {
            find_private(&path, depth - 1, workspace, found);
        }
    }
}
