//! The state of connected clients: sessions, blocked commands, key tracking and monitors.

mod backup;
mod blocking;
mod describe;
mod index;
mod monitor;
mod pause;
mod registry;
mod session;
mod tracking;

pub use backup::Backup;
pub use blocking::{BlockedCall, BlockedClients, WakeCondition};
pub use describe::*;
pub use monitor::Monitors;
pub use pause::ClientPause;
pub use registry::ClientRegistry;
pub use session::{Endpoints, ReplyMode, Session};
pub use tracking::{Trackers, Tracking, TrackingMode};
