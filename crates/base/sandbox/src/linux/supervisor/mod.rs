//! Answers the system calls that the filter holds back.
//!
//! A caller's other threads can change its memory and its descriptors at any moment. So whatever depends on them is
//! copied once, judged, and performed here. A call is let through only if it is safe whatever they hold by then.

mod attributes;
mod call;
mod processes;
mod shared_memory;
mod sockets;
pub mod tcp_servers;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use rustix::io::Errno;

use self::call::{Answer, Call};
use crate::Blocked;
use crate::warden::Plan;

/// What the launchers of one sandbox share.
pub struct Supervisor {
    refusals: UnixDatagram,
    listens: UnixDatagram,
    owned: Mutex<sockets::Owned>,
}

/// The supervisor of one launcher's commands.
struct Context {
    shared: Arc<Supervisor>,
    plan: Plan,
}

impl Supervisor {
    pub fn new(refusals: OwnedFd, listens: OwnedFd) -> Arc<Self> {
        Arc::new(Self { refusals: refusals.into(), listens: listens.into(), owned: Mutex::new(sockets::Owned::new()) })
    }

    /// Serves until the launcher and its commands have gone. If this thread stops, their supervised calls all fail.
    pub fn watch(self: &Arc<Self>, listener: OwnedFd, plan: Plan) -> io::Result<()> {
        let context = Arc::new(Context { shared: self.clone(), plan });
        let serve = move || {
            for call in call::incoming(listener) {
                // A connection can wait on a server which itself needs an answer from here.
                if call.number == libc::SYS_connect {
                    let (context, call) = (context.clone(), Arc::new(call));
                    let waiting = call.clone();
                    if thread::Builder::new().spawn(move || call.answer(sockets::connect(&context, &call))).is_err() {
                        waiting.answer(Err(Errno::AGAIN));
                    }
                } else {
                    call.answer(context.decide(&call));
                }
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }
}

impl Context {
    fn decide(&self, call: &Call) -> Result<Answer, Errno> {
        match call.number {
            libc::SYS_socket => sockets::create(call),
            libc::SYS_listen => sockets::listen(self, call),
            libc::SYS_ioctl => open_terminal_peer(call),
            _ => processes::decide(self, call)
                .or_else(|| shared_memory::decide(self, call))
                .unwrap_or_else(|| attributes::change(self, call)),
        }
    }

    fn refuse(&self, blocked: Blocked, error: Errno) -> Errno {
        let _ = serde_json::to_vec(&blocked).map(|report| self.shared.refusals.send(&report));
        error
    }
}

/// `/dev/pts` holds the user's terminal and stays closed, but whoever holds a master may have its other end.
fn open_terminal_peer(call: &Call) -> Result<Answer, Errno> {
    use std::os::fd::{AsRawFd, FromRawFd};
    let (master, flags) = (call.descriptor(call.int(0))?, call.int(2));
    // SAFETY: the request takes its argument by value and returns a new descriptor.
    let peer = unsafe {
        let peer = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags | libc::O_NOCTTY | libc::O_CLOEXEC);
        OwnedFd::from_raw_fd(super::checked(peer)? as i32)
    };
    call.give(&peer, flags & libc::O_CLOEXEC != 0)
}
