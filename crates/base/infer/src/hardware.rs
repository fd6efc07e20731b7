//! What this machine has, found without starting a process.

use std::fs;
use std::path::Path;

use serde::Serialize;
use sysinfo::{MemoryRefreshKind, System};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hardware {
    /// Inside a container, its limit. Zero where the system does not say.
    pub ram_bytes: u64,
    pub cpu_cores: usize,
    pub gpu: Option<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gpu {
    pub name: String,
    /// Absent where only the vendor's own library could say.
    pub memory_bytes: Option<u64>,
}

impl Hardware {
    pub fn detect() -> Self {
        let ram_bytes = ram_bytes().unwrap_or_default();
        let gpu = if cfg!(all(target_os = "macos", target_arch = "aarch64")) {
            Some(Gpu { name: "Apple silicon (shared memory)".into(), memory_bytes: Some(ram_bytes) })
        } else {
            nvidia_gpu(Path::new("/proc/driver/nvidia/gpus")).or_else(|| amd_gpu(Path::new("/sys/class/drm")))
        };
        Self { ram_bytes, cpu_cores: std::thread::available_parallelism().map_or(1, usize::from), gpu }
    }
}

fn ram_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Some(system.total_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory)))
}

fn nvidia_gpu(gpus: &Path) -> Option<Gpu> {
    read_in_each(gpus, "information").find_map(|text| {
        let name = text.lines().find_map(|line| line.strip_prefix("Model:"))?;
        Some(Gpu { name: name.trim().into(), memory_bytes: None })
    })
}

fn amd_gpu(cards: &Path) -> Option<Gpu> {
    let largest =
        read_in_each(cards, "device/mem_info_vram_total").filter_map(|text| text.trim().parse().ok()).max()?;
    Some(Gpu { name: "AMD".into(), memory_bytes: Some(largest) })
}

fn read_in_each(parent: &Path, file: &str) -> impl Iterator<Item = String> {
    let folders = fs::read_dir(parent).into_iter().flatten().flatten();
    folders.filter_map(move |folder| fs::read_to_string(folder.path().join(file)).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_in_bytes() {
        assert!((1 << 28..1 << 46).contains(&Hardware::detect().ram_bytes));
    }

    #[test]
    fn gpus_are_read_from_the_drivers_files() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!((nvidia_gpu(root.path()), amd_gpu(root.path())), (None, None));
        for (file, text) in [
            ("0000/information", "Model: \t\t NVIDIA GeForce RTX 4060\nIRQ: 1\n"),
            ("card0/device/mem_info_vram_total", "536870912\n"),
            ("card1/device/mem_info_vram_total", "17163091968\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(nvidia_gpu(root.path()).unwrap().name, "NVIDIA GeForce RTX 4060");
        assert_eq!(amd_gpu(root.path()).unwrap().memory_bytes, Some(17_163_091_968));
    }
}
