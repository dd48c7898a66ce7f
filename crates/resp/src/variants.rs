//! The differences between the RESP2 and RESP3 encodings of a reply.
//!
//! Neither encoding can be derived from the other: RESP2 has two nils and no maps, and RESP3 nests
//! pairs that RESP2 flattens. So the differences are recorded while the reply is written.

use std::ops::Range;

/// A range of the reply buffer, and what the other protocol has instead.
#[derive(Debug)]
struct Variant {
    range: Range<usize>,
    other_encoding: Vec<u8>,
}

/// In buffer order.
#[derive(Debug, Default)]
pub struct Variants(Vec<Variant>);

impl Variants {
    pub fn push(&mut self, range: Range<usize>, other_encoding: Vec<u8>) {
        self.0.push(Variant { range, other_encoding });
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(self.count_before(len));
    }

    /// Follows the move of an aggregate's header from the end of the buffer to offset `start`.
    pub fn move_header(&mut self, header: Range<usize>, start: usize) {
        let (first_index, header_index) =
            (self.count_before(start), self.count_before(header.start));
        for (index, Variant { range, .. }) in self.0.iter_mut().enumerate().skip(first_index) {
            let new_start = if index < header_index { range.start + header.len() } else { start };
            *range = new_start..new_start + range.len();
        }
        let header_variant_count = self.0.len() - header_index;
        self.0[first_index..].rotate_right(header_variant_count);
    }

    /// The other encoding of `buffer` from offset `start`, or `None` if it is the same.
    pub fn apply(&self, buffer: &[u8], mut start: usize) -> Option<Vec<u8>> {
        if self.0.is_empty() {
            return None;
        }
        let mut output = Vec::with_capacity(buffer.len() - start);
        for Variant { range, other_encoding } in &self.0 {
            output.extend_from_slice(&buffer[start..range.start]);
            output.extend_from_slice(other_encoding);
            start = range.end;
        }
        output.extend_from_slice(&buffer[start..]);
        Some(output)
    }

    fn count_before(&self, offset: usize) -> usize {
        self.0.partition_point(|variant| variant.range.start < offset)
    }
}
