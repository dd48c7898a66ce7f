//! Each node periodically probes every other node for its status. The results drive bootstrap,
//! joining, membership changes and status reports. Probes also carry the evidence from
//! which a node [detects](crate::reversion) that its log has reverted.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use latchdb_version::Version;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use crate::bootstrap::{self, ProbeRequest};
use crate::node::NodeState;
use crate::peers::{PROBE_TIMEOUT, PeerStatus};
use crate::reversion::Evidence;
use crate::sync::lock;
use crate::transport::{self, Connection, Purpose, Rejection};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// Maintains one [`PeerProber`] task for each other node.
pub async fn probe_peers(node: Arc<NodeState>) {
    let mut tasks = BTreeMap::<(u64, String), JoinHandle<()>>::new();
    loop {
        let mut peers = node.get_addresses();
        peers.remove(&node.config.node_id);
        let is_removed = |(peer_id, address): &_, _: &mut _| peers.get(peer_id) != Some(address);
        for ((peer_id, _), task) in tasks.extract_if(.., is_removed) {
            task.abort();
            node.peers.remove(peer_id);
        }
        for peer in peers {
            tasks.entry(peer).or_insert_with_key(|&(peer_id, ref address)| {
                let (node, address) = (Arc::clone(&node), address.clone());
                tokio::spawn(PeerProber { node, peer_id, address, connection: None }.run())
            });
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}

/// Serves another node's probes until the connection fails or is closed.
pub async fn serve_probes(node: &Arc<NodeState>, mut connection: Connection) -> io::Result<()> {
    loop {
        let (request, evidence): (_, Option<Option<Evidence>>) =
            connection.receive_extended().await?;
        match request {
            ProbeRequest::GetStatus => {
                let evidence = evidence.flatten();
                let peer_id = evidence.as_ref().map(|evidence| evidence.sender.node_id);
                evidence.iter().for_each(|evidence| warn_about_foreign_probe(node, evidence));
                handle_evidence(node, evidence)?;
                let status = node.get_local_status();
                let evidence =
                    peer_id.and_then(|id| node.reversion.create_evidence(&node.log_store, id));
                connection.send(&(&status, (&status.extension, evidence))).await?;
            }
            ProbeRequest::Bootstrap => {
                connection.send(&bootstrap::bootstrap_locally(node).await).await?;
            }
            ProbeRequest::Join(request) => {
                connection.send(&bootstrap::handle_join_request(node, request).await).await?;
            }
        }
    }
}

/// A node that was started on another group's data directory probes only that group's addresses, so
/// this is the one sign of the mistake that it gets.
fn warn_about_foreign_probe(node: &NodeState, evidence: &Evidence) {
    if node.group_id().is_some_and(|local| local != evidence.group_id) {
        node.foreign_probe_warning.call_once(|| {
            warn!("probed by node {}, which belongs to a different group", evidence.sender.node_id);
        });
    }
}

fn handle_evidence(node: &NodeState, evidence: Option<Evidence>) -> io::Result<()> {
    if evidence.is_some_and(|evidence| node.reversion.check_evidence(&node.log_store, evidence)) {
        // The peer may have this node's mark from here on.
        node.probe_trigger.send_replace(());
    }
    // The space that is left on a full disk is needed for votes.
    if node.get_disk_full_error().is_none() { node.log_store.save_peer_marks() } else { Ok(()) }
}

struct PeerProber {
    node: Arc<NodeState>,
    peer_id: u64,
    address: String,
    connection: Option<Connection>,
}

impl PeerProber {
    async fn run(mut self) {
        // Only changes are logged. The initial value differs from every possible result.
        let mut last_error = Some(String::new());
        let mut trigger = self.node.probe_trigger.subscribe();
        loop {
            let error = self.probe().await.err().map(|error| error.to_string());
            let Self { node, peer_id, address, .. } = &self;
            if error.is_some() {
                node.peers.mark_down(*peer_id);
            }
            match &error {
                _ if error == last_error => {}
                None => info!("connected to node {peer_id} at {address}"),
                Some(error) => warn!("the probe of node {peer_id} at {address} failed: {error}"),
            }
            last_error = error;
            tokio::select! {
                () = self.wait_for_next_probe() => {}
                _ = trigger.changed() => {}
            }
        }
    }

    /// Ends early if the peer closes the connection, so that its status cannot outlive a restart.
    async fn wait_for_next_probe(&mut self) {
        match &mut self.connection {
            Some(idle) => _ = tokio::time::timeout(PROBE_INTERVAL, idle.receive::<()>()).await,
            None => tokio::time::sleep(PROBE_INTERVAL).await,
        }
    }

    /// Records the peer's status, and asks it to join if only the local node has a group.
    async fn probe(&mut self) -> io::Result<()> {
        let node = &*self.node;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => transport::connect(node, self.peer_id, &self.address, Purpose::Probe).await?,
        };
        let requested_at = tokio::time::Instant::now();
        let evidence = node.reversion.create_evidence(&node.log_store, self.peer_id);
        let (status, extensions) =
            connection.call_extended(&(ProbeRequest::GetStatus, evidence), PROBE_TIMEOUT).await?;
        let (extension, evidence) = extensions.unwrap_or_default();
        let status = PeerStatus { extension, ..status };
        match (status.group_id, node.group_id()) {
            (Some(remote), Some(local)) if remote != local => {
                return Err(io::Error::other(Rejection::GroupMismatch));
            }
            (None, None) if status.initial_addresses != node.config.initial_addresses => {
                return Err(io::Error::other(
                    "the peer's group setting differs, so neither node can bootstrap the group",
                ));
            }
            _ => {}
        }
        handle_evidence(node, evidence)?;
        if connection.version() < Version::V2 {
            // The peer keeps no evidence.
            node.reversion.mark_passed(self.peer_id);
        }
        if status.group_id.is_none()
            && let Some(request) = bootstrap::create_join_request(node)
        {
            let response: Result<(), Rejection> =
                connection.call(&ProbeRequest::Join(request), PROBE_TIMEOUT).await?;
            response.map_err(io::Error::other)?;
            node.probe_trigger.send_replace(());
        }
        lock(&node.peer_versions).insert(self.peer_id, connection.version());
        node.peers.record_status(self.peer_id, status, requested_at);
        self.connection = Some(connection);
        Ok(())
    }
}
