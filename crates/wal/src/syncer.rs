//! Syncs the log. The syncer thread does it in the background when the writer does not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::SyncPolicy;
use crate::error::Result;
use crate::segment::OpenSegment;
use crate::shared::{Shared, State};
use crate::sync::lock;

const SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(shared: &Shared) -> Result {
    let mut next_tick = Instant::now() + SYNC_INTERVAL;
    let mut state = shared.state();
    while !state.is_closing && !shared.has_failed() {
        let now = Instant::now();
        let is_tick = now >= next_tick;
        if is_tick {
            next_tick = now + SYNC_INTERVAL;
        }
        if is_due(shared, &state) || (is_tick && state.policy == SyncPolicy::EverySecond) {
            drop(state);
            sync(shared, &mut Vec::new())?;
            // The writer may have to update the end mark.
            shared.writer_work.notify();
            state = shared.state();
        } else {
            state = shared.syncer_work.wait_timeout(state, next_tick - now).0;
        }
    }
    Ok(())
}

/// Whether a sync was requested, or a segment is full and must be synced and closed.
pub fn is_due(shared: &Shared, state: &State) -> bool {
    (shared.durable.get() < state.sync_requested.min(state.written))
        || state.open.front().is_some_and(|oldest| oldest.segment.end <= state.written)
}

/// Makes everything written so far durable, and releases it. `segments` is scratch space.
pub fn sync(shared: &Shared, segments: &mut Vec<Arc<OpenSegment>>) -> Result {
    let state = shared.state();
    let written = state.written;
    if shared.durable.get() == written {
        return Ok(());
    }
    state.collect_open_segments(written, segments);
    drop(state);
    sync_files(shared, segments)?;

    let mut state = shared.state();
    shared.released.advance(written);
    shared.durable.advance(written);
    while let Some(full) = state.open.pop_front_if(|open| open.segment.end <= written) {
        state.filled.push_back(full.segment);
    }
    drop(state);
    (shared.wake)();
    shared.progress.notify();
    Ok(())
}

pub fn sync_files(shared: &Shared, segments: &[Arc<OpenSegment>]) -> Result {
    let _guard = lock(&shared.sync_mutex);
    // A failed sync may have dropped dirty pages, and a later sync would wrongly report success.
    shared.check_health()?;
    let started = Instant::now();
    let result = segments.iter().try_for_each(|open| open.file.sync());
    lock(&shared.sync_latencies).record(started.elapsed().as_micros() as u64);
    result.inspect_err(|error| shared.fail(error.clone()))
}
