//! The linearizability model of the bank workload. Transfers use `TX.ASSERT`, a script or `WATCH`.

use latchdb_testkit::Value;
use latchdb_testkit::bank::Transfer;
use porcupine_rs::Model;

use super::history::{History, Span};
use super::session::Session;

const ACCOUNT_COUNT: usize = 4;
/// Every balance starts at 0, and must not fall below this.
const MIN_BALANCE: i64 = -100;
const TRANSFER_SCRIPT: &str = "if (redis.call('GET', KEYS[1]) or 0) - ARGV[1] < 0 + ARGV[2] then \
    return nil end \
    return {redis.call('DECRBY', KEYS[1], ARGV[1]), redis.call('INCRBY', KEYS[2], ARGV[1])}";

type Accounts = latchdb_testkit::bank::Accounts<ACCOUNT_COUNT>;
type Balances = [i64; ACCOUNT_COUNT];

#[derive(Clone, Debug)]
pub struct Bank;

#[derive(Clone, Debug)]
pub enum Op {
    Read(Balances),
    Transfer(Transfer, TransferResult),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransferResult {
    /// The new balances of the payer and the payee.
    Applied(i64, i64),
    Rejected,
    Unknown,
}

impl Model for Bank {
    type State = Balances;
    type Op = Op;
    type Metadata = ();

    fn init() -> Balances {
        [0; ACCOUNT_COUNT]
    }

    fn step(&(mut balances): &Balances, op: &Op) -> (bool, Balances) {
        match *op {
            Op::Read(observed) => (observed == balances, balances),
            Op::Transfer(transfer @ Transfer { from, to, amount }, result) => {
                let mut expected = TransferResult::Rejected;
                if balances[from] - amount >= MIN_BALANCE {
                    transfer.apply_to(&mut balances);
                    expected = TransferResult::Applied(balances[from], balances[to]);
                }
                (result == expected || result == TransferResult::Unknown, balances)
            }
        }
    }
}

pub fn format_read(object: usize) -> String {
    Accounts { bank_id: object }.format_read()
}

pub fn record_read(history: &History<Bank>, object: usize, span: Span, reply: &Value) {
    history.record(object, span, Op::Read(Accounts::parse_balances(reply)));
}

pub fn run_iteration(session: &mut Session, history: &History<Bank>) -> Option<()> {
    let object = history.current_object();
    let accounts = Accounts { bank_id: object };
    let transfer @ Transfer { from, to, amount } =
        Accounts::generate_transfer(&mut session.rng, 79);
    let (payer, payee) = (accounts.format_key(from), accounts.format_key(to));
    let [debit, credit] = accounts.format_transfer(transfer);
    let (span, reply) = match session.rng.u8(..3) {
        0 => session.send_commands(&[
            "MULTI",
            &format!("TX.ASSERT GE {MIN_BALANCE} {debit}"),
            &credit,
            "EXEC",
        ]),
        1 => session.send_commands(&[&format!(
            "EVAL \"{TRANSFER_SCRIPT}\" 2 {payer} {payee} {amount} {MIN_BALANCE}"
        )]),
        _ => {
            let (span, reply) =
                session.send_query(&[&format!("WATCH {payer}"), &format_read(object)])?;
            record_read(history, object, span, &reply);
            if Accounts::parse_balances(&reply)[from] - amount < MIN_BALANCE {
                return session.send_query(&["UNWATCH"]).map(drop);
            }
            // A `WATCH` conflict reveals nothing about the balances, so it is not recorded.
            let commit = session.send_commands(&["MULTI", &debit, &credit, "EXEC"]);
            commit.filter(|(_, reply)| reply != &Some(Value::NilArray))
        }
    }?;
    let result = match reply {
        None => TransferResult::Unknown,
        Some(Value::Nil) => TransferResult::Rejected,
        Some(Value::Error(error)) if error.contains("failed: ASSERT") => TransferResult::Rejected,
        Some(reply) => {
            TransferResult::Applied(reply.items()[0].integer(), reply.items()[1].integer())
        }
    };
    history.record(object, span, Op::Transfer(transfer, result));
    (result != TransferResult::Unknown).then_some(())
}
