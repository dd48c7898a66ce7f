//! A large string that replies share with the key that owns it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

static DETACHED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A string is *detached* once its key has changed or been deleted, and only replies refer to it.
/// Its memory then belongs to the clients, and evicting keys cannot free it.
#[derive(Debug)]
pub struct SharedString {
    bytes: Vec<u8>,
    is_detached: AtomicBool,
}

impl SharedString {
    /// The total capacity of the detached strings in this process.
    #[inline]
    pub fn detached_bytes() -> usize {
        DETACHED_BYTES.load(Relaxed)
    }
}

impl AsRef<[u8]> for SharedString {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for SharedString {
    fn drop(&mut self) {
        if *self.is_detached.get_mut() {
            DETACHED_BYTES.fetch_sub(self.bytes.capacity(), Relaxed);
        }
    }
}

/// The key's reference to a [`SharedString`]. Dropping it detaches the string.
pub struct StringOwner(Arc<SharedString>);

impl StringOwner {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Arc::new(SharedString { bytes, is_detached: AtomicBool::new(false) }))
    }

    #[inline]
    pub fn shared(&self) -> &Arc<SharedString> {
        &self.0
    }

    #[inline]
    pub fn bytes(&self) -> &Vec<u8> {
        &self.0.bytes
    }

    /// Copies the string first if a reply refers to it.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        if Arc::strong_count(&self.0) > 1 {
            *self = Self::new(self.0.bytes.clone());
        }
        &mut Arc::get_mut(&mut self.0).expect("the reference is unique").bytes
    }
}

impl Drop for StringOwner {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.is_detached.store(true, Relaxed);
            DETACHED_BYTES.fetch_add(self.0.bytes.capacity(), Relaxed);
        }
    }
}
