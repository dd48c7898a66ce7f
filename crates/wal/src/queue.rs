//! The queue of batches that are waiting to be written.

use crate::format::{FrameHeader, HEADER_BYTES, HeaderBytes, Salt, frame_bytes, get_padding};

/// The capacity that a queue retains after it is written.
const RETAINED_CAPACITY_BYTES: usize = 4 << 20;

const HEADER_LEN: usize = HEADER_BYTES as usize;

/// Frames in their on-disk layout, with zeroed headers that the writer fills in.
#[derive(Default)]
pub struct WriteQueue {
    bytes: Vec<u8>,
    payload_lengths: Vec<usize>,
}

impl WriteQueue {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn push(&mut self, batch: &[u8]) {
        // Include the end mark, so that adding it does not reallocate a large batch.
        self.bytes.reserve(frame_bytes(batch.len() as u64) as usize + HEADER_LEN);
        self.bytes.extend_from_slice(&HeaderBytes::default());
        self.bytes.extend_from_slice(batch);
        self.bytes.extend_from_slice(get_padding(batch));
        self.payload_lengths.push(batch.len());
    }

    /// Fills in the headers and adds the end mark.
    pub fn seal(&mut self, start: u64, durable: u64, salt: Salt) {
        let mut position = start;
        for &length in &self.payload_lengths {
            let (header, rest) = self.bytes[(position - start) as usize..].split_at_mut(HEADER_LEN);
            let frame = FrameHeader::for_payload(position, durable, &rest[..length]);
            header.copy_from_slice(&frame.encode(salt));
            position = frame.next_position();
        }
        self.bytes.extend_from_slice(&FrameHeader::end_mark(position, durable).encode(salt));
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(RETAINED_CAPACITY_BYTES);
        self.payload_lengths.clear();
    }
}
