//! The commands queued between `MULTI` and `EXEC`.

use crate::command::{Call, CommandSpec, Flags};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct TransactionQueue {
    /// Each command, and the length of its `argv`.
    commands: Vec<(&'static CommandSpec, usize)>,
    argument_lens: Vec<u32>,
    /// All arguments, concatenated.
    argument_bytes: Vec<u8>,
    bytes: usize,
    flags: Flags,
    is_aborted: bool,
}

impl TransactionQueue {
    pub fn len(&self) -> usize {
        self.commands.len()
    }

    /// The total size of the requests on the wire.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn allocated_bytes(&self) -> usize {
        self.commands.capacity() * size_of::<(&CommandSpec, usize)>()
            + self.argument_lens.capacity() * size_of::<u32>()
            + self.argument_bytes.capacity()
    }

    /// The union of the queued commands' flags.
    pub fn flags(&self) -> Flags {
        self.flags
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    /// Makes `EXEC` fail, and frees the queued commands.
    pub fn mark_aborted(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }

    /// Copies `call` into the queue, unless the transaction is aborted. Fails if the total size of
    /// the requests would exceed `max_bytes`.
    pub fn push(
        &mut self,
        call: Call,
        flags: Flags,
        request_bytes: usize,
        max_bytes: usize,
    ) -> Result {
        if self.is_aborted {
            return Ok(());
        }
        self.bytes += request_bytes;
        if self.bytes > max_bytes {
            return Err(Error::new("ERR the transaction is larger than client-query-buffer-limit"));
        }
        self.flags |= flags;
        self.commands.push((call.command, call.argv.len()));
        self.argument_lens.extend(call.argv.iter().map(|argument| argument.len() as u32));
        self.argument_bytes.reserve(request_bytes.max(256));
        call.argv.iter().for_each(|argument| self.argument_bytes.extend_from_slice(argument));
        Ok(())
    }

    /// The arguments of all queued commands, for [`Self::iter_calls`] to borrow from.
    pub fn collect_arguments(&self) -> Vec<&[u8]> {
        let mut bytes = &self.argument_bytes[..];
        self.argument_lens.iter().filter_map(|&len| bytes.split_off(..len as usize)).collect()
    }

    pub fn iter_calls<'a>(
        &self,
        mut arguments: &'a [&'a [u8]],
    ) -> impl ExactSizeIterator<Item = Call<'a>> {
        self.commands.iter().map(move |&(command, argc)| Call {
            command,
            argv: arguments.split_off(..argc).expect("the arguments are from this queue"),
        })
    }
}
