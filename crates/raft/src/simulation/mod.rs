//! Tests whole groups in virtual time.
//!
//! Every node runs its real tasks, transport and log, on a fake disk and on its own paused tokio
//! runtime. [`group::Group`] advances all the clocks in lockstep, so no result depends on the speed
//! of the machine.

mod bootstrap;
mod catch_up;
mod group;
mod leadership;
mod membership;
mod network;
mod reversion;
