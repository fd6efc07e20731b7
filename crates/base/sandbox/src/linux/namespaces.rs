//! Moves the warden into user, mount, pid, network and IPC namespaces, which all its launchers then share.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CapabilitySet;

use super::{checked, open_exact, path_of};
use crate::error::During;

/// Returns in a new process, the first of the pid namespace. The caller stays behind only to wait for it.
pub fn enter() -> io::Result<()> {
    unshare_and_map()?;
    if let Some(first) = fork()? {
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(first), WaitOptions::empty()));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).during("detaching the mounts")?;
    mount_proc().during("mounting /proc")?;
    raise_loopback().during("bringing up loopback")?;
    // A launcher is a new program, and an ordinary user's capabilities would not survive its start.
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.inheritable = CapabilitySet::SYS_ADMIN;
    rustix::thread::set_capabilities(None, capabilities)?;
    Ok(rustix::thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)?)
}

pub fn mount_proc() -> rustix::io::Result<()> {
    mount(c"proc", c"/proc", c"proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)
}

/// Covers the workspace with an overlay, for the warden and so for every launcher, and returns the merged folder.
pub fn mount_overlay(workspace: &Path, layers: &Path) -> io::Result<OwnedFd> {
    let layer = |name| {
        std::fs::create_dir_all(layers.join(name))?;
        io::Result::Ok(OwnedFd::from(std::fs::File::open(layers.join(name))?))
    };
    let (lower, upper, work) = (open_exact(workspace)?, layer("upper")?, layer("work")?);
    // Naming the layers by descriptor spares escaping the commas and colons in their paths.
    let options =
        format!("lowerdir={},upperdir={},workdir={},userxattr", path_of(&lower), path_of(&upper), path_of(&work));
    mount("overlay", workspace, "overlay", MountFlags::empty(), &*std::ffi::CString::new(options)?)
        .during("mounting the overlay")?;
    Ok(rustix::fs::open(workspace, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the warden has started no thread yet.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() })? as i32))
}

/// Only a process that stays outside may map more than its own id, so a short-lived child writes the maps.
fn unshare_and_map() -> io::Result<()> {
    let warden = std::process::id();
    let (mut unshared, mut announce) = io::pipe()?;
    let Some(mapper) = fork()? else {
        drop(announce);
        let mapped = unshared.read_exact(&mut [0]).and_then(|()| write_maps(warden));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(mapped.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL), |()| 0)) }
    };
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    // SAFETY: none of these flags affects memory or descriptors.
    checked(unsafe { libc::unshare(flags) }).during("creating the namespaces")?;
    announce.write_all(&[0])?;
    match rustix::process::waitpid(Some(mapper), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EINTR))).during("mapping the user's ids"),
    }
}

/// Every id stays itself. Root maps them all where it may, so that other users' files keep their owners.
fn write_maps(warden: u32) -> io::Result<()> {
    std::fs::write(format!("/proc/{warden}/setgroups"), "deny")?;
    for (map, own) in
        [("uid_map", rustix::process::geteuid().as_raw()), ("gid_map", rustix::process::getegid().as_raw())]
    {
        let identity = |line: &str| {
            let mut fields = line.split_whitespace();
            fields.next().zip(fields.nth(1)).map(|(first, count)| format!("{first} {first} {count}\n"))
        };
        let all: String = std::fs::read_to_string(format!("/proc/self/{map}"))?.lines().filter_map(identity).collect();
        let path = format!("/proc/{warden}/{map}");
        std::fs::write(&path, all).or_else(|_| std::fs::write(&path, format!("{own} {own} 1")))?;
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the call reads only that structure.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request))?;
    }
    Ok(())
}
