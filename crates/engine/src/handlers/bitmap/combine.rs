//! `BITOP`. Sources shorter than the longest are padded with zeros.

use crate::error::format_argument;
use crate::handlers::prelude::*;

/// The result is computed block by block, so that the current block stays in the CPU cache.
const BLOCK_BYTES: usize = 16 << 10;

/// Combines the other sources into the first, which is padded to the result's length.
type Operation = fn(&mut [u8], &[&[u8]]);

pub fn bitop(cx: &mut Context, args: &mut Args) -> Result {
    let (operation, destination, sources) =
        (args.next_bytes()?, args.next_key()?, args.take_rest());
    let operation = parse_operation(&Keyword::new(operation), sources.len())?;
    let sources = cx.store.get_strings(sources)?;
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    for start in (0..len).step_by(BLOCK_BYTES) {
        let end = len.min(start + BLOCK_BYTES);
        let parts: Vec<_> = sources
            .iter()
            .map(|source| &source[start.min(source.len())..end.min(source.len())])
            .collect();
        result.extend_from_slice(parts[0]);
        result.resize(end, 0);
        operation(&mut result[start..], &parts[1..]);
    }

    let mut key = cx.store.open_key(destination);
    if result.is_empty() {
        key.delete();
    } else {
        key.set_owned_string(result, Timestamp::NEVER);
        key.notify(Events::STRING, "set");
    }
    cx.reply.count(len);
    Ok(())
}

fn parse_operation(name: &[u8], sources: usize) -> Result<Operation> {
    let usage_error = |rule| {
        Err(format!("ERR BITOP {} must be called with {rule}.", format_argument(name)).into())
    };
    Ok(match name {
        b"NOT" if sources > 1 => return usage_error("a single source key"),
        b"DIFF" | b"DIFF1" | b"ANDOR" if sources < 2 => {
            return usage_error("at least two source keys");
        }
        b"NOT" => |bytes, _| bytes.iter_mut().for_each(|byte| *byte = !*byte),
        b"AND" => apply_and,
        b"OR" => |bytes, others| fold(bytes, others, |a, b| a | b),
        b"XOR" => |bytes, others| fold(bytes, others, |a, b| a ^ b),
        b"DIFF" => |bytes, others| fold(bytes, others, |a, b| a & !b),
        b"DIFF1" => |bytes, others| combine_with_union(bytes, others, |a, any| !a & any),
        b"ANDOR" => |bytes, others| combine_with_union(bytes, others, |a, any| a & any),
        b"ONE" => keep_bits_set_once,
        _ => return Err(Error::SYNTAX),
    })
}

/// Combines each of `others` into `bytes`, up to the length of the shorter of the two.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn fold(bytes: &mut [u8], others: &[&[u8]], combine: impl Fn(u8, u8) -> u8) {
    for other in others {
        bytes.iter_mut().zip(*other).for_each(|(byte, other)| *byte = combine(*byte, *other));
    }
}

fn apply_and(bytes: &mut [u8], others: &[&[u8]]) {
    let shortest = others.iter().map(|other| other.len()).min().unwrap_or(bytes.len());
    let (shared, beyond) = bytes.split_at_mut(shortest);
    fold(shared, others, |a, b| a & b);
    beyond.fill(0);
}

fn combine_with_union(bytes: &mut [u8], others: &[&[u8]], combine: impl Fn(u8, u8) -> u8) {
    let mut union = vec![0; bytes.len()];
    fold(&mut union, others, |a, b| a | b);
    fold(bytes, &[&union], combine);
}

fn keep_bits_set_once(seen: &mut [u8], others: &[&[u8]]) {
    let mut seen_twice = vec![0; seen.len()];
    for other in others {
        for ((seen, seen_twice), byte) in seen.iter_mut().zip(&mut seen_twice).zip(*other) {
            *seen_twice |= *seen & byte;
            *seen |= byte;
        }
    }
    fold(seen, &[&seen_twice], |seen, seen_twice| seen & !seen_twice);
}
