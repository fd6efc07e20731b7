//! Gives semaphores and shared memory a private folder in place of `/dev/shm`, which holds other programs' data.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;

use libc::*;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Context;
use super::call::{Answer, Call};
use crate::linux::open_exact;

/// With the argument that holds each path.
enum Operation {
    Open(usize),
    Link(usize, usize),
    Unlink(usize),
}

#[allow(non_upper_case_globals)]
pub fn decide(context: &Context, call: &Call) -> Option<Result<Answer>> {
    let operation = match call.number {
        SYS_openat => Operation::Open(1),
        SYS_linkat => Operation::Link(1, 3),
        SYS_unlinkat => Operation::Unlink(1),
        #[cfg(target_arch = "x86_64")]
        SYS_open => Operation::Open(0),
        #[cfg(target_arch = "x86_64")]
        SYS_link => Operation::Link(0, 1),
        #[cfg(target_arch = "x86_64")]
        SYS_unlink => Operation::Unlink(0),
        _ => return None,
    };
    let (Operation::Open(index) | Operation::Link(index, _) | Operation::Unlink(index)) = operation;
    // Any other path is Landlock's to judge, and Landlock keeps the real `/dev/shm` closed.
    let Some(name) = shared_name(call, index) else { return Some(Ok(Answer::Proceed)) };
    Some(
        open_exact(&context.plan.access.scratch.join("shm"))
            .and_then(|folder| perform(call, &operation, &folder, name)),
    )
}

fn shared_name(call: &Call, index: usize) -> Option<OsString> {
    let path = call.path(index).ok()?;
    path.file_name().filter(|_| path.parent() == Some(Path::new("/dev/shm"))).map(Into::into)
}

fn perform(call: &Call, operation: &Operation, folder: &OwnedFd, name: OsString) -> Result<Answer> {
    match *operation {
        Operation::Open(index) => {
            let asked = OFlags::from_bits_retain(call.int(index + 1) as u32);
            let passed = OFlags::ACCMODE | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC;
            // Commands can write in that folder too, and could leave a link or a pipe there.
            let flags = (asked & passed) | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?;
            return call.give(&file, asked.contains(OFlags::CLOEXEC));
        }
        Operation::Link(_, new) => {
            fs::linkat(folder, name, folder, shared_name(call, new).ok_or(Errno::XDEV)?, AtFlags::empty())?
        }
        Operation::Unlink(_) => fs::unlinkat(folder, name, AtFlags::empty())?,
    }
    Ok(Answer::Done)
}
