//! A request after parsing and command lookup.

use crate::client::Session;
use crate::command::{Call, CommandSpec, EXECUTES_TRANSACTION, Flags, lookup_command};

/// A client's request, which may name an unknown command or be malformed.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Never empty.
    pub argv: &'a [&'a [u8]],
    pub command: Option<&'static CommandSpec>,
    /// The size of the request on the wire.
    pub bytes: usize,
    /// The result of [`Call::collect_flags`], or `None` if the request is malformed.
    pub flags: Option<Flags>,
}

impl<'a> Request<'a> {
    /// `visit` receives the call and the calls that it wraps, up to the first malformed one.
    #[inline(always)]
    pub fn new(argv: &'a [&'a [u8]], bytes: usize, visit: impl FnMut(Call<'a>)) -> Self {
        let command = lookup_command(argv);
        let accepted = command.filter(|command| command.accepts_argc(argv.len()));
        let flags =
            accepted.and_then(|command| Call { command, argv }.collect_flags_with(visit).ok());
        Self { argv, command, bytes, flags }
    }

    /// `None` if the request is malformed.
    #[inline]
    pub fn as_call(&self) -> Option<Call<'a>> {
        self.flags.and(self.command).map(|command| Call { command, argv: self.argv })
    }

    /// The flags of the request or, for `EXEC`, of the commands that `session` has queued.
    pub fn get_effective_flags(&self, session: &Session) -> Flags {
        match (&session.transaction, self.as_call()) {
            (Some(queue), Some(call)) if call.command.has_flag(EXECUTES_TRANSACTION) => {
                queue.flags()
            }
            _ => self.flags.unwrap_or_default(),
        }
    }
}
