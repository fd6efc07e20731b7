//! The two Linux tiers. Both use Landlock, a seccomp filter and its supervisor; the first adds namespaces.

mod filter;
mod landlock_rules;
mod mounts;
pub mod namespaces;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::process::{DumpableBehavior, Pid, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub use landlock_rules::kernel_abi;
pub use supervisor::Supervisor;

use crate::Tier;
use crate::error::During;
use crate::warden::Plan;

/// Confines the launcher for good, and returns the descriptor on which its supervised calls arrive.
pub fn confine(plan: &Plan) -> io::Result<OwnedFd> {
    if plan.tier == Tier::Namespaces {
        mounts::enter_view(&plan.access)?;
    }
    landlock_rules::enforce(plan)?;
    drop_privileges()?;
    filter::install(&filter::program(plan.tier)).during("installing the seccomp filter")
}

/// Root keeps its power over files, within what Landlock allows, so that it can work in another user's checkout.
pub fn drop_privileges() -> io::Result<()> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = if rustix::process::geteuid().is_root() { over_files } else { CapabilitySet::empty() };
    let kept = kept & rustix::thread::capabilities(None)?.permitted;
    rustix::thread::set_no_new_privs(true)?;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)?;
    // Commands share the launcher's Landlock domain, and must not be able to trace it.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The answer is kept, since finding it takes a trial process. It is a thread's own, as seccomp filters are.
pub fn obstacle(tier: Tier, abi_cap: Option<u32>) -> Option<String> {
    type Known = std::collections::HashMap<(Tier, Option<u32>), Option<String>>;
    thread_local!(static KNOWN: std::cell::RefCell<Known> = Default::default());
    KNOWN.with_borrow_mut(|known| known.entry((tier, abi_cap)).or_insert_with(|| find_obstacle(tier, abi_cap)).clone())
}

fn find_obstacle(tier: Tier, abi_cap: Option<u32>) -> Option<String> {
    // Before ABI 2 no file can move between folders, and before 3 only a mount can stop a truncation.
    let (needed, linux) = if tier == Tier::Namespaces { (2, "5.19") } else { (3, "6.2") };
    if !filter::KNOWS_THIS_PROCESSOR {
        return Some("the system call filter covers only x86-64 and AArch64".into());
    }
    if landlock_rules::usable_abi(abi_cap) < needed {
        return Some(format!(
            "it needs Landlock ABI {needed}: Linux {linux} or later, with landlock in its `lsm=` list"
        ));
    }
    let tracing = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if matches!(tracing.trim(), "2" | "3") {
        return Some("kernel.yama.ptrace_scope is above 1, so a command's system calls cannot be inspected".into());
    }
    if tier == Tier::Landlock && supervisor::tcp_servers::on_port(1).is_err() {
        return Some("the kernel lacks tcp_diag, which tells a command's servers from the host's".into());
    }
    rehearse(tier).err().map(str::to_owned)
}

/// Tries, in a throwaway child, the steps that systems forbid. Settings alone do not tell: AppArmor lets a user
/// namespace be made and then denies it everything, and a container's masked `/proc` forbids mounting another.
fn rehearse(tier: Tier) -> Result<(), &'static str> {
    const NO_NAMESPACES: &str = "user namespaces are forbidden, by AppArmor, a container or a sysctl";
    const NO_SUPERVISOR: &str = "seccomp supervision is unavailable, or already in use by an outer sandbox";
    let namespaces = tier == Tier::Namespaces;
    let flags = if namespaces { libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID } else { 0 };
    // SAFETY: this is a fork. The child makes only system calls, so the locks of other threads do not matter.
    let child = unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) };
    if child == 0 {
        let mounted = !namespaces || namespaces::mount_proc().is_ok();
        let supervised =
            rustix::thread::set_no_new_privs(true).is_ok() && filter::install(&[filter::ALLOW_ALL]).is_ok();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(if mounted { i32::from(!supervised) } else { 2 }) }
    }
    let child = Pid::from_raw(child.max(0) as i32).ok_or(if namespaces {
        NO_NAMESPACES
    } else {
        "no process can be started"
    })?;
    let waited = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    match waited.ok().flatten().and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(2) => Err(NO_NAMESPACES),
        _ => Err(NO_SUPERVISOR),
    }
}

/// Opens a path from the access list, which held no link when the list was made and must hold none now.
fn open_exact(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A path that names exactly the file behind a descriptor.
fn path_of(fd: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(fd))
}

/// Turns the C convention, a negative result and `errno`, into a `Result`.
fn checked(result: impl Into<i64>) -> rustix::io::Result<i64> {
    match result.into() {
        ..0 => Err(rustix::io::Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(rustix::io::Errno::PERM)),
        value => Ok(value),
    }
}

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Runtimes size their thread pools and heaps from these.
const KERNEL_FACTS: [&str; 4] = ["/proc", "/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"];
