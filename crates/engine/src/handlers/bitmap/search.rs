//! Counting and finding bits within a range.

use std::ops::Range;

use crate::handlers::prelude::*;
use crate::handlers::string::{clamped_range, substring_range};

pub fn bitcount(cx: &mut Context, args: &mut Args) -> Result {
    let name = args.next_key()?;
    let (start, end, unit_bits) = match args.len() {
        0 => (0, -1, 8),
        2 | 3 => {
            (args.next_integer()?, args.next_integer()?, parse_unit_bits(args.next_optional())?)
        }
        _ => return Err(Error::SYNTAX),
    };
    let text = cx.store.get_string(name)?.unwrap_or_default();
    let units = substring_range(start, end, text.len() * 8 / unit_bits);
    cx.reply.count(count_ones(text, units.start * unit_bits..units.end * unit_bits));
    Ok(())
}

pub fn bitpos(cx: &mut Context, args: &mut Args) -> Result {
    let (name, target) = match (args.next_key()?, args.next_integer()?) {
        (name, bit @ (0 | 1)) => (name, bit == 1),
        _ => return Err(Error::new("ERR The bit argument must be 1 or 0.")),
    };
    let (start, end, unit) = (args.next_optional(), args.next_optional(), args.next_optional());
    args.expect_end()?;
    let (start, unit_bits) = (start.map_or(Ok(0), parse_integer_argument)?, parse_unit_bits(unit)?);
    let end = end.map(parse_integer_argument).transpose()?;
    let position = match cx.store.get_string(name)? {
        None => (!target).then_some(0),
        Some(text) => {
            let units = clamped_range(start, end.unwrap_or(-1), text.len() * 8 / unit_bits);
            let bits = units.start * unit_bits..units.end * unit_bits;
            // A range without an end includes the implicit zeros after the string.
            let beyond = (!target && end.is_none() && !bits.is_empty()).then_some(bits.end);
            find_bit(text, bits, target).or(beyond)
        }
    };
    cx.reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

fn parse_unit_bits(unit: Option<&[u8]>) -> Result<usize> {
    match unit.map(Keyword::new).as_deref() {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        Some(_) => Err(Error::SYNTAX),
    }
}

/// Splits a bit range into complete 64-bit words and the bits before and after them.
fn split_into_words(text: &[u8], bits: Range<usize>) -> (Range<usize>, &[[u8; 8]], Range<usize>) {
    let first = bits.start.next_multiple_of(8).min(bits.end);
    let (words, _) = text[first / 8..bits.end / 8].as_chunks();
    (bits.start..first, words, first + words.len() * 64..bits.end)
}

fn is_set(text: &[u8], bit: usize) -> bool {
    text[bit / 8] & (0x80 >> (bit % 8)) != 0
}

// Baseline x86-64 has no POPCNT instruction, so the implementation is selected at run time.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512vpopcntdq", "x86_64+avx2+popcnt"))]
fn count_ones_in_words(words: &[[u8; 8]]) -> usize {
    words.iter().map(|word| u64::from_ne_bytes(*word).count_ones() as usize).sum()
}

fn count_ones(text: &[u8], bits: Range<usize>) -> usize {
    let (before, words, after) = split_into_words(text, bits);
    count_ones_in_words(words) + before.chain(after).filter(|&bit| is_set(text, bit)).count()
}

fn find_bit(text: &[u8], bits: Range<usize>, target: bool) -> Option<usize> {
    let (before, words, after) = split_into_words(text, bits);
    let skipped_word = [if target { 0x00 } else { 0xff }; 8];
    const BLOCK_WORDS: usize = 128;
    let blocks =
        words.as_chunks().0.iter().take_while(|&block| *block == [skipped_word; BLOCK_WORDS]);
    let mut skipped = blocks.count() * BLOCK_WORDS;
    skipped += words[skipped..].iter().take_while(|&&word| word == skipped_word).count();
    let rest = before.end + skipped * 64..after.end;
    before.chain(rest).find(|&bit| is_set(text, bit) == target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn word_wise_count_and_find_match_bit_wise_reference() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let len = if rng.u8(..) < 16 { 4000 } else { 40 };
            let mut text = vec![if rng.bool() { 0x00 } else { 0xff }; len];
            text[rng.usize(..len)] = rng.u8(..);
            let start = rng.usize(..=len * 8);
            let bits = start..rng.usize(start..=len * 8);
            let positions_of = |target| {
                let text = &text;
                bits.clone().filter(move |&bit| is_set(text, bit) == target)
            };
            assert_eq!(count_ones(&text, bits.clone()), positions_of(true).count());
            assert_eq!(find_bit(&text, bits.clone(), true), positions_of(true).next());
            assert_eq!(find_bit(&text, bits.clone(), false), positions_of(false).next());
        }
    }
}
