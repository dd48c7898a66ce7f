//! `latchdb group`.

mod bootstrap;
mod local;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use latchdb_client::redis::{self, Cmd};
use latchdb_engine::stats::NodeRole;
use latchdb_settings::parse_node;

use crate::connect;
use crate::text::{escape_unprintable, print_line};
use status::Status;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a new group, once all its nodes are up. Does nothing if the group already exists
    Bootstrap {
        /// How long to wait for the nodes
        #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
        wait: Duration,
        #[command(flatten)]
        server: connect::Options,
    },
    /// Show each node's role and lag. Exits 1 if the group has no leader
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: connect::Options,
    },
    /// Add a node, and wait until it has caught up and is a voter
    #[command(after_help = "Example:
  latchdb serve --node-id 4 --group 1=db1:6379,2=db2:6379,3=db3:6379,4=db4:6379 ...
  latchdb group add 4=db4:6379 --url redis://db1")]
    Add {
        #[arg(value_name = "ID=HOST:PORT", value_parser = parse_node)]
        node: (u64, String),
        /// How long to wait for an unreachable node
        #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
        wait: Duration,
        #[command(flatten)]
        server: connect::Options,
    },
    /// Remove a node from the group. A leader transfers its leadership first
    Remove {
        id: u64,
        #[command(flatten)]
        server: connect::Options,
    },
    /// Transfer the leadership to this node, or by default to the most up-to-date follower
    Transfer {
        id: Option<u64>,
        #[command(flatten)]
        server: connect::Options,
    },
    /// Run a group of three nodes on this machine, until interrupted
    Try(local::Flags),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Connect(#[from] connect::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{address} is not a node of a group")]
    NotInGroup { address: String },
    #[error("the group has no leader")]
    NoLeader,
    #[error(
        "this node is waiting to join its group. If the group is new, run `latchdb group bootstrap`"
    )]
    NotJoined,
    #[error("the group was not bootstrapped within {wait:?}: {cause}")]
    BootstrapTimeout { wait: Duration, cause: connect::Error },
    #[error("the group was bootstrapped, but not all its nodes joined within {wait:?}")]
    JoinTimeout { wait: Duration },
    #[error("node {leader_id} was elected instead")]
    OtherNodeElected { leader_id: u64 },
    #[error("no new leader has been elected")]
    ElectionTimeout,
    #[error("node {node_id} failed: see {}", log_path.display())]
    NodeFailed { node_id: u16, log_path: PathBuf },
}

pub fn run(command: Command) -> ExitCode {
    let result = match command {
        Command::Bootstrap { wait, server } => bootstrap::run(&server, wait),
        Command::Status { json, server } => status::print_status(&server, json),
        Command::Add { node, wait, server } => add_node(&server, node, wait),
        Command::Remove { id, server } => remove_node(&server, id),
        Command::Transfer { id, server } => transfer_leadership(&server, id),
        Command::Try(flags) => local::run(&flags),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("latchdb: {}", escape_unprintable(&error.to_string()));
    if let Error::Connect(error) = error { error.exit_status().into() } else { ExitCode::FAILURE }
}

fn build_group_command(subcommand: &str) -> Cmd {
    redis::cmd("GROUP").arg(subcommand).clone()
}

fn add_node(
    server: &connect::Options,
    (id, address): (u64, String),
    wait: Duration,
) -> Result<(), Error> {
    server.connect()?.query::<()>(build_group_command("ADD").arg(format!("{id}={address}")))?;
    let mut last_seen_at = Instant::now();
    // The time to catch up depends on the data size, so `wait` limits only unreachability.
    while last_seen_at.elapsed() <= wait {
        let status = Status::fetch_from_leader(server).ok();
        match status.as_ref().and_then(|status| status.find_node(id)) {
            Some(node) if node.loading => last_seen_at = Instant::now(),
            Some(node) if matches!(node.role, NodeRole::Leader | NodeRole::Follower) => {
                return Ok(print_line(format!("Node {id} now votes."))?);
            }
            Some(node) if node.up => last_seen_at = Instant::now(),
            _ => {}
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(print_line(format!(
        "Node {id} was added, but is not reachable at {address} yet. It will join once it is."
    ))?)
}

fn remove_node(server: &connect::Options, id: u64) -> Result<(), Error> {
    if Status::fetch_from_leader(server)?.leader == Some(id) {
        transfer_leadership(server, None)?;
    }
    server.connect()?.query::<()>(build_group_command("REMOVE").arg(id))?;
    Ok(print_line(format!("Node {id} has left the group, and can be stopped."))?)
}

fn transfer_leadership(server: &connect::Options, transferee: Option<u64>) -> Result<(), Error> {
    let before = Status::fetch_from_leader(server)?;
    server.connect()?.query::<()>(build_group_command("TRANSFER").arg(transferee))?;
    let deadline = Instant::now() + ELECTION_TIMEOUT;
    while Instant::now() < deadline {
        // Errors are expected: connections close during a leader change.
        if let Ok(Status { leader: Some(leader), term, .. }) = Status::fetch_from_leader(server) {
            match transferee {
                Some(transferee) if transferee == leader => {
                    return Ok(print_line(format!("Node {leader} leads."))?);
                }
                _ if term == before.term => {}
                None => return Ok(print_line(format!("Node {leader} leads."))?),
                Some(_) => return Err(Error::OtherNodeElected { leader_id: leader }),
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(Error::ElectionTimeout)
}
