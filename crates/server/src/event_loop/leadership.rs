//! A group node's work between iterations: applying entries, becoming the leader, and stepping
//! down.

use std::io;
use std::time::{Duration, Instant};

use latchdb_engine::Engine;
use latchdb_raft::ApplyProgress;
use tracing::info;

use super::EventLoop;
use super::drain::Drain;
use crate::backend::RaftBackend;
use crate::error::Error;
use crate::process::{generate_random_u64, supervision};

/// How often to check for what does not wake the loop: further entries, a read barrier, or the
/// progress of a snapshot or a group change.
const POLL_INTERVAL: Duration = Duration::from_millis(4);

impl EventLoop {
    /// Brings the store's role into line with Raft's. Returns how long the loop may sleep.
    pub(super) fn update_group_role(&mut self, engine: &mut Engine) -> Result<Duration, Error> {
        let Some(raft) = self.persistence.raft() else { return Ok(Duration::MAX) };
        raft.node.check_health()?;
        if raft.must_step_down() {
            self.step_down(engine)?;
        }
        self.report_readiness(engine);
        let must_poll = self.persistence.is_saving()
            || self.startup_catch_up.is_some()
            || !self.user_checks.is_empty()
            || !self.group_changes.is_empty();
        let mut timeout = if must_poll { POLL_INTERVAL } else { Duration::MAX };
        for client in self.group_changes.take_completed() {
            engine.time_out_client(client, self);
        }
        if let Some(raft) = self.persistence.raft_mut().filter(|raft| raft.leader().is_none()) {
            match raft.apply_committed(engine, &self.clock)? {
                ApplyProgress::UpToDate => {}
                ApplyProgress::Advanced => timeout = POLL_INTERVAL,
                ApplyProgress::Compacted => {
                    return self.reload_snapshot(engine).map(|()| Duration::ZERO);
                }
            }
        }
        self.admit_routed_connections(engine);
        Ok(timeout)
    }

    fn report_readiness(&mut self, engine: &Engine) {
        if let Some(raft) = self.persistence.raft()
            && self.startup_catch_up.take_if(|catch_up| catch_up.is_complete(raft)).is_some()
        {
            info!("this node has loaded its data");
            supervision::notify_ready(engine.settings());
        }
    }

    /// Waits while the batch window is open, and then lets the next proposal batch start. If a
    /// request arrives meanwhile, returns early and leaves the window open.
    pub(super) fn wait_for_batch_window(&mut self, engine: &mut Engine) -> io::Result<()> {
        let window = self.persistence.raft().and_then(RaftBackend::batch_window);
        let Some(window) = window.filter(|window| window.is_open()).copied() else { return Ok(()) };
        let idle_since_us = self.clock.monotonic_us();
        let mut now_us = idle_since_us;
        while window.should_wait(idle_since_us, now_us) {
            self.poll_events(engine, Duration::ZERO)?;
            if self.connections.scheduled_count() > 0 {
                return Ok(());
            }
            // The clients may need this CPU.
            std::thread::yield_now();
            now_us = self.clock.monotonic_us();
        }
        if let Some(raft) = self.persistence.raft_mut() {
            raft.close_batch_window();
        }
        Ok(())
    }

    /// Pending replies belong to proposals that may still commit. Close the connections: an error
    /// reply would wrongly report failure.
    fn step_down(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.send_replies(engine)?;
        self.disconnect_all_clients(engine);
        self.persistence.step_down(engine.store());
        engine.end_pause(self);
        if !self.is_stopping {
            self.drain = Drain::default();
        }
        Ok(())
    }

    /// Replaces `engine` with a new one, loaded from the snapshot.
    fn reload_snapshot(&mut self, engine: &mut Engine) -> Result<(), Error> {
        let started_at = Instant::now();
        self.persistence.raft().inspect(|raft| raft.node.begin_reload());
        self.disconnect_all_clients(engine);
        *engine =
            Engine::new(self.startup_settings.clone(), self.clock.sample(), generate_random_u64());
        if let Some(raft) = self.persistence.raft_mut() {
            raft.load_snapshot(engine, &self.clock)?;
        }
        self.persistence.reset_snapshots(engine.store());
        // The previous store may have had settings that never committed.
        self.apply_process_settings(engine.settings());
        info!("loaded the group's snapshot in {:.1?}", started_at.elapsed());
        Ok(())
    }
}
