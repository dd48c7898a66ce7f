//! Compiling function libraries, which runs their top-level Lua code.

use std::sync::Arc;

use latchdb_lua::LibrarySource;

use super::Context;
use super::script::{ScriptHost, TimeLimit};
use crate::error::Result;
use crate::scripting::{Libraries, Library};

/// Returns the compiled libraries, after synchronizing them with the sources in the store.
#[inline]
pub fn sync_libraries<'a>(cx: &'a mut Context) -> Result<&'a mut Libraries> {
    if !cx.store.libraries.is_compiled() {
        compile_stored_libraries(cx)?;
    }
    Ok(&mut cx.state.scripting.libraries)
}

#[cold]
fn compile_stored_libraries(cx: &mut Context) -> Result {
    cx.state.scripting.libraries.remove_stale(cx.store);
    for source in cx.state.scripting.libraries.find_uncompiled(cx.store) {
        compile_library(cx, &source, TimeLimit::Unlimited)?;
    }
    cx.store.libraries.mark_compiled();
    Ok(())
}

/// Compiles and stores a library, and returns its name.
pub fn add_library(cx: &mut Context, source: &[u8], may_replace: bool) -> Result<String> {
    let name = LibrarySource::parse(source)?.name;
    if sync_libraries(cx)?.by_name.contains_key(&name) && !may_replace {
        return Err(format!("ERR Library '{name}' already exists").into());
    }
    let source = Arc::from(source);
    compile_library(cx, &source, TimeLimit::LoadTimeout)?;
    cx.store.remove_library(name.as_bytes());
    cx.store.put_library(name.as_bytes(), source);
    cx.store.libraries.mark_compiled();
    Ok(name)
}

/// On success, replaces any compiled library of the same name.
fn compile_library(cx: &mut Context, source: &Arc<[u8]>, time_limit: TimeLimit) -> Result {
    let LibrarySource { name, code } = LibrarySource::parse(source)?;
    let mut lua = cx.state.scripting.libraries.lua.take();
    let result = lua.load_library(code, &mut ScriptHost::new(cx, time_limit));
    let libraries = &mut cx.state.scripting.libraries;
    libraries.lua.restore(lua);
    libraries.add(name, Library { source: source.clone(), functions: result? })
}
