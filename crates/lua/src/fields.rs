//! Helpers for reading and writing table fields.

use crate::error::Result;
use crate::raw::{Native, Stack};
use crate::value::{Pinned, Slot, Table, Value};

pub struct Shape {
    pub entries: usize,
    /// The largest key if every key is a positive integer; 0 for an empty table.
    pub last_position: Option<usize>,
}

impl Stack<'_> {
    #[inline]
    pub fn push_field(&mut self, table: Table, name: Pinned) -> Value<'_> {
        self.push_pinned(name);
        self.look_up(table)
    }

    pub fn push_named(&mut self, table: Table, name: &str) -> Value<'_> {
        self.push(name);
        self.look_up(table)
    }

    /// Pushes the table `{name = value}`.
    #[inline]
    pub fn push_wrapped<'v>(&mut self, name: Pinned, value: impl Into<Value<'v>>) {
        let table = self.push_table(0, 1);
        self.set_pinned_field(table, name, |stack| stack.push(value));
    }

    pub fn set<'v>(&mut self, table: Table, name: &str, value: impl Into<Value<'v>>) {
        self.push(name);
        self.push(value);
        self.store(table).expect("a string is a valid key");
    }

    /// Pops a function into a field.
    pub fn set_function(&mut self, table: Table, name: &str) {
        self.set(table, name, Value::Function(self.top()));
        self.pop(1);
    }

    pub fn set_natives(&mut self, table: Table, natives: &[(&str, Native)]) {
        for &(name, native) in natives {
            self.push_native(native);
            self.set_function(table, name);
        }
    }

    /// Calls `visit` with the slot of each of the first `len` items.
    #[inline]
    pub fn for_each_item(
        &mut self,
        table: Table,
        len: usize,
        mut visit: impl FnMut(&mut Self, Slot) -> Result,
    ) -> Result {
        self.reserve(1)?;
        (1..=len).try_for_each(|position| {
            self.push_item(table, position);
            visit(self, self.top()).map(|()| self.pop(1))
        })
    }

    pub fn inspect_shape(&mut self, table: Table) -> Result<Shape> {
        let mut shape = Shape { entries: 0, last_position: Some(0) };
        self.for_each(table, |stack, key, _| {
            shape.entries += 1;
            shape.last_position = match stack.get(key) {
                Value::Number(key) if key >= 1.0 && f64::from(key as i32) == key => {
                    shape.last_position.map(|last| last.max(key as usize))
                }
                _ => None,
            };
            Ok(())
        })?;
        Ok(shape)
    }
}
