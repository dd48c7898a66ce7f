//! Clients that wait for `GROUP BOOTSTRAP`, `ADD` or `REMOVE`, which run on Raft's thread.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock, Weak};

use latchdb_engine::{ClientKey, GroupChange, GroupChangeResult, HostError};
use latchdb_raft::RaftNode;

#[derive(Default)]
pub struct GroupChanges(Vec<PendingChange>);

struct PendingChange {
    client: ClientKey,
    receiver: Receiver<GroupChangeResult>,
    /// The engine owns it for as long as the client waits.
    result: Weak<OnceLock<GroupChangeResult>>,
}

impl GroupChanges {
    pub fn start(
        &mut self,
        node: &RaftNode,
        client: ClientKey,
        change: GroupChange,
        result: &Arc<OnceLock<GroupChangeResult>>,
    ) {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.0.push(PendingChange { client, receiver, result: Arc::downgrade(result) });
        let send = move |result| _ = sender.send(result);
        let to_change_result =
            |result: Result<(), _>| result.map(|()| true).map_err(HostError::from_cause);
        match change {
            GroupChange::Bootstrap => {
                node.bootstrap_group(move |result| send(result.map_err(HostError::from_cause)));
            }
            GroupChange::Add { id, address } => {
                node.add_node(id, address, move |result| send(to_change_result(result)));
            }
            GroupChange::Remove { id } => {
                node.remove_node(id, move |result| send(to_change_result(result)));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stores the results that have arrived, and returns the clients that are waiting for them.
    pub fn take_completed(&mut self) -> Vec<ClientKey> {
        let mut clients = Vec::new();
        self.0.retain(|change| {
            let Some(result) = change.result.upgrade() else { return false };
            let Ok(value) = change.receiver.try_recv() else { return true };
            result.get_or_init(|| value);
            clients.push(change.client);
            false
        });
        clients
    }
}
