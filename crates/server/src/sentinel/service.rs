//! The state that all Sentinel connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use latchdb_raft::{Config, NodeStatus};
use latchdb_settings::Settings;
use ring::digest::{Digest, SHA256, digest};
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

use super::error::CommandError;
use super::events::{self, Event};
use super::view::View;
use crate::network::Acceptor;

/// A leader change is noticed immediately, and a change in a node's health within this interval.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A subscriber that falls further behind is disconnected.
const MAX_UNREAD_EVENTS: usize = 64;

pub struct Sentinel {
    pub acceptor: Arc<Acceptor>,
    /// The `sentinel-name` setting.
    pub master_name: String,
    pub started_at: Instant,
    /// Digests are compared, so that the comparison's timing reveals nothing about the password.
    password_digest: Option<Digest>,
    view: watch::Sender<Arc<View>>,
    events: broadcast::Sender<Arc<Event>>,
    last_client_id: AtomicI64,
}

impl Sentinel {
    pub fn new(acceptor: Arc<Acceptor>, settings: &Settings) -> Self {
        let password =
            Some(settings.sentinel_password.as_bytes()).filter(|bytes| !bytes.is_empty());
        Self {
            master_name: settings.sentinel_name.clone(),
            started_at: Instant::now(),
            password_digest: password.map(|password| digest(&SHA256, password)),
            view: watch::Sender::new(Arc::new(View::new(acceptor.node().get_status()))),
            events: broadcast::Sender::new(MAX_UNREAD_EVENTS),
            last_client_id: AtomicI64::new(0),
            acceptor,
        }
    }

    /// Keeps the view up to date, and publishes an event for each change.
    pub async fn publish_changes(self: Arc<Self>) {
        let node = self.acceptor.node();
        let mut routes = node.watch_route();
        loop {
            let old = self.view();
            let new = Arc::new(old.with_status(node.get_status()));
            self.view.send_replace(Arc::clone(&new));
            for event in events::diff_views(&old, &new, &self.master_name) {
                // Sending fails only when there is no subscriber.
                let _ = self.events.send(Arc::new(event));
            }
            let _ = timeout(POLL_INTERVAL, routes.changed()).await;
        }
    }

    pub fn config(&self) -> &Config {
        self.acceptor.node().config()
    }

    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.view.borrow())
    }

    /// Returns the view once an election in progress has completed. A node that has had no leader
    /// for two election timeouts returns immediately, so that the client can try another node.
    pub async fn wait_for_election(&self) -> Arc<View> {
        if let Some(since) = self.view().leaderless_since {
            let remaining = self.config().contact_timeout().saturating_sub(since.elapsed());
            let mut views = self.view.subscribe();
            let _ =
                timeout(remaining, views.wait_for(|view| view.leaderless_since.is_none())).await;
        }
        self.view()
    }

    /// Returns the leader, after any election in progress.
    pub async fn require_master(&self) -> Result<NodeStatus, CommandError> {
        self.wait_for_election().await.live_master().cloned().ok_or(CommandError::MasterUnavailable)
    }

    pub fn subscribe_to_events(&self) -> broadcast::Receiver<Arc<Event>> {
        self.events.subscribe()
    }

    pub fn allocate_client_id(&self) -> i64 {
        self.last_client_id.fetch_add(1, Relaxed) + 1
    }

    pub fn requires_password(&self) -> bool {
        self.password_digest.is_some()
    }

    pub fn accepts_password(&self, password: &[u8]) -> bool {
        let actual = digest(&SHA256, password);
        self.password_digest.is_none_or(|expected| expected.as_ref() == actual.as_ref())
    }
}
