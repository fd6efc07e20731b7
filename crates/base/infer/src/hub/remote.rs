//! One repository on the hub, over HTTP. What the hub says is checked before it becomes part of a path.

use std::time::Duration;

use reqwest::header::{LINK, LOCATION, RANGE};
use reqwest::{Client, Method, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Hub;
use crate::{Error, Result};

const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_PAGES: usize = 20;
const MAX_JSON_BYTES: usize = 16 << 20;

pub struct Remote {
    pub repo: String,
    client: Client,
    endpoint: Url,
    token: Option<String>,
    stall_timeout: Duration,
}

#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    oid: String,
    lfs: Option<Lfs>,
}

#[derive(Clone, Deserialize)]
struct Lfs {
    oid: String,
}

impl RemoteFile {
    /// The SHA-256 of a large file, else git's SHA-1 of the blob.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |lfs| &lfs.oid)
    }

    pub fn is_large(&self) -> bool {
        self.lfs.is_some()
    }

    pub fn is_safe_to_store(&self) -> bool {
        is_hash(self.hash())
            && self.path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']))
    }
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Remote {
    pub fn new(hub: &Hub, client: &Client, repo: &str) -> Result<Self> {
        let endpoint = Url::parse(&hub.endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| Error::Network {
            repo: repo.into(),
            cause: format!("HF_ENDPOINT is `{}`, which is not an http or https URL", hub.endpoint),
        })?;
        let (token, stall_timeout) = (hub.token.clone(), hub.stall_timeout);
        Ok(Self { repo: repo.into(), client: client.clone(), endpoint, token, stall_timeout })
    }

    pub async fn latest_commit(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let url = self.url(&format!("api/models/{}/revision/main", self.repo));
        let Revision { sha } = self.json(self.send(Method::GET, url, 0).await?).await?;
        if is_hash(&sha) { Ok(sha) } else { Err(self.failure("the hub named no commit")) }
    }

    pub async fn files(&self, commit: &str) -> Result<Vec<RemoteFile>> {
        let mut url = self.url(&format!("api/models/{}/tree/{commit}", self.repo));
        url.set_query(Some("recursive=true"));
        let mut files = Vec::new();
        for _ in 0..MAX_LISTING_PAGES {
            let response = self.send(Method::GET, url, 0).await?;
            let next = next_page(&response);
            files.extend(self.json::<Vec<RemoteFile>>(response).await?);
            let Some(next) = next else { break };
            url = next;
        }
        Ok(files)
    }

    /// Asks for a file's bytes from `offset` on. The hub may ignore the offset.
    pub async fn open(&self, method: Method, commit: &str, file: &RemoteFile, offset: u64) -> Result<Response> {
        self.send(method, self.url(&format!("{}/resolve/{commit}/{}", self.repo, file.path)), offset).await
    }

    pub async fn next_chunk(&self, response: &mut Response) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        self.in_time(response.chunk()).await
    }

    pub fn failure(&self, cause: impl Into<String>) -> Error {
        Error::Network { repo: self.repo.clone(), cause: cause.into() }
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        url
    }

    async fn send(&self, method: Method, mut url: Url, offset: u64) -> Result<Response> {
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.client.request(method.clone(), url.clone());
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.bearer_auth(token);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = self.in_time(request.send()).await?;
            let location = response.headers().get(LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
            match (response.status().as_u16(), location) {
                (200 | 206, _) => return Ok(response),
                (300..=399, Some(next)) if next.scheme() == "https" || url.scheme() == "http" => url = next,
                (status @ (401 | 403 | 404), _) => return Err(Error::Refused { repo: self.repo.clone(), status }),
                (status, _) => return Err(self.failure(format!("the hub answered HTTP {status}"))),
            }
        }
        Err(self.failure("the hub redirects without end"))
    }

    async fn json<T: DeserializeOwned>(&self, mut response: Response) -> Result<T> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk(&mut response).await? {
            body.extend_from_slice(chunk.as_ref());
            if body.len() > MAX_JSON_BYTES {
                return Err(self.failure("the hub's listing is too large"));
            }
        }
        serde_json::from_slice(&body).map_err(|error| self.failure(format!("the hub's answer is unreadable ({error})")))
    }

    async fn in_time<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.stall_timeout, step).await;
        outcome.map_err(|_| self.failure("the hub stopped answering"))?.map_err(|error| {
            // The outer messages say only "error sending request", and quote a URL that may be signed.
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            self.failure(causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }
}

fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get(LINK)?.to_str().ok()?;
    let next = links.split(',').find(|link| link.contains("rel=\"next\""))?;
    response.url().join(next.split(['<', '>']).nth(1)?).ok()
}
