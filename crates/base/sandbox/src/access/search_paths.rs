//! Keeps a program that runs outside the sandbox from loading what a confined command wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Access, Reach};

/// Lists of places in which programs, libraries and settings are looked up.
const LISTS: &str = "PATH CDPATH LD_LIBRARY_PATH LIBRARY_PATH DYLD_LIBRARY_PATH DYLD_FALLBACK_LIBRARY_PATH \
    DYLD_FRAMEWORK_PATH DYLD_INSERT_LIBRARIES GCONV_PATH PYTHONPATH NODE_PATH PERL5LIB PERLLIB RUBYLIB GEM_PATH \
    CLASSPATH GOPATH GIT_EXEC_PATH KUBECONFIG XDG_CONFIG_DIRS XDG_DATA_DIRS";

/// Each names one file or folder that holds code, or settings that can start some.
const PLACES: &str = "BASH_ENV ENV ZDOTDIR VIRTUAL_ENV CONDA_PREFIX PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE \
    PYTHONPYCACHEPREFIX GEM_HOME BUNDLE_GEMFILE JAVA_HOME GOROOT GOENV CARGO_HOME RUSTUP_HOME PYENV_ROOT RBENV_ROOT \
    NVM_DIR VOLTA_HOME ASDF_DATA_DIR MISE_DATA_DIR GIT_CONFIG GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_TEMPLATE_DIR \
    GH_CONFIG_DIR DOCKER_CONFIG GNUPGHOME AWS_CONFIG_FILE CLOUDSDK_CONFIG OPENSSL_CONF CURL_HOME PIP_CONFIG_FILE \
    NPM_CONFIG_USERCONFIG npm_config_userconfig XDG_CONFIG_HOME XDG_DATA_HOME";

/// Each holds a command line or options, where a bare name is looked up in one of the lists.
const COMMANDS: &str = "LD_PRELOAD LD_AUDIT SHELL EDITOR VISUAL BROWSER GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS \
    GIT_PROXY_COMMAND GIT_EXTERNAL_DIFF SSH_ASKPASS SUDO_ASKPASS NODE_OPTIONS RUBYOPT PERL5OPT JAVA_TOOL_OPTIONS \
    RUSTC_WRAPPER CC CXX";

/// The kernel's own limit.
const MOST_LINKS: u32 = 40;

impl Access {
    /// The environment for a command that runs outside, less every place where a confined one could plant a program.
    pub fn without_writable_paths(&self, mut env: BTreeMap<String, String>) -> BTreeMap<String, String> {
        env.retain(|name, value| {
            let is_among = |names: &str| names.split_whitespace().any(|known| known == name.as_str());
            if is_among(LISTS) {
                let kept: Vec<&str> = value.split(':').filter(|entry| !self.is_plantable(Path::new(entry))).collect();
                *value = kept.join(":");
                !value.is_empty()
            } else if is_among(PLACES) {
                !self.is_plantable(Path::new(value.as_str()))
            } else {
                !is_among(COMMANDS) || !self.names_plantable(value.as_str())
            }
        });
        // Without a PATH, a shell may search the working folder.
        env.entry("PATH".to_owned()).or_insert_with(|| "/usr/bin:/bin".to_owned());
        env
    }

    /// Whether a command decides what the path leads to: it is relative, or some step of it lies in a writable place.
    pub(crate) fn is_plantable(&self, path: &Path) -> bool {
        let mut path = path.to_owned();
        'links: for _ in 0..MOST_LINKS {
            if !path.is_absolute() {
                return true;
            }
            let (mut reached, mut steps) = (PathBuf::from("/"), path.components());
            while let Some(step) = steps.next() {
                reached = super::normalize(&reached.join(step));
                let Some(folder) = reached.parent() else { continue };
                // A workspace that is read-only now was writable in other runs.
                if reached == self.workspace || self.listed(&reached) == Reach::Writable {
                    return true;
                }
                if let Ok(target) = reached.read_link() {
                    let followed = folder.join(target).join(steps.as_path());
                    path = followed;
                    continue 'links;
                }
            }
            return false;
        }
        true
    }

    fn names_plantable(&self, command: &str) -> bool {
        let words = command.split(|c: char| c.is_whitespace() || "=:'\"".contains(c));
        // A path may hold spaces.
        let whole = Some(command).filter(|command| command.starts_with('/'));
        words.chain(whole).filter(|word| word.contains('/')).any(|word| {
            let in_home = word.strip_prefix("~/").or_else(|| word.strip_prefix("$HOME/"));
            self.is_plantable(&in_home.map_or_else(|| PathBuf::from(word), |rest| self.home.join(rest)))
        })
    }
}
