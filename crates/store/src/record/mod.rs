//! The records of the write-ahead log, snapshots and undo.
//!
//! A record is an operation code and its fields. It describes an effect, never a request, so replay
//! needs no commands, clock or randomness. A `Key` record selects the key that later records change.
//!
//! Codes and field order are the stored format: add to them, but never change or reuse them. A new
//! record ends in `since` and the version that introduces it, and may be written only if
//! [`crate::Journal::supports`] that version.
//!
//! `check-aof --dump` prints record and field names, so those are a public interface too. A field
//! declared as `name as label` is printed as `label`.

mod field;
mod lock_mode;
mod stream;

use std::fmt::{self, Display, Formatter};

use latchdb_collections::End;
use latchdb_collections::stream::{Activity, Cursor, Delivery, History, Id};
use latchdb_version::{NewerVersionError, Version};

use crate::clock::{ClockRecord, Timestamp};
use field::Field;
pub use lock_mode::Mode;
pub use stream::Items;

/// The size of the records of an expiry or an eviction, excluding the key name.
pub const REMOVAL_RECORD_BYTES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("{0}")]
    NewerVersion(#[from] NewerVersionError),
    #[error("a {0} record is truncated")]
    Truncated(&'static str),
    #[error("a {0} record cannot be applied to the preceding state")]
    Inapplicable(&'static str),
}

macro_rules! field_label {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $label:literal) => {
        $label
    };
}

macro_rules! records {
    ($(
        $(#[$doc:meta])*
        $code:literal $name:ident { $($field:ident $(as $label:literal)?: $type:ty),* }
        $(since $since:ident)?
    )*) => {
        #[derive(Debug, Clone, Copy)]
        pub enum Record<'a> {
            $($(#[$doc])* $name { $($field: $type),* },)*
        }

        impl<'a> Record<'a> {
            #[inline]
            pub(crate) fn code(&self) -> u8 {
                match self { $(Self::$name { .. } => $code,)* }
            }

            /// The version that introduced the record.
            pub(crate) fn since(&self) -> Version {
                match self { $(Self::$name { .. } => Version::V1 $(.max(Version::$since))?,)* }
            }

            pub(crate) fn name(&self) -> &'static str {
                match self { $(Self::$name { .. } => stringify!($name),)* }
            }

            // The variant is a constant at each call site, so inlining leaves a single match arm.
            #[cfg_attr(not(debug_assertions), inline(always))]
            pub(crate) fn write(self, output: &mut Vec<u8>) {
                output.push(self.code());
                match self { $(Self::$name { $($field),* } => { $($field.write(output);)* })* }
            }

            fn read(code: u8, input: &mut &'a [u8]) -> Result<Self, RecordError> {
                match code {
                    $($code => Ok(Self::$name {
                        $($field: Field::read(input).ok_or(RecordError::Truncated(stringify!($name)))?),*
                    }),)*
                    _ => Err(NewerVersionError::new(format_args!("record code {code:#04x}")).into()),
                }
            }
        }

        impl Display for Record<'_> {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                f.write_str(self.name())?;
                match self { $(Self::$name { $($field),* } => {
                    $(
                        write!(f, " {}=", field_label!($field $($label)?))?;
                        $field.display(f)?;
                    )*
                })* }
                Ok(())
            }
        }
    };
}

records! {
    /// Ends a transaction.
    0x01 Commit {}
    /// Ends a batch, and starts a snapshot.
    0x02 Clock { now_us: u64, wall_offset_ms: i64, boot: u64, monotonic_us: u64 }
    0x03 Flush { db: usize }
    0x04 Swap { first: usize, second: usize }
    /// Postpones the expiry of every key that is known to be a lock.
    0x05 KeyLocksExtend { extension_ms: u64 } since V2

    0x08 LibraryPut { name: &'a [u8], source: &'a [u8] }
    0x09 LibraryRemove { name: &'a [u8] }

    0x10 Key { db: usize, name: &'a [u8] }
    0x11 Delete {}
    0x12 Expire { expires_at as "deadline": Timestamp }
    0x13 Put { rdb: &'a [u8], expires_at as "deadline": Timestamp }
    0x14 Rename { db: usize, name: &'a [u8] }
    0x15 Copy { db: usize, name: &'a [u8] }
    /// The key was acquired as a lock, by `SET NX` with an expiry.
    0x16 KeyLock {}

    0x20 Set { value: &'a [u8], expires_at as "deadline": Timestamp }
    0x21 Write { offset: usize, bytes: &'a [u8] }
    0x22 Truncate { len: usize }

    0x30 HashPut { field: &'a [u8], value: &'a [u8] }
    0x31 HashRemove { field: &'a [u8] }
    0x32 HashRestore { index: usize, field: &'a [u8], value: &'a [u8] }

    0x40 ListPush { end: End, element: &'a [u8] }
    0x41 ListDiscard { end: End, count: usize }
    0x42 ListInsert { index: usize, element: &'a [u8] }
    0x43 ListReplace { index: usize, element: &'a [u8] }
    0x44 ListRemove { end: End, count: usize, element: &'a [u8] }
    0x45 ListDelete { index: usize }
    /// Restores discarded elements. They are in list order, each prefixed with its length.
    0x46 ListRefill { end: End, elements: &'a [u8] }
    /// Restores removed copies of `element`, one before each of `indices`, which are varints.
    0x47 ListRestore { indices as "places": &'a [u8], element: &'a [u8] }

    0x50 SetAdd { member: &'a [u8] }
    0x51 SetRemove { member: &'a [u8] }
    0x52 SetRestore { index: usize, member: &'a [u8] }
    /// Adds a member that may already exist.
    0x53 SetInclude { member: &'a [u8] }

    0x60 SortedSetPut { member: &'a [u8], score: f64 }
    0x61 SortedSetRemove { member: &'a [u8] }
    0x62 SortedSetRemoveRange { start: usize, end: usize }

    0x70 StreamAppend { id: Id, starts_chunk: bool, fields as "words": Items<'a, &'a [u8]> }
    0x71 StreamRetract { last_id: Id }
    0x72 StreamDelete { id: Id }
    0x73 StreamTrim { count: usize }
    0x74 StreamRevive { base: Id, offset: usize }
    0x75 StreamRestoreChunk { base: Id, listpack: &'a [u8] }
    0x76 StreamHistory { last_id: Id, entries_added: u64, max_deleted_id: Id }
    0x77 GroupPut { group: &'a [u8], cursor: Cursor }
    0x78 GroupRemove { group: &'a [u8] }
    0x79 ConsumerPut { group: &'a [u8], consumer: &'a [u8], seen_ms: i64, active_ms: i64 }
    0x7a ConsumerRemove { group: &'a [u8], consumer: &'a [u8] }
    0x7b PendingAssign { group: &'a [u8], consumer: &'a [u8], deliveries: Items<'a, Delivery> }
    0x7c PendingRelease { group: &'a [u8], ids: Items<'a, Id> }

    /// Each of `other_names` is prefixed with its length.
    0x90 LockGrant {
        token: u64, name: &'a [u8], other_names as "also": &'a [u8], owner: &'a [u8],
        mode: Mode, acquired_at as "since": Timestamp, cap: Timestamp,
        max_renewals: Option<u64>, end: Timestamp, length_ms: u64, renewals: u64
    }
    0x91 LockLease { token: u64, end: Timestamp, length_ms: u64, renewals: u64 }
    0x92 LockEnd { token: u64 }
    /// Ends every grant on a lock.
    0x93 LockClear { name: &'a [u8] }
    0x94 LockTokens { last: u64 }
    /// Restarts every lease.
    0x95 LockRestart { now: Timestamp, uncertainty_ms as "guessed_ms": u64 }
    /// Sets the end of a grant's minimum hold.
    0x96 LockMinHold { token: u64, end: Timestamp } since V2

    /// The hold of a key that matches `lock-keys`.
    0xa0 Hold { acquired_at as "since": Timestamp, renewals: u64, is_leased: bool }
    0xa1 HoldEnd {}

    /// Only a group logs settings and users.
    0xb0 SettingPut { name: &'a [u8], value: &'a [u8] }
    /// Removes every user, including those from the node's own configuration.
    0xb1 UsersClear {}
    0xb2 UserPut { name: &'a [u8], rules: &'a [u8] }
    0xb3 UserRemove { name: &'a [u8] }
    /// Returns a setting to the value in each node's own configuration.
    0xb4 SettingRemove { name: &'a [u8] } since V2
    /// The time of a setting's latest change.
    0xb5 SettingTime { name: &'a [u8], unix_ms: u64 } since V2

    /// `entries` are encoded [`crate::transactions::ReservationEntry`] values.
    0xc0 TxReserve {
        id: &'a [u8], db: usize, created_at: Timestamp, timeout_at: Timestamp, keep_ms: u64,
        entries: &'a [u8]
    } since V2
    /// Removes a pending reservation without finishing its id.
    0xc1 TxUnreserve { id: &'a [u8] } since V2
    /// Remembers how an id finished, and removes its reservation if it has one.
    0xc2 TxFinish {
        id: &'a [u8], result: u64, created_at: Timestamp, forget_at: Timestamp, digest: u64,
        resp2: &'a [u8], resp3: &'a [u8]
    } since V2
    0xc3 TxForget { id: &'a [u8] } since V2
    /// Cancels every reservation of a database that is about to be flushed.
    0xc4 TxCancelAll { db: usize, now: Timestamp } since V2
    /// How far the clock of transaction ids is behind the engine clock.
    0xc5 TxClock { lag_ms: u64 } since V2
}

/// The operation codes of each record family. Lock, config and transaction records need no preceding `Key` record.
pub mod codes {
    use std::ops::RangeInclusive;

    pub const HASH: RangeInclusive<u8> = 0x30..=0x3f;
    pub const LIST: RangeInclusive<u8> = 0x40..=0x4f;
    pub const SET: RangeInclusive<u8> = 0x50..=0x5f;
    pub const SORTED_SET: RangeInclusive<u8> = 0x60..=0x6f;
    pub const STREAM: RangeInclusive<u8> = 0x70..=0x7f;
    pub const LOCK: RangeInclusive<u8> = 0x90..=0x9f;
    pub const CONFIG: RangeInclusive<u8> = 0xb0..=0xbf;
    pub const TRANSACTION: RangeInclusive<u8> = 0xc0..=0xcf;
}

impl From<ClockRecord> for Record<'_> {
    #[inline]
    fn from(ClockRecord { now_us, wall_offset_ms, boot, monotonic_us }: ClockRecord) -> Self {
        Self::Clock { now_us, wall_offset_ms, boot, monotonic_us }
    }
}

impl<'a> Record<'a> {
    /// Decodes the records of a log batch or a snapshot chunk.
    pub fn read_all(mut input: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        std::iter::from_fn(move || Some(Self::read(*input.split_off_first()?, &mut input)))
    }

    pub(crate) fn from_history(history: History) -> Self {
        let History { last_id, entries_added, max_deleted_id } = history;
        Self::StreamHistory { last_id, entries_added, max_deleted_id }
    }

    pub(crate) fn from_consumer(group: &'a [u8], consumer: &'a [u8], activity: Activity) -> Self {
        let Activity { seen_ms, active_ms } = activity;
        Self::ConsumerPut { group, consumer, seen_ms, active_ms }
    }
}
