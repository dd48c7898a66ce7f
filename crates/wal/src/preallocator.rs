//! The thread that preallocates segments ahead of the writer, and so detects a full disk first.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::segment::{OpenSegment, Segment};
use crate::shared::{Shared, State};

/// The delay before a failed preallocation is retried.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Limits the total size of recycled segments, in multiples of the current segment size.
const MAX_RECYCLED_SEGMENTS: u64 = 8;

pub fn run(shared: &Shared) -> Result {
    let mut state = shared.state();
    let mut last_sample = (Instant::now(), state.appended);
    while !state.is_writer_done && !shared.has_failed() {
        let start = shared.preallocated.get();
        if state.preallocation_target() <= start {
            state = shared.preallocator_work.wait(state);
            continue;
        }
        if let Some(delay) = get_retry_delay(&state) {
            state = shared.preallocator_work.wait_timeout(state, delay).0;
            continue;
        }
        adjust_segment_size(shared, &mut state, last_sample);
        last_sample = (Instant::now(), state.appended);
        let missing_bytes = state.reserved.max(state.appended).saturating_sub(start);
        let file_bytes =
            state.segment_bytes.max(missing_bytes.min(shared.options.max_segment_bytes));
        let recycled = state.recycled_segments.pop();
        drop(state);

        let result = allocate_segment(shared, start, file_bytes, recycled);
        // A sync error is fatal: after the rename, a retry could leave two segments for one
        // position.
        if result.is_ok() {
            shared.sync_directory()?;
        }

        state = shared.state();
        match result {
            Ok(open) => {
                shared.preallocated.advance(open.segment.end);
                state.open.push_back(Arc::new(open));
                state.preallocation_error = None;
            }
            // A snapshot has freed segments in the meantime, and reusing them needs no disk space.
            Err(_) if !state.recycled_segments.is_empty() => {}
            Err(error) => {
                state.segment_bytes = shared.options.min_segment_bytes;
                state.reserved = 0;
                state.preallocation_error = Some((error, Instant::now()));
            }
        }
        shared.writer_work.notify();
        shared.progress.notify();
    }
    Ok(())
}

/// The time left until the next attempt, if the last preallocation failed recently.
pub fn get_retry_delay(state: &State) -> Option<Duration> {
    let (_, failed_at) = state.preallocation_error.as_ref()?;
    RETRY_INTERVAL.checked_sub(failed_at.elapsed())
}

/// Moves the segment size towards one second of writes, by at most a factor of two.
fn adjust_segment_size(shared: &Shared, state: &mut State, (sampled_at, appended): (Instant, u64)) {
    let bytes_per_second = (state.appended - appended) as f64 / sampled_at.elapsed().as_secs_f64();
    let size = (bytes_per_second as u64).clamp(state.segment_bytes / 2, state.segment_bytes * 2);
    let options = &shared.options;
    state.segment_bytes = size.min(options.max_segment_bytes).max(options.min_segment_bytes);
}

fn allocate_segment(
    shared: &Shared,
    start: u64,
    file_bytes: u64,
    recycled: Option<Segment>,
) -> Result<OpenSegment> {
    if let Some(recycled) = recycled {
        match recycled.recycle(&shared.directory, shared.salt, start) {
            Ok(open) => return Ok(open),
            Err(_) => shared.directory.discard(&recycled.name()),
        }
    }
    Segment::create(&shared.directory, shared.salt, start, file_bytes)
}

/// Recycles the segments that precede the checkpoint, and removes those over the size limit.
pub fn recycle_obsolete_segments(shared: &Shared) {
    let mut state = shared.state();
    let first_needed = shared.checkpoint.get().min(shared.retained_from.load(Ordering::Acquire));
    while let Some(obsolete) = state.filled.pop_front_if(|full| full.end <= first_needed) {
        state.recycled_segments.push(obsolete);
    }
    // A recycled segment can be reused even on a full disk.
    if !state.recycled_segments.is_empty() {
        state.preallocation_error = None;
    }
    let budget_bytes = MAX_RECYCLED_SEGMENTS * state.segment_bytes;
    drop(state);
    trim_recycled_segments(shared, budget_bytes);
    shared.preallocator_work.notify();
}

/// Keeps the largest recycled segments that fit in `budget_bytes`, and removes the others.
pub fn trim_recycled_segments(shared: &Shared, mut budget_bytes: u64) {
    let mut state = shared.state();
    state.recycled_segments.sort_by_key(|recycled| std::cmp::Reverse(recycled.file_bytes()));
    let is_excess = |recycled: &mut Segment| {
        budget_bytes.checked_sub(recycled.file_bytes()).map(|left| budget_bytes = left).is_none()
    };
    let excess: Vec<_> = state.recycled_segments.extract_if(.., is_excess).collect();
    state.recycled_segments.reverse();
    drop(state);
    for recycled in excess {
        shared.directory.discard(&recycled.name());
    }
}
