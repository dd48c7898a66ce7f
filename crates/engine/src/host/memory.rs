//! The memory usage of the process.

pub trait MemoryHost {
    /// The bytes that the process has allocated and not freed.
    fn used_memory(&self) -> usize;

    /// The resident set size, in bytes.
    fn resident_memory(&self) -> usize;

    /// The most memory that the process can use, in bytes.
    fn available_memory(&self) -> usize {
        usize::MAX
    }

    /// The part of [`Self::used_memory`] that buffers and caches of replication take.
    fn replication_memory(&self) -> usize {
        0
    }

    /// Returns the allocator's free pages to the operating system.
    fn release_free_memory(&self) {}
}
