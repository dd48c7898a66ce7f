//! A command's syntax as a tree, parsed from its [`usage`](super::CommandSpec::usage).

use std::iter::Peekable;

/// One node of a command's syntax tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SyntaxNode {
    /// A literal token, such as `NX` or `*`.
    Literal(&'static str),
    /// A placeholder for a value, such as `key`.
    Value(&'static str),
    /// `[a b]`
    Optional(Vec<Self>),
    /// `<a|b c>`. `[a|b]` is an optional choice.
    Choice(Vec<Vec<Self>>),
    /// `a b [a b ...]`: one or more occurrences. `[a ...]` alone is an optional repetition.
    Repeated(Vec<Self>),
}

/// Parses [`super::CommandSpec::argument_syntax`].
///
/// # Panics
/// If the brackets are unbalanced. A test rules that out for every command in the table.
pub fn parse_usage(usage: &'static str) -> Vec<SyntaxNode> {
    let mut tokens = tokenize(usage).peekable();
    let nodes = parse_alternatives(&mut tokens);
    assert_eq!(tokens.next(), None, "unexpected token in {usage}");
    nodes
}

fn tokenize(usage: &'static str) -> impl Iterator<Item = &'static str> {
    const PUNCTUATION: [char; 5] = ['[', ']', '<', '>', '|'];
    usage
        .split_whitespace()
        .flat_map(|text| text.split_inclusive(PUNCTUATION))
        .flat_map(|chunk| {
            let (text, punctuation) = chunk.split_at(chunk.trim_end_matches(PUNCTUATION).len());
            [text, punctuation]
        })
        .filter(|token| !token.is_empty())
}

fn parse_alternatives(
    tokens: &mut Peekable<impl Iterator<Item = &'static str>>,
) -> Vec<SyntaxNode> {
    let mut branches = vec![parse_sequence(tokens)];
    while tokens.next_if_eq(&"|").is_some() {
        branches.push(parse_sequence(tokens));
    }
    if branches.len() == 1 { branches.remove(0) } else { vec![SyntaxNode::Choice(branches)] }
}

fn parse_sequence(tokens: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<SyntaxNode> {
    let mut nodes = Vec::new();
    while let Some(token) = tokens.next_if(|token| !["]", ">", "|", "..."].contains(token)) {
        match token {
            "<" => {
                nodes.extend(parse_alternatives(tokens));
                assert_eq!(tokens.next(), Some(">"), "missing `>`");
            }
            "[" => {
                let inner = parse_alternatives(tokens);
                if tokens.next_if_eq(&"...").is_none() {
                    nodes.push(SyntaxNode::Optional(inner));
                } else if nodes.ends_with(&inner) {
                    nodes.truncate(nodes.len() - inner.len());
                    nodes.push(SyntaxNode::Repeated(inner));
                } else {
                    nodes.push(SyntaxNode::Optional(vec![SyntaxNode::Repeated(inner)]));
                }
                assert_eq!(tokens.next(), Some("]"), "missing `]`");
            }
            _ if token.contains(char::is_lowercase) => nodes.push(SyntaxNode::Value(token)),
            _ => nodes.push(SyntaxNode::Literal(token)),
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::SyntaxNode::{Choice, Literal, Optional, Repeated, Value};
    use super::parse_usage;

    #[test]
    fn options_choices_and_repetitions_nest() {
        let either = |a, b| Choice(vec![vec![Literal(a)], vec![Literal(b)]]);
        assert_eq!(
            parse_usage("key [NX|XX] <*|$> score member [score member ...] [arg ...]"),
            [
                Value("key"),
                Optional(vec![either("NX", "XX")]),
                either("*", "$"),
                Repeated(vec![Value("score"), Value("member")]),
                Optional(vec![Repeated(vec![Value("arg")])]),
            ]
        );
    }

    #[test]
    fn every_usage_in_the_table_parses() {
        for command in crate::command::all_commands() {
            assert_eq!(
                parse_usage(command.argument_syntax()).is_empty(),
                command.argument_syntax().is_empty()
            );
        }
    }
}
