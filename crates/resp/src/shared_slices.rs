//! Large reference-counted strings that are spliced into a reply buffer without being copied.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

/// The contents of a reference-counted string.
pub trait SharedBytes: AsRef<[u8]> + Debug + Send + Sync + 'static {}

impl<T: AsRef<[u8]> + Debug + Send + Sync + 'static> SharedBytes for T {}

#[derive(Debug)]
struct SharedSlice {
    /// The string is sent before the byte at this offset of the buffer.
    offset: usize,
    text: Arc<dyn SharedBytes>,
    consumed: usize,
}

impl SharedSlice {
    fn remaining(&self) -> &[u8] {
        &(*self.text).as_ref()[self.consumed..]
    }
}

#[derive(Debug, Default)]
pub struct SharedSlices {
    slices: VecDeque<SharedSlice>,
    byte_count: usize,
}

impl SharedSlices {
    #[inline]
    pub fn byte_count(&self) -> usize {
        self.byte_count
    }

    /// The memory of the list itself, excluding the strings.
    #[inline]
    pub fn index_bytes(&self) -> usize {
        self.slices.capacity() * size_of::<SharedSlice>()
    }

    pub fn shrink(&mut self) {
        self.slices.shrink_to(self.slices.len() * 4);
    }

    pub fn push(&mut self, offset: usize, text: Arc<dyn SharedBytes>) {
        self.byte_count += (*text).as_ref().len();
        self.slices.push_back(SharedSlice { offset, text, consumed: 0 });
    }

    /// Drops the slices that lie beyond the buffer's new length, `len`.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        while let Some(slice) = self.slices.pop_back_if(|slice| slice.offset > len) {
            self.byte_count -= slice.remaining().len();
        }
    }

    /// Adjusts the offsets after `len` bytes were inserted into the buffer at `offset`.
    pub fn shift_offsets(&mut self, offset: usize, len: usize) {
        self.slices
            .iter_mut()
            .rev()
            .take_while(|slice| slice.offset > offset)
            .for_each(|slice| slice.offset += len);
    }

    /// Consumes the first `len` bytes of the output. Returns how many of them are in the buffer.
    #[inline]
    pub fn consume(&mut self, mut len: usize) -> usize {
        while let Some(slice) = self.slices.front_mut().filter(|slice| slice.offset < len) {
            let taken = slice.remaining().len().min(len - slice.offset);
            (slice.consumed, self.byte_count, len) =
                (slice.consumed + taken, self.byte_count - taken, len - taken);
            self.slices.pop_front_if(|slice| slice.remaining().is_empty());
        }
        self.slices.iter_mut().for_each(|slice| slice.offset -= len);
        len
    }

    /// The complete output in order: segments of `buffer` alternating with the shared slices.
    pub fn interleave<'a>(&'a self, buffer: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let (mut start, last_offset) = (0, self.slices.back().map_or(0, |slice| slice.offset));
        let split_at_slice = move |slice: &'a SharedSlice| {
            [&buffer[std::mem::replace(&mut start, slice.offset)..slice.offset], slice.remaining()]
        };
        self.slices.iter().flat_map(split_at_slice).chain([&buffer[last_offset..]])
    }
}
