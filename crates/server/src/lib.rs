//! The server, which connects the sockets, the engine and the log. It has no knowledge of
//! individual commands.
//!
//! Each module depends only on those below it:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `startup` | Loads the data, opens the ports and runs the event loop |
//! | `event_loop` | Executes requests, and sends each reply once its state is durable |
//! | `sentinel`, `metrics` | The Sentinel port and the HTTP endpoint |
//! | `backend` | The local or replicated log, this node's role, and snapshots |
//! | `network` | Listeners, connections, and routing to a group's leader |
//! | `process` | Clocks, resource limits, logging and supervision |
//! | `error` | The error types |

mod backend;
mod error;
mod event_loop;
mod metrics;
mod network;
mod process;
mod sentinel;
mod startup;

pub use backend::Persistence;
pub use error::{AclFileError, Error};
pub use process::{SystemClock, generate_random_u64, logging, supervision};
pub use startup::{serve, validate_settings};
