//! Reservations and transaction ids, against a model of their state table.

use std::collections::BTreeMap;

use fastrand::Rng;
use latchdb_engine::command::{BLOCKING, CommandGroup};
use latchdb_store::Version;
use latchdb_testkit::generator::{Generator, is_data_command};
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value, for_each_seed};

/// Stock is debited from a string, and credited to a field of a hash.
const INITIAL_STOCK: i64 = 40;
const ID_COUNT: u8 = 8;
const KEEP_MS: u64 = 400;

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Pending { amount: i64, timeout_at: Option<u64> },
    Confirmed { amount: i64 },
    Executed { amount: i64, remaining: i64 },
    Cancelled,
    Expired,
}

#[derive(Debug, Clone, Copy)]
enum Operation {
    Exec { amount: i64 },
    Reserve { amount: i64, timeout_ms: Option<u64> },
    Confirm,
    Cancel,
    Persist,
}

impl Operation {
    fn generate(rng: &mut Rng) -> Self {
        let amount = [1, 2, 15][rng.usize(..3)];
        match rng.u8(..10) {
            0 => Self::Exec { amount },
            1..5 => Self::Reserve { amount, timeout_ms: rng.bool().then(|| rng.u64(1..300)) },
            5 | 6 => Self::Confirm,
            7 | 8 => Self::Cancel,
            _ => Self::Persist,
        }
    }

    fn format_request(self, id: u8) -> String {
        match self {
            Self::Exec { amount } => format!(
                "TX.EXEC ID {id} 6 TX.ASSERT GE 0 DECRBY stock {amount} 7 TX.ASSERT GE 0 HINCRBY shop sold {amount}"
            ),
            Self::Reserve { amount, timeout_ms } => {
                let timeout = timeout_ms.map(|ms| format!("TIMEOUT {ms}")).unwrap_or_default();
                format!("TX.RESERVE {id} {timeout} DEBIT stock {amount} HCREDIT shop sold {amount}")
            }
            Self::Confirm => format!("TX.CONFIRM {id}"),
            Self::Cancel => format!("TX.CANCEL {id}"),
            Self::Persist => format!("TX.PERSIST {id}"),
        }
    }
}

#[derive(Clone, Default)]
struct Model {
    now_ms: u64,
    /// Each known id's state, and the time at which a finished one is forgotten.
    ids: BTreeMap<u8, (State, u64)>,
    sold: i64,
}

impl Model {
    fn sum_pending(&self) -> i64 {
        let get_amount = |(state, _): &(State, u64)| match *state {
            State::Pending { amount, .. } => amount,
            _ => 0,
        };
        self.ids.values().map(get_amount).sum()
    }

    fn has_persistent_reservation(&self) -> bool {
        self.ids.values().any(|(state, _)| matches!(state, State::Pending { timeout_at: None, .. }))
    }

    /// Available, pending and sold stock always add up to the initial stock.
    fn count_available(&self) -> i64 {
        INITIAL_STOCK - self.sum_pending() - self.sold
    }

    fn set_state(&mut self, id: u8, state: State) {
        let is_pending = matches!(state, State::Pending { .. });
        self.ids.insert(id, (state, if is_pending { u64::MAX } else { self.now_ms + KEEP_MS }));
    }

    fn advance_time_ms(&mut self, ms: u64) {
        self.now_ms += ms;
        for (id, (state, forget_at)) in self.ids.clone() {
            match state {
                State::Pending { timeout_at: Some(at), .. } if at < self.now_ms => {
                    self.set_state(id, State::Expired)
                }
                _ if forget_at < self.now_ms => _ = self.ids.remove(&id),
                _ => {}
            }
        }
    }

    /// Returns the pattern of the expected reply.
    fn apply(&mut self, id: u8, operation: Operation) -> String {
        use Operation::*;
        use State::*;
        let (state, available) = (self.ids.get(&id).map(|entry| entry.0), self.count_available());
        let (next_state, reply) = match (state, operation) {
            (None, Exec { amount }) if amount > available => (None, "-EXECABORT ..."),
            (None, Exec { amount }) => {
                self.sold += amount;
                self.set_state(id, Executed { amount, remaining: available - amount });
                return format!("[{}, {}]", available - amount, self.sold);
            }
            (None, Reserve { amount, .. }) if amount > available => (None, "-INSUFFICIENT ..."),
            (None, Reserve { amount, timeout_ms }) => {
                (Some(Pending { amount, timeout_at: timeout_ms.map(|ms| self.now_ms + ms) }), "1")
            }
            (None, Confirm | Persist) => (None, "-TXUNKNOWN ..."),
            (None, Cancel) => (Some(Cancelled), "0"),

            (Some(Cancelled | Expired), Cancel) => (None, "0"),
            (Some(Cancelled), _) => (None, "-TXCANCELLED ..."),
            (Some(Expired), _) => (None, "-TXEXPIRED ..."),

            (Some(Pending { amount, .. }), Confirm) => {
                self.sold += amount;
                (Some(Confirmed { amount }), "1")
            }
            (Some(Pending { .. }), Cancel) => (Some(Cancelled), "1"),
            (Some(Pending { amount, timeout_at: Some(_) }), Persist) => {
                (Some(Pending { amount, timeout_at: None }), "1")
            }
            (Some(_), Confirm | Persist) => (None, "0"),
            (Some(_), Cancel) => (None, "-TXCOMMITTED ..."),

            (Some(Executed { amount: first, remaining }), Exec { amount }) if first == amount => {
                return format!("[{remaining}, ...]");
            }
            (
                Some(Pending { amount: first, .. } | Confirmed { amount: first }),
                Reserve { amount, .. },
            ) if first == amount => (None, "0"),
            (Some(_), Exec { .. } | Reserve { .. }) => (None, "-TXMISMATCH ..."),
        };
        next_state.into_iter().for_each(|state| self.set_state(id, state));
        reply.to_owned()
    }

    #[track_caller]
    fn assert_matches(&self, sim: &mut Simulation) {
        sim.assert_reply("audit", "GET stock", &format!("\"{}\"", self.count_available()));
        sim.assert_reply("audit", "HGET shop sold", &format!("\"{}\"", self.sold));
        for id in 0..ID_COUNT {
            let expected = self.ids.get(&id).map_or("nil".to_owned(), |(state, _)| {
                let name = match state {
                    State::Pending { .. } => "pending",
                    State::Confirmed { .. } | State::Executed { .. } => "committed",
                    State::Cancelled => "cancelled",
                    State::Expired => "expired",
                };
                format!("[\"state\", \"{name}\", ...]")
            });
            sim.assert_reply("audit", &format!("TX.STATUS {id}"), &expected);
        }
    }
}

fn reset_stock(sim: &mut Simulation, model: &mut Model) {
    sim.assert_reply("a", "FLUSHALL", "OK");
    sim.assert_reply("a", &format!("SET stock {INITIAL_STOCK}"), "OK");
    sim.assert_reply("a", "HSET shop sold 0", "1");
    model.sold = 0;
    for (id, (state, _)) in model.ids.clone() {
        if let State::Pending { .. } = state {
            model.set_state(id, State::Cancelled);
        }
    }
}

/// Evicts every key that can be evicted.
fn exhaust_memory(sim: &mut Simulation, model: &mut Model) {
    // Eviction waits for the memory that a running snapshot is about to free.
    while !sim.advance_snapshot(1000) {}
    sim.assert_reply("a", "CONFIG SET maxmemory 1mb maxmemory-policy allkeys-lru", "OK");
    sim.host.used_memory = 2 << 20;
    sim.advance_time_ms(1);
    model.advance_time_ms(1);
    sim.host.used_memory = 0;
    sim.assert_reply("a", "CONFIG SET maxmemory 0", "OK");
}

#[test]
fn ids_follow_the_state_table_and_stock_is_conserved() {
    for_each_seed(40, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut sim = Simulation::new(seed, &[("tx-id-retention".into(), KEEP_MS.to_string())]);
        let mut model = Model::default();
        reset_stock(&mut sim, &mut model);
        for _ in 0..250 {
            let (id, operation) = (rng.u8(..ID_COUNT), Operation::generate(&mut rng));
            let request = operation.format_request(id);
            match rng.u8(..24) {
                0..3 => {
                    let ms = rng.u64(..200);
                    sim.advance_time_ms(ms);
                    model.advance_time_ms(ms);
                }
                3 if rng.bool() => reset_stock(&mut sim, &mut model),
                4 => sim = sim.restart_copy(),
                5..8 => _ = sim.advance_snapshot(rng.usize(1..100)),
                8 => _ = sim.with_full_disk(|sim| sim.call("a", &request)),
                9 | 10 => {
                    let first = if rng.bool() { &*request } else { "FLUSHALL" };
                    let failing = [first, "TX.ASSERT NIL PING"].map(Request::parse);
                    assert!(
                        sim.send("a", &Request::transaction(failing)).pop().unwrap().is_error()
                    );
                }
                11 if model.has_persistent_reservation() => {
                    sim.assert_reply("a", "SET unreserved 1", "OK");
                    exhaust_memory(&mut sim, &mut model);
                    sim.assert_reply("a", "EXISTS unreserved", "0");
                }
                12 if model.sum_pending() > 0 => {
                    let write = ["DEL stock", "SET shop 1", "HDEL shop sold", "SWAPDB 0 1"];
                    sim.assert_reply("a", write[rng.usize(..write.len())], "-RESERVED ...");
                }
                _ => sim.assert_reply("a", &request, &model.apply(id, operation)),
            }
            model.assert_matches(&mut sim);
        }
    });
}

#[test]
fn snapshot_alone_holds_the_ids_of_its_first_instant() {
    for_each_seed(20, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut sim = Simulation::new(seed, &[("tx-id-retention".into(), KEEP_MS.to_string())]);
        let mut model = Model::default();
        reset_stock(&mut sim, &mut model);
        let mut run_operation = |sim: &mut Simulation, model: &mut Model| {
            let (id, operation) = (rng.u8(..ID_COUNT), Operation::generate(&mut rng));
            sim.assert_reply("a", &operation.format_request(id), &model.apply(id, operation));
        };
        (0..10).for_each(|_| run_operation(&mut sim, &mut model));
        let model_at_start = model.clone();
        while !sim.advance_snapshot(1) {
            run_operation(&mut sim, &mut model);
        }
        sim.host.log.clear();
        model_at_start.assert_matches(&mut sim.replay_copy());
    });
}

#[test]
fn expired_counter_stays_until_its_reservation_finishes_even_across_a_restart() {
    let mut sim = Simulation::new(0, &[]);
    sim.assert_reply("a", "SET stock 5 PX 10", "OK");
    sim.assert_reply("a", "TX.RESERVE r DEBIT stock 2", "1");
    sim.advance_time_ms(1000);
    let mut sim = sim.restart_copy();
    sim.advance_time_ms(1000);
    sim.assert_reply("a", "INCR stock", "4");
    sim.assert_reply("a", "TX.CANCEL r", "1");
    sim.advance_time_ms(1000);
    sim.assert_reply("a", "DBSIZE", "0");
}

#[test]
fn clock_step_across_a_reboot_ends_neither_a_timeout_nor_a_retention() {
    let mut sim = Simulation::new(0, &[]);
    sim.assert_reply("a", "TX.RESERVE r TIMEOUT 1000 CREDIT n 1", "1");
    sim.assert_reply("a", "TX.EXEC ID t KEEP 1000 2 INCR m", "[1]");
    sim.host.reboot();
    sim.host.step_wall_clock_ms(3_600_000);
    let mut sim = sim.restart_copy().restart_copy();
    sim.advance_time_ms(900);
    sim.assert_reply("a", "TX.EXEC ID t 2 INCR m", "[1]");
    sim.assert_reply("a", "TX.STATUS r", "[\"state\", \"pending\", ...]");
    sim.advance_time_ms(200);
    sim.assert_reply("a", "TX.CONFIRM r", "-TXEXPIRED ...");
}

#[test]
fn rebooted_follower_forgets_no_id_before_it_is_elected() {
    let mut sim = Simulation::new(0, &[("group".into(), "1=one:1".into())]);
    sim.engine.store().journal.set_version(Version::LATEST);
    sim.assert_reply("a", "TX.EXEC ID t KEEP 1000 2 INCR n", "[1]");
    sim.host.reboot();
    sim.host.step_wall_clock_ms(3_600_000);
    let mut sim = sim.replay_copy();
    sim.engine.store().journal.set_version(Version::LATEST);
    sim.engine.tick_follower(&mut sim.host);
    sim.engine.become_leader(sim.host.clocks);
    sim.assert_reply("a", "TX.EXEC ID t 2 INCR n", "[1]");
}

#[test]
fn reservations_protect_their_counters_without_a_log() {
    let mut sim = Simulation::new(0, &[("appendonly".into(), "no".into())]);
    sim.assert_reply("a", "TX.RESERVE r HCREDIT h f 1", "1");
    sim.assert_reply("a", "HSET h other 1", "1");
    sim.assert_reply("a", "HSET h f 1", "-RESERVED ...");
    assert_eq!(sim.host.log.len(), 0);
}

/// Two engines run the same transactions, one in each protocol. Each must answer a repeat in the other
/// protocol exactly as the other engine answered the first request.
#[test]
fn repeat_is_encoded_in_its_own_protocol() {
    for_each_seed(30, |seed| {
        let mut generator = Generator::new(seed, |command| {
            is_data_command(command)
                && command.group != CommandGroup::Transactions
                && !command.has_flag(BLOCKING)
                || command.name == "xread"
        });
        let settings = generator.generate_settings();
        let mut sims = [(); 2].map(|()| Simulation::new(seed, &settings));
        sims.iter_mut().for_each(|sim| _ = sim.call("resp3", "HELLO 3"));
        for id in 0..300 {
            let exec = Request::parse(&format!("TX.EXEC ID {id}"));
            let request = [generator.generate_requests(2).iter().fold(exec, |exec, inner| {
                inner.argv.iter().fold(exec.with(inner.argv.len().to_string()), Request::with)
            })];
            let [resp2, resp3] = [sims[0].send("resp2", &request), sims[1].send("resp3", &request)];
            if let [Value::Array(_)] = resp2[..] {
                assert_eq!(sims[0].send("resp3", &request), resp3);
                assert_eq!(sims[1].send("resp2", &request), resp2);
            }
        }
    });
}
