//! Which secrets a run knows of, and masking them in whatever leaves the gate.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::JoinHandle;
use xr_config::Home;
use xr_policy::secrets::{Masks, StreamMask, find_marker, is_env_file, secrets_in_env_file};
use xr_protocol::{Context, Result};

use crate::scope::lock;
use crate::{Fault, Place};

const LARGEST_ENV_FILE: u64 = 1 << 20;
/// The search for env files goes breadth first and stops here, so that its cost stays flat. Any others are learned when
/// a tool, a command or a command's output names them.
const DISCOVERY_ENTRIES: usize = 20_000;
/// Opaque to xr, and useless if a byte of them changes.
const OPAQUE: [&str; 2] = ["native", "images"];

pub(crate) struct Secrets {
    masks: Arc<Mutex<Masks>>,
    discovery: tokio::sync::Mutex<Option<JoinHandle<()>>>,
}

impl Secrets {
    pub fn new(known: &[(String, String)], home: &Home, place: &Place, task: &str) -> Self {
        let mut masks = Masks::new(known.iter().map(|(name, value)| (name, value)));
        // A grant can pass any of these to a command.
        home.environment.iter().for_each(|(name, value)| masks.add_if_secret(name, value));
        let secrets = Self { masks: Arc::new(masks.into()), discovery: Default::default() };
        // The first request waits for the search only if the task has a word that could be a key.
        let could_be_key = |word: &str| word.len() >= 16 && word.contains(|letter: char| letter.is_ascii_digit());
        if task.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_+".contains(letter)).any(could_be_key) {
            discover(&secrets.masks, place.workspace.clone());
        }
        for folder in place.folder.ancestors().filter(|folder| folder.starts_with(&place.workspace)) {
            [".env", ".env.local"].into_iter().for_each(|name| secrets.learn(&folder.join(name)));
        }
        secrets
    }

    pub fn add(&self, name: &str, value: &str) {
        lock(&self.masks).add(name, value);
    }

    /// Takes in the secrets of the file at `path`, if it is an env file.
    pub fn learn(&self, path: &Path) {
        learn(&self.masks, path);
    }

    pub fn learn_from(&self, path: &Path, content: &[u8]) {
        if is_env(path) {
            learn_text(&self.masks, &encoding_rs::UTF_8.decode(content).0);
        }
    }

    pub async fn start_discovery(&self, workspace: &Path) {
        let (masks, workspace) = (self.masks.clone(), workspace.to_owned());
        *self.discovery.lock().await = Some(tokio::task::spawn_blocking(move || discover(&masks, workspace)));
    }

    pub async fn finish_discovery(&self) {
        let mut discovery = self.discovery.lock().await;
        if let Some(search) = discovery.take() {
            let _ = search.await;
        }
    }

    pub fn mask(&self, text: &str) -> String {
        if crate::unprotected() { text.to_owned() } else { lock(&self.masks).mask(text).into_owned() }
    }

    /// Masks streamed text. `None` ends the stream.
    pub fn mask_stream(&self, stream: &mut StreamMask, text: Option<&str>) -> String {
        let masks = lock(&self.masks);
        match text {
            Some(text) => stream.push(&masks, text),
            None => stream.finish(&masks),
        }
    }

    pub fn masked<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T> {
        rewrite(value, &lock(&self.masks), Masks::mask)
    }

    /// Also masks whatever has the shape of a key.
    pub fn masked_for_log<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T> {
        rewrite(value, &lock(&self.masks), Masks::mask_for_log)
    }

    /// A command could write the marker into a file, in the place of the secret.
    pub fn refuse_markers(&self, command: &str) -> Result<(), Fault> {
        find_marker(command).map_or(Ok(()), |name| Err(stands_for_a_secret(name)))
    }

    pub fn unmask_within(&self, text: &str, file: &[u8]) -> Result<String, Fault> {
        let (masks, mut restored, mut rest) = (lock(&self.masks), String::new(), text);
        let mut content = None;
        while let Some(name) = find_marker(rest) {
            let content = content.get_or_insert_with(|| encoding_rs::UTF_8.decode(file).0);
            let marker = format!("[secret:{name}]");
            let secret = masks.unmask(&marker).ok().filter(|secret| content.contains(secret.as_ref()));
            // A file may spell a marker out itself, as documentation does.
            let meant = secret.or_else(|| content.contains(&marker).then_some(Cow::Borrowed(&marker)));
            let (before, after) = rest.split_once(&marker).unwrap_or((rest, ""));
            restored.extend([before, &meant.ok_or_else(|| stands_for_a_secret(name))?]);
            rest = after;
        }
        Ok(restored + rest)
    }
}

fn stands_for_a_secret(name: &str) -> Fault {
    Fault::failed(format_args!(
        "[secret:{name}] only stands for a value that is hidden from you, so it cannot be used here. \
         Have the program read the value from its env file."
    ))
}

fn rewrite<T: Serialize + DeserializeOwned>(
    value: T,
    masks: &Masks,
    mask: for<'t> fn(&Masks, &'t str) -> Cow<'t, str>,
) -> Result<T> {
    if crate::unprotected() {
        return Ok(value);
    }
    let mut json = serde_json::to_value(&value).cannot("mask secrets")?;
    let (mut pending, mut changed) = (vec![&mut json], false);
    while let Some(part) = pending.pop() {
        match part {
            Value::String(text) => {
                if let Cow::Owned(masked) = mask(masks, text) {
                    (*text, changed) = (masked, true);
                }
            }
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => {
                pending.extend(
                    members.iter_mut().filter(|(key, _)| !OPAQUE.contains(&key.as_str())).map(|(_, part)| part),
                );
            }
            _ => {}
        }
    }
    if changed { serde_json::from_value(json).cannot("mask secrets") } else { Ok(value) }
}

fn is_env(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_env_file)
}

fn learn(masks: &Mutex<Masks>, path: &Path) {
    if is_env(path)
        && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_ENV_FILE)
        && let Ok(text) = xr_config::read_text(path)
    {
        learn_text(masks, &text);
    }
}

fn learn_text(masks: &Mutex<Masks>, text: &str) {
    secrets_in_env_file(text).iter().for_each(|(name, value)| lock(masks).add(name, value));
}

fn discover(masks: &Mutex<Masks>, workspace: PathBuf) {
    let (mut folders, mut left) = (VecDeque::from([workspace]), DISCOVERY_ENTRIES);
    while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(left) {
            left -= 1;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                learn(masks, &entry.path());
            } else if entry.file_name() != ".git" && entry.file_name() != "node_modules" {
                folders.push_back(entry.path());
            }
        }
    }
}
