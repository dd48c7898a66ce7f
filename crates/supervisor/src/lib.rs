//! Runs a command under a lock, as `latchdb lock run` does. There are three processes:
//!
//! 1. The *holder* renews the lease and sends its deadlines to the supervisor: [`Supervisor`].
//! 2. The *supervisor* kills the command's process tree when the lease is about to expire or the
//!    holder has died, which a killed or stopped holder could not do itself: [`supervise_command`].
//! 3. The *command* replaces a child of the supervisor: [`exec_command`].
//!
//! The command stays in the holder's process group, so the terminal and job control treat the two
//! as one job. The supervisor leaves that group, and so survives the signals sent to it.
//!
//! The holder catches signals before it requests the lock, so that none ends it with a grant held.
//! Until the command starts, the supervisor raises them on itself. It still has the inherited
//! dispositions, so its death tells the holder that the signal was not ignored, as under `nohup`.

mod channel;
mod descendants;
mod holder;
mod process;
mod time;

pub use channel::JobResult;
pub use holder::{RunError, Supervisor};
pub use process::{ExecError, exec_command, supervise_command};
