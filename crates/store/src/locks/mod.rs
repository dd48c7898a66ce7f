//! Native locks: the grants, and the primitives that change them.
//!
//! A grant counts as absent as soon as its lease expires, but only a logged change removes it from
//! the table, and that change always precedes a conflicting grant. Replay therefore never finds
//! conflicting holders, whatever the clock reads at that time.
//!
//! A grant *occupies* its locks, and so excludes conflicting requests, until both its lease and its
//! minimum hold have ended. If the lease ends first, the grant stays in the table with
//! [`Lease::ENDED`], and is no longer a holder.

mod editor;
mod grant;
mod state;
mod table;
mod view;

pub use crate::database::KeyHold;
pub use crate::record::Mode;
pub use editor::LockEditor;
pub use grant::{Grant, Lease, LeaseOptions, LockRequest, OwnedLockRequest, Token};
pub(crate) use state::LockState;
pub use table::{Holders, LockTable};
pub use view::LockView;
