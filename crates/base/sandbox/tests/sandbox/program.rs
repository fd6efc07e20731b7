//! Stands in for xr in the tests, and makes the system calls that a shell cannot.

#![allow(unsafe_code)]

#[cfg(not(target_os = "linux"))]
fn main() {
    xr_sandbox::run_if_warden();
}

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    xr_sandbox::run_if_warden();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    linux::run(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CString;
    use std::io::{self, Read, Write};
    use std::net::{SocketAddrV4, TcpListener, TcpStream, UdpSocket};
    use std::os::fd::AsRawFd;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
    use std::path::Path;
    use std::sync::atomic::{AtomicU16, Ordering};

    use rustix::net::{AddressFamily, SendFlags, SocketType};
    use tokio::io::AsyncReadExt;
    use xr_sandbox::{Sandbox, Spec, Stdin};

    type Outcome = Result<(), Box<dyn std::error::Error>>;

    pub fn run(arguments: &[&str]) -> Outcome {
        match *arguments {
            ["host", tier, top, command] => {
                tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?
                    .block_on(host(tier, top, command))?;
            }
            ["serve-tcp", address] => {
                let listener = TcpListener::bind(address)?;
                println!("{}", listener.local_addr()?.port());
                listener.incoming().try_for_each(|client| client?.write_all(b"inside"))?;
            }
            ["serve-unix", name] => {
                let listener = UnixListener::bind_addr(&unix(name)?)?;
                println!("ready");
                listener.incoming().try_for_each(|client| client?.write_all(b"inside"))?;
            }
            ["tcp", address] => print(TcpStream::connect(address)?)?,
            ["unix", name] => print(UnixStream::connect_addr(&unix(name)?)?)?,
            ["udp", address] => drop(UdpSocket::bind("127.0.0.1:0")?.send_to(b"leak", address)?),
            ["fast-open", address] => {
                let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
                let flags = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
                rustix::net::sendto(&socket, b"leak", flags, &address.parse::<SocketAddrV4>()?)?;
            }
            ["claim", folder] => {
                let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
                std::fs::create_dir("swapped")?;
                rustix::net::bind(&socket, &rustix::net::SocketAddrUnix::new("swapped/socket")?)?;
                std::fs::rename("swapped", "moved")?;
                std::os::unix::fs::symlink(folder, "swapped")?;
                rustix::net::listen(&socket, 1)?;
                print(UnixStream::connect("swapped/socket")?)?;
            }
            ["race-connect", port] => race_connect(port.parse()?)?,
            ["fchmod", path] => std::fs::File::open(path)?.set_permissions(PermissionsExt::from_mode(0o600))?,
            ["truncate", path] => drop(rustix::fs::open(path, rustix::fs::OFlags::TRUNC, rustix::fs::Mode::empty())?),
            ["xattr", path] => rustix::fs::setxattr(path, "user.test", b"x", rustix::fs::XattrFlags::empty())?,
            ["limit", id] => {
                let none = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
                rustix::process::prlimit(
                    rustix::process::Pid::from_raw(id.parse()?),
                    rustix::process::Resource::Core,
                    none,
                )?;
            }
            ["call", name] => call(name)?,
            ["shared-memory", action, name] => shared_memory(action, &CString::new(name)?)?,
            _ => return Err("command not found".into()),
        }
        Ok(())
    }

    async fn host(tier: &str, top: &str, command: &str) -> Outcome {
        let at = |name| Path::new(top).join(name);
        let (tier, program) = (serde_json::from_value(tier.into())?, std::env::current_exe()?);
        let mut spec = Spec::new(tier, &program, at("ws"), at("home"), at("state"), at("state/scratch"));
        spec.readable.push(program);
        let sandbox = Sandbox::start(spec, tokio::sync::mpsc::channel(1).0).await?;
        let mut process = sandbox.spawn(command, Path::new("."), Stdin::Null).await?;
        let mut bytes = [0; 4096];
        while let length @ 1.. = process.output.read(&mut bytes).await? {
            io::stdout().write_all(&bytes[..length])?;
        }
        println!("{:?}", sandbox.take_blocked());
        Ok(())
    }

    fn unix(name: &str) -> io::Result<SocketAddr> {
        name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name)
    }

    fn print(mut stream: impl Read) -> io::Result<()> {
        io::copy(&mut stream, &mut io::stdout()).map(drop)
    }

    fn checked(result: impl Into<i64>) -> io::Result<()> {
        if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Flips the port in memory between its own server's and the forbidden one while connecting.
    fn race_connect(forbidden: u16) -> Outcome {
        static ADDRESS: [AtomicU16; 8] = [const { AtomicU16::new(0) }; 8];
        let own = TcpListener::bind("127.0.0.1:0")?;
        let allowed = own.local_addr()?.port();
        for (word, value) in
            ADDRESS.iter().zip([libc::AF_INET as u16, allowed.to_be(), 0x7F00u16.to_be(), 1u16.to_be()])
        {
            word.store(value, Ordering::Relaxed);
        }
        std::thread::spawn(move || own.incoming().for_each(drop));
        std::thread::spawn(move || {
            loop {
                [forbidden, allowed].iter().for_each(|port| ADDRESS[1].store(port.to_be(), Ordering::SeqCst));
            }
        });
        for round in 0..300 {
            // On a busy machine the other thread may not run at all unless it is waited for.
            while ADDRESS[1].load(Ordering::SeqCst) != [allowed, forbidden][round % 2].to_be() {
                std::thread::sleep(std::time::Duration::from_micros(10));
            }
            let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
            // SAFETY: the address is 16 bytes long.
            let connected = unsafe { libc::connect(socket.as_raw_fd(), ADDRESS.as_ptr().cast(), 16) } == 0;
            if connected && TcpStream::from(socket).peer_addr().is_ok_and(|peer| peer.port() == forbidden) {
                return Ok(());
            }
        }
        Err("never reached it".into())
    }

    fn call(name: &str) -> io::Result<()> {
        let (mut first, mut second, mut parameters) = (0, 0, [0u8; 120]);
        // SAFETY: each pointer is null where the call allows that, or points at enough writable memory.
        unsafe {
            match name {
                "io-uring" => checked(libc::syscall(libc::SYS_io_uring_setup, 1, &mut parameters)),
                "own-keyring" => checked(libc::syscall(
                    libc::SYS_keyctl,
                    libc::KEYCTL_GET_KEYRING_ID,
                    libc::KEY_SPEC_THREAD_KEYRING,
                    1,
                )),
                "user-namespace" => checked(libc::unshare(libc::CLONE_NEWUSER)),
                "terminal" => checked(libc::openpty(
                    &mut first,
                    &mut second,
                    std::ptr::null_mut(),
                    std::ptr::null(),
                    std::ptr::null(),
                )),
                "type-into-terminal" => {
                    call("terminal").and_then(|()| checked(libc::ioctl(4, libc::TIOCSTI, c"x".as_ptr())))
                }
                _ => Err(io::Error::other("command not found")),
            }
        }
    }

    fn shared_memory(action: &str, name: &CString) -> io::Result<()> {
        // SAFETY: the name is a valid C string.
        unsafe {
            match action {
                "open" => checked(libc::shm_open(name.as_ptr(), libc::O_RDWR, 0)),
                "unlink" => checked(libc::shm_unlink(name.as_ptr())),
                _ => {
                    let semaphore = libc::sem_open(name.as_ptr(), libc::O_CREAT | libc::O_EXCL, 0o600, 1);
                    checked(if semaphore.is_null() { -1 } else { libc::sem_unlink(name.as_ptr()) })
                }
            }
        }
    }
}
