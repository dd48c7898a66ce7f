//! Process-wide memory management, for a program whose global allocator is mimalloc.

#[allow(unsafe_code)]
mod release;
mod uncounted;

pub use release::{
    reclaim_remote_frees, release_if_requested, release_thread_memory, request_release,
};
pub use uncounted::UncountedBytes;
