//! All fuzz targets, in one binary so that it is built once. `FUZZ_TARGET` selects the target. If
//! `FUZZ_SEEDS` is set, the target's seeds are first written to that directory.

#![no_main]

mod commands;
mod group;
mod lua;
mod rdb;
mod records;
mod resp;
mod samples;
mod text;
mod wal;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

struct Target {
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if the input violates an invariant.
    check: fn(&[u8]),
}

const TARGETS: &[Target] = &[
    Target { name: "resp", seeds: resp::build_seeds, check: resp::check },
    Target { name: "commands", seeds: commands::build_seeds, check: commands::check },
    Target { name: "records", seeds: records::build_seeds, check: records::check },
    Target { name: "wal", seeds: wal::build_seeds, check: wal::check },
    Target { name: "group", seeds: group::build_seeds, check: group::check },
    Target { name: "restore", seeds: rdb::build_restore_seeds, check: rdb::check_restore },
    Target { name: "import", seeds: rdb::build_import_seeds, check: rdb::check_import },
    Target {
        name: "config",
        seeds: text::build_configuration_seeds,
        check: text::check_configuration,
    },
    Target { name: "acl", seeds: text::build_acl_seeds, check: text::check_acl_file },
    Target { name: "glob", seeds: text::build_glob_seeds, check: text::check_glob },
    Target { name: "cjson", seeds: lua::build_json_seeds, check: lua::check_json },
    Target { name: "cmsgpack", seeds: lua::build_msgpack_seeds, check: lua::check_msgpack },
    Target { name: "struct", seeds: lua::build_struct_seeds, check: lua::check_struct },
    Target { name: "pattern", seeds: lua::build_pattern_seeds, check: lua::check_pattern },
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
        eprintln!("set FUZZ_TARGET to one of: {}", names.join(" "));
        std::process::exit(2)
    })
});

fn write_seeds() {
    let Some(seed_directory) = env::var_os("FUZZ_SEEDS") else { return };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(Path::new(&seed_directory).join(format!("seed-{number}")), seed)
            .expect("writing a seed");
    }
}

fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.check)(input));

fuzz_mutator!(|buffer: &mut [u8], len: usize, max_len: usize, seed: u32| {
    if TARGET.name == "commands" && !seed.is_multiple_of(3) {
        let mutant = commands::mutate(&buffer[..len], seed.into());
        if mutant.len() <= max_len {
            buffer[..mutant.len()].copy_from_slice(&mutant);
            return mutant.len();
        }
    }
    fuzzer_mutate(buffer, len, max_len)
});

/// Splits `input` at `0xff`, which never occurs in UTF-8. Missing parts are empty.
fn split_parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == 0xff);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// The inverse of [`split_parts`].
fn join_parts<const N: usize>(parts: [&str; N]) -> Vec<u8> {
    parts.map(str::as_bytes).join(&0xff)
}
