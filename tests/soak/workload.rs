//! Bank transfers and a lock-protected counter, whose invariants can be checked at any time.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
use std::{fmt, io};

use fastrand::Rng;
use latchdb_testkit::bank::{self, CLIENT_COUNT, ExpectedState, TransferClient, parse_counter};
use latchdb_testkit::group::is_try_again;
use latchdb_testkit::{Client, Request, Value};

#[derive(Default)]
pub struct Workload {
    /// Both are indexed by client id.
    sent_transfers: [AtomicU64; CLIENT_COUNT],
    acknowledged_transfers: [AtomicU64; CLIENT_COUNT],
    expected: Mutex<ExpectedState>,
    acknowledged_increments: AtomicU64,
    last_token: AtomicI64,
    audit_count: AtomicU64,
}

/// Returns the last reply. `TRYAGAIN`, from a node without a leader, counts as a connection error.
fn run_pipeline(client: &mut Client, requests: &[Request]) -> io::Result<Value> {
    let mut replies = client.try_call_pipeline(requests)?;
    if replies.iter().any(is_try_again) {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(replies.pop().expect("a reply"))
}

fn run_command(client: &mut Client, command: &str) -> io::Result<Value> {
    run_pipeline(client, &[Request::parse(command)])
}

impl Workload {
    /// Makes a random number of transfers. Some abort partway, and must be rolled back.
    pub fn run_transfers(
        &self,
        connection: &mut Client,
        client: TransferClient,
        rng: &mut Rng,
    ) -> io::Result<()> {
        // A transfer from an earlier connection may still commit. `WATCH` prevents a duplicate.
        let read_counter =
            ["WATCH", "GET"].map(|name| Request::parse(name).with(client.format_counter_key()));
        for _ in 0..rng.usize(1..40) {
            if rng.u8(..5) == 0 {
                assert!(run_pipeline(connection, &client.build_aborted_transfer(rng))?.is_error());
                continue;
            }
            let sequence = parse_counter(&run_pipeline(connection, &read_counter)?) as u64;
            let acknowledged = &self.acknowledged_transfers[client.id];
            assert!(sequence >= acknowledged.load(SeqCst), "transfer {sequence} was lost");
            self.sent_transfers[client.id].fetch_max(sequence + 1, SeqCst);
            let reply = run_pipeline(connection, &client.build_transfer(sequence, rng))?;
            if !reply.is_nil() {
                assert!(!reply.items().iter().any(Value::is_error), "{reply}");
                acknowledged.store(sequence + 1, SeqCst);
            }
        }
        Ok(())
    }

    /// Increments one counter by read-modify-write and another with `INCR`. With two concurrent
    /// holders, only the first counter would lose an increment.
    pub fn increment_under_lock(&self, client: &mut Client, rng: &mut Rng) -> io::Result<()> {
        for _ in 0..rng.usize(1..20) {
            let last_token = self.last_token.load(SeqCst);
            let acquire = format!("LOCK.ACQUIRE counter owner-{} 500 WAIT 1000", rng.u64(..));
            let grant = run_command(client, &acquire)?;
            if grant.is_nil() {
                continue;
            }
            let token = grant.items()[0].integer();
            assert!(token > last_token, "fencing token {token} follows {last_token}");
            self.last_token.fetch_max(token, SeqCst);
            let count = parse_counter(&run_command(client, "GET locked-count")?) + 1;
            let guard = format!("LOCK.GUARD counter {token}");
            let commands = [&guard, &format!("SET locked-count {count}"), "INCR atomic-count"];
            let reply = run_pipeline(client, &Request::transaction(commands.map(Request::parse)))?;
            self.acknowledged_increments.fetch_add((!reply.is_error()).into(), SeqCst);
            run_command(client, &format!("LOCK.RELEASE counter {token}"))?;
        }
        Ok(())
    }

    /// Asserts that the data contains every acknowledged write, and no transfer that was not sent.
    pub fn run_audit(&self, client: &mut Client) -> io::Result<()> {
        let mut expected = self.expected.lock().unwrap();
        for (id, count) in self.acknowledged_transfers.iter().enumerate() {
            expected.record_transfers(id, count.load(SeqCst));
        }
        expected.verify_audit(&run_pipeline(client, &bank::build_audit())?);
        for (&applied, sent) in expected.transfer_counts.iter().zip(&self.sent_transfers) {
            assert!(applied <= sent.load(SeqCst), "{applied} transfers applied, {sent:?} sent");
        }

        let acknowledged = self.acknowledged_increments.load(SeqCst);
        let counters = run_command(client, "MGET locked-count atomic-count")?;
        let [locked, atomic] = [0, 1].map(|index| parse_counter(&counters.items()[index]) as u64);
        assert_eq!(locked, atomic, "an increment under the lock was overwritten");
        assert!(
            atomic >= acknowledged,
            "{atomic} of {acknowledged} acknowledged increments remain"
        );
        self.audit_count.fetch_add(1, SeqCst);
        Ok(())
    }

    /// Returns the numbers of acknowledged transfers, acknowledged increments and audits.
    fn get_totals(&self) -> [u64; 3] {
        let transfers = self.acknowledged_transfers.iter().map(|count| count.load(SeqCst)).sum();
        [transfers, self.acknowledged_increments.load(SeqCst), self.audit_count.load(SeqCst)]
    }

    pub fn has_made_progress(&self) -> bool {
        !self.get_totals().contains(&0)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [transfers, increments, audits] = self.get_totals();
        write!(f, "{transfers} transfers, {increments} increments under a lock, {audits} audits")
    }
}
