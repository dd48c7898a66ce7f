//! What is stored under a transaction id, and its compact encoding in memory.

use latchdb_collections::varint;
use latchdb_resp::Protocol;

use super::Counter;
use crate::clock::Timestamp;
use crate::record::Record;

/// One debit or credit of a reservation.
#[derive(Debug, Clone, Copy)]
pub struct ReservationEntry<'a> {
    pub is_credit: bool,
    pub counter: Counter<'a>,
    /// Positive.
    pub amount: i64,
}

const CREDIT_BIT: u8 = 1;
const FIELD_BIT: u8 = 2;

impl<'a> ReservationEntry<'a> {
    /// Appends the stored encoding: a byte of flags, the key, any field, and the amount.
    pub fn write(&self, output: &mut Vec<u8>) {
        let Counter { key, field } = self.counter;
        output.push(
            (u8::from(self.is_credit) * CREDIT_BIT) | (u8::from(field.is_some()) * FIELD_BIT),
        );
        varint::write_bytes(output, key);
        field.into_iter().for_each(|field| varint::write_bytes(output, field));
        varint::write(output, self.amount as u64);
    }

    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let flags = *input.split_off_first().filter(|&&flags| flags <= CREDIT_BIT | FIELD_BIT)?;
        let key = varint::read_bytes(input)?;
        let field = if flags & FIELD_BIT == 0 { None } else { Some(varint::read_bytes(input)?) };
        let amount = i64::try_from(varint::read(input)?).ok().filter(|&amount| amount > 0)?;
        Some(Self { is_credit: flags & CREDIT_BIT != 0, counter: Counter { key, field }, amount })
    }
}

/// Encoded [`ReservationEntry`] values.
#[derive(Debug, Clone, Copy)]
pub struct ReservationEntries<'a>(pub &'a [u8]);

impl<'a> ReservationEntries<'a> {
    pub fn iter(self) -> impl Iterator<Item = ReservationEntry<'a>> {
        let mut input = self.0;
        std::iter::from_fn(move || ReservationEntry::read(&mut input))
    }

    /// Identifies these entries once the reservation has finished. The function is part of the
    /// stored format.
    pub fn compute_digest(self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.0)
    }

    pub(super) fn is_valid(self) -> bool {
        let mut input = self.0;
        while !input.is_empty() {
            if ReservationEntry::read(&mut input).is_none() {
                return false;
            }
        }
        true
    }
}

/// A pending reservation. Its times are on the clock of [`super::Transactions::now`].
#[derive(Debug, Clone, Copy)]
pub struct Reservation<'a> {
    pub db: usize,
    pub created_at: Timestamp,
    pub timeout_at: Timestamp,
    /// How long the id is remembered once it has finished.
    pub keep_ms: u64,
    pub entries: ReservationEntries<'a>,
}

impl<'a> Reservation<'a> {
    pub(crate) fn to_record(self, id: &'a [u8]) -> Record<'a> {
        let Self { db, created_at, timeout_at, keep_ms, entries } = self;
        Record::TxReserve { id, db, created_at, timeout_at, keep_ms, entries: entries.0 }
    }

    /// Writes every field but `timeout_at`.
    pub(super) fn encode(&self, output: &mut Vec<u8>) {
        for number in [self.db as u64, self.created_at.0, self.keep_ms] {
            varint::write(output, number);
        }
        output.extend_from_slice(self.entries.0);
    }

    pub(super) fn decode(mut input: &'a [u8], timeout_at: Timestamp) -> Self {
        let [db, created_at, keep_ms] = [(); 3].map(|()| read_number(&mut input));
        let (db, created_at) = (db as usize, Timestamp(created_at));
        Self { db, created_at, timeout_at, keep_ms, entries: ReservationEntries(input) }
    }
}

/// How a transaction id finished. The discriminants are part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionResult {
    /// `TX.EXEC` committed.
    Executed = 0,
    Confirmed = 1,
    Cancelled = 2,
    Expired = 3,
}

impl TransactionResult {
    pub(super) fn from_stored(stored: u64) -> Option<Self> {
        let all = [Self::Executed, Self::Confirmed, Self::Cancelled, Self::Expired];
        all.get(usize::try_from(stored).ok()?).copied()
    }
}

/// The replies of a transaction's commands, without the array header.
#[derive(Debug, Clone, Copy, Default)]
pub struct StoredReply<'a> {
    pub resp2: &'a [u8],
    /// Empty if it equals `resp2`.
    pub resp3: &'a [u8],
}

impl<'a> StoredReply<'a> {
    pub fn get_encoding(self, protocol: Protocol) -> &'a [u8] {
        if protocol == Protocol::Resp2 || self.resp3.is_empty() { self.resp2 } else { self.resp3 }
    }
}

/// A finished id. Its times are on the clock of [`super::Transactions::now`].
#[derive(Debug, Clone, Copy)]
pub struct Finished<'a> {
    pub result: TransactionResult,
    pub created_at: Timestamp,
    pub forget_at: Timestamp,
    /// Identifies the commands or entries, to detect the reuse of an id.
    pub digest: u64,
    pub reply: StoredReply<'a>,
}

impl<'a> Finished<'a> {
    const RESULT_MASK: u32 = 0b11;
    const HAS_RESP3_BIT: u32 = 0b100;

    pub(crate) fn to_record(self, id: &'a [u8]) -> Record<'a> {
        let Self { result, created_at, forget_at, digest, reply } = self;
        let StoredReply { resp2, resp3 } = reply;
        Record::TxFinish { id, result: result as u64, created_at, forget_at, digest, resp2, resp3 }
    }

    /// Writes every field but `forget_at`. Returns the bits that belong in the entry's metadata.
    pub(super) fn encode(&self, output: &mut Vec<u8>) -> u32 {
        output.extend_from_slice(&self.digest.to_le_bytes());
        varint::write(output, self.forget_at.0.saturating_sub(self.created_at.0));
        let has_resp3 = !self.reply.resp3.is_empty();
        if has_resp3 {
            varint::write_bytes(output, self.reply.resp3);
        }
        output.extend_from_slice(self.reply.resp2);
        self.result as u32 | (u32::from(has_resp3) * Self::HAS_RESP3_BIT)
    }

    pub(super) fn decode(input: &'a [u8], metadata: u32, forget_at: Timestamp) -> Self {
        let (digest, mut input) = input.split_first_chunk().expect(ENCODED_HERE);
        let created_at = Timestamp(forget_at.0 - read_number(&mut input));
        let has_resp3 = metadata & Self::HAS_RESP3_BIT != 0;
        let resp3 =
            if has_resp3 { varint::read_bytes(&mut input).expect(ENCODED_HERE) } else { &[] };
        Self {
            result: TransactionResult::from_stored((metadata & Self::RESULT_MASK).into())
                .expect(ENCODED_HERE),
            created_at,
            forget_at,
            digest: u64::from_le_bytes(*digest),
            reply: StoredReply { resp2: input, resp3 },
        }
    }
}

const ENCODED_HERE: &str = "the bytes were written by `encode`";

fn read_number(input: &mut &[u8]) -> u64 {
    varint::read(input).expect(ENCODED_HERE)
}
