//! The group's feature version: the latest version whose records and messages may be used.
//!
//! It is the version of each node's data directory, so it is durable and never decreases. The leader
//! raises it once every member supports a later one. Each Raft request carries it, and the receiver
//! raises its own directory first. No directory therefore holds an entry or a snapshot from a version
//! above its own, whether or not that entry ever commits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use latchdb_version::Version;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use crate::error::{Error, Result};
use crate::node::NodeState;
use crate::sync::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Durably raises the local feature version to `version`, unless it is already that high.
pub async fn adopt_version(node: &NodeState, version: Version) -> Result {
    if node.feature_version() < version {
        let log_store = Arc::clone(&node.log_store);
        let result = spawn_blocking(move || log_store.log.raise_version(version)).await;
        result.map_err(|cause| Error::Thread(Arc::new(cause.into())))?.inspect_err(|cause| {
            warn!("cannot raise the feature version to {version}: {cause}");
        })?;
        info!(
            "the group's feature version is {version}; builds without that version cannot rejoin"
        );
        (node.wake)();
    }
    Ok(())
}

/// Raises the feature version to the latest that every member supports. Only the leader calls it.
pub async fn raise_to_common_version(node: &NodeState) {
    let get_peer_version = |node_id| {
        let version = lock(&node.peer_versions).get(&node_id).copied();
        version.filter(|_| node.peers.is_up(node_id))
    };
    let Some(addresses) = node.get_member_addresses() else { return };
    let peer_ids = addresses.into_keys().filter(|&node_id| node_id != node.config.node_id);
    if let Some(version) = find_common_version(peer_ids.map(get_peer_version)) {
        // A failure has been logged, and the next call retries.
        let _ = adopt_version(node, version).await;
    }
}

/// Repeats [`raise_to_common_version`] until the latest version is reached.
pub async fn track_common_version(node: &NodeState) -> Infallible {
    while node.feature_version() < Version::LATEST {
        tokio::time::sleep(POLL_INTERVAL).await;
        raise_to_common_version(node).await;
    }
    std::future::pending().await
}

/// Returns `None` if any peer is down, because it may return with an older build.
fn find_common_version(
    mut peer_versions: impl Iterator<Item = Option<Version>>,
) -> Option<Version> {
    peer_versions.try_fold(Version::LATEST, |common, version| Some(common.min(version?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_version_needs_every_peer() {
        let (oldest, latest) = (Some(Version::OLDEST), Some(Version::LATEST));
        for (peer_versions, expected) in [
            (&[][..], latest),
            (&[latest, latest], latest),
            (&[latest, oldest], oldest),
            (&[latest, None], None),
        ] {
            assert_eq!(
                find_common_version(peer_versions.iter().copied()),
                expected,
                "{peer_versions:?}"
            );
        }
    }
}
