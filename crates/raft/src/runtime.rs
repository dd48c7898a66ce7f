//! A single-threaded tokio runtime on a dedicated thread.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::{JoinError, spawn_blocking};

/// Dropping it stops the runtime without waiting for the thread.
pub struct RuntimeThread {
    handle: Handle,
    /// The thread exits when this is dropped.
    stop_sender: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl RuntimeThread {
    pub fn spawn(name: &str) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .on_thread_park(latchdb_allocator::release_if_requested)
            .build()?;
        let handle = runtime.handle().clone();
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let _ = runtime.block_on(stop_receiver);
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, stop_sender, thread })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Cancels the runtime's tasks and joins the thread.
    pub fn stop(self) {
        drop(self.stop_sender);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// Runs `read` on a blocking thread. That thread first reclaims the buffers of its earlier reads,
/// which the callers have freed, so that a long series of reads does not accumulate them.
pub(crate) async fn run_blocking_read<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    spawn_blocking(|| {
        latchdb_allocator::reclaim_remote_frees();
        read()
    })
    .await
}
