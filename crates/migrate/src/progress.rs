//! Progress reporting for long operations.

use std::io::{self, Read, Write};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Reading,
    Writing,
}

/// Receives the progress of an operation.
pub trait Progress {
    /// Starts `phase`, which ends the previous one. `total_bytes` is `None` if it is unknown.
    fn begin_phase(&mut self, phase: Phase, total_bytes: Option<u64>);
    fn advance(&mut self, byte_count: u64);
}

/// A reader or writer that reports the bytes that pass through it.
pub struct ProgressStream<'a, T> {
    pub inner: T,
    pub progress: &'a mut dyn Progress,
}

impl<T: Read> Read for ProgressStream<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&len| self.progress.advance(len as u64))
    }
}

impl<T: Write> Write for ProgressStream<'_, T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.inner.write(buffer).inspect(|&len| self.progress.advance(len as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
