//! The listening sockets of a network, from the kernel's tables in `/proc`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// The TCP listeners in the network of `process`, which is an id or `self`.
pub fn tcp(process: &str) -> io::Result<Vec<SocketAddr>> {
    let mut listeners = Vec::new();
    for table in ["tcp", "tcp6"] {
        let file = match File::open(format!("/proc/{process}/net/{table}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && table == "tcp6" => continue,
            opened => opened?,
        };
        for line in BufReader::new(file).lines().skip(1) {
            let line = line?;
            let fields: Vec<_> = line.split_whitespace().collect();
            // Listeners come first, and the connections after them can be many.
            let [_, address, _, "0A", ..] = fields[..] else { break };
            listeners.push(parse_address(address).ok_or(io::ErrorKind::InvalidData)?);
        }
    }
    Ok(listeners)
}

/// The table prints an address as 32-bit words in the machine's own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let words = hex::decode(words).ok()?;
    let bytes: Vec<u8> = words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(target_os = "linux")]
pub struct Bound {
    /// The path as it was given to `bind`, or `@` and an abstract name.
    pub name: std::ffi::OsString,
    pub inode: u64,
    pub listening: bool,
}

/// The Unix sockets in this process's network that have a name.
#[cfg(target_os = "linux")]
pub fn unix() -> io::Result<Vec<Bound>> {
    use std::os::unix::ffi::OsStringExt;
    let parse = |line: &[u8]| {
        let mut rest = line;
        let mut fields = Vec::new();
        for _ in 0..7 {
            rest = rest.trim_ascii_start();
            let (field, after) = rest.split_at(rest.iter().position(|&byte| byte == b' ')?);
            fields.push(str::from_utf8(field).ok()?);
            rest = &after[1..];
        }
        let name = OsStringExt::from_vec(rest.to_vec());
        Some(Bound { name, inode: fields[6].parse().ok()?, listening: fields[3] == "00010000" })
    };
    Ok(std::fs::read("/proc/self/net/unix")?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}
