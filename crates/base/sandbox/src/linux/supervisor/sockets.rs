//! Lets commands connect to each other, to the proxy and to what was granted, and to nothing else.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::call::{Answer, Call};
use super::{Context, tcp_servers};
use crate::linux::{checked, open_exact, path_of};
use crate::sandbox::lock;
use crate::{Blocked, Reach, Tier, listeners};

/// The C library tries these for every name that it looks up, and does without them. Reports would mislead.
const ROUTINE_SOCKETS: [&str; 5] = ["/var/run/nscd", "/run/systemd", "/run/avahi-daemon", "/var/lib/sss", "/dev/log"];

/// A device, an inode and a time of birth, since inode numbers are reused.
type FileIdentity = (u64, u64, Option<SystemTime>);

/// What commands have listened on.
pub struct Owned {
    since: SystemTime,
    sockets: HashSet<u64>,
    files: HashSet<FileIdentity>,
    /// Each type of socket has its own set of abstract names.
    names: HashSet<(Vec<u8>, SocketType)>,
}

impl Owned {
    pub fn new() -> Self {
        // Files are stamped from a clock that lags by up to a tick.
        Self {
            since: SystemTime::now() - Duration::from_millis(10),
            sockets: HashSet::new(),
            files: HashSet::new(),
            names: HashSet::new(),
        }
    }
}

/// On the host's network, a TCP socket is tied to loopback from birth, and only a capability could untie it.
/// So a server that binds every address still hears from no other machine.
pub fn create(call: &Call) -> Result<Answer> {
    if !matches!(call.int(2), 0 | libc::IPPROTO_TCP) {
        return Err(Errno::PROTONOSUPPORT);
    }
    let socket = new_socket(AddressFamily::from_raw(call.int(0) as u16), SocketType::STREAM, call.int(1))?;
    call.give(&socket, call.int(1) & libc::SOCK_CLOEXEC != 0)
}

fn new_socket(family: AddressFamily, kind: SocketType, flags: i32) -> Result<OwnedFd> {
    let flags = SocketFlags::from_bits_retain((flags & libc::SOCK_NONBLOCK) as u32) | SocketFlags::CLOEXEC;
    let socket = net::socket_with(family, kind, flags, None)?;
    if family != AddressFamily::UNIX {
        // SAFETY: the name is as long as the length given.
        checked(unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, c"lo".as_ptr().cast(), 2)
        })?;
    }
    Ok(socket)
}

/// Only takes note. A caller that swaps the descriptor meanwhile gets a server that nothing may connect to.
pub fn listen(context: &Context, call: &Call) -> Result<Answer> {
    let socket = call.file(call.int(0))?;
    let (protocol, inode) = (protocol(&socket)?, rustix::fs::fstat(&socket)?.st_ino);
    lock(&context.shared.owned).sockets.insert(inode);
    if protocol.starts_with("UNIX") {
        if claim_abstract_name(context, call).is_none() {
            claim_file(context, call, inode);
        }
    } else if context.plan.tier == Tier::Namespaces {
        // xr looks for the new server as soon as it is told, so it has to be there already.
        net::listen(call.descriptor(call.int(0))?, call.int(1))?;
        let _ = context.shared.listens.send(&[0]);
        return Ok(Answer::Done);
    }
    Ok(Answer::Proceed)
}

fn claim_abstract_name(context: &Context, call: &Call) -> Option<()> {
    let socket = call.descriptor(call.int(0)).ok()?;
    let address = SocketAddrUnix::try_from(net::getsockname(&socket).ok()?).ok()?;
    let name = (address.abstract_name()?.to_vec(), net::sockopt::socket_type(&socket).ok()?);
    lock(&context.shared.owned).names.insert(name);
    Some(())
}

/// By now the bound name may lead to another socket, so only a new file where commands can write counts.
fn claim_file(context: &Context, call: &Call, inode: u64) -> Option<()> {
    let name = listeners::unix().ok()?.into_iter().find(|bound| bound.inode == inode)?.name;
    let file = call.resolve(libc::AT_FDCWD, Path::new(&name), false).ok()?;
    let access = &context.plan.access;
    let writable = access.listed(&access.host_path(&std::fs::read_link(path_of(&file)).ok()?)) == Reach::Writable;
    let identity @ (_, _, born) = identity(&file)?;
    let mut owned = lock(&context.shared.owned);
    (writable && born.is_none_or(|born| born >= owned.since)).then(|| {
        owned.files.insert(identity);
    })
}

pub fn connect(context: &Context, call: &Call) -> Result<Answer> {
    let length = usize::try_from(call.int(2)).ok().filter(|length| (2..=128).contains(length)).ok_or(Errno::INVAL)?;
    let mut address = call.bytes(call.arguments[1], length)?;
    let family = u16::from_ne_bytes([address[0], address[1]]);
    let socket = match call.descriptor(call.int(0)) {
        Err(Errno::PERM | Errno::NOSYS) => substitute(call)?,
        copied => copied?,
    };
    let mut file = None;
    match (i32::from(family), &address[2..]) {
        (libc::AF_INET | libc::AF_INET6, rest) => {
            let port = check_internet(context, &socket, internet_address(family, rest).ok_or(Errno::INVAL)?)?;
            address[2..4].copy_from_slice(&port.to_be_bytes());
        }
        (libc::AF_UNIX, [0, name @ ..]) => check_abstract(context, &socket, name)?,
        (libc::AF_UNIX, path) => {
            let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
            file = Some(check_file(context, call, Path::new(OsStr::from_bytes(path)))?);
        }
        (libc::AF_UNSPEC | libc::AF_NETLINK, _) => {}
        _ => return Err(Errno::AFNOSUPPORT),
    }
    match file {
        Some(file) => net::connect(&socket, &SocketAddrUnix::new(path_of(&file))?)?,
        // SAFETY: the address is as long as the length given.
        None => drop(checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length as u32) })?),
    }
    Ok(Answer::Done)
}

/// Where the caller's socket cannot be borrowed, a fresh one takes its place. Options set before the call are lost.
fn substitute(call: &Call) -> Result<OwnedFd> {
    let (family, kind) = match protocol(&call.file(call.int(0))?)?.as_str() {
        "TCP" => (AddressFamily::INET, SocketType::STREAM),
        "TCPv6" => (AddressFamily::INET6, SocketType::STREAM),
        "UNIX-STREAM" => (AddressFamily::UNIX, SocketType::STREAM),
        "UNIX" => (AddressFamily::UNIX, SocketType::SEQPACKET),
        _ => return Err(Errno::PERM),
    };
    let flags =
        i32::from_str_radix(&call.field(&format!("fdinfo/{}", call.int(0)), "flags:")?, 8).map_err(|_| Errno::BADF)?;
    let socket = new_socket(family, kind, flags)?;
    call.replace(call.int(0), &socket, flags & libc::O_CLOEXEC != 0)?;
    Ok(socket)
}

fn protocol(socket: &OwnedFd) -> Result<String> {
    let mut name = [0; 32];
    let length =
        rustix::fs::getxattr(path_of(socket), "system.sockprotoname", &mut name[..]).map_err(|_| Errno::NOTSOCK)?;
    Ok(String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').to_owned())
}

fn internet_address(family: u16, bytes: &[u8]) -> Option<SocketAddr> {
    let (port, rest) = bytes.split_first_chunk()?;
    let ip = match family.into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        _ => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(*port)))
}

/// Returns the port to connect to.
fn check_internet(context: &Context, socket: &OwnedFd, address: SocketAddr) -> Result<u16> {
    let (ip, port) = (address.ip(), address.port());
    if !ip.is_loopback() && !ip.is_unspecified() {
        // Programs connect a UDP socket just to learn their own address, which is not worth a report.
        let is_tcp = net::sockopt::socket_type(socket)? == SocketType::STREAM;
        return Err(if is_tcp {
            context.refuse(Blocked::Direct(address), Errno::NETUNREACH)
        } else {
            Errno::NETUNREACH
        });
    }
    let is_localhost = ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST;
    if let Some(&relay) = context.plan.open_ports.get(&port).filter(|_| is_localhost) {
        return Ok(relay);
    }
    let servers = tcp_servers::on_port(port);
    if context.plan.tier == Tier::Namespaces {
        // The network is private, so any call is safe. xr drops the report unless the host has a service there.
        if servers.is_ok_and(|servers| servers.is_empty()) {
            context.refuse(Blocked::LocalPort(port), Errno::CONNREFUSED);
        }
        return Ok(port);
    }
    check_owners(context, servers?.into_iter(), Blocked::LocalPort(port)).map(|()| port)
}

fn check_abstract(context: &Context, socket: &OwnedFd, name: &[u8]) -> Result<()> {
    if context.plan.tier == Tier::Namespaces {
        return Ok(());
    }
    // The table shows each zero as `@`, and a name with a line break in it matches no row.
    let shown: Vec<u8> = [&[0], name].concat().into_iter().map(|byte| if byte == 0 { b'@' } else { byte }).collect();
    let shown = OsStr::from_bytes(&shown);
    if !lock(&context.shared.owned).names.contains(&(name.to_vec(), net::sockopt::socket_type(socket)?)) {
        return Err(context.refuse(Blocked::Socket(shown.into()), Errno::CONNREFUSED));
    }
    // The command may have let go of the name since.
    let bound =
        listeners::unix().map_err(|_| Errno::PERM)?.into_iter().filter(|bound| bound.listening && bound.name == shown);
    check_owners(context, bound.map(|bound| bound.inode), Blocked::Socket(shown.into()))
}

/// Passes if there is a server, and every socket that could take the connection is a command's.
fn check_owners(context: &Context, servers: impl Iterator<Item = u64>, otherwise: Blocked) -> Result<()> {
    let owned = lock(&context.shared.owned);
    match servers.map(|inode| owned.sockets.contains(&inode)).min() {
        Some(true) => Ok(()),
        Some(false) => Err(context.refuse(otherwise, Errno::ACCESS)),
        None => Err(Errno::CONNREFUSED),
    }
}

/// A socket of the host's stays closed even when it lies in the workspace.
fn check_file(context: &Context, call: &Call, path: &Path) -> Result<OwnedFd> {
    let refuse = |error| match ROUTINE_SOCKETS.iter().any(|routine| path.starts_with(routine)) {
        true => error,
        false => context.refuse(Blocked::Socket(path.to_owned()), error),
    };
    // In the first tier, the host's sockets are not even in view.
    let on_host = || path.is_absolute() && path.exists();
    let file =
        call.resolve(libc::AT_FDCWD, path, true).map_err(|error| if on_host() { refuse(error) } else { error })?;
    let wanted = identity(&file).ok_or(Errno::ACCESS)?;
    let mut granted = context.plan.access.sockets.iter().filter_map(|socket| identity(&open_exact(socket).ok()?));
    if lock(&context.shared.owned).files.contains(&wanted) || granted.any(|socket| socket == wanted) {
        return Ok(file);
    }
    // A stale file answers the same, and so tells a server that it may remove it.
    Err(refuse(Errno::CONNREFUSED))
}

fn identity(file: &OwnedFd) -> Option<FileIdentity> {
    std::fs::metadata(path_of(file)).ok().map(|metadata| (metadata.dev(), metadata.ino(), metadata.created().ok()))
}
