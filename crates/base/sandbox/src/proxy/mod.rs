//! The one way out: an HTTP proxy that asks before each connection and decides nothing itself.

mod request;
mod upstream;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;

use self::request::Request;
use self::upstream::Upstreams;
use crate::{Blocked, Error, Result};

const PATIENCE: Duration = Duration::from_secs(30);

/// A connection that waits for a decision. Dropping it refuses the connection.
#[derive(Debug)]
pub struct ConnectRequest {
    /// A lower-case name, or an address in its plain form without brackets.
    pub host: String,
    pub port: u16,
    /// The user's own proxy will carry the connection and resolve the name, so an empty list approves it too.
    pub via_upstream: bool,
    /// The addresses to try in order, or the reason to give the client.
    pub reply: oneshot::Sender<Result<Vec<SocketAddr>, String>>,
}

pub type Egress = mpsc::Sender<ConnectRequest>;

/// Serves until dropped, which also cuts its connections.
pub struct Proxy {
    url: String,
    address: SocketAddr,
    refused: std::sync::Mutex<mpsc::Receiver<Blocked>>,
    policy: Arc<Policy>,
    _server: JoinSet<()>,
}

struct Policy {
    egress: Egress,
    upstreams: Upstreams,
    /// The `Proxy-Authorization` value that clients must send.
    authorization: Option<String>,
    refused: mpsc::Sender<Blocked>,
    cut: Notify,
}

impl Proxy {
    /// Listens on the host's loopback. `env` is the user's environment, for its own proxy settings.
    pub async fn start(egress: Egress, env: &BTreeMap<String, String>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::Proxy)?;
        // Every local user can reach that port, and must not borrow this run's grants.
        let token = crate::guard::random_name(16).map_err(Error::Proxy)?;
        Self::serve(listener, Some(token), egress, env).map_err(Error::Proxy)
    }

    pub(crate) fn serve(
        listener: TcpListener,
        token: Option<String>,
        egress: Egress,
        env: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let login = token.map(|token| format!("xr:{token}"));
        let url =
            login.as_ref().map_or_else(|| format!("http://{address}"), |login| format!("http://{login}@{address}"));
        let (refusals, refused) = mpsc::channel(64);
        let authorization = login.map(|login| basic(login.as_bytes()));
        let policy = Arc::new(Policy {
            egress,
            upstreams: Upstreams::from_env(env),
            authorization,
            refused: refusals,
            cut: Notify::new(),
        });
        let mut server = JoinSet::new();
        let shared = policy.clone();
        server
            .spawn(accept_each(listener, move |client| shared.clone().until_cut(serve_client(client, shared.clone()))));
        Ok(Self { url, address, refused: refused.into(), policy, _server: server })
    }

    /// Joins each client of `listener` to a port on the host's loopback, as plain TCP, once the egress agrees.
    pub(crate) fn forward(&self, listener: TcpListener, port: u16) -> impl Future<Output = ()> + use<> {
        let policy = self.policy.clone();
        accept_each(listener, move |mut client| {
            let policy = policy.clone();
            policy.clone().until_cut(async move {
                let addresses = policy.ask("localhost", port, false).await.map_err(io::Error::other)?;
                let mut server = connect(&addresses).await?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
            })
        })
    }

    pub(crate) fn cut_connections(&self) {
        self.policy.cut.notify_waiters();
    }

    /// `http://xr:TOKEN@127.0.0.1:PORT`. The token is a secret.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The connections refused since the last call, with the reasons.
    pub fn take_blocked(&self) -> Vec<Blocked> {
        let mut refused = crate::sandbox::lock(&self.refused);
        std::iter::from_fn(|| refused.try_recv().ok()).collect()
    }
}

/// Serves each connection in a task that ends when this future is dropped.
pub(crate) async fn accept_each<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut clients = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                let _ = client.set_nodelay(true);
                clients.spawn(serve(client));
            }
            // Out of descriptors, most likely: give other connections time to finish.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while clients.try_join_next().is_some() {}
    }
}

fn basic(login: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

async fn serve_client(client: TcpStream, policy: Arc<Policy>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let head = tokio::time::timeout(PATIENCE, request::read_head(&mut client)).await??;
    let request = match Request::parse(&head) {
        Ok(request) => request,
        Err(reason) => return decline(client, "400 Bad Request", reason).await,
    };
    // Comparing digests takes the same time however much of the token is right.
    let offered = Sha256::digest(&request.authorization);
    if policy.authorization.as_ref().is_some_and(|expected| Sha256::digest(expected) != offered) {
        let status = "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"xr\"";
        return decline(client, status, "use the name and password in the proxy's URL").await;
    }
    let upstream = match policy.upstreams.route(&request) {
        Ok(upstream) => upstream,
        Err(reason) => return decline(client, "502 Bad Gateway", reason).await,
    };
    let addresses = match policy.ask(&request.host, request.port, upstream.is_some()).await {
        Ok(addresses) => addresses,
        Err(explanation) => return decline(client, "403 Forbidden", &explanation).await,
    };
    let connected = match upstream {
        Some(upstream) => {
            tokio::time::timeout(PATIENCE, upstream.connect(&request)).await.unwrap_or_else(|late| Err(late.into()))
        }
        None => connect(&addresses).await.map(BufReader::new),
    };
    let mut server = match connected {
        Ok(server) => server,
        Err(error) => return decline(client, "502 Bad Gateway", &format!("{}: {error}", request.authority())).await,
    };
    server.get_ref().set_nodelay(true)?;
    match &request.plain {
        Some(plain) => plain.exchange(client, server, upstream).await,
        None => {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
    }
}

impl Policy {
    async fn until_cut(self: Arc<Self>, connection: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        tokio::select! {
            biased;
            () = self.cut.notified() => Ok(()),
            outcome = connection => outcome,
        }
    }

    /// A refusal is also kept for [`Proxy::take_blocked`].
    async fn ask(&self, host: &str, port: u16, via_upstream: bool) -> Result<Vec<SocketAddr>, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.egress.send(ConnectRequest { host: host.to_owned(), port, via_upstream, reply }).await;
        answer.await.unwrap_or_else(|_| Err("nobody allowed it".into())).map_err(|reason| {
            let blocked = Blocked::Host { host: host.to_owned(), port, reason };
            let explanation = blocked.to_string();
            let _ = self.refused.try_send(blocked);
            explanation
        })
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for (index, address) in addresses.iter().enumerate() {
        // A dead IPv6 route must not use up the client's patience while other addresses wait.
        let limit = if index + 1 < addresses.len() { Duration::from_secs(3) } else { PATIENCE };
        match tokio::time::timeout(limit, TcpStream::connect(address)).await {
            Ok(Ok(server)) => return Ok(server),
            Ok(Err(error)) => failure = error,
            Err(late) => failure = late.into(),
        }
    }
    Err(failure)
}

async fn decline(mut client: BufReader<TcpStream>, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("xr: {reason}\n");
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
    client.shutdown().await?;
    // Closing with an unread body would reset the connection before the client has read the reason.
    tokio::time::timeout(Duration::from_secs(2), tokio::io::copy(&mut client, &mut tokio::io::sink())).await?.map(drop)
}
