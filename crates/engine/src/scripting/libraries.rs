//! Compiled function libraries.
//!
//! The store holds the sources, and recovery and rollback change only those. The compiled libraries
//! are synchronized with the sources before each use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use latchdb_lua::{Callable, Flags, Function};
use latchdb_store::Store;

use super::LazyInterpreter;
use crate::error::Result;

pub struct Library {
    pub source: Arc<[u8]>,
    pub functions: Vec<Function>,
}

#[derive(Default)]
pub struct Libraries {
    pub lua: LazyInterpreter,
    pub by_name: BTreeMap<String, Library>,
    /// Keyed by lower-case function name.
    functions: BTreeMap<Vec<u8>, (Callable, Flags)>,
}

impl Libraries {
    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// Looks up a function by name, ignoring case.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<(Callable, Flags)> {
        if !name.iter().any(u8::is_ascii_uppercase) {
            return self.functions.get(name).copied();
        }
        self.functions.get(&name.to_ascii_lowercase()).copied()
    }

    /// Adds a library, replacing any of the same name. If a function name belongs to another
    /// library, releases the new functions and fails.
    pub fn add(&mut self, name: String, library: Library) -> Result {
        self.check_name_conflicts(&name, &library.functions)
            .inspect_err(|_| self.release(&library.functions))?;
        self.insert(name, library);
        Ok(())
    }

    /// Frees the libraries whose source `store` no longer holds.
    pub fn remove_stale(&mut self, store: &Store) {
        let stored = store.libraries.sources();
        if stored.is_empty() {
            *self = Self::default();
        }
        let stale = (self.by_name.iter())
            .filter(|(name, library)| stored.get(name.as_bytes()) != Some(&library.source));
        for name in stale.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    /// The sources in `store` that have not been compiled.
    pub fn find_uncompiled(&self, store: &Store) -> Vec<Arc<[u8]>> {
        let is_compiled =
            |name: &[u8]| str::from_utf8(name).is_ok_and(|name| self.by_name.contains_key(name));
        let uncompiled = store.libraries.sources().iter().filter(|(name, _)| !is_compiled(name));
        uncompiled.map(|(_, source)| source.clone()).collect()
    }

    /// Fails if a function's name belongs to a library other than `name`.
    fn check_name_conflicts(&self, name: &str, functions: &[Function]) -> Result {
        let replaced = self.by_name.get(name).into_iter().flat_map(|library| &library.functions);
        let freed: BTreeSet<_> = replaced.map(to_lookup_key).collect();
        let is_taken = |key| self.functions.contains_key(&key) && !freed.contains(&key);
        match functions.iter().find(|function| is_taken(to_lookup_key(function))) {
            Some(function) => Err(format!("ERR Function {} already exists", function.name).into()),
            None => Ok(()),
        }
    }

    fn insert(&mut self, name: String, library: Library) {
        self.remove(&name);
        let entries = library
            .functions
            .iter()
            .map(|function| (to_lookup_key(function), (function.callable, function.flags)));
        self.functions.extend(entries);
        self.by_name.insert(name, library);
    }

    fn remove(&mut self, name: &str) {
        let Some(library) = self.by_name.remove(name) else { return };
        for function in &library.functions {
            self.functions.remove(&to_lookup_key(function));
        }
        self.release(&library.functions);
    }

    fn release(&mut self, functions: &[Function]) {
        functions.iter().for_each(|function| self.lua.get().release(function.callable));
    }
}

fn to_lookup_key(function: &Function) -> Vec<u8> {
    function.name.as_bytes().to_ascii_lowercase()
}
