//! The state that is shared by the files of one import.

use std::io::Read;

use latchdb_engine::{Engine, OfflineEngine};
use latchdb_rdb::{Decoder, Reader, read_header};
use latchdb_settings::Settings;

use super::report::{LoadError, LoadReport, TruncatedTail};
use super::{aof, rdb};
use crate::environment::Environment;

/// Loads the files of Redis or Valkey, in order, into one engine.
pub struct RedisLoader<'a> {
    engine: OfflineEngine<'a>,
    environment: Environment<'a>,
    report: LoadReport,
}

impl<'a> RedisLoader<'a> {
    pub fn new(environment: Environment<'a>) -> Self {
        // Data that Redis has accepted must not be rejected for its size.
        let settings = Settings {
            appendonly: false,
            proto_max_bulk_len: u32::MAX as usize,
            tx_undo_limit: usize::MAX,
            ..Settings::default()
        };
        let mut engine = OfflineEngine::new(settings, environment.read_clocks, environment.seed);
        // A key that has expired by now was still live for the commands that follow it in a file.
        engine.store().clock.set_expiry_suspended(true);
        Self { engine, environment, report: LoadReport::default() }
    }

    /// Loads a file of `len` bytes: RDB data, commands, or an RDB preamble followed by commands.
    pub fn load_file(
        &mut self,
        input: &mut dyn Read,
        len: u64,
    ) -> Result<Option<TruncatedTail>, LoadError> {
        let mut reader = Reader::from_file(input, len);
        let header = read_header(&mut reader).map_err(|cause| LoadError::new(0, cause))?;
        if let Some((dialect, version)) = header {
            let mut decoder = Decoder::new(reader, dialect);
            rdb::load_items(&mut self.engine, &mut decoder, version, &mut self.report)?;
            reader = decoder.reader;
        }
        self.engine.select_db(0);
        aof::replay_commands(&mut self.engine, &mut reader, &mut self.report)
    }

    /// Returns the engine, which may contain expired keys.
    pub fn finish(mut self) -> (Engine, LoadReport) {
        let clock = &mut self.engine.store().clock;
        clock.set_expiry_suspended(false);
        clock.advance((self.environment.read_clocks)());
        (self.engine.into_engine(), self.report)
    }
}
