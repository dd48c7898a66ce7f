//! CPU cache prefetch hints.

#![allow(unsafe_code)]

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Prefetches the first few cache lines of `items`. The hardware prefetcher handles the rest.
#[inline]
pub fn prefetch_start<T>(items: &[T]) {
    prefetch_bytes(items, 320);
}

/// Prefetches up to `max_bytes` of `items`.
#[inline]
pub fn prefetch_bytes<T>(items: &[T], max_bytes: usize) {
    const LINE_BYTES: usize = 64;
    let start = items.as_ptr().cast::<u8>();
    let misalignment = start.addr() % LINE_BYTES;
    for offset in (0..misalignment + size_of_val(items).min(max_bytes)).step_by(LINE_BYTES) {
        prefetch(start.wrapping_add(offset));
    }
}
