//! CPU pinning and process resource usage. These need Linux, and return `None` elsewhere.

use std::fs;
use std::time::Duration;

/// One core for the servers and another for the generator.
#[derive(Clone, Copy)]
pub struct Cores {
    pub server: usize,
    pub generator: usize,
}

#[cfg(target_os = "linux")]
impl Cores {
    /// The first and last cores in the affinity mask, which are rarely hyperthreads of one core.
    pub fn choose() -> Option<Self> {
        use rustix::thread::{CpuSet, sched_getaffinity};
        let allowed = sched_getaffinity(None).ok()?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        Some(Self { server: cores.next()?, generator: cores.next_back()? })
    }

    fn pin(core: usize) {
        let mut cpu_set = rustix::thread::CpuSet::new();
        cpu_set.set(core);
        rustix::thread::sched_setaffinity(None, &cpu_set)
            .expect("the core is in the affinity mask");
    }
}

#[cfg(not(target_os = "linux"))]
impl Cores {
    pub fn choose() -> Option<Self> {
        None
    }

    fn pin(_core: usize) {}
}

/// Runs `start` pinned to the server core, which the threads and processes that it creates inherit.
/// Then pins this thread to the generator core.
pub fn run_on_server_core<T>(cores: Option<Cores>, start: impl FnOnce() -> T) -> T {
    let Some(cores) = cores else { return start() };
    Cores::pin(cores.server);
    let result = start();
    Cores::pin(cores.generator);
    result
}

fn read_thread_files(pid: u32, name: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.path().join(name)).ok())
}

pub fn list_children(pid: u32) -> Vec<u32> {
    let lists: String = read_thread_files(pid, "children").collect();
    lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// The user and system time of a process, its threads and its children, running or exited.
pub fn get_cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // cutime and cstime are the 14th and 15th fields after the process name.
    let child_ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(13).take(2);
    let ticks: f64 = child_ticks.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
    let exited_children_time =
        Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64);
    // Clock ticks are too coarse for a short sample; `schedstat` has nanoseconds.
    let parse_thread_time =
        |text: String| text.split(' ').next()?.parse().ok().map(Duration::from_nanos);
    let thread_time: Duration =
        read_thread_files(pid, "schedstat").map(parse_thread_time).sum::<Option<_>>()?;
    Some(
        thread_time
            + exited_children_time
            + list_children(pid).into_iter().filter_map(get_cpu_time).sum(),
    )
}

/// Raises the file descriptor limit to the maximum, for this process and the servers it starts.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, but rejects larger values.
    let current = current.max(maximum.or(Some(24_576)));
    // On failure, a row that runs out of descriptors reports its own error.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub fn get_resident_bytes(pid: u32) -> Option<u64> {
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages: u64 = statm.split_whitespace().nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
