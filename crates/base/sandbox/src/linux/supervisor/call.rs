//! One held system call, and access to the memory and descriptors of the thread that made it.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::linux::checked;

const PAGE: usize = 4096;

pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    pub thread: i32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The kernel goes on with the call, under Landlock as usual.
    Proceed,
    /// The supervisor performed it.
    Done,
    /// The caller has been given a descriptor, which answered it.
    Sent,
}

pub fn incoming(listener: OwnedFd) -> impl Iterator<Item = Call> {
    const SAME_PROCESSOR: u64 = 1;
    // SAFETY: the request takes its argument by value. It is only a hint, which old kernels refuse.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SAME_PROCESSOR) };
    let listener = Arc::new(listener);
    std::iter::from_fn(move || {
        loop {
            let mut ready = [PollFd::new(&listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).ok()?;
            if ready[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            // SAFETY: the kernel requires the structure to be zeroed, and fills it in.
            let (received, notice) = unsafe {
                let mut notice: libc::seccomp_notif = std::mem::zeroed();
                (checked(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)), notice)
            };
            let (id, thread, number, arguments) =
                (notice.id, notice.pid as i32, notice.data.nr.into(), notice.data.args);
            match received {
                Ok(_) => return Some(Call { listener: listener.clone(), id, thread, number, arguments }),
                Err(Errno::NOENT | Errno::INTR) => {}
                Err(_) => return None,
            }
        }
    })
}

impl Call {
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub fn answer(&self, outcome: Result<Answer>) {
        let (error, flags) = match outcome {
            Ok(Answer::Sent) => return,
            Ok(Answer::Done) => (0, 0),
            Ok(Answer::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error(), 0),
        };
        let _ = self
            .request(libc::SECCOMP_IOCTL_NOTIF_SEND, &libc::seccomp_notif_resp { id: self.id, val: 0, error, flags });
    }

    /// Answers the call with a copy of a descriptor.
    pub fn give(&self, fd: &OwnedFd, close_on_exec: bool) -> Result<Answer> {
        self.add(fd, libc::SECCOMP_ADDFD_FLAG_SEND as u32, 0, close_on_exec).map(|()| Answer::Sent)
    }

    pub fn replace(&self, number: i32, fd: &OwnedFd, close_on_exec: bool) -> Result<()> {
        self.add(fd, libc::SECCOMP_ADDFD_FLAG_SETFD as u32, number as u32, close_on_exec)
    }

    fn add(&self, fd: &OwnedFd, flags: u32, newfd: u32, close_on_exec: bool) -> Result<()> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let addition =
            libc::seccomp_notif_addfd { id: self.id, flags, srcfd: fd.as_raw_fd() as u32, newfd, newfd_flags };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &T) -> Result<()> {
        // SAFETY: each caller pairs a request with the structure that it reads.
        checked(unsafe { libc::ioctl(self.listener.as_raw_fd(), request, std::ptr::from_ref(argument)) }).map(drop)
    }

    /// Had the caller died, its id could have passed to a stranger, and `taken` could be the stranger's.
    fn if_still_waiting<T>(&self, taken: T) -> Result<T> {
        self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id).map(|()| taken)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: the local buffer has the length given, and the remote one is read by the kernel.
        let read = checked(unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) } as i64)?;
        if read as usize == length { self.if_still_waiting(bytes) } else { Err(Errno::FAULT) }
    }

    /// The C string that an argument points at. It is read by the page, because the next may not be mapped.
    pub fn path(&self, index: usize) -> Result<PathBuf> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let address = self.arguments[index].wrapping_add(text.len() as u64);
            text.extend(self.bytes(address, PAGE - address as usize % PAGE)?);
            if let Some(end) = text.iter().position(|&byte| byte == 0) {
                text.truncate(end);
                return Ok(OsString::from_vec(text).into());
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// A copy of one of the caller's descriptors. Docker's default profile refuses this with `EPERM`.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd> {
        let process = self.field("status", "Tgid:")?.parse().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        self.if_still_waiting(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, number, PidfdGetfdFlags::empty())?)
    }

    /// A value from one of the caller's files in `/proc`.
    pub fn field(&self, file: &str, label: &str) -> Result<String> {
        let content = std::fs::read(format!("/proc/{}/{file}", self.thread)).map_err(|_| Errno::BADF)?;
        let text = String::from_utf8_lossy(&content);
        text.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().to_owned())).ok_or(Errno::BADF)
    }

    /// The file behind one of the caller's descriptors, or its working folder.
    pub fn file(&self, number: i32) -> Result<OwnedFd> {
        let name = if number == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{number}") };
        self.open_own(&name).map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
    }

    fn open_own(&self, name: &str) -> Result<OwnedFd> {
        self.if_still_waiting(fs::open(
            format!("/proc/{}/{name}", self.thread),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// Finds a file as the caller would. Judge the file that comes back, never the path.
    pub fn resolve(&self, folder: i32, path: &Path, follow: bool) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        let own_descriptor =
            ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"].iter().find_map(|own| path.strip_prefix(own).ok());
        match own_descriptor {
            Some(rest) => fs::openat(self.open_own("fd")?, rest, flags, Mode::empty()),
            None if path.is_absolute() => loop {
                match fs::openat2(self.open_own("root")?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                    // A rename anywhere on the machine makes the kernel doubt a `..`.
                    Err(Errno::AGAIN) => {}
                    opened => break opened,
                }
            },
            None => fs::openat(self.file(folder)?, path, flags, Mode::empty()),
        }
    }
}
