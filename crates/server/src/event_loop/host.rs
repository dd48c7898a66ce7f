//! The event loop's implementation of the engine's host traits.

use std::env::consts::{ARCH, OS};
use std::io::Read;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use latchdb_allocator::UncountedBytes;
use latchdb_engine::stats::{LatencyInfo, NetworkInfo, PersistenceInfo, ProcessInfo, StatsHost};
use latchdb_engine::{
    ClientKey, ClockHost, Engine, FileHost, GroupChange, GroupChangeResult, GroupView, Host,
    HostError, MemoryHost, PersistenceHost, ReplicationHost, SlowCommandTimer,
};
use latchdb_store::{ClockSample, Store};

use super::EventLoop;
use super::memory_release::release_all_threads;
use crate::backend::{RaftBackend, build_group_view};
use crate::process::{acl_file, resources};

impl Host for EventLoop {
    fn serve_other_clients(&mut self, engine: &mut Engine) -> bool {
        let outer_started_us = self.iteration_started_us;
        self.admit_routed_connections(engine);
        let result = self
            .serve_connections(engine, Duration::ZERO)
            .and_then(|()| self.finish_iteration(engine));
        self.iteration_started_us = outer_started_us;
        // An error is permanent, so the outer iteration will encounter it too and report it.
        result.is_err() || self.is_stopping || self.poller.has_shutdown_signal()
    }

    fn apply_settings(&mut self, store: &mut Store) -> Result<(), HostError> {
        self.persistence.apply_settings(store).map_err(HostError::from_cause)?;
        self.apply_process_settings(store.settings());
        Ok(())
    }

    fn shut_down(&mut self, store: &mut Store, save: Option<bool>) -> Result<(), HostError> {
        if save.unwrap_or_else(|| self.persistence.should_save_at_shutdown(store)) {
            self.save(store)?;
            self.shutdown.should_save = true;
        }
        self.shutdown.client = self.shutdown.client.or(self.connections.executing);
        self.is_stopping = true;
        Ok(())
    }
}

impl ClockHost for EventLoop {
    fn read_clocks(&self) -> ClockSample {
        self.clock.sample()
    }

    fn monotonic_us(&self) -> u64 {
        self.clock.monotonic_us()
    }

    fn arm_slow_command_timer(&mut self, timer: SlowCommandTimer, period: Duration) {
        self.timer_thread.arm_timer(timer, period);
    }
}

impl MemoryHost for EventLoop {
    fn used_memory(&self) -> usize {
        (self.used_memory)()
    }

    fn resident_memory(&self) -> usize {
        resources::get_resident_bytes()
    }

    fn available_memory(&self) -> usize {
        self.available_memory
    }

    fn replication_memory(&self) -> usize {
        UncountedBytes::get_total_bytes()
    }

    fn release_free_memory(&self) {
        release_all_threads();
    }
}

impl PersistenceHost for EventLoop {
    fn reserve_log(&mut self, bytes: usize) -> usize {
        self.persistence.reserve_log_space(bytes)
    }

    fn require_sync(&mut self) {
        self.persistence.require_sync();
    }

    fn save(&mut self, store: &mut Store) -> Result<(), HostError> {
        self.persistence.save(store).map_err(HostError::from_cause)
    }

    fn save_in_background(&mut self) {
        self.persistence.request_snapshot();
    }

    fn is_saving(&self) -> bool {
        self.persistence.is_saving()
    }

    fn last_save_unix_seconds(&self) -> i64 {
        self.persistence.last_save_unix_seconds()
    }

    fn open_snapshot(&self) -> Result<(Box<dyn Read + Send>, u64), HostError> {
        self.persistence.open_backup().map_err(HostError::from_cause)
    }
}

impl ReplicationHost for EventLoop {
    fn get_group_view(&self, proxy_node_id: Option<u64>) -> GroupView {
        self.persistence
            .raft()
            .map(|raft| build_group_view(raft, proxy_node_id))
            .unwrap_or_default()
    }

    fn majority_follower_count(&self) -> usize {
        self.persistence.raft().map_or(0, |raft| raft.node.majority_follower_count())
    }

    fn watch_followers(
        &mut self,
        client: ClientKey,
        required_count: usize,
        synced_count: Arc<AtomicUsize>,
    ) {
        if self.persistence.raft().is_some() {
            self.follower_waits.add(client, required_count, synced_count);
        }
    }

    fn start_group_change(
        &mut self,
        client: ClientKey,
        change: GroupChange,
        result: &Arc<OnceLock<GroupChangeResult>>,
    ) -> Result<(), HostError> {
        let raft = self.persistence.raft().ok_or(HostError::NotInGroup)?;
        self.group_changes.start(&raft.node, client, change, result);
        Ok(())
    }

    fn transfer_leadership(&mut self, transferee: Option<u64>) -> Result<(), HostError> {
        let raft = self.persistence.raft().ok_or(HostError::NotInGroup)?;
        if transferee == Some(self.startup_settings.node_id) {
            return Ok(());
        }
        raft.select_transferee(transferee).map_err(HostError::from_cause)
    }
}

impl FileHost for EventLoop {
    fn read_file(&mut self, path: &Path) -> Result<Vec<u8>, HostError> {
        acl_file::read(path).map_err(HostError::from_cause)
    }

    fn replace_file(&mut self, path: &Path, contents: &[u8]) -> Result<(), HostError> {
        acl_file::replace(path, contents).map_err(HostError::from_cause)
    }

    fn fill_secure_random(&mut self, bytes: &mut [u8]) -> Result<(), HostError> {
        getrandom::fill(bytes).map_err(HostError::from_cause)
    }
}

impl StatsHost for EventLoop {
    fn process_info(&self) -> ProcessInfo {
        let uptime_in_seconds = self.started_at.elapsed().as_secs();
        ProcessInfo {
            os: format!("{OS} {ARCH}"),
            process_id: std::process::id(),
            run_id: self.run_id.clone(),
            tcp_port: self.tcp_port,
            uptime_in_seconds,
            uptime_in_days: uptime_in_seconds / 86_400,
        }
    }

    fn persistence_info(&self, store: &Store) -> PersistenceInfo {
        let is_loading = |raft: &RaftBackend| {
            raft.node.is_loading() || self.startup_catch_up.is_some() && raft.leader().is_none()
        };
        self.persistence.get_info(store, self.persistence.raft().is_some_and(is_loading))
    }

    fn network_info(&self) -> NetworkInfo {
        self.network_stats.clone()
    }

    fn latency_info(&self) -> LatencyInfo {
        LatencyInfo {
            histogram_reply: self.connections.reply_latencies.clone(),
            histogram_sync: self.persistence.sync_latencies(),
        }
    }

    fn cpu_seconds(&self) -> f64 {
        resources::get_cpu_seconds()
    }
}
