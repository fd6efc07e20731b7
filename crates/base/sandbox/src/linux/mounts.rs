//! Builds a launcher's file system: an empty root that holds only what the access list names.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::{DEVICES, KERNEL_FACTS, checked, open_exact};
use crate::error::During;
use crate::{Access, Reach};

const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

enum Mount {
    Copy(OwnedFd),
    /// An empty folder, made read-only once the mount points inside it exist.
    Blank(OwnedFd),
    Link(PathBuf),
}

pub fn enter_view(access: &Access) -> io::Result<()> {
    // SAFETY: the flag affects neither memory nor descriptors.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }).during("creating a mount namespace")?;
    // Every source is copied before anything is covered.
    let mounts = collect(access)?;
    let stage = &access.scratch;
    for (target, mount) in &mounts {
        attach(stage, target, mount, access).during(format_args!("mounting {}", target.display()))?;
    }
    for mount in mounts.values() {
        if let Mount::Blank(tree) = mount {
            restrict(tree, READ_ONLY, 0)?;
        }
    }
    std::env::set_current_dir(stage)?;
    rustix::process::pivot_root(".", ".").during("changing the root")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn collect(access: &Access) -> io::Result<BTreeMap<PathBuf, Mount>> {
    let mut mounts = BTreeMap::from([("/".into(), blank()?), ("/dev".into(), blank()?)]);
    let mut copy = |source: &Path, target: &Path, flags| match copy_tree(source, flags) {
        Ok(tree) => {
            mounts.insert(target.to_owned(), Mount::Copy(tree));
            Ok(())
        }
        Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error).during(format_args!("opening {}", source.display())),
    };
    let mut blanks = Vec::from_iter(access.ways_in());
    for rule in access.rules() {
        match rule.reach {
            Reach::Writable => copy(rule.path, rule.path, INERT)?,
            Reach::ReadOnly | Reach::Protected => copy(rule.path, rule.path, READ_ONLY)?,
            Reach::Hidden if !access.needs_covering(rule.path) => {}
            // A device on a mount that forbids devices cannot be opened, even by root.
            Reach::Hidden if !rule.path.is_dir() => copy(Path::new("/dev/null"), rule.path, READ_ONLY)?,
            Reach::Hidden => blanks.push(rule.path),
        }
    }
    for git_file in access.worktrees.outside.values() {
        copy(Path::new("/dev/null"), git_file, READ_ONLY)?;
    }
    for folder in access.pinned() {
        copy(&folder, &folder, INERT)?;
    }
    for (shared, private) in &access.stand_ins {
        copy(private, shared, INERT)?;
    }
    for path in access.sockets.iter().map(PathBuf::as_path).chain(KERNEL_FACTS.map(Path::new)) {
        copy(path, path, READ_ONLY)?;
    }
    for device in DEVICES.iter().chain(&["/dev/tty"]).map(Path::new) {
        copy(device, device, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    }
    for folder in blanks {
        mounts.entry(folder.to_owned()).or_insert(blank()?);
    }
    mounts.insert("/dev/pts".into(), Mount::Copy(new_file_system("devpts", "ptmxmode", "666")?));
    let links =
        access.links.iter().chain(&access.worktrees.outside).map(|(link, target)| (link.as_path(), target.as_path()));
    for (link, target) in links.chain(DEVICE_LINKS.map(|(link, target)| (link.as_ref(), target.as_ref()))) {
        // Elsewhere the host's own link is already in view, or one above it is.
        let behind_link = link.ancestors().any(|above| matches!(mounts.get(above), Some(Mount::Link(_))));
        if access.listed(link) == Reach::Hidden && !behind_link && !mounts.keys().any(|path| path.starts_with(link)) {
            mounts.insert(link.to_owned(), Mount::Link(target.to_owned()));
        }
    }
    Ok(mounts)
}

fn blank() -> io::Result<Mount> {
    new_file_system("tmpfs", "mode", "755").map(Mount::Blank)
}

fn new_file_system(kind: &str, option: &str, value: &str) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).during(kind)?;
    mount::fsconfig_set_string(&context, option, value)?;
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

fn copy_tree(source: &Path, flags: MountAttrFlags) -> rustix::io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(open_exact(source)?, "", how | OpenTreeFlags::AT_EMPTY_PATH)?;
    restrict(&tree, flags, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Also stops propagation, or a disk that the host mounts later would appear without these flags.
fn restrict(tree: &OwnedFd, flags: MountAttrFlags, reach: libc::c_int) -> rustix::io::Result<()> {
    let (set, clear, propagation, user_namespace) = (flags.bits().into(), 0, libc::MS_PRIVATE, 0);
    let attributes: [u64; 4] = [set, clear, propagation, user_namespace];
    let (fd, how) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | reach);
    // SAFETY: the array has the layout of `struct mount_attr`, and its size goes with it.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), how, &attributes, size_of_val(&attributes))
    })
    .map(drop)
}

fn attach(stage: &Path, target: &Path, mount: &Mount, access: &Access) -> io::Result<()> {
    let is_folder = |fd: &OwnedFd| fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
    let mut point = open_exact(stage)?;
    let mut reached = PathBuf::from("/");
    // Part of the way may lie in the private tmp, where an earlier command could have left links.
    for name in target.iter().skip(1) {
        reached.push(name);
        let wants_folder =
            reached != target || matches!(mount, Mount::Copy(tree) | Mount::Blank(tree) if is_folder(tree));
        let open = || fs::openat(&point, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let is_link = fs::readlinkat(&point, name, []).is_ok();
        let in_the_way = is_link || (wants_folder && open().is_ok_and(|found| !is_folder(&found)));
        if in_the_way && reached.parent().is_some_and(|parent| access.listed(parent) == Reach::Hidden) {
            fs::unlinkat(&point, name, AtFlags::empty())?;
        } else if in_the_way {
            return Err(Errno::LOOP.into());
        }
        // Whatever keeps these from succeeding, other than the name existing, makes the opening fail too.
        let _ = match mount {
            _ if wants_folder => fs::mkdirat(&point, name, Mode::from_raw_mode(0o755)),
            Mount::Link(to) => fs::symlinkat(to, &point, name),
            _ => fs::mknodat(&point, name, FileType::RegularFile, Mode::RUSR, 0),
        };
        point = open()?;
    }
    if let Mount::Copy(tree) | Mount::Blank(tree) = mount {
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        mount::move_mount(tree, "", &point, "", by_descriptor)?;
    }
    Ok(())
}
