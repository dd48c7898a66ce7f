//! A Lua state and its lifetime.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use mlua_sys::{self as ffi, lua_State};

use super::calls::set_poll_hook;
use super::memory::Memory;
use super::stack::Stack;
use crate::run_state::WORK_PER_POLL;
use crate::value::Pinned;

/// State that every callback can reach from its `lua_State`.
pub struct Shared {
    pub memory: Memory,
    /// The `RunState` of the innermost protected call.
    pub run: Cell<*mut c_void>,
}

impl Shared {
    /// # Safety
    /// `lua` belongs to a [`State`] that outlives `'a`.
    #[inline]
    pub unsafe fn from_lua<'a>(lua: *mut lua_State) -> &'a Self {
        let mut shared = ptr::null_mut();
        // SAFETY: `State::new` passed a `Shared` to Lua as the allocator's user data.
        unsafe {
            ffi::lua_getallocf(lua, &mut shared);
            &*shared.cast()
        }
    }
}

pub struct State {
    lua: *mut lua_State,
    shared: NonNull<Shared>,
}

// SAFETY: a `State` owns everything that it points to, and Lua uses no thread-local storage.
unsafe impl Send for State {}

impl State {
    /// A state whose globals hold the base, coroutine, table, string and math libraries.
    pub fn new(memory_limit_bytes: usize) -> Self {
        let shared = Shared { memory: Memory::new(memory_limit_bytes), run: Cell::default() };
        let shared = NonNull::from(Box::leak(Box::new(shared)));
        // SAFETY: `shared` is freed after the state. These calls can fail only on allocation, and
        // the memory limit is not enforced yet.
        unsafe {
            let lua = ffi::lua_newstate(allocate, shared.as_ptr().cast());
            for open in
                [ffi::luaopen_base, ffi::luaopen_table, ffi::luaopen_string, ffi::luaopen_math]
            {
                ffi::lua_pushcfunction(lua, open);
                ffi::lua_call(lua, 0, 0);
            }
            // Reserve the pinned slots: `luaL_ref` does not allocate occupied ones.
            for slot in 1..=Pinned::COUNT {
                ffi::lua_pushboolean(lua, 0);
                ffi::lua_rawseti_(lua, ffi::LUA_REGISTRYINDEX, slot as c_int);
            }
            set_poll_hook(lua, WORK_PER_POLL);
            Self { lua, shared }
        }
    }

    /// The main thread's stack, emptied.
    #[inline]
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: no call is running, and `&mut self` excludes any other `Stack`.
        unsafe {
            ffi::lua_settop(self.lua, 0);
            Stack::new(self.lua, self.shared.as_ref(), 0)
        }
    }

    /// Includes uncollected garbage.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        // SAFETY: `shared` lives as long as `self`.
        unsafe { self.shared.as_ref() }.memory.used_bytes.get()
    }

    /// Resets the collector settings and the hook, which `collectgarbage` and a stop change.
    pub fn restore_settings(&mut self) {
        const DEFAULT_PERCENT: c_int = 200;
        // SAFETY: these only set fields.
        unsafe {
            ffi::lua_gc(self.lua, ffi::LUA_GCSETPAUSE, DEFAULT_PERCENT);
            ffi::lua_gc(self.lua, ffi::LUA_GCSETSTEPMUL, DEFAULT_PERCENT);
            ffi::lua_gc(self.lua, ffi::LUA_GCRESTART, 0);
            set_poll_hook(self.lua, WORK_PER_POLL);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: `new` created both, and nothing uses `shared` after the state is closed.
        unsafe {
            ffi::lua_close(self.lua);
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old_bytes: usize,
    bytes: usize,
) -> *mut c_void {
    // SAFETY: Lua passes the user data from `State::new`, and a block with its actual size.
    unsafe { (*shared.cast::<Shared>()).memory.resize(block, old_bytes, bytes) }
}
