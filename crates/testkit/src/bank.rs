//! The bank workload: transfers between accounts whose balances always sum to zero.
//!
//! Each [`TransferClient`] makes a deterministic sequence of transfers, and counts them in the same
//! transactions. The counters therefore determine every balance, which [`ExpectedState`] checks.

use fastrand::Rng;

use crate::{Request, Value};

pub const CLIENT_COUNT: usize = 4;
const ACCOUNT_COUNT: usize = 16;
const ACCOUNTS: Accounts<ACCOUNT_COUNT> = Accounts { bank_id: 0 };
/// Both limits keep the dataset bounded in a long run.
const MAX_JOURNAL_LEN: usize = 1000;
const MEMO_KEYS_PER_CLIENT: u64 = 64;

/// A transfer of `amount` between two account indexes.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: usize,
    pub to: usize,
    pub amount: i64,
}

impl Transfer {
    pub fn apply_to(self, balances: &mut [i64]) {
        balances[self.from] -= self.amount;
        balances[self.to] += self.amount;
    }
}

/// The keys of a bank with `N` accounts. A missing key is a balance of 0.
#[derive(Clone, Copy)]
pub struct Accounts<const N: usize> {
    pub bank_id: usize,
}

impl<const N: usize> Accounts<N> {
    /// Picks two different accounts, and an amount from 1 to `max_amount`.
    pub fn generate_transfer(rng: &mut Rng, max_amount: i64) -> Transfer {
        let from = rng.usize(..N);
        Transfer { from, to: (from + rng.usize(1..N)) % N, amount: rng.i64(1..=max_amount) }
    }

    pub fn format_key(self, index: usize) -> String {
        format!("account:{}:{index}", self.bank_id)
    }

    /// Returns the debit command and the credit command.
    pub fn format_transfer(self, Transfer { from, to, amount }: Transfer) -> [String; 2] {
        let (payer, payee) = (self.format_key(from), self.format_key(to));
        [format!("DECRBY {payer} {amount}"), format!("INCRBY {payee} {amount}")]
    }

    /// Returns the command that reads all balances, for [`Self::parse_balances`].
    pub fn format_read(self) -> String {
        format!("MGET {}", Vec::from_iter((0..N).map(|index| self.format_key(index))).join(" "))
    }

    #[track_caller]
    pub fn parse_balances(reply: &Value) -> [i64; N] {
        std::array::from_fn(|index| parse_counter(&reply.items()[index]))
    }
}

/// Parses the reply to `GET` of a counter. A missing key counts as 0.
#[track_caller]
pub fn parse_counter(reply: &Value) -> i64 {
    if reply.is_nil() { 0 } else { reply.integer() }
}

/// Builds the requests of one client, whose transfers have sequence numbers from 0.
#[derive(Clone, Copy)]
pub struct TransferClient {
    /// Less than [`CLIENT_COUNT`].
    pub id: usize,
}

impl TransferClient {
    /// The key that counts this client's applied transfers.
    pub fn format_counter_key(self) -> String {
        format!("transfers:{}", self.id)
    }

    /// Builds transfer `sequence` as a transaction, at random with or without `TX.ATOMIC`.
    pub fn build_transfer(self, sequence: u64, rng: &mut Rng) -> Vec<Request> {
        let atomic = rng.bool().then(|| Request::parse("TX.ATOMIC"));
        Request::transaction(self.build_commands(sequence).into_iter().chain(atomic))
    }

    /// Builds a transaction that fails an assertion after some writes, and must be rolled back.
    pub fn build_aborted_transfer(self, rng: &mut Rng) -> Vec<Request> {
        let mut commands = self.build_commands(rng.u32(..).into());
        let assertion = Request::parse("TX.ASSERT NOTNIL GET missing");
        commands.insert(rng.usize(1..=commands.len()), assertion);
        Request::transaction(commands)
    }

    /// Builds transfer `sequence`, preceded by an aborted transfer one time in four.
    pub fn build_pipeline(self, sequence: u64, rng: &mut Rng) -> Vec<Request> {
        let aborted = if rng.u8(..4) == 0 { self.build_aborted_transfer(rng) } else { Vec::new() };
        [aborted, self.build_transfer(sequence, rng)].concat()
    }

    fn get_transfer(self, sequence: u64) -> Transfer {
        let mut rng = Rng::with_seed(sequence * CLIENT_COUNT as u64 + self.id as u64);
        Accounts::<ACCOUNT_COUNT>::generate_transfer(&mut rng, 1000)
    }

    fn build_commands(self, sequence: u64) -> Vec<Request> {
        let (id, transfer) = (self.id, self.get_transfer(sequence));
        let [debit, credit] = ACCOUNTS.format_transfer(transfer);
        // The memo spreads the transaction over several sectors, so that a power cut can tear it.
        let memo = Request::parse(&format!("SET memo:{id}:{}", sequence % MEMO_KEYS_PER_CLIENT));
        vec![
            Request::parse(&debit),
            memo.with(vec![b'm'; transfer.amount as usize * 4]),
            Request::parse(&credit),
            Request::parse("INCR").with(self.format_counter_key()),
            Request::parse(&format!("RPUSH journal:{id} {sequence}")),
            Request::parse(&format!("LTRIM journal:{id} -{MAX_JOURNAL_LEN} -1")),
        ]
    }
}

/// Builds a transaction that reads all balances, counters and journals, for
/// [`ExpectedState::verify_audit`].
pub fn build_audit() -> Vec<Request> {
    let client_reads = (0..CLIENT_COUNT).flat_map(|id| {
        let counter_key = TransferClient { id }.format_counter_key();
        [
            format!("GET {counter_key}"),
            format!("LLEN journal:{id}"),
            format!("LINDEX journal:{id} -1"),
        ]
    });
    let commands = [ACCOUNTS.format_read()].into_iter().chain(client_reads);
    Request::transaction(commands.map(|command| Request::parse(&command)))
}

/// The transfers that a client has observed, and that must therefore never be lost.
#[derive(Default)]
pub struct ExpectedState {
    /// Indexed by client id.
    pub transfer_counts: [u64; CLIENT_COUNT],
    balances: [i64; ACCOUNT_COUNT],
}

impl ExpectedState {
    /// Records that the first `transfer_count` transfers of client `id` have been applied.
    pub fn record_transfers(&mut self, id: usize, transfer_count: u64) {
        for sequence in self.transfer_counts[id]..transfer_count {
            TransferClient { id }.get_transfer(sequence).apply_to(&mut self.balances);
        }
        self.transfer_counts[id] = self.transfer_counts[id].max(transfer_count);
    }

    /// Asserts that `audit`, the `EXEC` reply of [`build_audit`], contains every recorded transfer
    /// and no partial one. Then records the additional transfers that it contains.
    #[track_caller]
    pub fn verify_audit(&mut self, audit: &Value) {
        let (balances, clients) = audit.items().split_first().expect("an audit reply");
        for (id, [counter, journal_len, last_entry]) in clients.as_chunks().0.iter().enumerate() {
            let (actual, expected) = (parse_counter(counter), self.transfer_counts[id] as i64);
            assert!(
                actual >= expected,
                "client {id} has {actual} of {expected} observed transfers"
            );
            let last_sequence = if last_entry.is_nil() { -1 } else { last_entry.integer() };
            assert_eq!(
                (journal_len.integer(), last_sequence),
                (actual.min(MAX_JOURNAL_LEN as i64), actual - 1),
                "the journal of client {id} does not match its {actual} transfers"
            );
            self.record_transfers(id, actual as u64);
        }
        let balances = Accounts::<ACCOUNT_COUNT>::parse_balances(balances);
        assert_eq!(balances.iter().sum::<i64>(), 0, "the balances do not sum to zero");
        assert_eq!(balances, self.balances, "the balances do not match the counted transfers");
    }
}
