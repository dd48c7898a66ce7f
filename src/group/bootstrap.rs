//! `latchdb group bootstrap`.

use std::time::{Duration, Instant};

use latchdb_client::Servers;
use latchdb_client::redis::{ConnectionInfo, RedisError};

use super::status::Status;
use super::{Error, POLL_INTERVAL, build_group_command};
use crate::connect::{self, Connection};
use crate::text::{escape_unprintable, print_line};

/// How long a node may be unavailable before that is reported. Nodes are often just starting.
const REPORT_DELAY: Duration = Duration::from_secs(2);

pub fn run(server: &connect::Options, wait: Duration) -> Result<(), Error> {
    let (servers, started_at) = (server.resolve_servers()?, Instant::now());
    let mut last_report = String::new();
    let has_bootstrapped = loop {
        let cause = match request_bootstrap(&servers) {
            Ok(has_bootstrapped) => break has_bootstrapped,
            Err(cause) if is_transient(&cause) => cause,
            Err(cause) => return Err(cause.into()),
        };
        if started_at.elapsed() >= wait {
            return Err(match cause {
                connect::Error::Connect { .. } => cause.into(),
                cause => Error::BootstrapTimeout { wait, cause },
            });
        }
        let report = escape_unprintable(&cause.to_string());
        if started_at.elapsed() >= REPORT_DELAY && report != last_report {
            eprintln!("latchdb: waiting: {report}");
            last_report = report;
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    if !has_bootstrapped {
        return Ok(print_line("The group already exists.")?);
    }
    let leader_id = wait_for_all_voters(server, wait)?;
    Ok(print_line(format!("Bootstrapped the group. Node {leader_id} leads."))?)
}

/// Asks the first reachable node. Returns false if the group already exists.
pub fn request_bootstrap(servers: &Servers) -> Result<bool, connect::Error> {
    let ask_node = |node: &ConnectionInfo| {
        Connection::open_direct(node)?.query(&build_group_command("BOOTSTRAP"))
    };
    let (last, others) = servers.nodes().split_last().expect("there is at least one address");
    let is_answer = |result: &Result<bool, _>| !matches!(result, Err(connect::Error::Connect { cause, .. }) if cause.is_io_error());
    others.iter().map(ask_node).find(is_answer).unwrap_or_else(|| ask_node(last))
}

fn is_transient(error: &connect::Error) -> bool {
    let is_transient = |cause: &RedisError| {
        cause.is_io_error() || matches!(cause.code(), Some("TRYAGAIN" | "LOADING"))
    };
    match error {
        connect::Error::Connect { cause, .. } | connect::Error::Request { cause, .. } => {
            is_transient(cause)
        }
        connect::Error::Usage(_) => false,
    }
}

/// Returns the leader's id once every node has joined, and may therefore be restarted.
fn wait_for_all_voters(server: &connect::Options, wait: Duration) -> Result<u64, Error> {
    let started_at = Instant::now();
    loop {
        if let Ok(status) = Status::fetch_from_leader(server)
            && let Some(leader_id) = status.leader.filter(|_| status.has_only_voters())
        {
            return Ok(leader_id);
        } else if started_at.elapsed() >= wait {
            return Err(Error::JoinTimeout { wait });
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
