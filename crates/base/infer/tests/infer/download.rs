use std::fs;
use std::time::Duration;

use xr_infer::{Download, Error, Hub, Located, Progress};

use crate::loopback_hub::{COMMIT, LoopbackHub, REPO, WEIGHTS, weights};

pub fn client() -> reqwest::Client {
    // Another test may have installed it already.
    #[allow(deprecated, reason = "the other providers need more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build().expect("a client")
}

struct Setup {
    server: LoopbackHub,
    hub: Hub,
    _cache: tempfile::TempDir,
}

impl Setup {
    fn new() -> Self {
        let (server, cache) = (LoopbackHub::start(), tempfile::tempdir().expect("a temporary folder"));
        let hub = Hub {
            endpoint: server.endpoint.clone(),
            cache: cache.path().into(),
            token: Some("test-token".into()),
            offline: false,
            stall_timeout: Duration::from_secs(30),
        };
        Self { server, hub, _cache: cache }
    }

    async fn plan(&self) -> Result<Download, Error> {
        self.hub.plan(&client(), REPO).await
    }

    async fn fetch(&self) -> Result<Located, Error> {
        self.plan().await?.fetch(|_| {}).await
    }
}

#[tokio::test]
async fn a_download_lands_in_the_standard_layout_and_is_found_offline() {
    let setup = Setup::new();
    let download = setup.plan().await.unwrap();
    assert_eq!(download.bytes, 300_006);
    assert_eq!(fs::read_dir(&setup.hub.cache).unwrap().count(), 0, "planning writes nothing");

    let mut reports = Vec::new();
    let located = download.fetch(|progress| reports.push(progress)).await.unwrap();
    assert!(reports.is_sorted_by_key(|progress| progress.done));
    assert_eq!(reports.last(), Some(&Progress { done: 300_006, total: 300_006 }));

    let repo = setup.hub.cache.join("models--acme--tiny");
    assert_eq!(fs::read_to_string(repo.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(located.path(), repo.join("snapshots").join(COMMIT).join(WEIGHTS));
    assert_eq!(fs::read(located.path()).unwrap(), weights());
    assert_eq!(setup.plan().await.unwrap().bytes, 0);

    let offline = Hub { offline: true, ..setup.hub.clone() };
    assert_eq!(offline.locate(REPO).unwrap(), Some(located));
    assert!(matches!(offline.plan(&client(), REPO).await, Err(Error::Offline(_))));
}

#[tokio::test]
async fn the_token_goes_to_the_hub_and_not_to_its_storage() {
    let setup = Setup::new();
    setup.fetch().await.unwrap();
    let requests = &setup.server.state().requests;
    assert!(requests.iter().any(|(to_storage, _)| *to_storage));
    assert!(requests.iter().all(|(to_storage, has_token)| to_storage != has_token), "{requests:?}");
}

#[tokio::test]
async fn a_cut_download_resumes_whether_or_not_the_server_knows_ranges() {
    for (ignores_ranges, resent) in [(false, 200_000), (true, 300_000)] {
        let setup = Setup::new();
        setup.server.state().cut_at = Some(100_000);
        setup.server.state().ignores_ranges = ignores_ranges;
        assert!(matches!(setup.fetch().await, Err(Error::Network { .. })));
        assert_eq!(setup.hub.locate(REPO).unwrap(), None);
        assert_eq!(setup.plan().await.unwrap().bytes, 200_000);

        setup.server.state().cut_at = None;
        setup.server.state().weight_bytes_sent = 0;
        assert_eq!(fs::read(setup.fetch().await.unwrap().path()).unwrap(), weights());
        assert_eq!(setup.server.state().weight_bytes_sent, resent);
    }
}

#[tokio::test]
async fn a_file_with_the_wrong_hash_is_not_kept() {
    for name in ["config.json", WEIGHTS] {
        let setup = Setup::new();
        setup.server.state().corrupt = Some(name);
        assert!(matches!(setup.fetch().await, Err(Error::HashMismatch { file, .. }) if file == name));
        assert_eq!(setup.hub.locate(REPO).unwrap(), None);

        setup.server.state().corrupt = None;
        assert_eq!(fs::read(setup.fetch().await.unwrap().path()).unwrap(), weights());
    }
}

#[tokio::test]
async fn two_downloads_at_once_fetch_each_byte_once() {
    let setup = Setup::new();
    let (first, second) = (setup.plan().await.unwrap(), setup.plan().await.unwrap());
    let spawned = tokio::spawn(async move { first.fetch(|_| {}).await });
    assert_eq!(second.fetch(|_| {}).await.unwrap(), spawned.await.unwrap().unwrap());
    assert_eq!(setup.server.state().weight_bytes_sent, weights().len());
}

#[tokio::test]
async fn a_missing_or_gated_model_is_refused_while_planning() {
    let setup = Setup::new();
    assert!(matches!(setup.hub.plan(&client(), "acme/other").await, Err(Error::Refused { status: 404, .. })));
    setup.server.state().gated = true;
    assert!(matches!(setup.plan().await, Err(Error::Refused { status: 401, .. })));
}

#[tokio::test]
async fn a_listed_name_cannot_leave_the_cache() {
    let setup = Setup::new();
    setup.server.state().weights_name = "../outside.gguf".into();
    assert!(setup.plan().await.unwrap_err().to_string().contains("bad name"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_gguf_in_a_subfolder_is_linked_and_found() {
    let setup = Setup::new();
    setup.server.state().weights_name = "Q8_0/tiny-Q8_0.gguf".into();
    let located = setup.fetch().await.unwrap();
    assert!(fs::read_link(located.path()).unwrap().starts_with("../../../blobs"));
    assert_eq!(setup.hub.locate("acme/tiny:q8_0").unwrap(), Some(located));
    assert_eq!(setup.hub.locate("acme/tiny:Q4_K_M").unwrap(), None);
}
