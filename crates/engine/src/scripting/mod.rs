//! The Lua interpreters, with their compiled scripts and function libraries.

mod cache;
mod interpreter;
mod libraries;

pub use cache::{Script, ScriptCache};
use interpreter::LazyInterpreter;
pub use libraries::{Libraries, Library};

#[derive(Default)]
pub struct Scripting {
    pub scripts: ScriptCache,
    pub libraries: Libraries,
    /// Set once a script has exceeded `busy-reply-threshold`.
    pub running: Option<RunningScript>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScriptKind {
    Eval,
    Function,
}

/// A busy script, for `FUNCTION STATS`.
pub struct RunningScript {
    pub kind: ScriptKind,
    pub argv: Vec<Vec<u8>>,
    pub started_us: u64,
}

impl Scripting {
    pub fn script_memory_bytes(&self) -> usize {
        self.scripts.lua.used_bytes()
    }

    pub fn function_memory_bytes(&self) -> usize {
        self.libraries.lua.used_bytes()
    }

    pub fn cached_script_count(&self) -> usize {
        self.scripts.len()
    }
}
