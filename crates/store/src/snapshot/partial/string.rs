//! Incremental saving of a long string, in blocks.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::record::Record;

const BLOCK_BYTES: usize = 4096;

pub struct Cursor {
    /// The indices of the blocks still to visit. All of them have the full size.
    remaining: Range<usize>,
    saved_early: BTreeSet<usize>,
}

fn write_block(text: &[u8], block: usize, output: &mut Vec<u8>) {
    let offset = block * BLOCK_BYTES;
    let bytes = &text[offset..text.len().min(offset + BLOCK_BYTES)];
    Record::Write { offset, bytes }.write(output);
}

impl Cursor {
    /// Writes the last block first, so that loading allocates the string once.
    pub fn begin_save(text: &[u8], output: &mut Vec<u8>) -> Self {
        let last = text.len().saturating_sub(1) / BLOCK_BYTES;
        write_block(text, last, output);
        Self { remaining: 0..last, saved_early: BTreeSet::new() }
    }

    pub fn advance(&mut self, text: &[u8], output: &mut Vec<u8>) -> Option<()> {
        let block = self.remaining.next()?;
        if !self.saved_early.remove(&block) {
            write_block(text, block, output);
        }
        Some(())
    }

    pub fn save_bytes(&mut self, text: &[u8], bytes: Range<usize>, output: &mut Vec<u8>) {
        let first = self.remaining.start.max(bytes.start / BLOCK_BYTES);
        for block in first..self.remaining.end.min(bytes.end.div_ceil(BLOCK_BYTES)) {
            if self.saved_early.insert(block) {
                write_block(text, block, output);
            }
        }
    }
}
