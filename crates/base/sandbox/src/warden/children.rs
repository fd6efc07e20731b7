//! Adopting, reaping and ending the processes beneath this one.

use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group};

/// Makes orphans beneath this process its children, so that no daemon can slip away.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Reaps the children that have exited, and says whether any remain.
pub fn reap(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            Ok(None) => return true,
            Err(Errno::INTR) => {}
            Err(_) => return false,
        }
    }
}

/// Kills every descendant, a generation at a time.
///
/// Only direct children are signalled, and only by the thread that reaps them, so an id cannot have passed to a
/// stranger. A group with a child's id was made by that child. What the children leave is adopted and goes next.
pub fn end_all(mut on_exit: impl FnMut(Pid, WaitStatus)) {
    while reap(&mut on_exit) && !cfg!(feature = "unprotected") {
        let mut refused = 0;
        let children = list();
        for &child in &children {
            let _ = kill_process_group(child, Signal::KILL);
            refused += usize::from(kill_process(child, Signal::KILL).is_err());
        }
        // An unconfined command can become another user through sudo, and waiting for it would never end.
        if refused > 0 && refused == children.len() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}

#[cfg(target_os = "linux")]
fn list() -> Vec<Pid> {
    let me = std::process::id() as i32;
    match std::fs::read_to_string(format!("/proc/self/task/{me}/children")) {
        Ok(ids) => ids.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect(),
        // Not every kernel is built with that file.
        Err(_) => {
            lineage::all().filter(|entry| entry.parent == me).filter_map(|entry| Pid::from_raw(entry.id)).collect()
        }
    }
}

#[cfg(target_os = "macos")]
fn list() -> Vec<Pid> {
    let mut ids = [0; 1024];
    // SAFETY: the size given is the buffer's own.
    unsafe { libc::proc_listchildpids(libc::getpid(), ids.as_mut_ptr().cast(), size_of_val(&ids) as i32) };
    ids.into_iter().filter_map(Pid::from_raw).collect()
}

#[cfg(target_os = "linux")]
pub mod lineage {
    pub struct Entry {
        pub id: i32,
        pub parent: i32,
        pub group: i32,
    }

    pub fn of(id: i32) -> Option<Entry> {
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The name before the last bracket is chosen by the process, and may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let mut numbers = after_name.split_whitespace().skip(1).map(|field| field.parse().ok());
        Some(Entry { id, parent: numbers.next()??, group: numbers.next()?? })
    }

    pub fn all() -> impl Iterator<Item = Entry> {
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        names.filter_map(|entry| of(entry.file_name().to_str()?.parse().ok()?))
    }
}
