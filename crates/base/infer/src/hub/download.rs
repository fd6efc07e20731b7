//! Fetches a model's files into the cache: resumed, checked by hash, and one process at a time for each file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use reqwest::{Method, StatusCode};
use sha2::Digest;

use super::cache::{RepoCache, open_to_append};
use super::remote::{Remote, RemoteFile};
use crate::located::Selection;
use crate::{Error, Located, Progress, Result};

/// A download that has been sized and not yet begun.
pub struct Download {
    pub repo: String,
    /// What is still to be fetched.
    pub bytes: u64,
    remote: Remote,
    cache: RepoCache,
    commit: String,
    selection: Selection,
    files: Vec<RemoteFile>,
}

impl Download {
    pub(super) async fn plan(remote: Remote, cache: RepoCache, quantisation: Option<&str>) -> Result<Self> {
        let repo = remote.repo.clone();
        let commit = remote.latest_commit().await?;
        let listing = remote.files(&commit).await?;
        let selection = Selection::choose(listing.iter().map(|file| file.path.as_str()), quantisation)
            .map_err(|cause| Error::NoModel { place: repo.clone(), cause })?;
        let listed = |name: &String| listing.iter().find(|file| file.path == *name).cloned();
        let files: Vec<_> = selection.files().filter_map(listed).collect();
        if let Some(weights) = files.last() {
            // A gated repository lists its files to anyone, so only this shows a refusal before the user is asked.
            remote.open(Method::HEAD, &commit, weights, 0).await?;
        }
        if let Some(file) = files.iter().find(|file| !file.is_safe_to_store()) {
            return Err(remote.failure(format!("the hub lists {:?} with a bad name or hash", file.path)));
        }
        let bytes = files.iter().map(|file| missing_bytes(&cache, file)).fold(0, u64::saturating_add);
        Ok(Self { repo, bytes, remote, cache, commit, selection, files })
    }

    /// `progress` counts up to [`Self::bytes`]. Dropping the future keeps what has arrived, for the next attempt.
    pub async fn fetch(&self, mut progress: impl FnMut(Progress)) -> Result<Located> {
        let mut remaining: Vec<_> = self.files.iter().map(|file| missing_bytes(&self.cache, file)).collect();
        for (index, file) in self.files.iter().enumerate() {
            let mut report = |stored: u64| {
                remaining[index] = file.size.saturating_sub(stored);
                let done = remaining.iter().copied().fold(self.bytes, u64::saturating_sub);
                progress(Progress { done, total: self.bytes });
            };
            let _lock = self.cache.lock(file.hash()).await?;
            if !self.cache.blob(file.hash()).exists() {
                self.fetch_blob(file, &mut report).await?;
            }
            report(file.size);
            self.cache.link(&self.commit, &file.path, file.hash())?;
        }
        self.cache.set_current(&self.commit).await?;
        Ok(self.selection.in_folder(&self.cache.snapshot(&self.commit)))
    }

    async fn fetch_blob(&self, file: &RemoteFile, report: &mut impl FnMut(u64)) -> Result<()> {
        let path = self.cache.partial_blob(file.hash());
        let mut partial = open_to_append(&path)?;
        // A broken connection is tried again for as long as each attempt gets further.
        while let before = length(&path)
            && before < file.size
        {
            match self.append(file, &mut partial, &path, report).await {
                Ok(()) | Err(Error::Network { .. }) if length(&path) > before => {}
                Ok(()) => return Err(self.remote.failure(format!("{} ended early", file.path))),
                Err(error) => return Err(error),
            }
        }

        let (checked_file, checked_path) = (file.clone(), path.clone());
        let check = move || partial.sync_all().and_then(|()| hash_of(&checked_file, &checked_path));
        let hash = tokio::task::spawn_blocking(check).await.unwrap_or_else(|error| Err(io::Error::other(error)));
        if hash.map_err(Error::io(&path))? != file.hash() {
            fs::remove_file(&path).map_err(Error::io(&path))?;
            return Err(Error::HashMismatch { repo: self.repo.clone(), file: file.path.clone() });
        }
        fs::rename(&path, self.cache.blob(file.hash())).map_err(Error::io(&path))
    }

    async fn append(
        &self,
        file: &RemoteFile,
        partial: &mut File,
        path: &Path,
        report: &mut impl FnMut(u64),
    ) -> Result<()> {
        let mut stored = length(path);
        let mut response = self.remote.open(Method::GET, &self.commit, file, stored).await?;
        // A server that ignores the range sends again what is already stored.
        let mut repeated = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { stored };
        while stored < file.size
            && let Some(chunk) = self.remote.next_chunk(&mut response).await?
        {
            let skipped = repeated.min(chunk.as_ref().len() as u64);
            let new = &chunk.as_ref()[skipped as usize..];
            partial.write_all(new).map_err(Error::io(path))?;
            repeated -= skipped;
            stored += new.len() as u64;
            report(stored);
        }
        Ok(())
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("repo", &self.repo).field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

fn length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

fn missing_bytes(cache: &RepoCache, file: &RemoteFile) -> u64 {
    if cache.blob(file.hash()).exists() {
        0
    } else {
        file.size.saturating_sub(length(&cache.partial_blob(file.hash())))
    }
}

fn hash_of(file: &RemoteFile, path: &Path) -> io::Result<String> {
    if file.is_large() {
        digest(sha2::Sha256::new(), path)
    } else {
        digest(sha1::Sha1::new_with_prefix(format!("blob {}\0", file.size)), path)
    }
}

fn digest(mut hasher: impl Digest, path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let read = chunk.len();
        reader.consume(read);
    }
    Ok(hex::encode(hasher.finalize()))
}
