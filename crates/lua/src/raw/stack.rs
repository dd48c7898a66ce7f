//! The values on Lua's stack.
//!
//! Every FFI call in this file and in `tables` is safe for the same reasons: its slots, their types
//! and the stack capacity are asserted first, and it cannot raise an error (see the parent module).

use std::ffi::{CStr, c_int};
use std::{mem, ptr, slice};

use mlua_sys::{self as ffi, lua_State};

use super::state::Shared;
use crate::error::{LuaError, Result};
use crate::value::{Pinned, Slot, Table, Value};

/// The stack frame of one call from Lua, or of the main thread. Its arguments are valid for `'a`.
///
/// It initially has `LUA_MINSTACK` free slots. Code that may push more calls [`Self::reserve`].
pub struct Stack<'a> {
    pub(super) lua: *mut lua_State,
    pub(super) shared: &'a Shared,
    arguments: usize,
    /// Slots up to and including this one cannot be popped.
    pub(super) floor: Slot,
    pub(super) top: Slot,
    capacity: usize,
}

impl<'a> Stack<'a> {
    /// # Safety
    /// `lua` is at the start of a C function with this many `arguments`, or idle and empty. Nothing
    /// else accesses that frame during `'a`.
    #[inline]
    pub(super) unsafe fn new(lua: *mut lua_State, shared: &'a Shared, arguments: usize) -> Self {
        let capacity = arguments + ffi::LUA_MINSTACK as usize;
        Self { lua, shared, arguments, floor: arguments, top: arguments, capacity }
    }

    #[inline]
    pub fn top(&self) -> Slot {
        self.top
    }

    #[inline]
    pub(super) fn index(&self, slot: Slot) -> c_int {
        assert!(slot.wrapping_sub(1) < self.top, "slot is outside the stack frame");
        slot as c_int
    }

    /// Checks and records the stack effect of the next operation.
    #[inline]
    pub(super) fn adjust_top(&mut self, popped: usize, pushed: usize) {
        assert!(self.top - self.floor >= popped, "too few values to pop");
        self.top = self.top - popped + pushed;
        assert!(self.top <= self.capacity, "stack capacity exceeded: call reserve first");
    }

    /// Ensures capacity for `slots` more values.
    #[inline]
    pub fn reserve(&mut self, slots: usize) -> Result {
        if self.top + slots > self.capacity {
            // SAFETY: it reports failure rather than raising it.
            if unsafe { ffi::lua_checkstack(self.lua, slots.try_into().unwrap_or(c_int::MAX)) } == 0
            {
                return Err(LuaError::message("stack overflow"));
            }
            self.capacity = self.top + slots;
        }
        Ok(())
    }

    /// Fails if allocating `bytes` more would exceed the memory limit, even after a collection.
    #[inline]
    pub fn ensure_memory(&self, bytes: usize) -> Result {
        if !self.shared.memory.can_allocate(bytes) {
            self.collect_garbage();
            if !self.shared.memory.can_allocate(bytes) {
                return Err(LuaError::OutOfMemory);
            }
        }
        Ok(())
    }

    /// Charges `bytes` of Rust-owned memory against the limit while `body` runs Lua code.
    pub fn with_external_memory<T>(
        &mut self,
        bytes: usize,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let used_bytes = &self.shared.memory.used_bytes;
        used_bytes.update(|used| used + bytes);
        let result = body(self);
        used_bytes.update(|used| used - bytes);
        result
    }

    #[cold]
    pub fn collect_garbage(&self) {
        // SAFETY: borrowed strings are on the stack, so they are not collected.
        unsafe { ffi::lua_gc(self.lua, ffi::LUA_GCCOLLECT, 0) };
    }

    /// The source and line of the innermost Lua function, as in `@user_script:1`.
    pub fn get_source_location(&self) -> Option<String> {
        const MAX_SEARCH_DEPTH: c_int = 4;
        // SAFETY: zeros are valid for the record. Lua fills it with strings that end in NUL and live
        // as long as their function runs.
        (0..MAX_SEARCH_DEPTH).find_map(|level| unsafe {
            let mut frame: ffi::lua_Debug = mem::zeroed();
            let is_lua = ffi::lua_getstack(self.lua, level, &mut frame) != 0
                && ffi::lua_getinfo(self.lua, c"Sl".as_ptr(), &mut frame) != 0
                && frame.currentline >= 0;
            let name = CStr::from_ptr(frame.short_src.as_ptr()).to_string_lossy();
            is_lua.then(|| format!("@{name}:{}", frame.currentline))
        })
    }
}

/// Reading values.
impl<'a> Stack<'a> {
    #[inline]
    pub fn get(&self, slot: Slot) -> Value<'_> {
        // SAFETY: nothing can be popped while `self` is borrowed.
        unsafe { self.read(slot) }
    }

    /// The value on top.
    #[inline]
    pub fn peek(&self) -> Value<'_> {
        self.get(self.top)
    }

    #[inline]
    pub fn argument_count(&self) -> usize {
        self.arguments
    }

    /// The argument at `position`, counted from 1. Nil if it was not given.
    #[inline]
    pub fn argument(&self, position: usize) -> Value<'a> {
        // SAFETY: an argument is never popped, nor replaced if it is a string.
        if position <= self.arguments { unsafe { self.read(position) } } else { Value::Nil }
    }

    /// Borrows the string in `slot` for `'a`. Slots up to `slot` can no longer be popped.
    pub fn hold_string(&mut self, slot: Slot) -> &'a [u8] {
        self.floor = self.floor.max(slot);
        // SAFETY: as for an argument.
        unsafe { self.read(slot) }.as_string().expect("a string")
    }

    /// # Safety
    /// A string in this slot stays there throughout `'v`.
    #[inline]
    unsafe fn read<'v>(&self, slot: Slot) -> Value<'v> {
        let index = self.index(slot);
        // SAFETY: the caller guarantees the lifetime. Lua strings are immutable and never move.
        unsafe {
            match ffi::lua_type(self.lua, index) {
                ffi::LUA_TSTRING => {
                    let mut len = 0;
                    let start = ffi::lua_tolstring(self.lua, index, &mut len);
                    Value::String(slice::from_raw_parts(start.cast(), len))
                }
                ffi::LUA_TNUMBER => Value::Number(ffi::lua_tonumber(self.lua, index)),
                ffi::LUA_TNIL => Value::Nil,
                ffi::LUA_TBOOLEAN => Value::Boolean(ffi::lua_toboolean(self.lua, index) != 0),
                ffi::LUA_TTABLE => Value::Table(Table(slot)),
                ffi::LUA_TFUNCTION => Value::Function(slot),
                ffi::LUA_TTHREAD => Value::Coroutine(slot),
                _ => Value::Null,
            }
        }
    }

    /// The value in `slot` if it is a number, or a string that Lua can convert to one.
    #[inline]
    pub fn to_number(&self, slot: Slot) -> Option<f64> {
        let index = self.index(slot);
        // SAFETY: see the top of the file.
        unsafe {
            (ffi::lua_isnumber(self.lua, index) != 0).then(|| ffi::lua_tonumber(self.lua, index))
        }
    }

    /// Converts a number to a string in place, like `tostring`. Other values are unchanged.
    #[inline]
    pub fn coerce_to_string(&mut self, slot: Slot) {
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_tolstring(self.lua, self.index(slot), ptr::null_mut()) };
    }
}

/// Pushing and popping.
impl Stack<'_> {
    #[inline]
    pub fn push<'v>(&mut self, value: impl Into<Value<'v>>) {
        let lua = self.lua;
        self.adjust_top(0, 1);
        // SAFETY: see the top of the file.
        unsafe {
            match value.into() {
                Value::Nil => ffi::lua_pushnil(lua),
                Value::Boolean(value) => ffi::lua_pushboolean(lua, value.into()),
                Value::Number(value) => ffi::lua_pushnumber(lua, value),
                Value::String(bytes) => {
                    ffi::lua_pushlstring_(lua, bytes.as_ptr().cast(), bytes.len())
                }
                Value::Null => ffi::lua_pushlightuserdata(lua, ptr::null_mut()),
                Value::Table(Table(slot)) | Value::Function(slot) | Value::Coroutine(slot) => {
                    ffi::lua_pushvalue(lua, self.index(slot));
                }
            }
        }
    }

    /// Pushes a copy of the value in `slot`.
    #[inline]
    pub fn push_slot(&mut self, slot: Slot) {
        let index = self.index(slot);
        self.adjust_top(0, 1);
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_pushvalue(self.lua, index) }
    }

    #[inline]
    pub fn push_pinned(&mut self, pinned: Pinned) -> Slot {
        self.push_registered(pinned as c_int)
    }

    #[inline]
    pub(super) fn push_registered(&mut self, key: c_int) -> Slot {
        self.adjust_top(0, 1);
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_rawgeti_(self.lua, ffi::LUA_REGISTRYINDEX, key) };
        self.top
    }

    /// Pops a value and stores it in the registry under `pinned`.
    pub fn pin(&mut self, pinned: Pinned) {
        self.adjust_top(1, 0);
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_rawseti_(self.lua, ffi::LUA_REGISTRYINDEX, pinned as c_int) }
    }

    /// Pops a value and replaces the argument at `position`, which must not be a string.
    #[inline]
    pub fn replace_argument(&mut self, position: usize) {
        assert!(self.get(position).as_string().is_none(), "a string argument may be borrowed");
        self.adjust_top(1, 0);
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_replace(self.lua, self.index(position)) }
    }

    #[inline]
    pub fn pop(&mut self, count: usize) {
        self.adjust_top(count, 0);
        // SAFETY: see the top of the file.
        unsafe { ffi::lua_settop(self.lua, self.top as c_int) }
    }

    /// Pops everything above `top`.
    #[inline]
    pub fn truncate(&mut self, top: Slot) {
        self.pop(self.top - top);
    }
}
