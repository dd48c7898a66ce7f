//! Redis's formats: `RESTORE` payloads, RDB files and append-only files.
//!
//! Seeds come from Redis if it is installed, since it produces the widest range of encodings.

use std::fs;

use crc_fast::CrcAlgorithm::Crc64Redis;
use latchdb_engine::command::CommandGroup;
use latchdb_migrate::{Environment, RedisLoader};
use latchdb_store::export;
use latchdb_testkit::generator::pooled_keys;
use latchdb_testkit::simulation::SimulatedHost;
use latchdb_testkit::{ReferenceServer, Request, Server, Value};

use crate::samples;

const CHECKSUM_BYTES: usize = 8;
const TYPES: [(&str, CommandGroup); 6] = [
    ("string", CommandGroup::String),
    ("hash", CommandGroup::Hash),
    ("list", CommandGroup::List),
    ("set", CommandGroup::Set),
    ("zset", CommandGroup::SortedSet),
    ("stream", CommandGroup::Stream),
];

/// Loads each seed's data into Redis, and calls `sample` on the server.
fn sample_redis(mut sample: impl FnMut(&Server) -> Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let Some(redis) = ReferenceServer::find_redis().map(|redis| redis.builder().start()) else {
        return Vec::new();
    };
    let fill_and_sample = |seed| {
        let mut client = redis.connect();
        client.assert_reply("FLUSHALL", "OK");
        samples::generate_writes(seed, 50)
            .iter()
            .for_each(|request| _ = client.call_args(&request.argv));
        sample(&redis)
    };
    samples::SEEDS.flat_map(fill_and_sample).collect()
}

/// `DUMP` payloads without their checksums.
pub fn build_restore_seeds() -> Vec<Vec<u8>> {
    fn dump_all(mut call: impl FnMut(Request) -> Value) -> Vec<Vec<u8>> {
        let keys = call(Request::parse("KEYS *"));
        let dumps = keys.items().iter().map(|key| call(Request::parse("DUMP").with(key.bytes())));
        let dumps = dumps.filter(|dump| !dump.is_nil());
        dumps.map(|dump| dump.bytes()[..dump.bytes().len() - CHECKSUM_BYTES].to_vec()).collect()
    }
    let mut payloads = sample_redis(|redis| {
        let mut client = redis.connect();
        dump_all(|request| client.call_args(&request.argv))
    });
    for mut sim in samples::SEEDS.map(samples::build_filled_simulation) {
        payloads.extend(dump_all(|request| sim.send("dumper", &[request]).remove(0)));
    }
    payloads
}

pub fn check_restore(input: &[u8]) {
    let checksum = crc_fast::checksum(Crc64Redis, input);
    let payload = [input, &checksum.to_le_bytes()].concat();
    let mut sim = samples::build_simulation();
    sim.send("a", &[Request::parse("FUNCTION RESTORE").with(&payload)]);
    if sim.send("a", &[Request::parse("RESTORE k 0").with(payload)])[0].is_error() {
        return;
    }
    let (expected, dump) = (sim.read_dataset().without_packed_order(), sim.call("a", "DUMP k"));
    sim.send("a", &[Request::parse("DEL k"), Request::parse("RESTORE k 0").with(dump.bytes())]);
    sim.read_dataset().without_packed_order().assert_same(&expected, "after DUMP and RESTORE");
    let type_name = sim.call("a", "TYPE k");
    let (_, group) = TYPES.iter().find(|(name, _)| *name == type_name.text()).unwrap();
    for key in pooled_keys() {
        sim.send("a", &[Request::parse("COPY k").with(key)]);
    }
    samples::run_random_commands(&mut sim, checksum, *group);
    samples::assert_durable(&mut sim);
}

pub fn build_import_seeds() -> Vec<Vec<u8>> {
    let mut files = sample_redis(|redis| {
        redis.connect().assert_reply("SAVE", "OK");
        let mut file = fs::read(redis.dir().join("dump.rdb")).unwrap();
        // A zero checksum disables verification.
        *file.last_chunk_mut().unwrap() = [0; CHECKSUM_BYTES];
        vec![file]
    });
    let commands =
        |seed| Request::encode_pipeline(&Request::transaction(samples::generate_writes(seed, 10)));
    files.extend(samples::SEEDS.map(commands));
    files
}

/// Any data that imports successfully can be exported and imported again.
pub fn check_import(input: &[u8]) {
    // With a large offset, these commands can legitimately exceed the fuzzer's memory limit.
    let contains =
        |name: &[u8]| input.windows(name.len()).any(|window| window.eq_ignore_ascii_case(name));
    if contains(b"SETRANGE") || contains(b"SETBIT") || contains(b"BITFIELD") {
        return;
    }
    let read_clocks = || SimulatedHost::default().clocks;
    let import = |mut file: &[u8]| {
        let mut loader = RedisLoader::new(Environment { read_clocks: &read_clocks, seed: 0 });
        let len = file.len() as u64;
        loader.load_file(&mut file, len).map(|_| loader.finish())
    };
    let Ok((mut engine, _)) = import(input) else { return };
    let (mut exported, version) = (Vec::new(), export::find_min_rdb_version(engine.store()));
    export::write_rdb_file(engine.store(), version, &mut exported).unwrap();
    let (_, report) = import(&exported).expect("an exported file imports");
    assert!(report.rejections.is_empty(), "{report:?}");
}
