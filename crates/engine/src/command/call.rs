//! A request paired with its command.

use super::spec::ParseWrapper;
use super::{
    CommandSpec, Flags, Keyword, NO_MULTI, NO_NESTING, UNQUEUED, find_command, lookup_command,
};
use crate::error::{Error, format_argument};

const MAX_NESTING: usize = 16;

/// A request for a known command, with a valid arity.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub command: &'static CommandSpec,
    /// The arguments, including the command's name.
    pub argv: &'a [&'a [u8]],
}

impl<'a> Call<'a> {
    /// Looks up the command and validates its arity. `argv` must not be empty.
    #[inline]
    pub fn new(argv: &'a [&'a [u8]]) -> Result<Self, Error> {
        let command = lookup_command(argv).ok_or_else(|| unknown_command_error(argv))?;
        if command.accepts_argc(argv.len()) {
            Ok(Self { command, argv })
        } else {
            Err(command.arity_error())
        }
    }

    /// Visits this call and, depth first, the calls that it wraps. It skips malformed ones, which
    /// [`Self::collect_flags`] prevents from running.
    #[inline]
    pub fn try_for_each_nested<E>(
        self,
        mut visit: impl FnMut(Self) -> Result<(), E>,
    ) -> Result<(), E> {
        visit(self)?;
        if self.command.is_wrapper() { self.visit_inner(&mut visit, MAX_NESTING) } else { Ok(()) }
    }

    pub fn for_each_nested(self, mut visit: impl FnMut(Self)) {
        let Ok(()) = self.try_for_each_nested::<std::convert::Infallible>(|call| {
            visit(call);
            Ok(())
        });
    }

    fn visit_inner<E>(
        self,
        visit: &mut impl FnMut(Self) -> Result<(), E>,
        max_depth: usize,
    ) -> Result<(), E> {
        let Some(Ok(wrapped)) = self.command.parse_wrapper.map(|parse| parse(self.argv)) else {
            return Ok(());
        };
        wrapped.commands.filter_map(|argv| argv.and_then(Call::new).ok()).try_for_each(|call| {
            visit(call)?;
            if max_depth > 1 { call.visit_inner(visit, max_depth - 1) } else { Ok(()) }
        })
    }

    /// The index in this call's `argv` at which `inner`, one of its nested calls, starts.
    pub fn find_offset(self, inner: Self) -> usize {
        self.argv.element_offset(&inner.argv[0]).expect("a nested argv is part of its wrapper's")
    }

    /// The union of the flags of this call and the calls that it wraps. Validates the wrapped
    /// calls.
    #[inline]
    pub fn collect_flags(self) -> Result<Flags, Error> {
        self.collect_flags_with(|_| {})
    }

    /// Like [`Self::collect_flags`], and passes each call to `visit` in the same traversal.
    #[inline(always)]
    pub fn collect_flags_with(self, mut visit: impl FnMut(Self)) -> Result<Flags, Error> {
        visit(self);
        let Some(parse) = self.command.parse_wrapper else { return Ok(self.command.flags) };
        self.collect_nested_flags(parse, MAX_NESTING, Flags::empty(), &mut visit)
    }

    fn collect_nested_flags(
        self,
        parse: ParseWrapper,
        max_depth: usize,
        outer_flags: Flags,
        visit: &mut impl FnMut(Self),
    ) -> Result<Flags, Error> {
        if max_depth == 0 {
            return Err(format!("ERR commands are nested more than {MAX_NESTING} deep").into());
        }
        let (wrapped, outer_flags) = (parse(self.argv)?, outer_flags | self.command.flags);
        let mut inner_flags = Flags::empty();
        for argv in wrapped.commands {
            let call = Call::new(argv?)?;
            if call.command.has_flag(UNQUEUED | NO_MULTI | outer_flags & NO_NESTING) {
                return Err(call.command.nesting_error());
            }
            visit(call);
            inner_flags |= match call.command.parse_wrapper {
                Some(parse) => {
                    call.collect_nested_flags(parse, max_depth - 1, outer_flags, visit)?
                }
                None => call.command.flags,
            };
        }
        Ok(self.command.flags | wrapped.added_flags | (inner_flags - wrapped.contained_flags))
    }

    /// The transaction id that this call names, if any.
    #[inline]
    pub fn find_transaction_id(self) -> Option<&'a [u8]> {
        self.command.resources?.find_transaction_id(self.argv)
    }
}

fn unknown_command_error(argv: &[&[u8]]) -> Error {
    const MAX_QUOTED_BYTES: usize = 128;
    if let (Some(_), Some(subcommand)) = (find_command(argv[0]), argv.get(1)) {
        let (subcommand, parent) = (format_argument(subcommand), Keyword::new(argv[0]));
        return format!(
            "ERR unknown subcommand '{subcommand}'. Try {} HELP.",
            format_argument(&parent)
        )
        .into();
    }
    let mut arguments = String::new();
    for argument in &argv[1..] {
        let Some(available_bytes @ 1..) = MAX_QUOTED_BYTES.checked_sub(arguments.len()) else {
            break;
        };
        arguments +=
            &format!("'{}' ", format_argument(&argument[..argument.len().min(available_bytes)]));
    }
    let separator = if arguments.is_empty() { "" } else { ", with args beginning with: " };
    format!("ERR unknown command '{}'{separator}{arguments}", format_argument(argv[0])).into()
}
