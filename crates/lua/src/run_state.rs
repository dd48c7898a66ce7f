//! The state of one script invocation. It is kept outside Lua, so that it cannot leak to the next.

use latchdb_resp::Protocol;

use crate::error::{LuaError, Result};
use crate::host::Host;
use crate::libraries::{JsonSettings, Random};
use crate::registration::Function;

/// The work units between two polls of the host. A unit is about one Lua instruction.
pub const WORK_PER_POLL: usize = 500;

pub struct RunState<'a> {
    pub host: &'a mut dyn Host,
    /// The protocol version of the replies that the script receives.
    pub protocol: Protocol,
    pub json: JsonSettings,
    pub random: Option<Random>,
    pub has_tuned_collector: bool,
    /// `Some` while a library loads.
    pub registered: Option<Vec<Function>>,
    /// The source and line at which the script failed.
    pub error_location: Option<String>,
    /// The error with which the host stopped the script.
    pub stop_error: Option<&'static str>,
    unpolled_work: usize,
}

impl<'a> RunState<'a> {
    #[inline]
    pub fn new(host: &'a mut dyn Host) -> Self {
        Self {
            host,
            protocol: Protocol::Resp2,
            json: JsonSettings::default(),
            random: None,
            has_tuned_collector: false,
            registered: None,
            error_location: None,
            stop_error: None,
            unpolled_work: 0,
        }
    }

    /// Records `units` of work and polls the host when due. Fails if the script has been stopped.
    #[inline]
    pub fn record_work(&mut self, units: usize) -> Result {
        self.unpolled_work += units;
        if self.unpolled_work < WORK_PER_POLL { Ok(()) } else { self.poll() }
    }

    #[cold]
    fn poll(&mut self) -> Result {
        self.stop_error = self.stop_error.or_else(|| self.host.poll().err());
        self.unpolled_work = if self.stop_error.is_some() { WORK_PER_POLL } else { 0 };
        if self.stop_error.is_some() { Err(LuaError::OutOfMemory) } else { Ok(()) }
    }
}
