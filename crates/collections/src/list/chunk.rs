//! Consecutive list elements in one allocation, which grows and shrinks at either end.

use super::End;

/// A length is one byte, or this marker with an 8-byte length between it and the element.
const LONG_LEN_MARKER: u8 = u8::MAX;

/// Each element is framed by two copies of its length, so that iteration works in both directions.
#[derive(Clone, Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// The bytes before this offset are spare capacity. It fits in a `u32` because an oversized
    /// element has its own chunk.
    start: u32,
    len: u32,
}

/// The encoded size of an element of `len` bytes.
#[inline]
pub fn encoded_len(len: usize) -> usize {
    len + if len < LONG_LEN_MARKER.into() { 2 } else { 18 }
}

#[inline]
fn encode_element(output: &mut [u8], element: &[u8]) {
    let (frame_len, last) = ((output.len() - element.len()) / 2, output.len() - 1);
    output[0] = element.len().min(LONG_LEN_MARKER.into()) as u8;
    output[last] = output[0];
    output[frame_len..][..element.len()].copy_from_slice(element);
    if output[0] == LONG_LEN_MARKER {
        let len = (element.len() as u64).to_le_bytes();
        output[1..frame_len].copy_from_slice(&len);
        output[last - len.len()..last].copy_from_slice(&len);
    }
}

#[derive(Clone)]
pub struct Elements<'a>(&'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (frame_len, len) = match self.0.split_first()? {
            (&LONG_LEN_MARKER, rest) => (9, u64::from_le_bytes(*rest.first_chunk()?) as usize),
            (&short, _) => (1, short.into()),
        };
        Some(&self.0.split_off(..len + 2 * frame_len)?[frame_len..][..len])
    }
}

impl DoubleEndedIterator for Elements<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let len = match self.0.split_last()? {
            (&LONG_LEN_MARKER, rest) => u64::from_le_bytes(*rest.last_chunk()?) as usize,
            (&short, _) => short.into(),
        };
        Elements(self.0.split_off(self.0.len() - encoded_len(len)..)?).next()
    }
}

impl Chunk {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), start: 0, len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[self.start as usize..]
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn iter(&self) -> Elements<'_> {
        Elements(self.as_bytes())
    }

    /// The elements starting at `index`.
    #[inline]
    pub fn iter_from(&self, index: usize) -> Elements<'_> {
        Elements(&self.as_bytes()[self.compute_offset(index)..])
    }

    /// The byte offset of the element at `index`, computed from the nearer end.
    #[inline]
    fn compute_offset(&self, index: usize) -> usize {
        let element_size = |element: &[u8]| encoded_len(element.len());
        if index <= self.len() / 2 {
            self.iter().take(index).map(element_size).sum()
        } else {
            self.as_bytes().len()
                - self.iter().rev().take(self.len() - index).map(element_size).sum::<usize>()
        }
    }

    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        let (required_bytes, spare) = (encoded_len(element.len()), self.as_bytes().len() / 2);
        if end == End::Front && self.len > 0 {
            if (self.start as usize) < required_bytes {
                self.reallocate(required_bytes + spare, 0);
            }
            self.start -= required_bytes as u32;
            encode_element(&mut self.bytes[self.start as usize..][..required_bytes], element);
        } else {
            if self.bytes.capacity() - self.bytes.len() < required_bytes {
                self.reallocate(0, required_bytes + spare);
            }
            let position = self.bytes.len();
            self.bytes.resize(position + required_bytes, 0);
            encode_element(&mut self.bytes[position..], element);
        }
        self.len += 1;
    }

    /// Replaces an element in place. Returns `false` if its size changes and `may_grow` is false.
    pub fn replace(&mut self, index: usize, element: &[u8], may_grow: bool) -> bool {
        let (position, required_bytes) =
            (self.start as usize + self.compute_offset(index), encoded_len(element.len()));
        let old = Elements(&self.bytes[position..]).next().map_or(0, |old| encoded_len(old.len()));
        // A much shorter element also returns `false`: rebuilding the chunk releases the memory.
        let fits = required_bytes == old || may_grow && required_bytes >= old / 2;
        if fits {
            if required_bytes != old {
                self.bytes.splice(position..position + old, std::iter::repeat_n(0, required_bytes));
            }
            encode_element(&mut self.bytes[position..][..required_bytes], element);
        }
        fits
    }

    /// Inserts before `index`, which must not exceed the length.
    pub fn insert(&mut self, index: usize, element: &[u8]) {
        let offset = self.compute_offset(index);
        self.push(End::Back, element);
        self.bytes[self.start as usize + offset..].rotate_right(encoded_len(element.len()));
    }

    /// Removes an element. The chunk must have at least two.
    pub fn remove(&mut self, index: usize) {
        let position = self.start as usize + self.compute_offset(index);
        let old = Elements(&self.bytes[position..]).next().map_or(0, |old| encoded_len(old.len()));
        self.bytes[position..].rotate_left(old);
        self.discard(End::Back, 1);
    }

    /// Drops `count` elements. `count` must be less than the length.
    #[inline]
    pub fn discard(&mut self, end: End, count: usize) {
        const MIN_CAPACITY: usize = 256;
        match end {
            End::Front => self.start += self.compute_offset(count) as u32,
            End::Back => {
                self.bytes.truncate(self.start as usize + self.compute_offset(self.len() - count));
            }
        }
        self.len -= count as u32;
        if self.bytes.capacity() > MIN_CAPACITY.max(self.as_bytes().len() * 4) {
            self.shrink_to_fit();
        }
    }

    pub fn shrink_to_fit(&mut self) {
        if self.bytes.capacity() > self.as_bytes().len() {
            self.reallocate(0, 0);
        }
    }

    fn reallocate(&mut self, front_capacity: usize, back_capacity: usize) {
        let mut bytes = Vec::with_capacity(front_capacity + self.as_bytes().len() + back_capacity);
        bytes.resize(front_capacity, 0);
        bytes.extend_from_slice(self.as_bytes());
        (self.bytes, self.start) = (bytes, front_capacity as u32);
    }
}
