//! Calls from Rust into Lua, and from Lua into Rust.

use std::ffi::{CStr, c_int, c_void};
use std::{mem, ptr};

use mlua_sys::{self as ffi, lua_State, lua_upvalueindex};

use super::stack::Stack;
use super::state::Shared;
use crate::error::{LuaError, Result};
use crate::run_state::{RunState, WORK_PER_POLL};
use crate::value::{Pinned, Slot, Table, Value};

/// A function that Lua can call. It pushes its results and returns their number.
pub type Native = fn(&mut Stack, &mut RunState) -> Result<usize>;

/// Runs before a standard library function, to reject or replace its arguments.
pub type Guard = fn(&mut Stack, &mut RunState) -> Result;

/// The upvalues of this crate's closures. Standard library functions expect theirs at index 1.
const STATE: c_int = lua_upvalueindex(1);
const RUST_FUNCTION: c_int = lua_upvalueindex(2);
const GUARDED_FUNCTION: c_int = lua_upvalueindex(3);

/// A handle to a compiled function. It is valid until it is released in its interpreter.
#[derive(Debug, Clone, Copy)]
pub struct Callable(c_int);

impl Stack<'_> {
    /// Compiles source text, never bytecode. Pushes the function, or on failure the error message.
    pub fn compile(&mut self, source: &[u8], name: &CStr) -> Result {
        if source.starts_with(&ffi::LUA_SIGNATURE[..1]) {
            self.push("attempt to load a binary chunk");
            return Err(LuaError::Raised);
        }
        self.adjust_top(0, 1);
        // SAFETY: the call is protected, and pushes one value on success and on failure.
        self.run_protected(|lua| unsafe {
            ffi::luaL_loadbuffer(lua, source.as_ptr().cast(), source.len(), name.as_ptr())
        })
    }

    /// Pops a function and its arguments, and calls it. Pushes its first result or its error.
    #[inline]
    pub fn call(
        &mut self,
        run: &mut RunState,
        arguments: usize,
        error_handler: Option<Slot>,
    ) -> Result {
        self.adjust_top(arguments + 1, 1);
        let handler = error_handler.map_or(0, |slot| self.index(slot));
        let outer = self.shared.run.replace(ptr::from_mut(run).cast());
        // SAFETY: the call is protected, and `run` stays borrowed while callbacks can access it.
        let result = self
            .run_protected(|lua| unsafe { ffi::lua_pcall(lua, arguments as c_int, 1, handler) });
        self.shared.run.set(outer);
        result
    }

    #[inline]
    fn run_protected(&mut self, body: impl FnOnce(*mut lua_State) -> c_int) -> Result {
        self.shared.memory.is_limit_enforced.set(true);
        let status = body(self.lua);
        self.shared.memory.is_limit_enforced.set(false);
        match status {
            ffi::LUA_OK => Ok(()),
            ffi::LUA_ERRMEM => Err(LuaError::OutOfMemory),
            _ => Err(LuaError::Raised),
        }
    }

    /// Pushes `table[key]` as a script would read it, metamethods included.
    pub fn push_indexed(&mut self, run: &mut RunState, table: Table, key: Value) -> Result {
        unsafe extern "C-unwind" fn index(lua: *mut lua_State) -> c_int {
            // SAFETY: it is called with two arguments, and this frame owns nothing.
            unsafe { ffi::lua_gettable_(lua, 1) };
            1
        }
        self.push_closure(index, 0);
        self.push(table);
        self.push(key);
        self.call(run, 2, None)
    }

    /// Pops a function and stores it in the registry.
    pub fn store_callable(&mut self) -> Callable {
        self.adjust_top(1, 0);
        // SAFETY: there is a value to pop.
        Callable(unsafe { ffi::luaL_ref(self.lua, ffi::LUA_REGISTRYINDEX) })
    }

    pub fn release(&mut self, callable: Callable) {
        // SAFETY: it only writes numbers into the registry, above the pinned slots.
        unsafe { ffi::luaL_unref(self.lua, ffi::LUA_REGISTRYINDEX, callable.0) }
    }

    #[inline]
    pub fn push_callable(&mut self, callable: Callable) {
        self.push_registered(callable.0);
    }

    pub fn push_native(&mut self, native: Native) {
        self.push(Value::Nil);
        self.push_native_with_state(native);
    }

    /// Pops a value, which `native` retrieves with [`Self::push_state`].
    pub fn push_native_with_state(&mut self, native: Native) {
        self.push_address(native as *mut c_void);
        self.push_closure(call_native, 2);
    }

    pub fn push_state(&mut self) -> Value<'_> {
        assert!(!self.shared.run.get().is_null(), "no native function is running");
        self.adjust_top(0, 1);
        // SAFETY: the running function is one of our closures.
        unsafe { ffi::lua_pushvalue(self.lua, STATE) };
        self.peek()
    }

    /// Pushes a function that runs `guard` and then `original`, a standard library function.
    pub fn push_guarded(&mut self, original: Slot, guard: Guard) {
        let index = self.index(original);
        self.adjust_top(0, 1);
        // SAFETY: the slot exists, and one value is pushed either way.
        let function = unsafe {
            if ffi::lua_getupvalue(self.lua, index, 1).is_null() {
                ffi::lua_pushnil(self.lua);
            }
            ffi::lua_tocfunction(self.lua, index).expect("original is a C function")
        };
        self.push_address(guard as *mut c_void);
        self.push_address(function as *mut c_void);
        self.push_closure(call_guarded, 3);
    }

    /// Pushes Redis's `pcall`, which turns the error `{err = text}` into `text`.
    pub fn push_pcall(&mut self) {
        self.push_closure(pcall, 0);
    }

    fn push_address(&mut self, address: *mut c_void) {
        self.adjust_top(0, 1);
        // SAFETY: `adjust_top` checked the stack capacity.
        unsafe { ffi::lua_pushlightuserdata(self.lua, address) }
    }

    fn push_closure(&mut self, function: ffi::lua_CFunction, upvalues: usize) {
        self.adjust_top(upvalues, 1);
        // SAFETY: the upvalues are on top, and `adjust_top` checked the stack capacity.
        unsafe { ffi::lua_pushcclosure(self.lua, function, upvalues as c_int) }
    }
}

/// Runs Rust code on behalf of Lua, and raises its error after all Rust values have been dropped.
///
/// # Safety
/// `lua` is at the start of a C function or a hook, and no frame from there to here owns anything.
#[inline]
unsafe fn enter<T>(
    lua: *mut lua_State,
    body: impl FnOnce(&mut Stack, &mut RunState) -> Result<T>,
) -> T {
    // SAFETY: Lua code runs only within `Stack::call`, which has stored a pointer to its `RunState`.
    unsafe {
        let shared = Shared::from_lua(lua);
        let mut stack = Stack::new(lua, shared, ffi::lua_gettop(lua) as usize);
        shared.memory.is_limit_enforced.set(false);
        let run = &mut *shared.run.get().cast::<RunState>();
        let prepared_error = match body(&mut stack, run) {
            Ok(value) => {
                shared.memory.is_limit_enforced.set(true);
                return value;
            }
            Err(error) => PreparedError::prepare(&mut stack, error),
        };
        shared.memory.is_limit_enforced.set(true);
        prepared_error.raise(lua)
    }
}

/// A [`LuaError`] whose owned data is on the Lua stack, so that `longjmp` leaks nothing.
#[derive(Clone, Copy)]
enum PreparedError {
    Top,
    Message,
    Argument(c_int),
    OutOfMemory,
}

impl PreparedError {
    #[cold]
    fn prepare(stack: &mut Stack, error: LuaError) -> Self {
        if !matches!(error, LuaError::Raised) {
            stack.truncate(stack.floor);
        }
        match error {
            LuaError::Raised => Self::Top,
            LuaError::OutOfMemory => Self::OutOfMemory,
            LuaError::Message(text) => {
                stack.push(text.as_str());
                Self::Message
            }
            LuaError::Argument(position, reason) => {
                stack.push(reason.as_str());
                Self::Argument(position as c_int)
            }
            LuaError::Reply(text) => {
                stack.push_wrapped(Pinned::Err, text.as_str());
                Self::Top
            }
        }
    }

    /// # Safety
    /// As for [`enter`], and the allocator must be enforcing the memory limit.
    #[cold]
    unsafe fn raise(self, lua: *mut lua_State) -> ! {
        // SAFETY: `prepare` pushed what each case needs.
        unsafe {
            match self {
                Self::Top => ffi::lua_error(lua),
                Self::Message => {
                    _ = ffi::luaL_error(lua, c"%s".as_ptr(), ffi::lua_tostring(lua, -1))
                }
                Self::Argument(position) => {
                    _ = ffi::luaL_argerror(lua, position, ffi::lua_tostring(lua, -1))
                }
                // The C API has no other way to raise a memory error.
                Self::OutOfMemory => _ = ffi::lua_newuserdata(lua, usize::MAX / 2),
            }
        }
        unreachable!("an error was raised")
    }
}

unsafe extern "C-unwind" fn call_native(lua: *mut lua_State) -> c_int {
    // SAFETY: `push_native_with_state` created this closure.
    unsafe {
        let native = mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(lua, RUST_FUNCTION));
        enter(lua, |stack, run| {
            stack.ensure_memory(0)?;
            let results = native(stack, run)?;
            assert!(results <= stack.top(), "too few results");
            Ok(results as c_int)
        })
    }
}

unsafe extern "C-unwind" fn call_guarded(lua: *mut lua_State) -> c_int {
    // SAFETY: `push_guarded` created this closure, and the original's stack frame is restored.
    unsafe {
        let guard = mem::transmute::<*mut c_void, Guard>(ffi::lua_touserdata(lua, RUST_FUNCTION));
        enter(lua, |stack, run| guard(stack, run).map(|()| stack.truncate(stack.floor)));
        mem::transmute::<*mut c_void, ffi::lua_CFunction>(ffi::lua_touserdata(
            lua,
            GUARDED_FUNCTION,
        ))(lua)
    }
}

unsafe extern "C-unwind" fn pcall(lua: *mut lua_State) -> c_int {
    // SAFETY: this frame owns nothing, and a failed call leaves one value.
    unsafe {
        ffi::luaL_checkany(lua, 1);
        ffi::lua_pushboolean(lua, 1);
        ffi::lua_insert(lua, 1);
        if ffi::lua_pcall(lua, ffi::lua_gettop(lua) - 2, ffi::LUA_MULTRET, 0) == ffi::LUA_OK {
            return ffi::lua_gettop(lua);
        }
        enter(lua, |stack, _| {
            let error = stack.top();
            stack.push(false);
            let is_reply = matches!(stack.get(error), Value::Table(_))
                && stack.push_field(Table(error), Pinned::Err).as_string().is_some();
            if !is_reply {
                stack.truncate(error + 1);
                stack.push_slot(error);
            }
            Ok(2)
        })
    }
}

/// Polls the host every `instructions` instructions of `lua` and of the coroutines that it creates.
///
/// # Safety
/// `lua` belongs to a live `State`.
pub unsafe fn set_poll_hook(lua: *mut lua_State, instructions: usize) {
    // SAFETY: it only sets fields.
    unsafe { ffi::lua_sethook(lua, Some(hook), ffi::LUA_MASKCOUNT, instructions as c_int) };
}

/// Stops a script with a memory error, because the handler of any other error would run with this
/// hook disabled. `pcall` can catch that too, so it is raised again at every instruction.
unsafe extern "C-unwind" fn hook(lua: *mut lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: a hook has a stack like a C function's, and this frame owns nothing.
    unsafe {
        enter(lua, |stack, run| {
            run.record_work(WORK_PER_POLL).inspect_err(|_| {
                run.error_location =
                    run.error_location.take().or_else(|| stack.get_source_location());
                set_poll_hook(lua, 1);
            })
        })
    }
}
