//! A node's own view of the group.

use super::NodeId;
use crate::Info;

/// The reply to `INFO group`. Field names are given without the `group_` prefix.
#[derive(Clone, Debug)]
pub struct NodeStatus(pub(super) Info);

impl NodeStatus {
    /// Returns an empty string if the field is missing.
    pub fn get_text(&self, name: &str) -> &str {
        self.0.get_text(&format!("group_{name}")).unwrap_or_default()
    }

    #[track_caller]
    pub fn get_number(&self, name: &str) -> u64 {
        let Some(number) = self.0.get_number(&format!("group_{name}")) else {
            panic!("group_{name} is missing or not an integer in {self:?}")
        };
        number
    }

    /// The last committed entry that this node knows node `id` to have.
    pub fn get_peer_index(&self, id: NodeId) -> Option<u64> {
        let lag = Info::get_subfield(self.get_text(&format!("node_{id}")), "lag")?;
        Some(self.get_number("commit_index") - lag.parse::<u64>().ok()?)
    }

    pub fn role(&self) -> &str {
        self.get_text("role")
    }
}
