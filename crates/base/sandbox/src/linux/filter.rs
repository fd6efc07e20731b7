//! The seccomp filter: which system calls are refused, and which go to the supervisor.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::*;

use super::checked;
use crate::Tier;

pub const KNOWS_THIS_PROCESSOR: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
const AUDIT_ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };

pub const SYS_FCHMODAT2: c_long = 452;
/// `setxattrat`. Calls from here on look absent, so that a newer kernel cannot open a way that nobody has reviewed.
const FIRST_UNREVIEWED: u32 = 463;

const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`, `FS_IOC_SETVERSION` (twice), `FS_IOC_ENABLE_VERITY` and
/// `FS_IOC_SET_ENCRYPTION_POLICY`, which change a file through a descriptor that is open only for reading.
const FILE_FLAG_IOCTLS: [u32; 6] = [0x4008_6602, 0x401C_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685, 0x800C_6613];

const ALLOW: u32 = SECCOMP_RET_ALLOW;
const SUPERVISE: u32 = SECCOMP_RET_USER_NOTIF;
const DENY: u32 = SECCOMP_RET_ERRNO | EPERM as u32;
/// For calls that programs have a fallback for.
const ABSENT: u32 = SECCOMP_RET_ERRNO | ENOSYS as u32;

pub const ALLOW_ALL: sock_filter = statement(BPF_RET, ALLOW);

/// Holds when the low half of an argument, masked, equals a value.
#[derive(Clone, Copy)]
struct Test {
    argument: u32,
    mask: u32,
    value: u32,
}

fn is(argument: u32, value: u32) -> Test {
    Test { argument, mask: u32::MAX, value }
}

fn masked(argument: u32, mask: c_int, value: c_int) -> Test {
    Test { argument, mask: mask as u32, value: value as u32 }
}

fn has(argument: u32, flag: c_int) -> Test {
    masked(argument, flag, flag)
}

/// The first rule that matches decides.
struct Program(Vec<sock_filter>);

pub fn program(tier: Tier) -> Vec<sock_filter> {
    let mut program = Program(vec![
        load(4),
        jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
        statement(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        load(0),
        jump(BPF_JGE, FIRST_UNREVIEWED, 0, 1),
        statement(BPF_RET, ABSENT),
    ]);
    program.close_kernel_surface();
    program.limit_sockets(tier);
    program.limit_reach_to_processes(tier);
    if tier == Tier::Landlock {
        program.stand_in_for_namespaces();
    }
    program.0.push(ALLOW_ALL);
    program.0
}

impl Program {
    fn close_kernel_surface(&mut self) {
        // The arguments of `clone3` and the operations of io_uring are in memory, where a filter cannot see them.
        self.always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3], ABSENT);
        self.always(&[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd], DENY);
        self.always(&[SYS_open_by_handle_at, SYS_syslog, SYS_setns, SYS_fanotify_init], DENY);
        for call in [SYS_clone, SYS_unshare] {
            self.when(call, &[has(0, CLONE_NEWUSER)], DENY);
        }
        self.when(SYS_seccomp, &[has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)], DENY);
        for request in [TIOCSTI as u32, TIOCLINUX as u32] {
            self.when(SYS_ioctl, &[is(1, request)], DENY);
        }
    }

    fn limit_sockets(&mut self, tier: Tier) {
        let family = |family: c_int| is(0, family as u32);
        let kind = |kind| masked(1, 0xF, kind);
        for call in [SYS_socket, SYS_socketpair] {
            if tier == Tier::Namespaces {
                [AF_UNIX, AF_INET, AF_INET6].into_iter().for_each(|allowed| self.when(call, &[family(allowed)], ALLOW));
            } else {
                // A datagram can name any destination in memory that the filter cannot read, so there are none.
                self.when(call, &[family(AF_UNIX), kind(SOCK_STREAM)], ALLOW);
                self.when(call, &[family(AF_UNIX), kind(SOCK_SEQPACKET)], ALLOW);
            }
        }
        for internet in [AF_INET, AF_INET6] {
            self.when(SYS_socket, &[family(internet), kind(SOCK_STREAM)], SUPERVISE);
        }
        for protocol in [NETLINK_ROUTE, NETLINK_SOCK_DIAG] {
            self.when(SYS_socket, &[family(AF_NETLINK), is(2, protocol as u32)], ALLOW);
        }
        self.always(&[SYS_socket, SYS_socketpair], SECCOMP_RET_ERRNO | EACCES as u32);
        // Fast Open connects without calling `connect`.
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            self.when(call, &[has(flags, MSG_FASTOPEN)], SECCOMP_RET_ERRNO | EOPNOTSUPP as u32);
        }
        self.always(&[SYS_connect, SYS_listen], SUPERVISE);
    }

    fn limit_reach_to_processes(&mut self, tier: Tier) {
        for (call, signal) in
            [(SYS_kill, 1), (SYS_tkill, 1), (SYS_tgkill, 2), (SYS_rt_sigqueueinfo, 1), (SYS_rt_tgsigqueueinfo, 2)]
        {
            self.when(call, &[is(signal, 0)], ALLOW);
            if tier == Tier::Namespaces {
                // Only helpers share the namespace. They block every signal but these, two of them the C library's.
                [SIGKILL, SIGSTOP, 32, 33]
                    .into_iter()
                    .for_each(|fatal| self.when(call, &[is(signal, fatal as u32)], SUPERVISE));
            } else {
                self.always(&[call], SUPERVISE);
            }
        }
        self.always(&[SYS_pidfd_send_signal], ABSENT);
        for call in
            [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr]
        {
            self.when(call, &[is(0, 0)], ALLOW);
            self.always(&[call], SUPERVISE);
        }
        for (call, one_process) in [(SYS_setpriority, 0), (SYS_ioprio_set, 1)] {
            self.when(call, &[is(0, one_process)], SUPERVISE);
            self.always(&[call], DENY);
        }
        // A descriptor's owner is sent a signal of the caller's choice when it becomes ready.
        self.when(SYS_fcntl, &[is(1, F_SETOWN as u32)], SUPERVISE);
        self.when(SYS_fcntl, &[is(1, F_SETOWN_EX)], DENY);
        [FIOSETOWN, SIOCSPGRP].into_iter().for_each(|request| self.when(SYS_ioctl, &[is(1, request)], DENY));
    }

    /// What read-only mounts, a private `/dev` and an IPC namespace do in the first tier.
    fn stand_in_for_namespaces(&mut self) {
        self.always(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], ABSENT);
        self.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], ABSENT);
        FILE_FLAG_IOCTLS.into_iter().for_each(|request| self.when(SYS_ioctl, &[is(1, request)], DENY));
        self.when(SYS_ioctl, &[is(1, TIOCGPTPEER as u32)], SUPERVISE);

        self.always(&[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat], SUPERVISE);
        self.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], SUPERVISE);
        self.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], SUPERVISE);
        #[cfg(target_arch = "x86_64")]
        self.always(&[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat], SUPERVISE);

        // Only the shapes in which C libraries reach `/dev/shm`, so that ordinary opens cost nothing.
        let mut shared_memory_opens = |call, flags| {
            self.when(call, &[masked(flags, O_NOFOLLOW | O_DIRECTORY | O_PATH | O_NOCTTY, O_NOFOLLOW)], SUPERVISE);
            self.when(call, &[has(flags, O_RDWR | O_CREAT | O_EXCL)], SUPERVISE);
        };
        shared_memory_opens(SYS_openat, 2);
        #[cfg(target_arch = "x86_64")]
        {
            shared_memory_opens(SYS_open, 1);
            self.always(&[SYS_link, SYS_unlink], SUPERVISE);
        }
        #[cfg(not(target_arch = "x86_64"))]
        for call in [SYS_linkat, SYS_unlinkat] {
            self.when(call, &[is(0, AT_FDCWD as u32)], SUPERVISE);
        }
    }

    fn always(&mut self, calls: &[c_long], action: u32) {
        calls.iter().for_each(|&call| self.when(call, &[], action));
    }

    /// Expects the call's number in the accumulator, and leaves it there.
    fn when(&mut self, call: c_long, tests: &[Test], action: u32) {
        let mut body = Vec::new();
        for (index, test) in tests.iter().enumerate() {
            let past_return = 3 * (tests.len() - index - 1) + 1;
            body.push(load(16 + 8 * test.argument));
            body.push(statement(BPF_ALU | BPF_AND, test.mask));
            body.push(jump(BPF_JEQ, test.value, 0, past_return as u8));
        }
        body.push(statement(BPF_RET, action));
        body.extend((!tests.is_empty()).then_some(load(0)));
        self.0.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        self.0.extend(body);
    }
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// `offset` is into `struct seccomp_data`: the call's number, the architecture, and from 16 on the arguments.
fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn jump(comparison: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | comparison) as u16, jt, jf, k }
}

/// Allocates nothing, so it may follow a fork.
pub fn install(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Without the second flag, a signal could restart a call that the supervisor has already performed.
    let flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel copies the program during the call, and the descriptor that it returns is new.
    unsafe { Ok(OwnedFd::from_raw_fd(checked(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program))? as i32)) }
}
