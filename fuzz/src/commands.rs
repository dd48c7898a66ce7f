//! Arbitrary commands return well-formed replies, and the log and a snapshot reproduce their data.
//!
//! Each line of an input is a letter that selects the execution mode, then an inline request.

use latchdb_engine::command::CommandGroup;
use latchdb_resp::split_arguments;
use latchdb_testkit::Request;
use latchdb_testkit::generator::{Generator, find_command_spec, is_data_command};
use latchdb_testkit::simulation::Simulation;

use crate::samples;

const MODES: &[u8] = b"aaaaaaaaaabcmsfutp";
const CLIENTS: [&str; 3] = ["a", "b", "c"];
const BOUNDARY_VALUES: &[&str] = &[
    "9223372036854775807",
    "9223372036854775806",
    "-9223372036854775807",
    "-9223372036854775808",
    "4611686018427387904",
    "9223372036854775",
    "9223370036854775",
    "18446744073709551615",
    "18446744073709551615-18446744073709551615",
    "4294967296",
    "2147483648",
    "-2147483649",
    "1e308",
    "5e-324",
    "-inf",
    "0",
    "-1",
    "",
];

pub fn build_seeds() -> Vec<Vec<u8>> {
    let lines = |seed| {
        samples::generate_writes(seed, 25).into_iter().map(|request| format_line(b'a', &request))
    };
    samples::SEEDS.map(|seed| lines(seed).collect::<Vec<_>>().join(&b'\n')).collect()
}

/// Inserts a request generated from the command table, or replaces a number with a boundary value.
pub fn mutate(input: &[u8], seed: u64) -> Vec<u8> {
    let mut generator = Generator::new(seed, |command| command.group != CommandGroup::Scripting);
    let mut lines: Vec<_> = input.split(|&byte| byte == b'\n').map(Vec::from).collect();
    let index = generator.rng.usize(..lines.len());
    match parse_line(&lines[index]) {
        Some((mode, mut request)) if generator.one_in(2) => {
            let rng = &mut generator.rng;
            let is_number =
                |argument: &&mut Vec<u8>| argument.last().is_some_and(u8::is_ascii_digit);
            let numbers: Vec<_> = request.argv.iter_mut().skip(2).filter(is_number).collect();
            if let Some(argument) = rng.choice(numbers) {
                *argument = BOUNDARY_VALUES[rng.usize(..BOUNDARY_VALUES.len())].into();
            }
            lines[index] = format_line(mode, &request);
        }
        neighbour => {
            if let Some(command) = neighbour.and_then(|(_, request)| find_command_spec(&request))
                && generator.one_in(2)
            {
                generator.set_focus(command.group);
            }
            let mode = MODES[generator.rng.usize(..MODES.len())];
            lines.insert(index + 1, format_line(mode, &generator.generate_request()));
        }
    }
    lines.join(&b'\n')
}

pub fn check(input: &[u8]) {
    let (mut sim, mut can_inspect) = (samples::build_simulation(), true);
    for (mode, request) in input.split(|&byte| byte == b'\n').filter_map(parse_line) {
        match find_command_spec(&request) {
            // Simulated time does not advance, so a script that loops would never time out.
            Some(command) if command.group == CommandGroup::Scripting => continue,
            // Other commands can revoke the inspecting client's access or change its replies.
            Some(command) => {
                can_inspect &= is_data_command(command)
                    || matches!(
                        command.group,
                        CommandGroup::Lock | CommandGroup::PubSub | CommandGroup::Transactions
                    );
            }
            None => {}
        }
        execute_request(&mut sim, mode, request);
    }
    CLIENTS.iter().for_each(|client| sim.disconnect(client));
    if can_inspect {
        samples::assert_durable(&mut sim);
    }
    sim.restart_copy();
}

fn execute_request(sim: &mut Simulation, mode: u8, request: Request) {
    let build_eval = |script: &str| {
        request.argv.iter().fold(Request::parse("EVAL").with(script).with("0"), Request::with)
    };
    let (client, requests) = match mode {
        b'b' => ("b", vec![request]),
        b'c' => ("c", vec![Request::parse("HELLO 3"), request]),
        b'm' => ("a", Request::transaction([request])),
        b's' => ("a", vec![build_eval("return redis.pcall(unpack(ARGV))")]),
        b'u' => ("a", Request::transaction([request, Request::parse("TX.ASSERT NIL PING")])),
        _ => ("a", vec![request]),
    };
    match mode {
        b't' => sim.advance_time_ms(1000),
        b'p' => _ = sim.advance_snapshot(32),
        _ => {}
    }
    sim.host.is_disk_full = mode == b'f';
    // Only client "a" is disconnected when it blocks; "b" and "c" may stay blocked.
    if sim.send(client, &requests).is_empty() && client == "a" {
        sim.disconnect(client);
    }
    sim.host.is_disk_full = false;
}

fn parse_line(line: &[u8]) -> Option<(u8, Request)> {
    let (&mode, argv) = line.split_first()?;
    Some((mode, Request { argv: split_arguments(argv).filter(|argv| !argv.is_empty())? }))
}

fn format_line(mode: u8, request: &Request) -> Vec<u8> {
    let format_argument = |argument: &Vec<u8>| match argument.escape_ascii().to_string() {
        text if text.is_empty() || text.contains([' ', '\\']) => format!(" \"{text}\""),
        text => format!(" {text}"),
    };
    [mode]
        .into_iter()
        .chain(request.argv.iter().map(format_argument).flat_map(String::into_bytes))
        .collect()
}
