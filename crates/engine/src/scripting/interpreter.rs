//! Lazy creation of a Lua interpreter.

use latchdb_lua::Interpreter;

use crate::protocol::REDIS_VERSION;

/// An interpreter that is created on first use. It is moved out while it runs, so that the script's
/// commands can borrow the rest of the server's state.
#[derive(Default)]
pub struct LazyInterpreter(Option<Box<Interpreter>>);

impl LazyInterpreter {
    #[inline]
    pub fn take(&mut self) -> Box<Interpreter> {
        self.0.take().unwrap_or_else(create_interpreter)
    }

    #[inline]
    pub fn restore(&mut self, interpreter: Box<Interpreter>) {
        self.0 = Some(interpreter);
    }

    pub fn get(&mut self) -> &mut Interpreter {
        self.0.get_or_insert_with(create_interpreter)
    }

    pub fn used_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |interpreter| interpreter.used_bytes())
    }
}

#[cold]
fn create_interpreter() -> Box<Interpreter> {
    Box::new(Interpreter::new(Interpreter::MAX_MEMORY_BYTES, REDIS_VERSION))
}
