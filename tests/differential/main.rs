//! Sends the same generated requests to latchdb and to Redis 8.8, and compares every reply, the
//! keyspace events and the data. `unspecified.rs` lists everything excluded from the comparison.
//!
//! `TEST_SCALE=100` runs a hundred times as many seeds, and `TEST_SEED=7` only that one.

mod server_pair;
mod unspecified;

use latchdb_engine::command::{BLOCKING, CommandGroup, CommandSpec};
use latchdb_testkit::generator::{Generator, find_command_spec, is_data_command, pooled_keys};
use latchdb_testkit::{ReferenceServer, Request, Server, ServerBuilder, Value, for_each_seed};

use server_pair::{ServerPair, Step};

const STEPS: usize = 400;

fn is_compared(command: &CommandSpec) -> bool {
    is_data_command(command)
        && !matches!(
            command.group,
            CommandGroup::Scripting | CommandGroup::Lock | CommandGroup::Transactions
        )
}

/// Runs `step` [`STEPS`] times for each seed, on connections that use either protocol.
fn compare_with_redis(seed_count: u64, connection_count: usize, step: impl Fn(&mut Run, usize)) {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let latchdb =
        ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")).set("appendfsync", "no").start();
    let servers: [Server; 2] = [latchdb, redis.builder().env("LC_ALL", "C").start()];
    for_each_seed(seed_count, |seed| {
        let mut generator = Generator::new(seed, is_compared);
        let mut pair = ServerPair::new(&servers, &generator.generate_settings(), connection_count);
        for connection in (0..connection_count).filter(|_| generator.rng.bool()) {
            pair.run(connection, vec![Step::line("HELLO 3")]);
        }
        let mut run = Run { pair, generator };
        for _ in 0..STEPS {
            let connection = run.generator.rng.usize(..connection_count);
            step(&mut run, connection);
            run.pair.compare_events();
        }
        run.pair.compare_data();
    });
}

struct Run {
    pair: ServerPair,
    generator: Generator,
}

impl Run {
    fn generate_request(&mut self) -> Request {
        loop {
            let mut request = self.generator.generate_request();
            unspecified::make_deterministic(&mut request, &mut self.generator.rng);
            if !unspecified::is_not_sent(&request) {
                return request;
            }
        }
    }

    /// Generates a request that needs no follow-up, and so can run in a transaction or a script.
    fn generate_nestable_request(&mut self) -> Request {
        loop {
            let request = self.generate_request();
            if !unspecified::changes_data_at_random(&request) {
                return request;
            }
        }
    }

    fn generate_nestable_step(&mut self) -> Step {
        if self.generator.one_in(10) {
            let count = self.generator.rng.u8(1..4);
            let calls: Vec<_> = (0..count).map(|_| self.generate_nestable_request()).collect();
            Step { request: self.generator.generate_script(&calls), calls }
        } else {
            self.generate_nestable_request().into()
        }
    }

    fn run_command(&mut self, connection: usize) {
        let request = self.generate_request();
        if self.pair.is_queueing(connection) || self.generator.one_in(4) {
            let step = self.generate_nestable_step();
            self.run_or_block(connection, step);
        } else if unspecified::changes_data_at_random(&request) {
            self.pair.pop_and_restore(connection, request);
        } else {
            self.run_or_block(connection, request.into());
        }
    }

    fn run_or_block(&mut self, connection: usize, step: Step) {
        let may_block =
            find_command_spec(&step.request).is_some_and(|command| command.has_flag(BLOCKING));
        if may_block && !self.pair.is_queueing(connection) {
            self.pair.start_blocking(connection, step);
        } else {
            self.pair.run(connection, vec![step]);
        }
    }
}

#[test]
fn commands_and_scripts_match_redis() {
    compare_with_redis(20, 2, Run::run_command);
}

#[test]
fn interleaved_transactions_match_redis() {
    compare_with_redis(15, 4, |run, connection| {
        let is_queueing = run.pair.is_queueing(connection);
        let steps = match (run.generator.rng.u8(..40), is_queueing) {
            (0, _) => {
                let lines =
                    ["MULTI", "EXEC", "DISCARD", "UNWATCH", "WATCH list:0", "EXEC now", "NOSUCH"];
                vec![Step::line(lines[run.generator.rng.usize(..lines.len())])]
            }
            (1, true) => vec![Step::line("DISCARD")],
            (2..14, true) => vec![Step::line("EXEC")],
            (1..6, false) => vec![Step::line("MULTI")],
            (6..14, false) => {
                let watch = Request::parse("WATCH").with(run.generator.generate_key());
                vec![watch.with(run.generator.generate_key()).into()]
            }
            // A transaction that arrives in one read takes a different path through the engine.
            (14..18, false) => {
                let body = (0..run.generator.rng.u8(..6)).map(|_| run.generate_nestable_step());
                [Step::line("MULTI")].into_iter().chain(body).chain([Step::line("EXEC")]).collect()
            }
            _ => return run.run_command(connection),
        };
        run.pair.run(connection, steps);
    });
}

#[test]
fn command_breaks_a_watch_exactly_when_it_does_in_redis() {
    compare_with_redis(8, 2, |run, _| {
        let watch = pooled_keys().fold(Request::parse("WATCH"), Request::with);
        run.pair.run(1, vec![watch.into()]);
        run.run_command(0);
        run.pair.run(1, vec![Step::line("MULTI"), Step::line("EXEC")]);
    });
}

#[test]
fn comparison_ignores_the_order_of_a_set_but_not_of_a_list() {
    let replies_match = |line, [actual, expected]: [&[u8]; 2]| {
        unspecified::replies_match(
            &Request::parse(line),
            Value::parse(actual),
            Value::parse(expected),
        )
    };
    let swapped: [&[u8]; 2] = [b"*2\r\n$1\r\na\r\n$1\r\nb\r\n", b"*2\r\n$1\r\nb\r\n$1\r\na\r\n"];
    assert!(replies_match("SMEMBERS k", swapped));
    assert!(!replies_match("LRANGE k 0 -1", swapped));
    assert!(!replies_match("TTL k", [b":-1\r\n", b":-2\r\n"]));
}
