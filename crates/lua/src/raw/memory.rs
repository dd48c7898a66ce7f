//! Lua's allocator, which enforces the memory limit.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

/// The alignment of Lua's values. It is small enough for the allocator's fast path.
const ALIGNMENT: usize = 8;

pub struct Memory {
    pub used_bytes: Cell<usize>,
    pub limit_bytes: usize,
    /// True while Lua's own code runs, which can handle an allocation failure.
    pub is_limit_enforced: Cell<bool>,
}

impl Memory {
    pub fn new(limit_bytes: usize) -> Self {
        Self { used_bytes: Cell::new(0), limit_bytes, is_limit_enforced: Cell::new(false) }
    }

    #[inline]
    pub fn can_allocate(&self, bytes: usize) -> bool {
        self.used_bytes.get().saturating_add(bytes) <= self.limit_bytes
    }

    /// Allocates, resizes or frees a block, as `lua_Alloc` does.
    ///
    /// # Safety
    /// `block` was returned by this function with size `old_bytes`, or is null and `old_bytes` is 0.
    #[inline]
    pub unsafe fn resize(&self, block: *mut c_void, old_bytes: usize, bytes: usize) -> *mut c_void {
        if bytes > old_bytes
            && self.is_limit_enforced.get()
            && !self.can_allocate(bytes - old_bytes)
        {
            return ptr::null_mut();
        }
        self.used_bytes.set(self.used_bytes.get() - old_bytes + bytes);
        // SAFETY: a size is within the limit or close to that of a Rust slice, so it is valid.
        let layout = |bytes| unsafe { Layout::from_size_align_unchecked(bytes, ALIGNMENT) };
        // SAFETY: the caller guarantees the layout of `block`, and no size passed on is zero.
        let resized = unsafe {
            match (old_bytes, bytes) {
                (0, 0) => return ptr::null_mut(),
                (0, _) => alloc::alloc(layout(bytes)),
                (_, 0) => {
                    alloc::dealloc(block.cast(), layout(old_bytes));
                    return ptr::null_mut();
                }
                _ => alloc::realloc(block.cast(), layout(old_bytes), bytes),
            }
        };
        if resized.is_null() {
            alloc::handle_alloc_error(layout(bytes));
        }
        resized.cast()
    }
}
