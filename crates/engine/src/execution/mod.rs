//! Request execution: the functions that coordinate the store, the clients and the subsystems.
//!
//! A request passes through `pipeline` (parsing, prefetching and admission), then `dispatch`
//! (validation, the handler and the commit), then `effects` (notification of other clients).

mod atomic;
mod authentication;
mod authorization;
mod blocking;
mod busy;
mod config_change;
mod connection;
mod context;
mod cron;
mod dispatch;
mod drain;
mod effects;
mod libraries;
mod lock_keys;
mod locks;
mod log_space;
mod memory;
mod observe;
mod pipeline;
mod request;
mod reservations;
mod script;
mod state;
mod timing;
mod tracking;
mod transaction;

pub use atomic::{call_all_atomically, call_atomic_step};
pub use authentication::authenticate;
pub use authorization::{authorize_grant, authorize_reservation};
pub use blocking::{block_on_keys, block_until, unblock_client, wake_blocked_clients};
pub use config_change::{apply_config_change, apply_replayed_config, prepare_config_change};
pub use connection::{close_client, enforce_buffer_limit, reset_session};
pub use context::Context;
pub use cron::Cron;
pub use dispatch::{call_command, commit, with_call_stats};
pub use drain::{close_at_boundary, find_last_boundary};
pub use libraries::{add_library, sync_libraries};
pub use locks::{grant_lock, reply_grant, reply_lease_duration};
pub use log_space::ensure_log_space;
pub use memory::maintain_memory;
pub use pipeline::{PipelineBuffers, Progress, process_input};
pub use reservations::{reserve_log_space_for, settle_reservation, time_out_if_due};
pub use script::run_script;
pub use state::ServerState;
pub use timing::*;
pub use tracking::{start_tracking, stop_tracking};
pub use transaction::execute_transaction;
