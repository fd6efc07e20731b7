//! Lets a command signal, limit or reschedule only other commands.

use libc::*;
use rustix::io::Errno;

use super::Context;
use super::call::{Answer, Call};
use crate::Blocked;
use crate::warden::children::lineage;

/// The target is in a register, which the caller cannot change once the call is held.
#[allow(non_upper_case_globals)]
pub fn decide(context: &Context, call: &Call) -> Option<Result<Answer, Errno>> {
    let target = call.int(match call.number {
        SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo | SYS_prlimit64 => 0,
        SYS_sched_setaffinity | SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr => 0,
        SYS_setpriority | SYS_ioprio_set => 1,
        SYS_fcntl => 2,
        _ => return None,
    });
    let inside = match target {
        // The caller or its group. A group lies within a session, and no command shares one with anything else.
        0 => Some(true),
        -1 => Some(false),
        1.. => is_command(target),
        _ => {
            let group = target.wrapping_neg();
            is_command(group).or_else(|| is_command(lineage::all().find(|entry| entry.group == group)?.id))
        }
    };
    Some(match inside {
        Some(true) => Ok(Answer::Proceed),
        Some(false) => Err(context.refuse(Blocked::Process(target), Errno::PERM)),
        None => Err(Errno::SRCH),
    })
}

/// Commands lie beneath a shepherd, a launcher and the warden. Nothing, if there is no such process.
fn is_command(id: i32) -> Option<bool> {
    let warden = std::process::id() as i32;
    'ancestry: loop {
        let (mut entry, mut depth) = (lineage::of(id)?, 1);
        while entry.parent != warden && entry.parent > 0 {
            entry = match lineage::of(entry.parent) {
                Some(parent) => parent,
                // The parent has just exited, and its child has a new one.
                None if lineage::of(entry.id).is_none_or(|again| again.parent != entry.parent) => continue 'ancestry,
                None => return Some(false),
            };
            depth += 1;
        }
        return Some(entry.parent == warden && depth >= 3);
    }
}
