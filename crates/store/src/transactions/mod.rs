//! Transaction ids: the reservations that are pending, and the results that are remembered.
//!
//! This module has the state. `keyspace::reservations` changes it together with the counters.

mod counters;
mod entry;
mod id_table;
mod state;

pub use counters::{Counter, ReservedCounters};
pub use entry::{
    Finished, Reservation, ReservationEntries, ReservationEntry, StoredReply, TransactionResult,
};
pub use state::{IdState, Transactions};
