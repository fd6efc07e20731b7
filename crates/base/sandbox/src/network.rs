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
type OwnPorts = Arc<Mutex<BTreeMap<u16, u16>>>;

pub struct Network {
    proxy: Option<Proxy>,
    /// The warden's door, if commands have a network of their own.
    private: Option<Arc<Door>>,
    /// Ports inside on which xr itself listens.
    own_ports: OwnPorts,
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
        let (own_ports, published) = (OwnPorts::default(), Ports::default());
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
        lock(&own_ports).extend(proxy.as_ref().map(|proxy| (proxy.address().port(), proxy.address().port())));
        let private = (spec.tier == Tier::Namespaces).then(|| door.clone());
        Ok(Self { proxy, private, own_ports, published, relays: Mutex::new(relays) })
    }

    /// Opens any new forwards. Returns each port that commands may connect to without owning it, with the port on
    /// which xr takes that connection.
    pub async fn open(&self, forwards: &[u16]) -> Result<BTreeMap<u16, u16>> {
        let Some(proxy) = &self.proxy else { return Ok(BTreeMap::new()) };
        for &port in forwards.iter().filter(|port| !lock(&self.own_ports).contains_key(port)) {
            let (relay, listeners) = self.listen_for(port).await.map_err(|cause| Error::Forward { port, cause })?;
            for listener in listeners {
                lock(&self.relays).spawn(proxy.forward(listener, port));
            }
            lock(&self.own_ports).insert(port, relay);
        }
        Ok(lock(&self.own_ports).clone())
    }

    /// On the host's own network the service has the port, so the supervisor diverts commands to another.
    async fn listen_for(&self, port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
        let listen = async |address: SocketAddr| match &self.private {
            Some(door) => listen_inside(door, address).await,
            None => TcpListener::bind(address).await,
        };
        let first = listen((Ipv4Addr::LOCALHOST, if self.private.is_some() { port } else { 0 }).into()).await?;
        let relay = first.local_addr()?.port();
        match listen((Ipv6Addr::LOCALHOST, relay).into()).await {
            Err(taken) if taken.kind() == io::ErrorKind::AddrInUse => Err(taken),
            second => Ok((relay, second.into_iter().chain([first]).collect())),
        }
    }

    pub fn cut_connections(&self) {
        self.proxy.iter().for_each(Proxy::cut_connections);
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
async fn publish_servers(door: Arc<Door>, warden: u32, listens: UnixDatagram, own_ports: OwnPorts, ports: Ports) {
    let mut published = BTreeMap::<SocketAddr, JoinSet<()>>::new();
    let mut servers = Vec::new();
    loop {
        tokio::select! {
            _ = listens.readable() => while listens.try_recv(&mut [0]).is_ok() {},
            () = tokio::time::sleep(RECHECK), if !servers.is_empty() => {}
        }
        servers = listeners::tcp(&warden.to_string()).unwrap_or_default();
        servers.retain(|server| !lock(&own_ports).contains_key(&server.port()));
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
