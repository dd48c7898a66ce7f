//! `latchdb group status`, from `INFO group`.

use latchdb_client::redis;
use latchdb_engine::stats::{NodeInfo, NodeRole, StatsSnapshot};
use serde_json::json;

use super::Error;
use crate::connect::{self, Connection};
use crate::text::{escape_unprintable, format_table, print_line};

pub struct Status {
    pub leader: Option<u64>,
    pub term: u64,
    commit_index: u64,
    nodes: Vec<(u64, NodeInfo)>,
}

impl Status {
    /// Fetches the leader's view, which a majority has confirmed.
    pub fn fetch_from_leader(server: &connect::Options) -> Result<Self, Error> {
        Self::fetch(server.connect()?)
    }

    /// Fetches the view of the first reachable node, which needs no leader.
    fn fetch_from_any_node(server: &connect::Options) -> Option<Self> {
        let servers = server.resolve_servers().ok()?;
        servers
            .nodes()
            .iter()
            .find_map(|node| Self::fetch(Connection::open_direct(node).ok()?).ok())
    }

    fn fetch(mut connection: Connection) -> Result<Self, Error> {
        let text = connection.query::<String>(redis::cmd("INFO").arg("group"))?;
        let Some(group) = StatsSnapshot::parse(&text).group else {
            return Err(Error::NotInGroup { address: connection.address().into() });
        };
        Ok(Self {
            leader: Some(group.group_leader_id).filter(|&id| id > 0),
            term: group.group_term,
            commit_index: group.group_commit_index,
            nodes: group.nodes,
        })
    }

    pub fn find_node(&self, id: u64) -> Option<&NodeInfo> {
        self.nodes.iter().find(|(node_id, _)| *node_id == id).map(|(_, node)| node)
    }

    /// Whether every node is up and votes.
    pub fn has_only_voters(&self) -> bool {
        let is_voter = |role| matches!(role, NodeRole::Leader | NodeRole::Follower);
        self.nodes.iter().all(|(_, node)| node.up && is_voter(node.role))
    }

    fn to_json(&self) -> serde_json::Value {
        let nodes = self.nodes.iter().map(|(id, NodeInfo { address, role, up, lag, loading })| {
            json!({
                "id": id, "address": address, "role": role.to_string(),
                "up": up, "loading": loading, "lag": lag,
            })
        });
        let (Self { leader, term, commit_index, .. }, nodes) = (self, Vec::from_iter(nodes));
        json!({ "leader": leader, "term": term, "commit_index": commit_index, "nodes": nodes })
    }

    fn to_text(&self) -> String {
        let Self { leader, term, commit_index, nodes } = self;
        let rows = nodes.iter().map(|(id, NodeInfo { address, role, up, lag, loading })| {
            let state = match (up, loading) {
                (true, _) => "up",
                (false, true) => "loading",
                (false, false) => "down",
            };
            [
                id.to_string(),
                escape_unprintable(address),
                role.to_string(),
                state.into(),
                lag.to_string(),
            ]
        });
        let leader = leader.map_or("No leader".into(), |id| format!("Node {id} leads"));
        let table = format_table(["ID", "ADDRESS", "ROLE", "STATE", "LAG"], rows);
        format!("{leader} in term {term}. Entry {commit_index} has committed.\n\n{table}")
    }
}

pub fn print_status(server: &connect::Options, as_json: bool) -> Result<(), Error> {
    let status = Status::fetch_from_leader(server)
        .or_else(|error| Status::fetch_from_any_node(server).ok_or(error))?;
    print_line(if as_json { status.to_json().to_string() } else { status.to_text() })?;
    match status.leader {
        Some(_) => Ok(()),
        None if status.nodes.iter().all(|(_, node)| node.role == NodeRole::Joining) => {
            Err(Error::NotJoined)
        }
        None => Err(Error::NoLeader),
    }
}
