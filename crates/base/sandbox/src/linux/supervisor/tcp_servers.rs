//! Asks the kernel who listens on a TCP port.
//!
//! The table in `/proc` is slow, and is read in pieces, between which a command could make it skip the host's row.

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
const HEADER: usize = 16;
/// A header and a `struct inet_diag_req_v2`.
const REQUEST: usize = HEADER + 56;
/// Where `idiag_inode` lies in a reply.
const INODE: usize = HEADER + 68;

/// The inodes of the sockets that listen on the port, at any address.
pub fn on_port(port: u16) -> Result<Vec<u64>> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    let mut inodes = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = Vec::with_capacity(REQUEST);
        request.extend((REQUEST as u32).to_ne_bytes());
        request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
        request.resize(HEADER, 0);
        request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
        request.extend(LISTENING.to_ne_bytes());
        request.extend(port.to_be_bytes());
        request.resize(REQUEST, 0);
        net::send(&socket, &request, SendFlags::empty())?;

        let mut buffer = [0; 8192];
        'batches: for batch in 0.. {
            let (length, _) = net::recv(&socket, &mut buffer, RecvFlags::empty())?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let (size, kind) = (u32::from_ne_bytes(bytes(rest, 0)?), u16::from_ne_bytes(bytes(rest, 4)?));
                match kind {
                    SOCK_DIAG_BY_FAMILY if batch == 0 => inodes.push(u32::from_ne_bytes(bytes(rest, INODE)?).into()),
                    _ if kind == libc::NLMSG_DONE as u16 && bytes(rest, HEADER)? == [0; 4] => break 'batches,
                    // An error, or so many servers that the answer came in pieces too.
                    _ => return Err(Errno::ACCESS),
                }
                rest = rest.get((size as usize).max(HEADER).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
    Ok(inodes)
}

fn bytes<const N: usize>(message: &[u8], offset: usize) -> Result<[u8; N]> {
    message.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::PROTO)
}
