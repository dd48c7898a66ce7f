//! The identifiers by which subsystems refer to clients.

/// Identifies a client while it is connected. Keys are small integers, and are reused.
pub type ClientKey = usize;

/// Identifies a connection permanently. Ids are never reused.
pub type ClientId = i64;

/// The client as which the engine runs its own work, such as active expiry.
pub const INTERNAL_CLIENT: ClientKey = 0;
