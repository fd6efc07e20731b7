//! Joins a sandbox's network to the host's: the proxy, forwards to the host, and servers published on it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixDatagram};
use tokio::task::JoinSet;

use crate::proxy::accept_each;
use crate::sandbox::lock;
use crate::warden::Request;
use crate::wire::Door;
use crate::{Blocked, Egress, Error, Proxy, Result, Spec, Tier, listeners};

/// How soon a port is given back to the host after its server has stopped.
const RECHECK: Duration = Duration::from_millis(250);

type Ports = Arc<Mutex<BTreeSet<u16>>>;

pub struct Network {
    proxy: Option<Proxy>,
    /// The warden's door, if commands have a network of their own.
    private: Option<Arc<Door>>,
    /// Ports inside on which xr itself listens.
    own_ports: Ports,
    /// Ports on the host on which xr listens for a command's server.
    published: Ports,
    relays: Mutex<JoinSet<()>>,
}

impl Network {
    pub async fn start(
        spec: &Spec,
        egress: Egress,
        door: &Arc<Door>,
        warden: u32,
        listens: std::os::unix::net::UnixDatagram,
    ) -> Result<Self> {
        let (own_ports, published) = (Ports::default(), Ports::default());
        let mut relays = JoinSet::new();
        let proxy = match spec.tier {
            Tier::None | Tier::Docker => None,
            Tier::Landlock | Tier::Seatbelt => Some(Proxy::start(egress, &spec.env).await?),
            Tier::Namespaces => {
                let listens = UnixDatagram::from_std(listens).map_err(Error::Proxy)?;
                relays.spawn(publish_servers(door.clone(), warden, listens, own_ports.clone(), published.clone()));
                // Only commands can reach this listener, so it needs no token, which some clients cannot send.
                let listener = listen_inside(door, (Ipv4Addr::LOCALHOST, 0).into()).await;
                Some(
                    listener
                        .and_then(|listener| Proxy::serve(listener, None, egress, &spec.env))
                        .map_err(Error::Proxy)?,
                )
            }
        };
        lock(&own_ports).extend(proxy.as_ref().map(|proxy| proxy.address().port()));
        let private = (spec.tier == Tier::Namespaces).then(|| door.clone());
        Ok(Self { proxy, private, own_ports, published, relays: Mutex::new(relays) })
    }

    /// Opens any new forwards, and returns every port that commands may connect to without owning it.
    pub async fn open(&self, forwards: &[u16]) -> Result<Vec<u16>> {
        for &port in forwards {
            if let Some(door) = self.private.as_ref().filter(|_| !lock(&self.own_ports).contains(&port)) {
                let first = listen_inside(door, (Ipv4Addr::LOCALHOST, port).into()).await;
                let first = first.map_err(|cause| Error::Forward { port, cause })?;
                let second = listen_inside(door, (Ipv6Addr::LOCALHOST, port).into()).await.ok();
                for listener in second.into_iter().chain([first]) {
                    lock(&self.relays).spawn(accept_each(listener, move |client| async move {
                        let host = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
                        relay(client, TcpStream::connect::<&[SocketAddr]>(&host).await?).await
                    }));
                }
            }
            lock(&self.own_ports).insert(port);
        }
        Ok(lock(&self.own_ports).iter().copied().collect())
    }

    pub fn proxy_url(&self) -> Option<&str> {
        self.proxy.as_ref().map(Proxy::url)
    }

    pub fn publishes(&self, port: u16) -> bool {
        lock(&self.published).contains(&port)
    }

    pub fn take_blocked(&self) -> Vec<Blocked> {
        self.proxy.as_ref().map(Proxy::take_blocked).unwrap_or_default()
    }
}

/// A socket belongs to the network that it was made in, whichever process then uses it.
async fn socket_inside(door: &Door, address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = std::net::TcpStream::from(door.fetch(&Request::Socket { ipv6: address.is_ipv6() }).await?);
    socket.set_nonblocking(true)?;
    Ok(TcpSocket::from_std_stream(socket))
}

async fn listen_inside(door: &Door, address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket_inside(door, address).await?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Keeps a listener on the host's 127.0.0.1 for each port that a command listens on, while that port is free there.
async fn publish_servers(door: Arc<Door>, warden: u32, listens: UnixDatagram, own_ports: Ports, ports: Ports) {
    let mut published = BTreeMap::<SocketAddr, JoinSet<()>>::new();
    let mut servers = Vec::new();
    loop {
        tokio::select! {
            _ = listens.readable() => while listens.try_recv(&mut [0]).is_ok() {},
            () = tokio::time::sleep(RECHECK), if !servers.is_empty() => {}
        }
        servers = listeners::tcp(&warden.to_string()).unwrap_or_default();
        servers.retain(|server| !lock(&own_ports).contains(&server.port()));
        published.retain(|address, _| servers.contains(address));
        for &server in &servers {
            if published.contains_key(&server) {
                continue;
            }
            let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, server.port())).await else { continue };
            let mut inside = server;
            match inside.ip() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => inside.set_ip(Ipv4Addr::LOCALHOST.into()),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => inside.set_ip(Ipv6Addr::LOCALHOST.into()),
                _ => {}
            }
            let door = door.clone();
            published.entry(server).or_default().spawn(accept_each(listener, move |client| {
                let door = door.clone();
                // A server may stop listening while its last answer is still on the way, so relays are detached.
                // They end with their connection, and so with the sandbox.
                tokio::spawn(
                    async move { relay(client, socket_inside(&door, inside).await?.connect(inside).await?).await },
                );
                std::future::ready(Ok(()))
            }));
        }
        *lock(&ports) = published.keys().map(SocketAddr::port).collect();
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
