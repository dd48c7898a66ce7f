//! `latchdb group try`: three nodes on one machine.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, io};

use latchdb_client::Servers;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::bootstrap::request_bootstrap;
use super::{Error, POLL_INTERVAL};
use crate::text::print_line;

const NODE_IDS: [u16; 3] = [1, 2, 3];
/// Long enough to observe the group running without a node.
const RESTART_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Flags {
    /// The first of three consecutive ports
    #[arg(long, default_value_t = 7001, value_parser = clap::value_parser!(u16).range(1..=65533))]
    port: u16,
    /// The first of three consecutive ports for the Sentinel protocol. 0 disables it
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=65533))]
    sentinel_port: u16,
    /// The directory for the nodes' data and logs
    #[arg(long, default_value = "latchdb-group")]
    dir: PathBuf,
}

/// A node's process, which is terminated on drop.
struct Node {
    id: u16,
    process: Child,
    exited_at: Option<Instant>,
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            // These fail only if the process has just exited.
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

impl Flags {
    fn get_address(&self, id: u16) -> String {
        format!("127.0.0.1:{}", self.port + (id - 1))
    }

    fn get_log_path(&self, id: u16) -> PathBuf {
        self.dir.join(format!("node-{id}.log"))
    }

    fn start_node(&self, id: u16) -> io::Result<Node> {
        let group = NODE_IDS.map(|id| format!("{id}={}", self.get_address(id))).join(",");
        let sentinel_port = if self.sentinel_port == 0 { 0 } else { self.sentinel_port + (id - 1) };
        let process = Command::new(env::current_exe()?)
            .args(["serve", "--node-id", &id.to_string(), "--group", &group])
            .args(["--sentinel-port", &sentinel_port.to_string()])
            .args(["--dir".into(), self.dir.join(format!("node-{id}"))])
            .args(["--logfile".into(), self.get_log_path(id)])
            .spawn()?;
        let (address, pid) = (self.get_address(id), process.id());
        let node = Node { id, process, exited_at: None };
        print_line(format!("Node {id} is on {address}, as process {pid}.")).map(|()| node)
    }
}

pub fn run(flags: &Flags) -> Result<(), Error> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    std::fs::create_dir_all(&flags.dir)?;
    let mut nodes =
        NODE_IDS.into_iter().map(|id| flags.start_node(id)).collect::<io::Result<Vec<_>>>()?;
    let urls = NODE_IDS.map(|id| format!("redis://{}", flags.get_address(id))).join(",");
    let servers = Servers::parse(&urls).expect("the URLs are valid");
    let mut has_group = false;
    while !is_interrupted.load(Relaxed) {
        // Errors are expected while the nodes start. One that cannot start is reported below.
        if !has_group && request_bootstrap(&servers).is_ok() {
            has_group = true;
            print_line(format!(
                "\nConnect to any of them. A node that you kill restarts after {RESTART_DELAY:?}. \
                 Ctrl-C stops them all.\n\n  latchdb group status --url {urls}\n"
            ))?;
        }
        for node in &mut nodes {
            let Some(status) = node.process.try_wait()? else { continue };
            if status.code().is_some_and(|code| code != 0) {
                return Err(Error::NodeFailed {
                    node_id: node.id,
                    log_path: flags.get_log_path(node.id),
                });
            }
            if node.exited_at.get_or_insert_with(Instant::now).elapsed() > RESTART_DELAY {
                *node = flags.start_node(node.id)?;
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
