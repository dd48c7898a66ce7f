//! Group commit: writes all queued batches at once, on the writer thread or on the caller's.

use std::mem;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use crate::SyncPolicy;
use crate::disk::PAGE_BYTES;
use crate::error::Result;
use crate::format::{FrameHeader, HEADER_BYTES};
use crate::queue::WriteQueue;
use crate::segment::OpenSegment;
use crate::shared::{Shared, State};
use crate::syncer;

/// After this long without a batch, the end mark is rewritten to record the last batch as durable.
const IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// One thread's reusable buffers for writing to the log.
#[derive(Default)]
pub struct Writer {
    in_flight: WriteQueue,
    segments: Vec<Arc<OpenSegment>>,
}

fn can_write_queue(shared: &Shared, state: &State) -> bool {
    !state.is_writing
        && state.queue.size() > 0
        && state.appended + HEADER_BYTES <= shared.preallocated.get()
}

pub fn run(shared: &Shared) -> Result {
    let mut writer = Writer::default();
    let (mut idle_at, mut closing_since) = (None, None);
    loop {
        let state = shared.state();
        shared.check_health()?;
        if can_write_queue(shared, &state) {
            writer.write_queue(shared, state)?;
        } else if state.is_writing {
            wait_with_idle_timeout(shared, state);
        } else if state.queue.size() > 0 {
            // On close, wait for one more preallocation attempt before reporting a full disk.
            if state.is_closing {
                let since = *closing_since.get_or_insert_with(Instant::now);
                if let Some((error, _)) =
                    state.preallocation_error.as_ref().filter(|(_, failed_at)| *failed_at >= since)
                {
                    return Err(error.clone());
                }
            }
            drop(shared.writer_work.wait(state));
        } else if state.is_closing {
            drop(state);
            syncer::sync(shared, &mut writer.segments)?;
            return writer.update_end_mark(shared, shared.state());
        } else if state.marked_durable == state.written || shared.durable.get() < state.written {
            drop(shared.writer_work.wait(state));
        } else if idle_at == Some(state.written) {
            writer.update_end_mark(shared, state)?;
        } else {
            let written = state.written;
            idle_at = wait_with_idle_timeout(shared, state).then_some(written);
        }
    }
}

/// Returns whether the wait timed out.
fn wait_with_idle_timeout(shared: &Shared, mut state: MutexGuard<State>) -> bool {
    state.writer_has_timer = true;
    let (mut state, has_timed_out) = shared.writer_work.wait_timeout(state, IDLE_TIMEOUT);
    state.writer_has_timer = false;
    has_timed_out
}

impl Writer {
    /// Writes the queue on the calling thread if that is possible immediately. Otherwise notifies
    /// the writer thread.
    pub fn write_inline(&mut self, shared: &Shared) -> Result {
        let state = shared.state();
        if can_write_queue(shared, &state) {
            self.write_queue(shared, state)?;
            self.segments.clear();
            // The writer thread must update the end mark later. In a timed wait it needs no
            // notification.
            if shared.state().writer_has_timer {
                return Ok(());
            }
        } else {
            drop(state);
        }
        shared.writer_work.notify();
        Ok(())
    }

    fn write_queue(&mut self, shared: &Shared, mut state: MutexGuard<State>) -> Result {
        mem::swap(&mut state.queue, &mut self.in_flight);
        let (start, end, durable) = (state.written, state.appended, shared.durable.get());
        state.collect_open_segments(end, &mut self.segments);
        (state.is_writing, state.marked_durable) = (true, durable);
        drop(state);
        shared.progress.notify();

        self.in_flight.seal(start, durable, shared.salt);
        // Write the page with the old end mark last, so that a kill leaves all frames or none.
        let first_page_bytes =
            self.in_flight.size().min((PAGE_BYTES - start % PAGE_BYTES) as usize);
        let (first_page, rest) = self.in_flight.as_bytes().split_at(first_page_bytes);
        self.write(start + first_page_bytes as u64, rest)?;
        self.write(start, first_page)?;
        self.in_flight.clear();

        let mut state = shared.state();
        (state.is_writing, state.written) = (false, end);
        if state.policy == SyncPolicy::Always {
            drop(state);
            return syncer::sync(shared, &mut self.segments);
        }
        shared.released.advance(end);
        let is_sync_due = syncer::is_due(shared, &state);
        drop(state);
        (shared.wake)();
        if is_sync_due {
            shared.syncer_work.notify();
        }
        Ok(())
    }

    /// Records in the end mark that everything written is durable, so that recovery can distinguish
    /// corruption of the last frames from a torn tail.
    fn update_end_mark(&mut self, shared: &Shared, mut state: MutexGuard<State>) -> Result {
        let written = state.written;
        if mem::replace(&mut state.marked_durable, written) == written {
            return Ok(());
        }
        state.collect_open_segments(written, &mut self.segments);
        state.is_writing = true;
        drop(state);
        match self.write(written, &FrameHeader::end_mark(written, written).encode(shared.salt)) {
            // The old end mark is still valid, and a full disk must not stop reads.
            Err(error) if error.is_disk_full() => {}
            result => result.and_then(|()| syncer::sync_files(shared, &self.segments))?,
        }
        shared.state().is_writing = false;
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> Result {
        self.segments.iter().try_for_each(|open| open.write_part(position, bytes))
    }
}
