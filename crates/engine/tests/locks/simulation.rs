//! Random contention, crashes and clock steps. Every reply must match the model's, and no two
//! clients may hold conflicting leases in real time.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value, for_each_seed};

use crate::model::{AcquireRequest, Mode, Model, ModelReply, Operation, Waiter};

const CLIENTS: u8 = 7;
const NAMES: u8 = 4;
const FOREVER: u64 = 1 << 40;

#[test]
fn locks_follow_the_model_through_disconnects_restarts_rollbacks_and_clock_steps() {
    for_each_seed(150, |seed| {
        let mut simulation = LockSimulation::new(seed);
        (0..400).for_each(|_| simulation.step());
    });
}

struct LockSimulation {
    sim: Simulation,
    model: Model,
    rng: Rng,
    has_limits: bool,
    /// Fencing tokens, indexed by grant number.
    tokens: Vec<i64>,
    /// Real time, which the server's clocks need not match.
    real_ms: u64,
    /// For each grant, the real time until which its holder considers the lease valid.
    client_leases: BTreeMap<usize, (AcquireRequest, u64)>,
    /// For each grant, the real time until which its minimum hold must exclude other grants.
    min_holds: BTreeMap<usize, (AcquireRequest, u64)>,
    /// By the name of the client. Watchers are separate from the clients that acquire locks.
    watchers: BTreeMap<String, Watcher>,
}

/// A client that is blocked in `LOCK.WATCH`.
struct Watcher {
    name: u8,
    known_token: i64,
    deadline: u64,
}

/// Events.
impl LockSimulation {
    fn new(seed: u64) -> Self {
        Self {
            sim: Simulation::new(seed, &[]),
            model: Model::default(),
            rng: Rng::with_seed(seed),
            has_limits: seed.is_multiple_of(2),
            tokens: Vec::new(),
            real_ms: 0,
            client_leases: BTreeMap::new(),
            min_holds: BTreeMap::new(),
            watchers: BTreeMap::new(),
        }
    }

    fn step(&mut self) {
        let client = self.rng.u8(..CLIENTS);
        let is_waiting = self.model.waiters.iter().any(|waiter| waiter.client == client);
        match self.rng.u8(..100) {
            0..10 => {
                let ms = self.choose_time_step();
                self.advance_time(ms);
            }
            10..13 => self.disconnect(client),
            13..20 => _ = self.sim.advance_snapshot(1),
            20..22 => self.restart(),
            22 => self.sim.host.step_wall_clock_ms(self.rng.i64(-50..50) * 1000),
            23..25 => self.fill_disk(),
            25..35 => self.start_watch(format!("watcher{client}")),
            _ if is_waiting => return,
            35..44 => self.run_transaction(client),
            44..48 => self.retry_after_lost_reply(client),
            _ => {
                let operation = self.generate_operation(client);
                self.run(client, &operation);
            }
        }
        self.advance_time(0);
        while let Some((waiter, model_reply)) = self.model.grant_next_waiter() {
            let reply =
                self.sim.read(&waiter.client.to_string()).pop().expect("a grant to the waiter");
            self.assert_matches_model(&reply, model_reply, self.model.now - waiter.since);
        }
        self.assert_watchers();
        for client in 0..CLIENTS {
            assert_eq!(self.sim.read(&client.to_string()), [], "{client} was woken");
        }
        let name = self.rng.u8(..NAMES);
        self.assert_lock_info(name);
    }

    /// Replaces the connection `client`, and watches a lock on it.
    fn start_watch(&mut self, client: String) {
        self.sim.disconnect(&client);
        let (name, wait_ms) =
            (self.rng.u8(..NAMES), [self.rng.u64(1..300), FOREVER][self.rng.usize(..2)]);
        let (known_token, reply) = self.describe_newest_holder(name);
        self.sim.assert_reply(&client, &format!("LOCK.WATCH {name} 1 WAIT {wait_ms}"), &reply);
        let request = Request::parse(&format!("LOCK.WATCH {name} {known_token} WAIT {wait_ms}"));
        assert_eq!(self.sim.send(&client, &[request]), []);
        self.watchers
            .insert(client, Watcher { name, known_token, deadline: self.model.now + wait_ms });
    }

    /// Often advances to the exact end of a lease or minimum hold, or one millisecond beyond.
    fn choose_time_step(&mut self) -> u64 {
        let lease_ends = self.model.grants.iter().map(|held| held.end);
        let min_hold_ends = self.model.ended_grants.iter().filter_map(|ended| ended.min_hold_end);
        match lease_ends.chain(min_hold_ends).map(|end| end - self.model.now).min() {
            Some(remaining_ms) if self.rng.bool() => remaining_ms + self.rng.u64(..2),
            _ => self.rng.u64(..100),
        }
    }

    fn advance_time(&mut self, ms: u64) {
        self.real_ms += ms;
        self.sim.advance_time_ms(ms);
        for client in self.model.advance_time(ms) {
            assert_eq!(self.sim.read(&client.to_string()), [Value::Nil], "a timeout of {client}");
        }
    }

    fn disconnect(&mut self, client: u8) {
        self.sim.disconnect(&client.to_string());
        self.model.waiters.retain(|waiter| waiter.client != client);
    }

    fn restart(&mut self) {
        // Logs the time of the crash, so that the model need not derive it.
        self.sim.assert_reply("observer", "SET alive yes", "OK");
        let (down_ms, reboots) = (self.rng.u64(..300), self.rng.bool());
        let step_ms = self.rng.i64(-1..=1) * 20_000;
        self.real_ms += down_ms;
        self.sim.host.advance_time_ms(down_ms);
        self.sim.host.step_wall_clock_ms(step_ms);
        if reboots {
            self.sim.host.reboot();
        }
        let crashed_at = self.sim.engine.store().clock.now();
        let history = std::mem::take(&mut self.sim.history);
        self.sim = self.sim.restart_copy();
        self.sim.history = history;
        self.watchers.clear();
        let counted_ms = self.sim.engine.store().clock.now().0 - crashed_at.0;
        let wall_ms = down_ms.saturating_add_signed(step_ms);
        if reboots {
            // Less is counted if the wall clock has been further ahead before.
            assert!(counted_ms <= wall_ms, "counted {counted_ms} ms of {wall_ms} ms");
            self.model.restart(counted_ms, counted_ms);
        } else {
            self.model.restart(wall_ms.min(down_ms), 0);
        }
        self.sim.history.record(format!("down {down_ms} ms, step {step_ms} ms, reboot {reboots}"));
    }

    fn fill_disk(&mut self) {
        self.sim.history.record("the disk is full for a while");
        self.sim.host.is_disk_full = true;
        for _ in 0..3 {
            let ms = self.rng.u64(..150);
            self.advance_time(ms);
            self.assert_watchers();
            let mut operation = self.generate_operation(0);
            if let Operation::Acquire(acquire) = &mut operation {
                (acquire.wait_ms, acquire.is_resume) = (0, false);
            }
            let reply = self.sim.call("observer", &self.format_operation(&operation));
            match self.model.clone().apply(&operation) {
                ModelReply::Granted { .. }
                | ModelReply::Renewed { .. }
                | ModelReply::Count(1..) => {
                    self.assert_matches_model(&reply, ModelReply::Error("MISCONF"), 0);
                }
                // `LOCK.BREAK` may still need to log the removal of expired grants.
                _ if matches!(operation, Operation::Break { .. }) => {}
                model_reply => self.assert_matches_model(&reply, model_reply, 0),
            }
        }
        self.sim.host.is_disk_full = false;
        self.advance_time(60);
    }

    fn retry_after_lost_reply(&mut self, client: u8) {
        let acquire = AcquireRequest { wait_ms: 0, ..self.generate_acquire(client) };
        self.run(client, &Operation::Acquire(acquire.clone()));
        self.assert_watchers();
        self.disconnect(client);
        self.run(client, &Operation::Acquire(AcquireRequest { is_resume: true, ..acquire }));
    }

    fn run(&mut self, client: u8, operation: &Operation) {
        let (request, sync_count) =
            (Request::parse(&self.format_operation(operation)), self.sim.host.sync_count);
        let reply = self.sim.send(&client.to_string(), &[request]).pop();
        match (operation, self.model.apply(operation)) {
            (Operation::Acquire(acquire), ModelReply::Nil) if acquire.wait_ms > 0 => {
                self.assert_wait_result(
                    Waiter { client, acquire: acquire.clone(), since: self.model.now },
                    reply,
                );
            }
            (_, model_reply) => {
                let grants_lease =
                    matches!(model_reply, ModelReply::Granted { .. } | ModelReply::Renewed { .. });
                assert!(
                    !grants_lease || self.sim.host.sync_count > sync_count,
                    "a lease was not synced"
                );
                self.remove_ended_leases(operation);
                self.assert_matches_model(&reply.expect("a reply"), model_reply, 0);
            }
        }
    }

    /// Runs an atomic transaction, which half of the time ends in a failing guard.
    fn run_transaction(&mut self, client: u8) {
        let operations: Vec<_> =
            (0..self.rng.u8(1..5)).map(|_| self.generate_operation(client)).collect();
        let must_abort = self.rng.bool();
        let ending = if must_abort { "LOCK.GUARD 0 0" } else { "TX.ATOMIC" };
        let lines = operations
            .iter()
            .map(|operation| self.format_operation(operation))
            .chain([ending.to_owned()]);
        let requests = Request::transaction(lines.map(|line| Request::parse(&line)));
        let reply = self.sim.send(&client.to_string(), &requests).pop().expect("a reply");
        let mut trial = self.model.clone();
        if must_abort
            || operations
                .iter()
                .any(|operation| matches!(trial.apply(operation), ModelReply::Error(_)))
        {
            return self.assert_matches_model(&reply, ModelReply::Error("EXECABORT"), 0);
        }
        for (operation, reply) in operations.iter().zip(reply.items()) {
            let model_reply = self.model.apply(operation);
            self.remove_ended_leases(operation);
            self.assert_matches_model(reply, model_reply, 0);
        }
    }
}

/// Request generation.
impl LockSimulation {
    fn generate_operation(&mut self, client: u8) -> Operation {
        let Some((name, grant)) = self.choose_target().filter(|_| self.rng.bool()) else {
            return Operation::Acquire(self.generate_acquire(client));
        };
        match self.rng.u8(..12) {
            0 => Operation::Break { name },
            1 | 2 => Operation::Guard { name, grant },
            3..7 => Operation::Renew { name, grant, lease_ms: self.rng.u64(1..400) },
            _ => Operation::Release { name, grant },
        }
    }

    /// Chooses a name and a grant, usually one that holds that name.
    fn choose_target(&mut self) -> Option<(u8, usize)> {
        match self.rng.choice(&self.model.grants).filter(|_| self.rng.u8(..5) > 0) {
            Some(held) => Some((*self.rng.choice(&held.acquire.names)?, held.number)),
            None => Some((self.rng.u8(..NAMES), self.rng.choice(0..self.tokens.len())?)),
        }
    }

    fn generate_acquire(&mut self, client: u8) -> AcquireRequest {
        let rng = &mut self.rng;
        let mut names: Vec<u8> = (0..NAMES).collect();
        rng.shuffle(&mut names);
        names.truncate([1, 1, 1, 1, 2, 3][rng.usize(..6)]);
        AcquireRequest {
            owner: if rng.u8(..10) == 0 { rng.u8(..CLIENTS) } else { client },
            names,
            mode: match rng.u8(..10) {
                0..4 if self.has_limits => Mode::Limit([1, 2, 2, 2, 3][rng.usize(..5)]),
                0..2 | 4..6 => Mode::Shared,
                _ => Mode::Exclusive,
            },
            lease_ms: rng.u64(1..400),
            wait_ms: [0, rng.u64(1..300), FOREVER][rng.usize(..3)],
            min_hold_ms: if rng.u8(..4) == 0 { rng.u64(1..400) } else { 0 },
            max_hold_ms: (rng.u8(..3) == 0).then(|| rng.u64(1..600)),
            max_renewals: (rng.u8(..3) == 0).then(|| rng.u64(..3)),
            is_resume: rng.u8(..5) == 0,
        }
    }

    fn format_operation(&self, operation: &Operation) -> String {
        match *operation {
            Operation::Acquire(ref acquire) => format_acquire(acquire),
            Operation::Renew { name, grant, lease_ms } => {
                format!("LOCK.RENEW {name} {} {lease_ms}", self.tokens[grant])
            }
            Operation::Release { name, grant } => {
                format!("LOCK.RELEASE {name} {}", self.tokens[grant])
            }
            Operation::Guard { name, grant } => format!("LOCK.GUARD {name} {}", self.tokens[grant]),
            Operation::Break { name } => format!("LOCK.BREAK {name}"),
        }
    }
}

fn format_acquire(acquire: &AcquireRequest) -> String {
    let options = [
        Some(match acquire.wait_ms {
            FOREVER => "WAIT FOREVER".to_owned(),
            ms => format!("WAIT {ms}"),
        }),
        match acquire.mode {
            Mode::Exclusive => None,
            Mode::Shared => Some("SHARED".to_owned()),
            Mode::Limit(limit) => Some(format!("LIMIT {limit}")),
        },
        (acquire.min_hold_ms > 0).then(|| format!("MINHOLD {}", acquire.min_hold_ms)),
        acquire.max_hold_ms.map(|ms| format!("MAXHOLD {ms}")),
        acquire.max_renewals.map(|limit| format!("MAXRENEWALS {limit}")),
        acquire.is_resume.then(|| "RESUME".to_owned()),
        (acquire.names.len() > 1).then(|| "ALSO".to_owned()),
    ];
    let mut line =
        format!("LOCK.ACQUIRE {} {} {}", acquire.names[0], acquire.owner, acquire.lease_ms);
    for argument in
        options.into_iter().flatten().chain(acquire.names[1..].iter().map(u8::to_string))
    {
        write!(line, " {argument}").unwrap();
    }
    line
}

/// Assertions.
impl LockSimulation {
    /// The request was sent `waited_ms` ago.
    fn assert_matches_model(&mut self, reply: &Value, model_reply: ModelReply, waited_ms: u64) {
        let expected = match model_reply {
            ModelReply::Granted { grant, valid_ms } => {
                let Value::Array(items) = reply else { panic!("{reply} is not {model_reply:?}") };
                if grant == self.tokens.len() {
                    let token = items[0].integer();
                    assert!(Some(&token) > self.tokens.last() && token < 1 << 53, "token {token}");
                    self.tokens.push(token);
                    self.record_min_hold(grant);
                }
                self.record_client_lease(grant, valid_ms - waited_ms);
                format!("[{}, {valid_ms}]", self.tokens[grant])
            }
            ModelReply::Renewed { grant, valid_ms } => {
                self.record_client_lease(grant, valid_ms);
                valid_ms.to_string()
            }
            ModelReply::Count(count) => count.to_string(),
            ModelReply::Ok => "OK".to_owned(),
            ModelReply::Nil => "nil".to_owned(),
            ModelReply::Error(code) => {
                return assert!(
                    reply.to_string().starts_with(&format!("-{code} ")),
                    "{reply} is not a {code} error"
                );
            }
        };
        assert_eq!(reply.to_string(), expected);
    }

    /// Records a lease and asserts mutual exclusion in real time, independent of the model's clock.
    fn record_client_lease(&mut self, grant: usize, remaining_ms: u64) {
        let held = self.model.grants.iter().find(|held| held.number == grant).expect("it is held");
        self.client_leases.retain(|&other, (_, until)| other != grant && *until >= self.real_ms);
        let holders = self.client_leases.values().map(|(acquire, _)| acquire);
        assert!(
            held.acquire.is_compatible_with(holders),
            "{held:?} conflicts with {:?}",
            self.client_leases
        );
        self.client_leases.insert(grant, (held.acquire.clone(), self.real_ms + remaining_ms));
    }

    /// Asserts in real time that a new grant violates no minimum hold, and records its own.
    fn record_min_hold(&mut self, grant: usize) {
        let held = self.model.grants.iter().find(|held| held.number == grant).expect("it is held");
        self.min_holds.retain(|_, (_, until)| *until >= self.real_ms);
        let occupants = self.min_holds.values().map(|(acquire, _)| acquire);
        assert!(
            held.acquire.is_compatible_with(occupants),
            "{held:?} conflicts with {:?}",
            self.min_holds
        );
        if held.acquire.min_hold_ms > 0 {
            self.min_holds
                .insert(grant, (held.acquire.clone(), self.real_ms + held.acquire.min_hold_ms));
        }
    }

    /// Returns the token of the newest holder of `name`, and the reply of `LOCK.WATCH` for it.
    fn describe_newest_holder(&self, name: u8) -> (i64, String) {
        self.model.find_newest_holder(name).map_or((0, "[0, nil]".to_owned()), |held| {
            let token = self.tokens[held.number];
            (token, format!(r#"[{token}, "{}"]"#, held.acquire.owner))
        })
    }

    /// Exactly the watchers whose locks have changed, or whose waits have timed out, have a reply.
    fn assert_watchers(&mut self) {
        for (client, watcher) in std::mem::take(&mut self.watchers) {
            let (token, expected) = self.describe_newest_holder(watcher.name);
            let (has_changed, has_timed_out) =
                (token != watcher.known_token, watcher.deadline < self.model.now);
            match self.sim.read(&client).pop() {
                None => {
                    assert!(!has_changed && !has_timed_out, "{client} was not woken");
                    self.watchers.insert(client, watcher);
                }
                // Timeouts precede the grants of the same tick, so the reply may predate those.
                Some(reply) if has_timed_out => {
                    let is_valid =
                        reply.is_nil() || reply.items()[0].integer() != watcher.known_token;
                    assert!(is_valid, "{client} got {reply}");
                }
                Some(reply) => assert_eq!(reply.to_string(), expected, "the reply to {client}"),
            }
        }
    }

    fn remove_ended_leases(&mut self, operation: &Operation) {
        if let Operation::Break { name } = operation {
            self.min_holds.retain(|_, (acquire, _)| !acquire.names.contains(name));
        }
        self.client_leases.retain(|&number, (acquire, _)| match *operation {
            Operation::Release { name, grant } => number != grant || !acquire.names.contains(&name),
            Operation::Break { name } => !acquire.names.contains(&name),
            _ => true,
        });
    }

    fn assert_wait_result(&mut self, waiter: Waiter, reply: Option<Value>) {
        let mut queued = self.model.clone();
        queued.waiters.push(waiter);
        if let Some(reply) = reply {
            self.assert_matches_model(&reply, ModelReply::Error("DEADLOCK"), 0);
            // With `RESUME`, a waiter in a cycle can still be satisfied by another request's grant.
            queued.waiters.iter_mut().for_each(|waiter| waiter.acquire.is_resume = false);
            return assert!(!queued.can_drain(), "a false {reply}");
        }
        let owners = || queued.waiters.iter().map(|waiter| waiter.acquire.owner);
        let is_one_wait_per_owner =
            owners().all(|owner| owners().filter(|&other| other == owner).count() == 1);
        if !self.has_limits && is_one_wait_per_owner && self.model.clone().can_drain() {
            assert!(queued.clone().can_drain(), "a deadlock was not reported");
        }
        self.model = queued;
    }

    fn assert_lock_info(&mut self, name: u8) {
        let (model, now) = (&self.model, self.model.now);
        let holders = || model.grants.iter().filter(|held| held.acquire.names.contains(&name));
        let occupants =
            || model.iter_occupants().filter(|grant| grant.acquire.names.contains(&name));
        let min_hold =
            match occupants().filter_map(|grant| grant.min_hold_end?.checked_sub(now)).max() {
                Some(remaining_ms) => format!(r#", "minhold", {remaining_ms}"#),
                None => String::new(),
            };
        let mode = match occupants().next().map(|held| held.acquire.mode) {
            None => return self.sim.assert_reply("observer", &format!("LOCK.INFO {name}"), "nil"),
            Some(Mode::Limit(limit)) => format!("limit {limit}"),
            Some(mode) => format!("{mode:?}").to_lowercase(),
        };
        let holders = holders().map(|held| {
            let (owner, token, renewals) = (held.acquire.owner, self.tokens[held.number], held.renewals);
            let (held, left) = (now - held.since, held.end - now);
            format!(
                r#"["owner", "{owner}", "token", {token}, "held", {held}, "left", {left}, "renewals", {renewals}]"#
            )
        });
        let waiters = (model.waiters.iter().filter(|waiter| waiter.acquire.names.contains(&name)))
            .map(|waiter| {
                format!(
                    r#"["owner", "{}", "waited", {}]"#,
                    waiter.acquire.owner,
                    now - waiter.since
                )
            });
        let (holders, waiters) =
            (holders.collect::<Vec<_>>().join(", "), waiters.collect::<Vec<_>>().join(", "));
        let expected = format!(
            r#"["mode", "{mode}", "holders", [{holders}], "waiters", [{waiters}]{min_hold}]"#
        );
        assert_eq!(self.sim.call("observer", &format!("LOCK.INFO {name}")).to_string(), expected);
    }
}
