//! The amount of memory that this process can use before it is killed or an allocation fails.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The lowest of the physical memory, the control group's limit and the resource limits.
pub fn get_available_bytes() -> usize {
    // About half of the address space goes to stacks, spare capacity and the allocator's reserves.
    let address_space_limits = [Resource::As, Resource::Data]
        .map(|resource| getrlimit(resource).current.map(|bytes| bytes / 2));
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup_limit = read_cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
    let limits = address_space_limits.into_iter().chain([cgroup_limit]).flatten();
    limits.fold(get_physical_bytes(), u64::min).try_into().unwrap_or(usize::MAX)
}

#[cfg(target_os = "linux")]
fn get_physical_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram as u64 * u64::from(info.mem_unit)
}

/// Other systems have no safe interface for it, so a small machine is assumed.
#[cfg(not(target_os = "linux"))]
fn get_physical_bytes() -> u64 {
    8 << 30
}

/// The lowest memory limit of the process's control groups and their ancestors. `membership` has
/// the format of `/proc/self/cgroup`.
fn read_cgroup_limit(mount_point: &Path, membership: &str) -> Option<u64> {
    let read_limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (hierarchy, file_name) = match controllers {
            "" => (mount_point.into(), "memory.max"),
            "memory" => (mount_point.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may see its own group as the root, whatever `group` is.
        let ancestors = Path::new(group.trim_start_matches('/')).ancestors();
        let files = ancestors.map(|group| hierarchy.join(group).join(file_name));
        files.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    membership.lines().filter_map(read_limit).min()
}

#[test]
fn cgroup_limit_is_the_lowest_among_the_ancestors() {
    let mount_point = tempfile::tempdir().unwrap();
    for (path, limit) in [
        ("slice/memory.max", "1000\n"),
        ("slice/unit/memory.max", "max\n"),
        ("memory/memory.limit_in_bytes", "500\n"),
    ] {
        let path = mount_point.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, limit).unwrap();
    }
    let read_limit = |membership| read_cgroup_limit(mount_point.path(), membership);
    assert_eq!(read_limit("0::/slice/unit\n"), Some(1000));
    assert_eq!(read_limit("4:memory:/docker/id\n1:cpu:/slice\n0::/\n"), Some(500));
    assert_eq!(read_limit("0::/other\n"), None);
}
