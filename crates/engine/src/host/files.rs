//! The operating system services that `ACL` needs.

use std::path::Path;

use super::HostError;

pub trait FileHost {
    fn read_file(&mut self, _path: &Path) -> Result<Vec<u8>, HostError> {
        Err(HostError::Unsupported)
    }

    /// Replaces a file atomically and durably.
    fn replace_file(&mut self, _path: &Path, _contents: &[u8]) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }

    /// Fills `bytes` from a cryptographically secure source. The engine's generator is predictable.
    fn fill_secure_random(&mut self, _bytes: &mut [u8]) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }
}
