//! Reassembles a batch from its chunks.

use bytes::Bytes;

use crate::types::BatchChunk;

#[derive(Default)]
pub struct BatchAssembler(Vec<Bytes>);

impl BatchAssembler {
    /// Returns the batch if `chunk` completes it. A batch whose leader stepped down before the last
    /// chunk is discarded when the next batch starts.
    pub fn add(&mut self, chunk: BatchChunk) -> Option<Bytes> {
        if chunk.is_first {
            self.0.clear();
        }
        if chunk.is_first && chunk.is_last {
            return Some(chunk.bytes);
        }
        self.0.push(chunk.bytes);
        chunk.is_last.then(|| std::mem::take(&mut self.0).concat().into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
