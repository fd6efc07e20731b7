//! Finds models on disk and on the Hugging Face hub, sharing its standard cache with other programs.

mod cache;
mod download;
mod remote;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use download::Download;

use crate::candidates::is_candidate;
use crate::{Error, Located, Result};
use cache::RepoCache;
use remote::Remote;

/// Where models come from, and where they are kept.
#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the hub may stay silent.
    pub stall_timeout: Duration,
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok(), &std::env::home_dir().unwrap_or_default())
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, home: &Path) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let folder = |name| {
            variable(name).map(|value| value.strip_prefix("~/").map_or_else(|| (&value).into(), |rest| home.join(rest)))
        };
        let user_cache = folder("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache"));
        let hf_home = folder("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse().ok());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: folder("HF_HUB_CACHE").unwrap_or_else(|| hf_home.join("hub")),
            token: variable("HF_TOKEN"),
            offline: variable("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str())),
            stall_timeout: Duration::from_secs(seconds.unwrap_or(60)),
        }
    }

    /// Finds a GGUF file, a model folder, or a cached `OWNER/NAME[:QUANTISATION]`, without the network.
    /// `None` means a hub id that has still to be downloaded.
    pub fn locate(&self, spec: &str) -> Result<Option<Located>> {
        self.locate_from(Path::new(""), spec)
    }

    fn locate_from(&self, working_folder: &Path, spec: &str) -> Result<Option<Located>> {
        // A project must not be able to replace a default model by holding a folder of the same name.
        let path = Some(working_folder.join(spec)).filter(|_| !is_candidate(spec));
        if let Some(file) = path.as_ref().filter(|path| path.is_file()) {
            return Ok(Some(Located::from_file(file)));
        }
        if let Some(folder) = path.filter(|path| path.is_dir()) {
            let located = Located::from_folder(&folder, None);
            return located.map(Some).map_err(|cause| Error::NoModel { place: spec.into(), cause });
        }
        let id = HubId::parse(spec)?;
        let snapshot = RepoCache::new(&self.cache, id.repo).current_snapshot();
        Ok(snapshot.and_then(|folder| Located::from_folder(&folder, id.quantisation).ok()))
    }

    /// Asks the hub what `spec` consists of, and writes nothing.
    ///
    /// `client` must not follow redirects (`Policy::none()`), since each hop decides afresh whether the token goes
    /// along, and must have no overall timeout.
    pub async fn plan(&self, client: &reqwest::Client, spec: &str) -> Result<Download> {
        let id = HubId::parse(spec)?;
        if self.offline {
            return Err(Error::Offline(spec.into()));
        }
        Download::plan(Remote::new(self, client, id.repo)?, RepoCache::new(&self.cache, id.repo), id.quantisation).await
    }
}

/// Leaves the token out.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").field("endpoint", &self.endpoint).field("cache", &self.cache).finish_non_exhaustive()
    }
}

struct HubId<'a> {
    repo: &'a str,
    quantisation: Option<&'a str>,
}

impl<'a> HubId<'a> {
    fn parse(spec: &'a str) -> Result<Self> {
        let (repo, quantisation) = spec.split_once(':').map_or((spec, None), |(repo, tag)| (repo, Some(tag)));
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        // `models/x.gguf` is a mistyped path far more often than a repository.
        let valid = repo.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
            && quantisation.is_none_or(is_name)
            && !repo.ends_with(".gguf");
        if valid { Ok(Self { repo, quantisation }) } else { Err(Error::BadSpec(spec.into())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Hub::from_variables(variable, Path::new("/home"))
    }

    #[test]
    fn the_most_specific_variable_names_the_cache() {
        let all = [("XDG_CACHE_HOME", "/xdg"), ("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "/models")];
        let expected = ["/home/.cache/huggingface/hub", "/xdg/huggingface/hub", "/home/hf/hub", "/models"];
        for (count, expected) in expected.into_iter().enumerate() {
            assert_eq!(hub(&all[..count]).cache, Path::new(expected));
        }
        assert!(hub(&[("HF_HUB_OFFLINE", "TRUE")]).offline && !hub(&[("HF_HUB_OFFLINE", "0")]).offline);
        assert!(!format!("{:?}", hub(&[("HF_TOKEN", "secret")])).contains("secret"));
    }

    #[test]
    fn a_folder_stands_for_any_name_but_a_default_models() {
        let project = tempfile::tempdir().unwrap();
        for (spec, is_found) in [("models/mine", true), (crate::candidates(0)[0].spec, false)] {
            std::fs::create_dir_all(project.path().join(spec)).unwrap();
            std::fs::write(project.path().join(spec).join("m.gguf"), "").unwrap();
            assert_eq!(hub(&[]).locate_from(project.path(), spec).unwrap().is_some(), is_found);
        }
    }

    #[test]
    fn a_missing_path_is_not_taken_for_a_hub_id() {
        for spec in ["", "llama", "./a/b", "../missing", "/no/such", "a/b/c", "models/x.gguf", "a/b:", "a/b?c"] {
            assert!(matches!(hub(&[]).locate(spec), Err(Error::BadSpec(_))), "{spec}");
        }
        assert_eq!(hub(&[]).locate("owner/name:Q8_0").unwrap(), None);
    }
}
