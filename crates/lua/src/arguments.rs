//! Argument validation, with the coercions and error messages of Lua's standard library.

use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::value::Value;

impl<'a> Stack<'a> {
    #[cold]
    pub fn type_error(&self, position: usize, expected: &str) -> LuaError {
        let is_given = position <= self.argument_count();
        let actual = if is_given { self.argument(position).type_name() } else { "no value" };
        LuaError::argument(position, format!("{expected} expected, got {actual}"))
    }

    pub fn number_argument(&self, position: usize) -> Result<f64> {
        let number = (position <= self.argument_count()).then(|| self.to_number(position));
        number.flatten().ok_or_else(|| self.type_error(position, "number"))
    }

    pub fn integer_argument(&self, position: usize) -> Result<i64> {
        self.number_argument(position).map(to_integer)
    }

    pub fn integer_argument_or(&self, position: usize, default: i64) -> Result<i64> {
        if self.argument(position) == Value::Nil {
            Ok(default)
        } else {
            self.integer_argument(position)
        }
    }

    pub fn string_argument(&mut self, position: usize) -> Result<&'a [u8]> {
        if let Value::Number(_) = self.argument(position) {
            self.coerce_to_string(position);
        }
        self.argument(position).as_string().ok_or_else(|| self.type_error(position, "string"))
    }

    /// Pushes a native function's only result, and returns the result count.
    #[inline]
    pub fn return_value<'v>(&mut self, value: impl Into<Value<'v>>) -> Result<usize> {
        self.push(value);
        Ok(1)
    }
}

/// Truncates as Redis does on x86-64, where an out-of-range value becomes `i64::MIN`.
#[inline]
pub fn to_integer(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
