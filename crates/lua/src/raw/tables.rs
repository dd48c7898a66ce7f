//! Raw table access, which bypasses metamethods. See `stack` for why each FFI call is safe.

use std::ffi::c_int;
use std::mem;

use mlua_sys as ffi;

use super::stack::Stack;
use crate::error::{LuaError, Result};
use crate::value::{Pinned, Slot, Table, Value};

impl Stack<'_> {
    #[inline]
    fn table_index(&self, table: Table) -> c_int {
        let index = self.index(table.0);
        // SAFETY: the slot exists.
        assert!(unsafe { ffi::lua_type(self.lua, index) } == ffi::LUA_TTABLE, "not a table");
        index
    }

    /// Pushes a table preallocated for `items` array items and `fields` other fields.
    #[inline]
    pub fn push_table(&mut self, items: usize, fields: usize) -> Table {
        // Far below the size at which Lua raises "table overflow".
        let cap_len = |len: usize| len.min(1 << 20) as c_int;
        self.adjust_top(0, 1);
        // SAFETY: `adjust_top` checked the stack capacity.
        unsafe { ffi::lua_createtable(self.lua, cap_len(items), cap_len(fields)) };
        Table(self.top)
    }

    /// Pushes the globals table, which is the environment of subsequently compiled code.
    pub fn push_globals(&mut self) -> Table {
        self.adjust_top(0, 1);
        // SAFETY: `adjust_top` checked the stack capacity.
        unsafe { ffi::lua_pushvalue(self.lua, ffi::LUA_GLOBALSINDEX) };
        Table(self.top)
    }

    pub fn set_globals(&mut self, globals: Table) {
        self.table_index(globals);
        self.push(globals);
        self.adjust_top(1, 0);
        // SAFETY: a table is on top.
        unsafe { ffi::lua_replace(self.lua, ffi::LUA_GLOBALSINDEX) }
    }

    /// Pushes the metatable of the value in `slot`, if it has one.
    #[inline]
    pub fn push_metatable(&mut self, slot: Slot) -> Option<Table> {
        let index = self.index(slot);
        self.adjust_top(0, 1);
        // SAFETY: the slot exists, and `adjust_top` checked the stack capacity.
        if unsafe { ffi::lua_getmetatable(self.lua, index) } == 0 {
            self.top -= 1;
            return None;
        }
        Some(Table(self.top))
    }

    /// Pops a table and makes it the metatable of `table`.
    pub fn set_metatable(&mut self, table: Table) {
        self.table_index(Table(self.top));
        self.adjust_top(1, 0);
        // SAFETY: both are tables.
        unsafe { ffi::lua_setmetatable(self.lua, self.table_index(table)) };
    }

    /// The result of the `#` operator.
    #[inline]
    pub fn len(&self, table: Table) -> usize {
        // SAFETY: it is a table.
        unsafe { ffi::lua_objlen(self.lua, self.table_index(table)) }
    }

    #[inline]
    pub fn push_item(&mut self, table: Table, position: usize) -> Value<'_> {
        let index = self.table_index(table);
        self.adjust_top(0, 1);
        // SAFETY: it is a table, and `adjust_top` checked the stack capacity.
        unsafe { ffi::lua_rawgeti_(self.lua, index, position as c_int) };
        self.peek()
    }

    /// Pops a value into `table[position]`.
    #[inline]
    pub fn set_item(&mut self, table: Table, position: usize) {
        self.adjust_top(1, 0);
        // SAFETY: it is a table, and the memory limit keeps it below Lua's maximum size.
        unsafe { ffi::lua_rawseti_(self.lua, self.table_index(table), position as c_int) }
    }

    /// Replaces the key on top with its value in `table`.
    #[inline]
    pub fn look_up(&mut self, table: Table) -> Value<'_> {
        self.adjust_top(1, 1);
        // SAFETY: it is a table, and a lookup accepts any key.
        unsafe { ffi::lua_rawget_(self.lua, self.table_index(table)) };
        self.peek()
    }

    /// Pops a value, then its key, into `table`.
    pub fn store(&mut self, table: Table) -> Result {
        match self.get(self.top - 1) {
            Value::Nil => return Err(LuaError::message("table index is nil")),
            Value::Number(key) if key.is_nan() => {
                return Err(LuaError::message("table index is NaN"));
            }
            _ => {}
        }
        self.adjust_top(2, 0);
        // SAFETY: it is a table, and nil and NaN keys, which raise an error, were rejected.
        unsafe { ffi::lua_rawset(self.lua, self.table_index(table)) };
        Ok(())
    }

    /// Sets a field to the one value that `push_value` pushes.
    #[inline]
    pub fn set_pinned_field(
        &mut self,
        table: Table,
        name: Pinned,
        push_value: impl FnOnce(&mut Self),
    ) {
        let key = self.push_pinned(name);
        push_value(self);
        assert!(self.top == key + 1, "push_value must push exactly one value");
        self.adjust_top(2, 0);
        // SAFETY: it is a table, and nothing that is pinned is nil or a number.
        unsafe { ffi::lua_rawset(self.lua, self.table_index(table)) }
    }

    /// Calls `visit` with the slots of each key and its value. It must add no key to `table`.
    pub fn for_each(
        &mut self,
        table: Table,
        mut visit: impl FnMut(&mut Self, Slot, Slot) -> Result,
    ) -> Result {
        self.reserve(3)?;
        let index = self.table_index(table);
        self.push(Value::Nil);
        let key = self.top;
        // SAFETY: `visit` gets a copy of the key and cannot pop the original, which is therefore
        // still a key of the table. A slot for the value was reserved.
        while unsafe { ffi::lua_next(self.lua, index) } != 0 {
            self.top += 1;
            self.push_slot(key);
            let floor = mem::replace(&mut self.floor, key);
            let result = visit(self, key + 2, key + 1);
            assert!(self.floor == key, "visit must not call hold_string");
            self.floor = floor;
            result?;
            self.truncate(key);
        }
        self.top -= 1;
        Ok(())
    }
}
