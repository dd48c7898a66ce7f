//! An engine without clients or a disk, for replaying the commands of a file.

use std::time::Duration;

use latchdb_settings::Settings;
use latchdb_store::{ClockSample, Store};

use crate::client_id::INTERNAL_CLIENT;
use crate::command::Call;
use crate::engine::Engine;
use crate::error::Result;
use crate::execution;
use crate::host::{
    ClockHost, FileHost, Host, HostError, MemoryHost, PersistenceHost, ReplicationHost,
};
use crate::stats::{SlowCommandTimer, StatsHost};

/// Runs commands as a single client that never blocks, and discards their replies.
pub struct OfflineEngine<'a> {
    engine: Engine,
    host: OfflineHost<'a>,
}

impl<'a> OfflineEngine<'a> {
    pub fn new(settings: Settings, read_clocks: &'a dyn Fn() -> ClockSample, seed: u64) -> Self {
        let engine = Engine::new(settings, read_clocks(), seed);
        Self { engine, host: OfflineHost { read_clocks } }
    }

    pub fn store(&mut self) -> &mut Store {
        self.engine.store()
    }

    /// Selects the database for the following commands, as `SELECT` does.
    pub fn select_db(&mut self, db: usize) {
        self.engine.with_client(INTERNAL_CLIENT, &mut self.host, |cx, _, _| cx.select_db(db));
    }

    /// Runs and commits `call`. The clock does not advance.
    #[inline]
    pub fn execute(&mut self, call: Call) -> Result {
        self.engine.with_client(INTERNAL_CLIENT, &mut self.host, |cx, _, _| {
            cx.is_nested = true;
            let result = execution::call_command(cx, call);
            cx.reply.truncate(0);
            execution::commit(cx);
            drop(cx.store.lazy_free.take_all());
            result
        })
    }

    pub fn into_engine(self) -> Engine {
        self.engine
    }
}

struct OfflineHost<'a> {
    read_clocks: &'a dyn Fn() -> ClockSample,
}

impl Host for OfflineHost<'_> {
    fn serve_other_clients(&mut self, _: &mut Engine) -> bool {
        false
    }

    fn apply_settings(&mut self, _: &mut Store) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }

    fn shut_down(&mut self, _: &mut Store, _: Option<bool>) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }
}

impl ClockHost for OfflineHost<'_> {
    fn read_clocks(&self) -> ClockSample {
        (self.read_clocks)()
    }

    fn monotonic_us(&self) -> u64 {
        self.read_clocks().monotonic_us
    }

    fn arm_slow_command_timer(&mut self, _: SlowCommandTimer, _: Duration) {}
}

impl MemoryHost for OfflineHost<'_> {
    fn used_memory(&self) -> usize {
        0
    }

    fn resident_memory(&self) -> usize {
        0
    }
}

impl PersistenceHost for OfflineHost<'_> {
    fn reserve_log(&mut self, bytes: usize) -> usize {
        bytes
    }

    fn require_sync(&mut self) {}

    fn save(&mut self, _: &mut Store) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }

    fn save_in_background(&mut self) {}

    fn is_saving(&self) -> bool {
        false
    }

    fn last_save_unix_seconds(&self) -> i64 {
        0
    }
}

impl ReplicationHost for OfflineHost<'_> {}

impl FileHost for OfflineHost<'_> {}

impl StatsHost for OfflineHost<'_> {}
