//! No input makes the engine panic, send a malformed reply or write a log that it cannot replay.

use latchdb_testkit::generator::Generator;
use latchdb_testkit::{Request, for_each_seed};

use crate::workload::Workload;

const CLIENTS: [&str; 4] = ["a", "b", "c", "d"];

#[test]
fn engine_survives_any_command_in_any_connection_state() {
    for_each_seed(60, |seed| {
        let Workload { mut sim, .. } = Workload::new(seed);
        let mut generator = Generator::new(seed, |_| true);
        for _ in 0..200 {
            let client = CLIENTS[generator.rng.usize(..CLIENTS.len())];
            let requests = generator.generate_requests(3);
            match generator.rng.u8(..20) {
                0 => sim.advance_time_ms(generator.rng.u64(..5000)),
                1 | 2 => sim.disconnect(client),
                3 => _ = sim.with_full_disk(|sim| sim.send(client, &requests)),
                4 | 5 => _ = sim.send(client, &Request::transaction(requests)),
                6 => _ = sim.send(client, &[generator.generate_script(&requests)]),
                7 => _ = sim.send(client, &[Request::parse("HELLO 3")]),
                _ => _ = sim.send(client, &requests),
            }
        }
        sim.restart_copy().assert_reply("a", "PING", "PONG");
    });
}

#[test]
fn corrupt_input_does_not_affect_other_connections() {
    for_each_seed(20, |seed| {
        let mut workload = Workload::new(seed);
        for _ in 0..200 {
            let mut bytes = Request::encode_pipeline(&workload.generate_batch());
            let rng = &mut workload.generator.rng;
            for _ in 0..rng.u8(1..4) {
                let index = rng.usize(..bytes.len());
                let byte = rng.choice(*b"*$-019\r\n \"\0\xff").unwrap_or_default();
                match rng.u8(..3) {
                    0 => bytes[index] = byte,
                    1 => bytes.insert(index, byte),
                    _ => _ = bytes.remove(index),
                }
            }
            workload.sim.history.record(bytes.escape_ascii().to_string());
            workload.sim.send_raw("fuzzer", &bytes);
            workload.sim.disconnect("fuzzer");
        }
        workload.assert_replay_matches();
    });
}
