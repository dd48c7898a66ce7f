//! LZF, Redis's string compression: literal runs, and back-references to earlier output.

/// Runs are short, so copying fixed-size blocks and overwriting the excess is faster than exact copies.
const BLOCK_BYTES: usize = 32;

/// Returns `None` if `input` is malformed, or does not decompress to exactly `len` bytes.
pub fn decompress<'a>(mut input: &[u8], len: usize, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if buffer.len() < len + BLOCK_BYTES {
        *buffer = vec![0; len + BLOCK_BYTES];
    }
    let (output, mut position) = (&mut buffer[..len + BLOCK_BYTES], 0);
    while let Some(control) = input.split_off_first().map(|&byte| usize::from(byte)) {
        if control < BLOCK_BYTES {
            let (block, literal) =
                (input.first_chunk::<BLOCK_BYTES>(), input.split_off(..=control)?);
            match block {
                Some(block) => output[position..][..BLOCK_BYTES].copy_from_slice(block),
                None => output[position..][..literal.len()].copy_from_slice(literal),
            }
            position += literal.len();
        } else {
            let mut read_byte = || input.split_off_first().map(|&byte| usize::from(byte));
            let run_len = 2 + (control >> 5) + if control >> 5 == 7 { read_byte()? } else { 0 };
            let distance = 1 + ((control & 0x1f) << 8 | read_byte()?);
            let source = position.checked_sub(distance).filter(|_| position + run_len <= len)?;
            if run_len > distance {
                // The back-reference overlaps its own output.
                (0..run_len).for_each(|offset| output[position + offset] = output[source + offset]);
            } else if run_len <= BLOCK_BYTES {
                output.copy_within(source..source + BLOCK_BYTES, position);
            } else {
                output.copy_within(source..source + run_len, position);
            }
            position += run_len;
        }
        if position > len {
            return None;
        }
    }
    (position == len && len > 0).then_some(&output[..len])
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn valid_and_corrupt_input_decompresses_as_in_lzf_crate() {
        let (mut rng, mut buffer) = (Rng::with_seed(1), Vec::new());
        for _ in 0..300 {
            let mut text = vec![0; 40];
            for _ in 0..rng.usize(..20) {
                let source = rng.usize(..text.len());
                text.extend_from_within(source..rng.usize(source..text.len()).min(source + 300));
                text.extend(std::iter::repeat_n(rng.u8(..), rng.usize(..20)));
                text.extend((0..rng.usize(..40)).map(|_| rng.u8(..)));
            }
            let Ok(compressed) = lzf::compress(&text) else { continue };
            assert_eq!(decompress(&compressed, text.len(), &mut buffer), Some(&text[..]));
            for _ in 0..30 {
                let (mut input, mut len) = (compressed.clone(), text.len());
                match rng.u8(..3) {
                    0 => input[rng.usize(..compressed.len())] = rng.u8(..),
                    1 => input.truncate(rng.usize(..compressed.len())),
                    _ => len = rng.usize(..len + 40),
                }
                let expected =
                    lzf::decompress(&input, len).ok().filter(|output| output.len() == len);
                assert_eq!(decompress(&input, len, &mut buffer), expected.as_deref());
            }
        }
    }
}
