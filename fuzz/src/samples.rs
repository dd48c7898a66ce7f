//! Seed data, and invariants that hold for any data.

use latchdb_engine::command::CommandGroup;
use latchdb_testkit::Request;
use latchdb_testkit::generator::{Generator, is_data_command, is_write};
use latchdb_testkit::simulation::Simulation;

pub const SEEDS: std::ops::Range<u64> = 0..40;

/// An engine with low string and packed-encoding limits, so that short inputs reach them.
pub fn build_simulation() -> Simulation {
    let settings = [
        ("proto-max-bulk-len", "1mb"),
        ("hash-max-listpack-entries", "4"),
        ("list-max-listpack-size", "4"),
        ("set-max-intset-entries", "4"),
        ("set-max-listpack-entries", "4"),
        ("stream-node-max-entries", "4"),
        ("zset-max-listpack-entries", "4"),
    ];
    Simulation::new(0, &settings.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

/// Non-blocking writes that create no long string. Most target one data type.
pub fn generate_writes(seed: u64, count: usize) -> Vec<Request> {
    let mut generator = Generator::new(seed, |command| {
        is_write(command)
            && !matches!(command.group, CommandGroup::Bitmap | CommandGroup::Scripting)
            && !command.usage.contains("timeout")
            && command.name != "setrange"
    });
    if seed.is_multiple_of(4) {
        generator.set_focus(CommandGroup::Stream);
    }
    let requests = std::iter::repeat_with(|| generator.generate_request());
    requests
        .filter(|request| !request.has_argument("BLOCK") && !request.has_argument("WAIT"))
        .take(count)
        .collect()
}

/// An engine that has executed [`generate_writes`].
pub fn build_filled_simulation(seed: u64) -> Simulation {
    let mut sim = build_simulation();
    generate_writes(seed, 50).into_iter().for_each(|request| _ = sim.send("filler", &[request]));
    sim
}

/// Runs random commands of `group` on loaded data, which must not cause a panic.
pub fn run_random_commands(sim: &mut Simulation, seed: u64, group: CommandGroup) {
    let mut generator =
        Generator::new(seed, |command| is_data_command(command) && command.group == group);
    for _ in 0..8 {
        sim.send("exerciser", &[generator.generate_request()]);
        sim.disconnect("exerciser");
    }
}

/// Asserts that both the log and a snapshot reproduce the data.
pub fn assert_durable(sim: &mut Simulation) {
    let mut replay_copy = sim.replay_copy();
    let expected = sim.read_dataset().without_packed_order();
    replay_copy.read_dataset().without_packed_order().assert_same(&expected, "after replay");
    while !replay_copy.advance_snapshot(64) {}
    replay_copy
        .replay_copy()
        .read_dataset()
        .without_packed_order()
        .assert_same(&expected, "after a snapshot");
}
