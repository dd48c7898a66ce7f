//! The cache of compiled scripts, keyed by SHA-1.

use std::collections::hash_map::{Entry, HashMap};

use foldhash::fast::FixedState;
use latchdb_lua::{Callable, Flags, ScriptSource, sha1_hex};

use super::LazyInterpreter;
use crate::error::Result;

/// Limits on the scripts cached by `EVAL`. Some applications generate a new script for every call.
const MAX_RECENT_SCRIPTS: usize = 500;
const MAX_RECENT_BYTES: usize = 32 << 20;

pub type Sha = [u8; 40];

#[derive(Clone, Copy)]
pub struct Script {
    pub sha: Sha,
    pub callable: Callable,
    /// `None` for a script without a `#!` line.
    pub flags: Option<Flags>,
    /// Whether it was added by `SCRIPT LOAD`, and so is never evicted.
    is_pinned: bool,
    last_use: u64,
}

#[derive(Default)]
pub struct ScriptCache {
    pub lua: LazyInterpreter,
    scripts: HashMap<Sha, Script, FixedState>,
    /// The sources cached by `EVAL`. A lookup here is much faster than computing the SHA-1.
    recent: HashMap<Box<[u8]>, Sha, FixedState>,
    recent_bytes: usize,
    use_counter: u64,
}

impl ScriptCache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    /// `name` is a SHA-1 in hexadecimal, in either case.
    #[inline]
    pub fn find(&mut self, name: &[u8]) -> Option<Script> {
        let sha = Sha::try_from(name).ok()?.map(|digit| digit.to_ascii_lowercase());
        let script = self.scripts.get_mut(&sha)?;
        self.use_counter += 1;
        script.last_use = self.use_counter;
        Some(*script)
    }

    /// Returns the cached script for the `source` of an `EVAL`, and compiles it on a cache miss.
    #[inline]
    pub fn find_or_add(&mut self, source: &[u8]) -> Result<Script> {
        let sha = match self.recent.get(source) {
            Some(&sha) => sha,
            None => self.add_recent(source)?,
        };
        Ok(self.find(&sha).expect("a recent script is cached"))
    }

    /// Compiles `source` for `SCRIPT LOAD`, and exempts the script from eviction.
    pub fn pin(&mut self, source: &[u8]) -> Result<Sha> {
        let script = self.compile(source)?;
        script.is_pinned = true;
        Ok(script.sha)
    }

    fn add_recent(&mut self, source: &[u8]) -> Result<Sha> {
        let sha = self.compile(source)?.sha;
        if self.recent.values().any(|recent| *recent == sha) {
            // A SHA-1 collision. With two entries, evicting one would leave the other dangling.
            return Ok(sha);
        }
        self.recent_bytes += source.len();
        while self.recent.len() >= MAX_RECENT_SCRIPTS
            || self.recent_bytes > MAX_RECENT_BYTES && !self.recent.is_empty()
        {
            self.evict_oldest();
        }
        self.recent.insert(source.into(), sha);
        Ok(sha)
    }

    /// Evicts the least recently used script that `EVAL` added.
    fn evict_oldest(&mut self) {
        let recent = self.recent.values().map(|sha| &self.scripts[sha]);
        let Some(&oldest) = recent.min_by_key(|script| script.last_use) else { return };
        for (source, _) in self.recent.extract_if(|_, sha| *sha == oldest.sha) {
            self.recent_bytes -= source.len();
        }
        if !oldest.is_pinned {
            self.scripts.remove(&oldest.sha);
            self.lua.get().release(oldest.callable);
        }
    }

    fn compile(&mut self, source: &[u8]) -> Result<&mut Script> {
        let sha = sha1_hex(source);
        Ok(match self.scripts.entry(sha) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let ScriptSource { flags, code } = ScriptSource::parse(source)?;
                let callable = self.lua.get().compile_script(code)?;
                entry.insert(Script { sha, callable, flags, is_pinned: false, last_use: 0 })
            }
        })
    }
}
