//! Changes a file's mode, owner, times or extended attributes for a command, which Landlock does not govern.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use libc::*;
use rustix::fs::{self, XattrFlags};
use rustix::io::{Errno, Result};

use super::Context;
use super::call::{Answer, Call};
use crate::linux::filter::SYS_FCHMODAT2;
use crate::linux::{checked, path_of};
use crate::{Blocked, Reach};

const LARGEST_ATTRIBUTE: u64 = 64 * 1024;

/// How the first arguments name the file.
enum Target {
    Descriptor,
    Path {
        follow: bool,
    },
    /// A folder and a path, and which argument holds flags.
    At(Option<usize>),
}

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Change {
    Mode,
    Owner,
    Nanoseconds,
    Microseconds,
    Seconds,
    SetAttribute,
    RemoveAttribute,
}

#[allow(non_upper_case_globals)]
fn decode(number: c_long) -> Option<(Target, Change)> {
    use Change::*;
    use Target::*;
    Some(match number {
        SYS_fchmod => (Descriptor, Mode),
        SYS_fchmodat => (At(None), Mode),
        SYS_FCHMODAT2 => (At(Some(3)), Mode),
        SYS_fchown => (Descriptor, Owner),
        SYS_fchownat => (At(Some(4)), Owner),
        SYS_utimensat => (At(Some(3)), Nanoseconds),
        SYS_fsetxattr => (Descriptor, SetAttribute),
        SYS_setxattr | SYS_lsetxattr => (Path { follow: number == SYS_setxattr }, SetAttribute),
        SYS_fremovexattr => (Descriptor, RemoveAttribute),
        SYS_removexattr | SYS_lremovexattr => (Path { follow: number == SYS_removexattr }, RemoveAttribute),
        #[cfg(target_arch = "x86_64")]
        SYS_chmod => (Path { follow: true }, Mode),
        #[cfg(target_arch = "x86_64")]
        SYS_chown | SYS_lchown => (Path { follow: number == SYS_chown }, Owner),
        #[cfg(target_arch = "x86_64")]
        SYS_utime => (Path { follow: true }, Seconds),
        #[cfg(target_arch = "x86_64")]
        SYS_utimes => (Path { follow: true }, Microseconds),
        #[cfg(target_arch = "x86_64")]
        SYS_futimesat => (At(None), Microseconds),
        _ => return None,
    })
}

pub fn change(context: &Context, call: &Call) -> Result<Answer> {
    let (target, change) = decode(call.number).ok_or(Errno::NOSYS)?;
    let file = open(call, &target, &change)?;
    let exact = path_of(&file);
    let place = std::fs::read_link(&exact).map_err(|_| Errno::PERM)?;
    // A pipe, a socket or a file in memory is in no folder.
    let nameless = !place.is_absolute() || fs::fstat(&file)?.st_nlink == 0;
    if !nameless && !matches!(context.plan.access.listed(&place), Reach::Writable | Reach::Protected) {
        return Err(context.refuse(Blocked::Write(place), Errno::PERM));
    }

    let first = if matches!(target, Target::At(_)) { 2 } else { 1 };
    let values = &call.arguments[first..];
    let name = CString::new(exact.as_str()).map_err(|_| Errno::INVAL)?;
    match change {
        Change::Mode => fs::chmod(&exact, fs::Mode::from_raw_mode(values[0] as u32))?,
        // SAFETY: the name is a valid C string.
        Change::Owner => drop(checked(unsafe { chown(name.as_ptr(), values[0] as u32, values[1] as u32) })?),
        Change::Nanoseconds | Change::Microseconds | Change::Seconds => {
            let times = (values[0] != 0).then(|| read_times(call, values[0], &change)).transpose()?;
            let times = times.as_ref().map_or(std::ptr::null(), |times| times.as_ptr());
            // SAFETY: as above, and `times` is null or points at two values that outlive the call.
            checked(unsafe { utimensat(AT_FDCWD, name.as_ptr(), times, 0) })?;
        }
        Change::SetAttribute if values[2] > LARGEST_ATTRIBUTE => return Err(Errno::TOOBIG),
        Change::SetAttribute => {
            let (value, flags) =
                (call.bytes(values[1], values[2] as usize)?, XattrFlags::from_bits_retain(values[3] as u32));
            fs::setxattr(&exact, call.path(first)?, &value, flags)?;
        }
        Change::RemoveAttribute => fs::removexattr(&exact, call.path(first)?)?,
    }
    Ok(Answer::Done)
}

fn open(call: &Call, target: &Target, change: &Change) -> Result<OwnedFd> {
    match *target {
        Target::Descriptor if call.int(0) < 0 => Err(Errno::BADF),
        Target::Descriptor => call.file(call.int(0)),
        Target::Path { follow } => call.resolve(AT_FDCWD, &call.path(0)?, follow),
        Target::At(_) if call.arguments[1] == 0 && matches!(change, Change::Nanoseconds | Change::Microseconds) => {
            call.file(call.int(0))
        }
        Target::At(flags) => {
            let (path, flags) = (call.path(1)?, flags.map_or(0, |index| call.int(index)));
            if path.as_os_str().is_empty() && flags & AT_EMPTY_PATH != 0 {
                return call.file(call.int(0));
            }
            call.resolve(call.int(0), &path, flags & AT_SYMLINK_NOFOLLOW == 0)
        }
    }
}

fn read_times(call: &Call, address: u64, unit: &Change) -> Result<[timespec; 2]> {
    let bytes = call.bytes(address, if matches!(unit, Change::Seconds) { 16 } else { 32 })?;
    let words: Vec<i64> = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
    Ok([0, 1].map(|index| match unit {
        Change::Seconds => timespec { tv_sec: words[index], tv_nsec: 0 },
        Change::Microseconds => {
            timespec { tv_sec: words[2 * index], tv_nsec: words[2 * index + 1].saturating_mul(1000) }
        }
        _ => timespec { tv_sec: words[2 * index], tv_nsec: words[2 * index + 1] },
    }))
}
