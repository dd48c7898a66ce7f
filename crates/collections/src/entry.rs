//! A key, its expiry time and its value in one allocation, owned through a thin pointer.
//!
//! ```text
//! header (16 bytes) | key | a short string
//! header (16 bytes) | key | padding | V
//! ```

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;

use crate::{Keyed, prefetch};

const ALIGN: usize = align_of::<Header>();
/// The `inline_len` of an entry that holds a `V`.
const HOLDS_VALUE: u8 = u8::MAX;

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    expires_at: u64,
    key_len: u32,
    inline_len: u8,
    /// The mark in the top bit, and 23 bits of metadata below it.
    mark_and_metadata: [u8; 3],
}

/// What an entry holds: a string of at most [`Entry::MAX_INLINE`] bytes, or any other value.
#[derive(Debug, PartialEq, Eq)]
pub enum Content<'a, V> {
    Inline(&'a [u8]),
    Value(V),
}

pub struct Entry<V> {
    /// Owns an allocation of `Self::layout`, whose key and content are initialised.
    header: NonNull<Header>,
    owns: PhantomData<V>,
}

// SAFETY: an entry uniquely owns its allocation, as a `Box<V>` does.
unsafe impl<V: Send> Send for Entry<V> {}

impl<V> Entry<V> {
    pub const MAX_INLINE: usize = HOLDS_VALUE as usize - 1;
    /// The bits available to [`Self::metadata`].
    pub const METADATA_MASK: u32 = (1 << 23) - 1;

    pub fn new(key: &[u8], content: Content<V>, expires_at: u64) -> Self {
        const { assert!(align_of::<V>() <= ALIGN) };
        let inline_len = match content {
            Content::Inline(text) => {
                assert!(text.len() <= Self::MAX_INLINE);
                text.len() as u8
            }
            Content::Value(_) => HOLDS_VALUE,
        };
        let key_len = key.len().try_into().expect("keys are under 4 GiB");
        let header = Header { expires_at, key_len, inline_len, mark_and_metadata: [0; 3] };
        let layout = Self::layout(&header);
        // SAFETY: the layout has a non-zero size and covers each field at the offset written.
        unsafe {
            let Some(start) = NonNull::new(alloc::alloc(layout)) else {
                alloc::handle_alloc_error(layout)
            };
            start.cast().write(header);
            start
                .add(size_of::<Header>())
                .as_ptr()
                .copy_from_nonoverlapping(key.as_ptr(), key.len());
            let entry = Self { header: start.cast(), owns: PhantomData };
            let content_ptr = entry.content_ptr();
            match content {
                Content::Inline(text) => {
                    content_ptr.copy_from_nonoverlapping(text.as_ptr(), text.len())
                }
                Content::Value(value) => content_ptr.cast::<V>().write(value),
            }
            entry
        }
    }

    #[inline]
    fn content_offset(header: &Header) -> usize {
        let key_end = size_of::<Header>() + header.key_len as usize;
        if header.inline_len == HOLDS_VALUE { key_end.next_multiple_of(ALIGN) } else { key_end }
    }

    #[inline]
    fn layout(header: &Header) -> Layout {
        let content_len = match header.inline_len {
            HOLDS_VALUE => size_of::<V>(),
            len => len.into(),
        };
        let size = (Self::content_offset(header) + content_len).next_multiple_of(ALIGN);
        Layout::from_size_align(size, ALIGN).expect("an entry fits in memory")
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header is initialised and lives as long as the entry.
        unsafe { self.header.as_ref() }
    }

    #[inline]
    fn header_mut(&mut self) -> &mut Header {
        // SAFETY: as for `header`, and `&mut self` guarantees exclusive access.
        unsafe { self.header.as_mut() }
    }

    #[inline]
    fn content_ptr(&self) -> *mut u8 {
        self.header.as_ptr().cast::<u8>().wrapping_add(Self::content_offset(self.header()))
    }

    #[inline]
    pub fn content(&self) -> Content<'_, &V> {
        // SAFETY: `inline_len` identifies the type and length of the initialised content.
        unsafe {
            match self.header().inline_len {
                HOLDS_VALUE => Content::Value(&*self.content_ptr().cast()),
                len => Content::Inline(slice::from_raw_parts(self.content_ptr(), len.into())),
            }
        }
    }

    /// The value, unless the entry holds an inline string.
    #[inline]
    pub fn value_mut(&mut self) -> Option<&mut V> {
        // SAFETY: `inline_len` shows that the content is a `V`, and `&mut self` is exclusive.
        (self.header().inline_len == HOLDS_VALUE)
            .then(|| unsafe { &mut *self.content_ptr().cast() })
    }

    /// Whether [`Self::overwrite`] accepts a string of `len` bytes.
    #[inline]
    pub fn can_overwrite(&self, len: usize) -> bool {
        let header = self.header();
        header.inline_len != HOLDS_VALUE
            && len <= Self::MAX_INLINE
            && Self::layout(header) == Self::layout(&Header { inline_len: len as u8, ..*header })
    }

    /// Replaces an inline string with one that needs an allocation of the same size.
    #[inline]
    pub fn overwrite(&mut self, text: &[u8]) {
        assert!(self.can_overwrite(text.len()));
        self.header_mut().inline_len = text.len() as u8;
        // SAFETY: the layout is unchanged, so the text fits; it cannot borrow from `self`.
        unsafe { self.content_ptr().copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }

    /// The same content and expiry time under `key`. A `V` is moved, not copied.
    pub fn with_key(self, key: &[u8]) -> Self {
        let expires_at = self.expires_at();
        if let Content::Inline(text) = self.content() {
            return Self::new(key, Content::Inline(text), expires_at);
        }
        let mut old = ManuallyDrop::new(self);
        // SAFETY: the content is a `V`; it is read once, and `old` is never used or dropped again.
        let value = unsafe {
            let value = old.content_ptr().cast::<V>().read();
            old.deallocate();
            value
        };
        Self::new(key, Content::Value(value), expires_at)
    }

    /// Moves the entry to a new allocation, for defragmentation.
    pub fn reallocate(&mut self) {
        let layout = Self::layout(self.header());
        // SAFETY: both allocations have the same layout, of non-zero size. The copy moves the
        // `V`, and the old allocation is freed without dropping it.
        unsafe {
            let Some(start) = NonNull::new(alloc::alloc(layout)) else {
                alloc::handle_alloc_error(layout)
            };
            start.copy_from_nonoverlapping(self.header.cast(), layout.size());
            let old = std::mem::replace(&mut self.header, start.cast());
            alloc::dealloc(old.as_ptr().cast(), layout);
        }
    }

    /// # Safety
    /// The entry must not be used or dropped afterwards.
    unsafe fn deallocate(&mut self) {
        // SAFETY: the pointer and the layout are those of the original allocation.
        unsafe { alloc::dealloc(self.header.as_ptr().cast(), Self::layout(self.header())) };
    }

    /// The size of the entry's own allocation.
    pub fn allocated_bytes(&self) -> usize {
        Self::layout(self.header()).size()
    }

    #[inline]
    pub fn expires_at(&self) -> u64 {
        self.header().expires_at
    }

    #[inline]
    pub fn set_expires_at(&mut self, expires_at: u64) {
        self.header_mut().expires_at = expires_at;
    }

    /// A caller-defined bit, clear in a new entry.
    #[inline]
    pub fn mark(&self) -> bool {
        self.header().mark_and_metadata[2] & 0x80 != 0
    }

    /// A caller-defined 23-bit value, zero in a new entry.
    #[inline]
    pub fn metadata(&self) -> u32 {
        let [low, middle, high] = self.header().mark_and_metadata;
        u32::from_le_bytes([low, middle, high, 0]) & Self::METADATA_MASK
    }

    #[inline]
    pub fn set_mark_and_metadata(&mut self, mark: bool, metadata: u32) {
        let [low, middle, high, _] =
            (metadata & Self::METADATA_MASK | u32::from(mark) << 23).to_le_bytes();
        self.header_mut().mark_and_metadata = [low, middle, high];
    }
}

impl<V: Clone> Entry<V> {
    /// A copy of the content and expiry time under `key`.
    pub fn clone_with_key(&self, key: &[u8]) -> Self {
        let content = match self.content() {
            Content::Inline(text) => Content::Inline(text),
            Content::Value(value) => Content::Value(value.clone()),
        };
        Self::new(key, content, self.expires_at())
    }
}

impl<V> Keyed for Entry<V> {
    #[inline]
    fn key(&self) -> &[u8] {
        // SAFETY: `key_len` initialised bytes follow the header.
        unsafe {
            slice::from_raw_parts(
                self.header.add(1).as_ptr().cast(),
                self.header().key_len as usize,
            )
        }
    }

    #[inline]
    fn prefetch(&self) {
        // A typical entry is shorter than a cache line, but not aligned to one.
        let start = self.header.as_ptr().cast::<u8>();
        prefetch(start);
        prefetch(start.wrapping_add(47));
    }
}

impl<V> Drop for Entry<V> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is dropped and the allocation freed once; neither is used again.
        unsafe {
            if let Some(value) = self.value_mut() {
                std::ptr::drop_in_place(value);
            }
            self.deallocate();
        }
    }
}
