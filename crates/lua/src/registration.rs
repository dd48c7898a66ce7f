//! `redis.register_function`, which a library calls while it loads.

use crate::error::{LuaError, Result};
use crate::header::{Flags, validate_name};
use crate::raw::{Callable, Stack};
use crate::run_state::RunState;
use crate::value::{Slot, Table, Value};

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub callable: Callable,
}

fn registration_error(reason: &str) -> LuaError {
    LuaError::reply(format!("ERR {reason}"))
}

pub fn register_function(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let Some(registered) = &run.registered else {
        return Err(registration_error(
            "redis.register_function can only be called on FUNCTION LOAD command",
        ));
    };
    run.record_work(registered.len())?;
    let mut arguments = RegistrationArguments::default();
    match (stack.argument_count(), stack.argument(1)) {
        (1, Value::Table(table)) => arguments.read_named(stack, table)?,
        (1, _) => {
            return Err(registration_error(
                "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).",
            ));
        }
        (2, _) => {
            arguments.name = Some(read_string(stack, 1, "first argument to")?);
            arguments.callback = Some(read_function(stack, 2, "second argument to")?);
        }
        _ => {
            return Err(registration_error("wrong number of arguments to redis.register_function"));
        }
    }
    let RegistrationArguments { name, callback, description, flags } = arguments;
    let name = name.ok_or_else(|| {
        registration_error("redis.register_function must get a function name argument")
    })?;
    let callback = callback.ok_or_else(|| {
        registration_error("redis.register_function must get a callback argument")
    })?;
    let name = validate_name(&name).map_err(|error| LuaError::reply(error.to_string()))?;
    let registered = run.registered.get_or_insert_default();
    if registered.iter().any(|other| other.name.eq_ignore_ascii_case(&name)) {
        return Err(registration_error("Function already exists in the library"));
    }
    let get_heap_bytes = |function: &Function| {
        function.name.len() + function.description.as_ref().map_or(0, Vec::len)
    };
    stack.ensure_memory(registered.iter().map(get_heap_bytes).sum())?;
    stack.push_slot(callback);
    registered.push(Function { name, description, flags, callable: stack.store_callable() });
    Ok(0)
}

#[derive(Default)]
struct RegistrationArguments {
    name: Option<Vec<u8>>,
    callback: Option<Slot>,
    description: Option<Vec<u8>>,
    flags: Flags,
}

impl RegistrationArguments {
    fn read_named(&mut self, stack: &mut Stack, table: Table) -> Result {
        let callback = stack.push_table(1, 0);
        stack.for_each(table, |stack, key, value| {
            let key = stack.get(key).as_string().map(<[u8]>::to_ascii_lowercase);
            match key.as_deref() {
                Some(b"function_name") => {
                    self.name = Some(read_string(stack, value, "function_name argument given to")?)
                }
                Some(b"description") => {
                    self.description =
                        Some(read_string(stack, value, "description argument given to")?)
                }
                Some(b"flags") => self.flags = read_flags(stack, value)?,
                Some(b"callback") => {
                    stack.push_slot(read_function(stack, value, "callback argument given to")?);
                    stack.set_item(callback, 1);
                }
                Some(_) => {
                    return Err(registration_error(
                        "unknown argument given to redis.register_function",
                    ));
                }
                None => {
                    return Err(registration_error(
                        "named argument key given to redis.register_function is not a string",
                    ));
                }
            }
            Ok(())
        })?;
        if let Value::Function(slot) = stack.push_item(callback, 1) {
            self.callback = Some(slot);
        }
        Ok(())
    }
}

fn read_string(stack: &mut Stack, slot: Slot, argument_label: &str) -> Result<Vec<u8>> {
    stack.coerce_to_string(slot);
    let string = stack.get(slot).as_string().map(Vec::from);
    string.ok_or_else(|| {
        registration_error(&format!("{argument_label} redis.register_function must be a string"))
    })
}

fn read_function(stack: &Stack, slot: Slot, argument_label: &str) -> Result<Slot> {
    match stack.get(slot) {
        Value::Function(slot) => Ok(slot),
        _ => Err(registration_error(&format!(
            "{argument_label} redis.register_function must be a function"
        ))),
    }
}

fn read_flags(stack: &mut Stack, slot: Slot) -> Result<Flags> {
    let Value::Table(names) = stack.get(slot) else {
        return Err(registration_error(
            "flags argument to redis.register_function must be a table representing function flags",
        ));
    };
    (1..=stack.len(names)).try_fold(Flags::default(), |flags, position| {
        let name = stack.push_item(names, position).as_string().map(<[u8]>::to_ascii_lowercase);
        stack.pop(1);
        name.and_then(|name| flags.with(&name))
            .ok_or_else(|| registration_error("unknown flag given"))
    })
}
