//! The HTTP endpoint for Prometheus and for health checks.
//!
//! It runs on its own thread, so that no HTTP client can stall the event loop. It only asks the
//! loop for a statistics snapshot, from which every response is derived.

mod endpoint;
mod exposition;
mod http;
mod text_format;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use latchdb_engine::stats::StatsSnapshot;
use latchdb_net::Listener;
use latchdb_settings::Settings;
use mio::{Poll, Token, Waker};

use self::endpoint::{Endpoint, SharedFlags};
use crate::error::Error;
use crate::process::LoopWaker;

/// The event loop's handle to the metrics thread.
pub struct MetricsHandle {
    flags: Arc<SharedFlags>,
    snapshots: mpsc::Sender<StatsSnapshot>,
    waker: Waker,
}

impl MetricsHandle {
    /// Starts the endpoint if `metrics-port` is set. It can start before the data is loaded.
    pub fn start(settings: &Settings, loop_waker: &Arc<LoopWaker>) -> Result<Option<Self>, Error> {
        if settings.metrics_port == 0 {
            return Ok(None);
        }
        let listeners = Listener::open_port(&settings.bind, settings.metrics_port, None)?;
        for listener in &listeners {
            tracing::info!("serving metrics on http://{listener}/metrics");
        }
        let (poll, flags) = (Poll::new()?, Arc::new(SharedFlags::default()));
        let (waker, (snapshots, receiver)) =
            (Waker::new(poll.registry(), Token(0))?, mpsc::channel());
        let endpoint = Endpoint::new(poll, listeners, flags.clone(), loop_waker.clone(), receiver)?;
        thread::Builder::new().name("metrics".into()).spawn(move || {
            endpoint.run().unwrap_or_else(|error| {
                tracing::error!("the metrics endpoint has stopped: {error}")
            })
        })?;
        Ok(Some(Self { flags, snapshots, waker }))
    }

    /// Records that the data is loaded, and that the loop will answer requests for snapshots.
    pub fn set_loaded(&self) {
        self.flags.is_loaded.store(true, SeqCst);
    }

    #[inline]
    pub fn is_snapshot_requested(&self) -> bool {
        self.flags.is_snapshot_requested.load(SeqCst)
    }

    pub fn send_snapshot(&self, snapshot: StatsSnapshot) {
        self.flags.is_snapshot_requested.store(false, SeqCst);
        // If the thread has exited, it has logged the cause. If waking fails, its poll soon times
        // out.
        let _ = (self.snapshots.send(snapshot), self.waker.wake());
    }
}
