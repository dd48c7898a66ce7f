//! The reply of `COMMAND DOCS`, from which `redis-cli` builds its help and hints.

use latchdb_resp::Reply;

use super::write_flags;
use crate::command::CommandSpec;
use crate::command::usage::{self, SyntaxNode};
use crate::handlers::shared::filter_enabled;

#[derive(Default)]
struct Argument {
    name: String,
    kind: &'static str,
    /// The keyword that precedes the value.
    token: Option<&'static str>,
    is_optional: bool,
    is_repeated: bool,
    repeats_token: bool,
    /// The members of a `block`, or the choices of a `oneof`.
    children: Vec<Self>,
}

impl Argument {
    fn new(part: &SyntaxNode) -> Self {
        match part {
            SyntaxNode::Literal(text) => Self {
                token: Some(text),
                ..Self::with_name(text.to_ascii_lowercase(), "pure-token")
            },
            SyntaxNode::Value(name) => {
                let is_key = name.trim_end_matches(char::is_numeric).ends_with("key")
                    || matches!(*name, "source" | "destination");
                Self::with_name(name.to_string(), if is_key { "key" } else { "string" })
            }
            SyntaxNode::Optional(parts) => Self { is_optional: true, ..Self::from_parts(parts) },
            SyntaxNode::Choice(choices) => Self::with_children(
                "oneof",
                choices.iter().map(|parts| Self::from_parts(parts)).collect(),
            ),
            SyntaxNode::Repeated(parts) => {
                let once = Self::from_parts(parts);
                Self { is_repeated: true, repeats_token: once.token.is_some(), ..once }
            }
        }
    }

    fn with_name(name: String, kind: &'static str) -> Self {
        Self { name, kind, ..Self::default() }
    }

    fn with_children(kind: &'static str, children: Vec<Self>) -> Self {
        let names: Vec<_> = children.iter().map(|argument| argument.name.as_str()).collect();
        let parent = Self::with_name(names.join("-"), kind);
        Self { children, ..parent }
    }

    /// Combines `parts` into one argument, which is a `block` if there are several.
    fn from_parts(parts: &[SyntaxNode]) -> Self {
        match <[Self; 1]>::try_from(Self::parse_list(parts)) {
            Ok([only]) => only,
            Err(several) => Self::with_children("block", several),
        }
    }

    /// A literal becomes the token of the required argument after it, as in `EX seconds`.
    fn parse_list(parts: &[SyntaxNode]) -> Vec<Self> {
        let mut list: Vec<Self> = Vec::new();
        for mut argument in parts.iter().map(Self::new) {
            if argument.token.is_none() && !argument.is_optional {
                let literal = list.pop_if(|last| last.kind == "pure-token" && !last.is_optional);
                argument.token = literal.and_then(|literal| literal.token);
            }
            list.push(argument);
        }
        list
    }

    fn write(&self, reply: &mut Reply) {
        let flags: Vec<_> = filter_enabled([
            ("optional", self.is_optional),
            ("multiple", self.is_repeated),
            ("multiple_token", self.repeats_token),
        ])
        .collect();
        let extras = [self.token.is_some(), !flags.is_empty(), !self.children.is_empty()];
        reply.map(2 + extras.map(usize::from).iter().sum::<usize>());
        ["name", &self.name, "type", self.kind].iter().for_each(|text| reply.bulk(text));
        if let Some(token) = self.token {
            reply.bulk("token");
            reply.bulk(token);
        }
        if !flags.is_empty() {
            reply.bulk("flags");
            write_flags(reply, flags);
        }
        write_arguments(reply, &self.children);
    }
}

/// Writes the `arguments` field, unless the list is empty.
fn write_arguments(reply: &mut Reply, arguments: &[Argument]) {
    if !arguments.is_empty() {
        reply.bulk("arguments");
        reply.array(arguments.len());
        arguments.iter().for_each(|argument| argument.write(reply));
    }
}

pub fn write_docs(
    reply: &mut Reply,
    commands: impl ExactSizeIterator<Item = &'static CommandSpec>,
) {
    reply.map(commands.len());
    for command in commands {
        let arguments = Argument::parse_list(&usage::parse_usage(command.argument_syntax()));
        let has_subcommands = !command.subcommands.is_empty();
        reply.bulk(&command.name);
        reply.map(2 + usize::from(!arguments.is_empty()) + usize::from(has_subcommands));
        let fields = ["summary", command.summary, "group", command.group.name()];
        fields.iter().for_each(|text| reply.bulk(text));
        write_arguments(reply, &arguments);
        if has_subcommands {
            reply.bulk("subcommands");
            write_docs(reply, command.subcommands.iter());
        }
    }
}
