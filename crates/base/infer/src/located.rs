//! Which of a folder's or a repository's files make up a model.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Tried in this order when no quantisation is named.
const PREFERRED_QUANTISATIONS: [&str; 5] = ["Q8_0", "Q4_K_M", "Q6_K", "Q5_K_M", "Q4_0"];
const REQUIRED_WITH_SAFETENSORS: [&str; 3] = ["config.json", "tokenizer.json", "tokenizer_config.json"];
const OPTIONAL_WITH_SAFETENSORS: [&str; 1] = ["chat_template.jinja"];

/// A model whose files are all on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub format: Format,
    /// Every shard, in order. Beside safetensors lie the config and the tokenizer.
    pub(crate) weights: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Safetensors,
}

impl Located {
    /// The weights, or their first shard.
    pub fn path(&self) -> &Path {
        &self.weights[0]
    }

    /// Any file is taken for GGUF, since Ollama's blobs have no extension. One shard brings the others.
    pub(crate) fn from_file(path: &Path) -> Self {
        let siblings = || {
            let (stem, count) = split_shard(path.file_name()?.to_str()?.strip_suffix(".gguf")?);
            let shard = |index| path.with_file_name(format!("{stem}-{index:05}-of-{count:05}.gguf"));
            (count > 1).then(|| (1..=count).map(shard).collect())
        };
        Self { format: Format::Gguf, weights: siblings().unwrap_or_else(|| vec![path.to_owned()]) }
    }

    pub(crate) fn from_folder(folder: &Path, quantisation: Option<&str>) -> Result<Self, String> {
        let names = file_names(folder, 1);
        Ok(Selection::choose(names.iter().map(String::as_str), quantisation)?.in_folder(folder))
    }
}

/// Looks `depth` folders down, as repositories keep a sharded GGUF in a folder of its own.
fn file_names(folder: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if path.is_file() {
            names.push(name);
        } else if depth > 0 {
            names.extend(file_names(&path, depth - 1).into_iter().map(|inner| format!("{name}/{inner}")));
        }
    }
    names
}

/// File names, relative to a folder or a repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selection {
    format: Format,
    companions: Vec<String>,
    weights: Vec<String>,
}

impl Selection {
    pub fn choose<'a>(names: impl Iterator<Item = &'a str>, quantisation: Option<&str>) -> Result<Self, String> {
        let mut names: Vec<_> = names.collect();
        names.sort_unstable();

        let ggufs = complete_sets(&names, ".gguf");
        let tagged = |tag: &str| ggufs.iter().find(|(stem, _)| has_tag(stem, tag)).map(|(_, files)| files);
        let gguf = match quantisation {
            Some(tag) => Some(tagged(tag).ok_or_else(|| format!("it has no {tag} GGUF file"))?),
            None => PREFERRED_QUANTISATIONS.into_iter().find_map(tagged).or(ggufs.values().next()),
        };
        if let Some(files) = gguf {
            return Ok(Self { format: Format::Gguf, companions: Vec::new(), weights: files.clone() });
        }

        let mut safetensors = complete_sets(&names, ".safetensors");
        let weights = safetensors.remove("model").ok_or("it has no complete GGUF or safetensors weights")?;
        if let Some(missing) = REQUIRED_WITH_SAFETENSORS.iter().find(|name| !names.contains(name)) {
            return Err(format!("it has no {missing}"));
        }
        let companions = REQUIRED_WITH_SAFETENSORS.into_iter().chain(OPTIONAL_WITH_SAFETENSORS);
        let companions = companions.filter(|name| names.contains(name)).map(String::from).collect();
        Ok(Self { format: Format::Safetensors, companions, weights })
    }

    /// The weights come last, so a model that has them has its optional files too.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.companions.iter().chain(&self.weights)
    }

    pub fn in_folder(&self, folder: &Path) -> Located {
        Located { format: self.format, weights: self.weights.iter().map(|name| folder.join(name)).collect() }
    }
}

/// Groups shards by their stem, and drops any set that lacks one.
fn complete_sets<'a>(names: &[&'a str], extension: &str) -> BTreeMap<&'a str, Vec<String>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for name in names.iter().filter(|name| !name.contains("mmproj")) {
        if let Some(stem) = name.strip_suffix(extension) {
            sets.entry(split_shard(stem)).or_default().push(name.to_string());
        }
    }
    let complete = sets.into_iter().filter(|((_, count), files)| files.len() == usize::from(*count));
    complete.map(|((stem, _), files)| (stem, files)).collect()
}

/// `model-00002-of-00003` is `("model", 3)`.
fn split_shard(stem: &str) -> (&str, u16) {
    let sharded = || {
        let (head, count) = stem.rsplit_once("-of-")?;
        let (stem, index) = head.rsplit_once('-')?;
        index.parse::<u16>().and(count.parse()).ok().map(|count| (stem, count))
    };
    sharded().unwrap_or((stem, 1))
}

/// `F16` must not match `model-BF16`.
fn has_tag(stem: &str, tag: &str) -> bool {
    let stem = stem.to_lowercase();
    stem.strip_suffix(&tag.to_lowercase()).is_some_and(|head| !head.ends_with(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(names: &str, quantisation: Option<&str>) -> Result<String, String> {
        let selection = Selection::choose(names.split(' '), quantisation)?;
        Ok(selection.files().cloned().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_quantisation_is_chosen_by_name_or_by_preference() {
        let names = "m-BF16.gguf m-F16.gguf m-Q4_K_M.gguf m-Q8_0.gguf a-mmproj-Q8_0.gguf";
        assert_eq!(chosen(names, None).unwrap(), "m-Q8_0.gguf");
        assert_eq!(chosen(names, Some("f16")).unwrap(), "m-F16.gguf");
        assert_eq!(chosen(names, Some("Q2_K")).unwrap_err(), "it has no Q2_K GGUF file");
    }

    #[test]
    fn a_model_needs_every_shard_and_its_tokenizer() {
        let json = "config.json tokenizer.json tokenizer_config.json";
        let (first, second) = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors");
        assert_eq!(chosen(&format!("{second} {first} {json} README.md"), None), Ok(format!("{json} {first} {second}")));
        assert!(chosen(&format!("{first} {json}"), None).unwrap_err().contains("no complete"));
        assert_eq!(chosen("model.safetensors config.json", None).unwrap_err(), "it has no tokenizer.json");
    }

    #[test]
    fn one_gguf_shard_names_the_others() {
        let located = Located::from_file(Path::new("a/m-00002-of-00002.gguf"));
        assert_eq!(located.weights, ["a/m-00001-of-00002.gguf", "a/m-00002-of-00002.gguf"].map(PathBuf::from));
    }
}
