//! Leadership state: which node leads, and the proposal pipeline while the local node does.

mod commit;
mod leadership;
mod state;

pub(crate) use commit::LeadershipLost;
pub(crate) use leadership::Leadership;
pub use leadership::{RemoteLeader, Route};
pub use state::LeaderState;
