//! Finds and kills every descendant of this process, in any process group or session.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait};

/// The interval between checks of whether the descendants have exited.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// On Linux a subreaper adopts orphans, so every live descendant stays in our process tree.
const ADOPTS_ORPHANS: bool = cfg!(target_os = "linux");

pub struct Descendants {
    /// The result of the last scan. Without a subreaper, this is the only record of orphans.
    known_pids: Vec<Pid>,
    has_children: bool,
}

impl Descendants {
    pub fn become_subreaper() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        Ok(Self { known_pids: Vec::new(), has_children: true })
    }

    /// Reaps the children that have exited, and returns the status of `target` if it is one of them.
    pub fn reap_children(&mut self, target: Option<Pid>) -> Option<WaitStatus> {
        let mut target_status = None;
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == target => target_status = Some(status),
                Ok(Some(_)) => {}
                result => {
                    self.has_children = !matches!(result, Err(Errno::CHILD));
                    return target_status;
                }
            }
        }
    }

    /// Whether no descendant is left, as of the last [`reap_children`](Self::reap_children).
    pub fn have_exited(&mut self) -> bool {
        !self.has_children && (ADOPTS_ORPHANS || self.scan_processes().is_empty())
    }

    pub fn signal_all(&mut self, signal: Signal) {
        if !self.have_exited() {
            for &pid in self.scan_processes() {
                _ = kill_process(pid, signal);
            }
        }
    }

    /// Returns once all descendants have exited, including any spawned meanwhile.
    pub fn kill_all(&mut self) {
        let mut delay = Duration::from_micros(500);
        loop {
            self.reap_children(None);
            if self.have_exited() {
                return;
            }
            self.signal_all(Signal::KILL);
            thread::sleep(delay);
            // A process of another user cannot be killed, so this may wait for it to exit.
            delay = (delay * 2).min(POLL_INTERVAL * 10);
        }
    }

    /// Lists parents before their children, so that no parent can react to a child's death.
    fn scan_processes(&mut self) -> &[Pid] {
        let processes = if ADOPTS_ORPHANS { read_proc() } else { run_ps() };
        let mut children = HashMap::<Pid, Vec<Pid>>::new();
        for (pid, parent) in processes.unwrap_or_default() {
            let is_known = !ADOPTS_ORPHANS && self.known_pids.contains(&pid);
            let is_orphan = is_known && !self.known_pids.contains(&parent);
            children.entry(if is_orphan { getpid() } else { parent }).or_default().push(pid);
        }
        self.known_pids = children.remove(&getpid()).unwrap_or_default();
        let mut visited = 0;
        while let Some(parent) = self.known_pids.get(visited) {
            self.known_pids.extend(children.remove(parent).unwrap_or_default());
            visited += 1;
        }
        &self.known_pids
    }
}

/// Returns the pid and parent pid of every process.
fn read_proc() -> io::Result<Vec<(Pid, Pid)>> {
    let processes = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        // The format is "pid (name) state parent ...", and the name may contain any byte.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        Some((pid, parse_pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)?))
    });
    Ok(processes.collect())
}

fn run_ps() -> io::Result<Vec<(Pid, Pid)>> {
    let mut ps = Command::new("/bin/ps");
    let ps = ps.args(["-A", "-o", "pid=", "-o", "ppid="]).stdout(Stdio::piped()).spawn()?;
    let (ps_pid, output) = (Pid::from_child(&ps), ps.wait_with_output()?);
    let output = String::from_utf8_lossy(&output.stdout);
    let processes = output.lines().filter_map(|line| {
        let mut pids = line.split_whitespace().map(parse_pid);
        Some((pids.next()??, pids.next()??))
    });
    Ok(processes.filter(|&(pid, _)| pid != ps_pid).collect())
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
