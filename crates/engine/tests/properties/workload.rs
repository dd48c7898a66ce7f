//! Generated traffic on a simulated engine.

use latchdb_engine::command::{self, CommandSpec};
use latchdb_testkit::generator::{Generator, is_data_command, is_write};
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value, for_each_seed};

pub struct Workload {
    pub sim: Simulation,
    pub generator: Generator,
}

impl Workload {
    /// Creates an engine that already holds some data.
    pub fn new(seed: u64) -> Self {
        let mut generator = Generator::new(seed, is_data_command);
        let mut settings = generator.generate_settings();
        if generator.one_in(5) {
            let caps =
                [("lock-keys", "*"), ("lock-max-hold", "1000000"), ("lock-max-renewals", "2")];
            settings.extend(caps.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        let mut workload = Self { sim: Simulation::new(seed, &settings), generator };
        workload.run(40);
        workload
    }

    /// Runs a pipeline and returns its last reply. If it blocks, disconnects and returns `None`.
    pub fn send(&mut self, client: &str, requests: &[Request]) -> Option<Value> {
        let mut replies = self.sim.send(client, requests);
        replies.iter().for_each(|reply| self.generator.record_reply(reply));
        if replies.len() < requests.len() {
            self.sim.disconnect(client);
            return None;
        }
        replies.pop()
    }

    /// Generates a single command or a short transaction.
    pub fn generate_batch(&mut self) -> Vec<Request> {
        if self.generator.one_in(6) {
            Request::transaction(self.generator.generate_requests(6))
        } else {
            vec![self.generator.generate_request()]
        }
    }

    /// Runs commands and transactions, some of which block or are rolled back, and advances time.
    pub fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            let requests = self.generate_batch();
            match self.generator.rng.u8(..20) {
                0 => self.sim.advance_time_ms(self.generator.rng.u64(..1500)),
                1 | 2 => {
                    let client = reset_waiter(&mut self.sim, 0);
                    self.sim.with_full_disk(|sim| sim.send(&client, &requests));
                }
                3..7 => {
                    let client = reset_waiter(&mut self.sim, self.generator.rng.u8(..4));
                    self.sim.send(&client, &requests);
                }
                _ => _ = self.send("writer", &requests),
            }
        }
    }

    #[track_caller]
    pub fn assert_replay_matches(&mut self) {
        let mut replay_copy = self.sim.replay_copy();
        let expected = self.sim.read_dataset().without_packed_order();
        replay_copy.read_dataset().without_packed_order().assert_same(&expected, "after replay");
    }
}

/// Resets the connection `number` and returns its name. If it blocks, it stays blocked until the
/// next reset.
fn reset_waiter(sim: &mut Simulation, number: u8) -> String {
    let name = format!("waiter{number}");
    sim.disconnect(&name);
    name
}

/// Repeats `round` for each write command until it reports that the command changed data, and
/// fails if it never does.
pub fn for_each_write(mut round: impl FnMut(&mut Workload, &'static CommandSpec) -> bool) {
    const MAX_ROUNDS: u64 = 1000;
    const ROUNDS_PER_ENGINE: u64 = 10;
    let writes: Vec<_> = command::all_commands().filter(|command| is_write(command)).collect();
    for_each_seed(writes.len() as u64, |seed| {
        let command = writes[seed as usize % writes.len()];
        let changed_data = (0..MAX_ROUNDS / ROUNDS_PER_ENGINE).any(|engine| {
            let mut workload = Workload::new(seed * MAX_ROUNDS + engine);
            workload.generator.set_focus(command.group);
            (0..ROUNDS_PER_ENGINE).any(|_| {
                workload.run(30);
                round(&mut workload, command)
            })
        });
        assert!(changed_data, "no generated {} changed any data", command.name);
    });
}
