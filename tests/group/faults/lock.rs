//! The linearizability model and workload of a lease: a native lock, or a key set with `SET NX PX`.

use std::sync::atomic::{AtomicI64, Ordering};

use latchdb_testkit::Value;
use porcupine_rs::Model;

use super::history::{History, NEVER, Span, Time};
use super::session::Session;

const RENEW_KEY_SCRIPT: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then \
    return redis.call('PEXPIRE', KEYS[1], ARGV[2], 'GT') + 1 end return 0";

#[derive(Clone, Debug)]
pub struct Lock;

/// A lease that the client may rely on until `valid_until`. The server may keep it for longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    /// Unknown if the reply was lost.
    pub token: Option<i64>,
    pub valid_until: Time,
}

#[derive(Clone, Debug)]
pub enum Event {
    Granted(Grant),
    Rejected,
    /// An acquisition whose reply was lost.
    MaybeGranted {
        valid_until: Time,
    },
    /// A renewal or a guarded write.
    Confirmed {
        token: i64,
        valid_until: Time,
    },
    Released(i64),
    MaybeReleased(i64),
    /// The server reports that the grant with this token has ended.
    Lost(i64),
}

#[derive(Clone, Debug)]
pub struct Op {
    pub event: Event,
    pub ended_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    holder: Option<Grant>,
    /// The end of the last lease that must have expired. No later operation can end before it.
    min_time: Time,
}

impl Model for Lock {
    type State = State;
    type Op = Op;
    type Metadata = ();

    fn init() -> State {
        State::default()
    }

    fn step(&state: &State, op: &Op) -> (bool, State) {
        let is_held_by = |token| state.holder.is_some_and(|holder| holder.token == Some(token));
        let lease_end = state.holder.map_or(0, |holder| holder.valid_until);
        let with_holder = |holder| State { holder, min_time: state.min_time.max(lease_end) };
        let (is_possible, next) = match op.event {
            Event::Granted(grant) => (true, with_holder(Some(grant))),
            Event::MaybeGranted { valid_until } => {
                (true, with_holder(Some(Grant { token: None, valid_until })))
            }
            Event::Rejected => (state.holder.is_some(), state),
            Event::Confirmed { token, valid_until } => {
                let holder =
                    Some(Grant { token: Some(token), valid_until: valid_until.max(lease_end) });
                (is_held_by(token), State { holder, ..state })
            }
            Event::Released(token) => (is_held_by(token), State { holder: None, ..state }),
            Event::MaybeReleased(token) if is_held_by(token) => {
                (true, State { holder: None, ..state })
            }
            Event::Lost(token) if is_held_by(token) => (true, with_holder(None)),
            Event::MaybeReleased(_) | Event::Lost(_) => (true, state),
        };
        (is_possible && next.min_time <= op.ended_at, next)
    }
}

pub fn record_event(history: &History<Lock>, object: usize, span: Span, event: Event) {
    history.record(object, span, Op { event, ended_at: span.end });
}

/// Checks that each token, across all locks, exceeds every token granted before it was requested.
pub fn check_tokens(history: &History<Lock>) -> Result<(), String> {
    let mut grants = Vec::new();
    for operation in history.operations() {
        if let Event::Granted(Grant { token: Some(token), .. }) = operation.op.event {
            grants.push((token, Span { start: operation.call_time, end: operation.return_time }));
        }
    }
    grants.sort_by_key(|(token, _)| *token);
    let mut latest_start = 0;
    for (index, (token, span)) in grants.iter().enumerate() {
        if span.end < latest_start || index > 0 && grants[index - 1].0 == *token {
            return Err(format!(
                "token {token} at {span:?} is repeated, or was granted before a smaller one"
            ));
        }
        latest_start = latest_start.max(span.start);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum LockKind {
    Native,
    Key,
}

/// One cycle of acquiring, renewing and releasing a lock.
struct LockCycle<'a, 'control> {
    session: &'a mut Session<'control>,
    history: &'a History<Lock>,
    kind: LockKind,
    object: usize,
    name: String,
    lease_ms: i64,
}

pub fn run_iteration(kind: LockKind, session: &mut Session, history: &History<Lock>) -> Option<()> {
    // A short lease is sometimes left to expire. A long one outlasts an election.
    let is_short = session.rng.u8(..4) == 0;
    let (object, lease_ms) = (history.current_object(), if is_short { 100 } else { 1500 });
    let name = format!("lock:{object}");
    let mut cycle = LockCycle { session, history, kind, object, name, lease_ms };
    let token = cycle.acquire_lock()?;
    for _ in 0..cycle.session.rng.u8(..4) {
        cycle.session.sleep_randomly(15);
        cycle.confirm_lock(token);
    }
    if is_short && cycle.session.rng.bool() {
        return Some(());
    }
    // A disconnected holder reconnects to learn whether it still holds the lock.
    for _ in 0..40 {
        if cycle.session.is_connected() || cycle.confirm_lock(token).is_some() {
            break;
        }
        cycle.session.sleep_randomly(50);
    }
    cycle.release_lock(token)
}

impl LockCycle<'_, '_> {
    fn acquire_lock(&mut self) -> Option<i64> {
        static LAST_OWNER: AtomicI64 = AtomicI64::new(0);
        let (Self { name, lease_ms, .. }, owner) =
            (&*self, LAST_OWNER.fetch_add(1, Ordering::Relaxed));
        let command = match self.kind {
            LockKind::Native => {
                format!("LOCK.ACQUIRE {name} {owner} {lease_ms} WAIT {}", owner % 2 * 50)
            }
            LockKind::Key => format!("SET {name} {owner} NX PX {lease_ms}"),
        };
        let (span, reply) = self.session.send_commands(&[&command])?;
        let valid_until = span.start + self.lease_ms * 1000;
        let event = match reply {
            None => Event::MaybeGranted { valid_until },
            Some(Value::Nil) => Event::Rejected,
            Some(Value::Status(_)) => Event::Granted(Grant { token: Some(owner), valid_until }),
            Some(reply) => {
                let (token, valid_ms) = (reply.items()[0].integer(), reply.items()[1].integer());
                Event::Granted(Grant {
                    token: Some(token),
                    valid_until: span.start + valid_ms * 1000,
                })
            }
        };
        record_event(self.history, self.object, span, event.clone());
        if let Event::Granted(grant) = event { grant.token } else { None }
    }

    /// Renews the lease or makes a guarded write. A lost reply is not recorded: the request can
    /// only have extended the lease, which the model always allows.
    fn confirm_lock(&mut self, token: i64) -> Option<()> {
        let Self { session, name, lease_ms, .. } = self;
        let (span, reply) = match self.kind {
            LockKind::Native if session.rng.bool() => {
                session.send_query(&[&format!("LOCK.RENEW {name} {token} {lease_ms}")])
            }
            LockKind::Native => {
                let guard = format!("LOCK.GUARD {name} {token}");
                session.send_query(&[
                    "MULTI",
                    &guard,
                    &format!("SET fenced:{name} {token}"),
                    "EXEC",
                ])
            }
            LockKind::Key => session
                .send_query(&[&format!("EVAL \"{RENEW_KEY_SCRIPT}\" 1 {name} {token} {lease_ms}")]),
        }?;
        let confirmed_for =
            |valid_ms: i64| Event::Confirmed { token, valid_until: span.start + valid_ms * 1000 };
        let event = match (self.kind, reply) {
            (LockKind::Native, Value::Error(error)) if error.contains("LOCKLOST") => {
                Event::Lost(token)
            }
            (LockKind::Native, Value::Array(_)) => confirmed_for(0),
            (LockKind::Native, valid_ms) => confirmed_for(valid_ms.integer()),
            (LockKind::Key, reply) if reply.integer() == 0 => Event::Lost(token),
            (LockKind::Key, _) => confirmed_for(self.lease_ms),
        };
        record_event(self.history, self.object, span, event);
        Some(())
    }

    fn release_lock(&mut self, token: i64) -> Option<()> {
        let command = match self.kind {
            LockKind::Native => format!("LOCK.RELEASE {} {token}", self.name),
            LockKind::Key => format!("DELIFEQ {} {token}", self.name),
        };
        let (span, reply) = self.session.send_commands(&[&command])?;
        let event = match reply.map(|reply| reply.integer()) {
            None => Event::MaybeReleased(token),
            Some(0) => Event::Lost(token),
            Some(_) => Event::Released(token),
        };
        record_event(self.history, self.object, span, event);
        (span.end != NEVER).then_some(())
    }
}
