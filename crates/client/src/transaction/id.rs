//! Generated transaction ids.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use redis::{Cmd, Pipeline};

use super::iter_arguments;

/// Twice this and the suffix fit in the server's limit of 1,024 bytes for an id.
const MAX_KEY_BYTES: usize = 480;

/// Returns a unique id for `commands`. It starts with their first key, so that the ACL pattern that
/// covers the key covers the id, and it has that key's hash tag.
pub fn generate_id(commands: &Pipeline) -> Vec<u8> {
    let key = commands.cmd_iter().find_map(find_first_key).filter(|key| key.len() <= MAX_KEY_BYTES);
    let mut id = match key.unwrap_or_default() {
        key if key.is_empty() || key.contains(&b'{') => key.to_vec(),
        key => [key, b"{", key, b"}"].concat(),
    };
    // The hasher is randomly seeded by the OS. The process id distinguishes forked processes.
    let (hasher, nonce) = (RandomState::new(), (std::process::id(), SystemTime::now()));
    let [high, low] = [0, 1].map(|half| hasher.hash_one((half, nonce)));
    id.extend(format!(":tx:{high:016x}{low:08x}", low = low as u32).bytes());
    id
}

/// A heuristic: most commands have a key as their first argument.
fn find_first_key(command: &Cmd) -> Option<&[u8]> {
    let argv = Vec::from_iter(iter_arguments(command).take(8));
    let mut argv = argv.as_slice();
    let is_any_of = |argument: &[u8], names: &[&str]| {
        names.iter().any(|name| argument.eq_ignore_ascii_case(name.as_bytes()))
    };
    if let [name, test, ..] = argv
        && is_any_of(name, &["TX.ASSERT"])
    {
        argv = argv.get(if is_any_of(test, &["NIL", "NOTNIL"]) { 2.. } else { 3.. })?;
    }
    match argv {
        [name, _, key_count, rest @ ..] if is_any_of(name, &["EVAL", "EVALSHA", "FCALL"]) => {
            rest.first().copied().filter(|_| *key_count != b"0")
        }
        _ => argv.get(1).copied(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_starts_with_the_first_key_and_has_its_hash_tag() {
        for (line, expected_prefix) in [
            ("INCR stock", "stock{stock}:tx:"),
            ("INCR stock:{7}", "stock:{7}:tx:"),
            ("tx.assert GE 0 DECR k", "k{k}:tx:"),
            ("TX.ASSERT NIL EVAL code 1 k", "k{k}:tx:"),
            ("EVAL code 0 argument", ":tx:"),
            ("TX.ASSERT GE", ":tx:"),
            (&format!("INCR {}", "k".repeat(MAX_KEY_BYTES + 1)), ":tx:"),
        ] {
            let mut commands = redis::pipe();
            commands.add_command(Cmd::new()).arg(Vec::from_iter(line.split(' ')));
            assert!(generate_id(&commands).starts_with(expected_prefix.as_bytes()), "{line}");
            assert_ne!(generate_id(&commands), generate_id(&commands));
        }
    }
}
