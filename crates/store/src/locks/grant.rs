//! Lock requests and grants.

use latchdb_collections::varint;

use crate::clock::Timestamp;
use crate::record::{Mode, Record};

/// A fencing token, which identifies one grant.
pub type Token = u64;

/// An owner's request for one or more locks in one mode. The names are distinct.
#[derive(Clone, Copy)]
pub struct LockRequest<'a> {
    pub owner: &'a [u8],
    pub mode: Mode,
    pub name: &'a [u8],
    /// Each name is prefixed with its length.
    pub other_names: &'a [u8],
}

impl<'a> LockRequest<'a> {
    #[inline]
    pub fn names(self) -> impl Iterator<Item = &'a [u8]> {
        let mut other_names = self.other_names;
        std::iter::once(self.name)
            .chain(std::iter::from_fn(move || varint::read_bytes(&mut other_names)))
    }

    #[inline]
    pub fn includes(self, name: &[u8]) -> bool {
        self.names().any(|requested| requested == name)
    }
}

/// A [`LockRequest`] stored in a single allocation.
pub struct OwnedLockRequest {
    bytes: Box<[u8]>,
    owner_len: u32,
    name_len: u32,
    mode: Mode,
}

impl OwnedLockRequest {
    #[inline]
    pub fn new(LockRequest { owner, mode, name, other_names }: LockRequest) -> Self {
        let bytes = [owner, name, other_names].concat().into();
        Self { bytes, owner_len: owner.len() as u32, name_len: name.len() as u32, mode }
    }

    #[inline]
    pub fn get(&self) -> LockRequest<'_> {
        let (owner, names) = self.bytes.split_at(self.owner_len as usize);
        let (name, other_names) = names.split_at(self.name_len as usize);
        LockRequest { owner, mode: self.mode, name, other_names }
    }
}

/// The requested lease duration, and the limits that the requester sets itself.
#[derive(Clone, Copy)]
pub struct LeaseOptions {
    pub lease_ms: u64,
    /// 0 for no minimum hold.
    pub min_hold_ms: u64,
    pub max_hold_ms: Option<u64>,
    pub max_renewals: Option<u64>,
}

/// The part of a grant that a renewal changes.
#[derive(Clone, Copy)]
pub struct Lease {
    pub end: Timestamp,
    /// The duration at the grant or the last renewal. A restart grants it again.
    pub length_ms: u64,
    pub renewals: u64,
}

impl Lease {
    /// The lease of a grant that was released, or expired, during its minimum hold.
    pub const ENDED: Self = Self { end: Timestamp(0), length_ms: 0, renewals: 0 };

    /// Whether this is [`Self::ENDED`]. Unlike an expired lease, a restart does not extend it.
    #[inline]
    pub fn has_ended(self) -> bool {
        self.end == Self::ENDED.end
    }

    pub(crate) fn to_record(self, token: Token) -> Record<'static> {
        let Self { end, length_ms, renewals } = self;
        Record::LockLease { token, end, length_ms, renewals }
    }
}

pub struct Grant {
    pub(crate) request: OwnedLockRequest,
    pub acquired_at: Timestamp,
    /// No renewal extends the lease beyond this time.
    pub cap: Timestamp,
    pub max_renewals: Option<u64>,
    pub lease: Lease,
    /// `NO_MIN_HOLD` if none was requested.
    pub min_hold_end: Timestamp,
}

impl Grant {
    pub(crate) const NO_MIN_HOLD: Timestamp = Timestamp(0);

    #[inline]
    pub fn has_min_hold(&self) -> bool {
        self.min_hold_end != Self::NO_MIN_HOLD
    }

    /// The last millisecond in which the grant excludes conflicting requests.
    #[inline]
    pub fn occupied_until(&self) -> Timestamp {
        self.lease.end.max(self.min_hold_end)
    }

    /// The end of the lease or, once that has ended, of the minimum hold.
    #[inline]
    pub(super) fn next_expiry(&self) -> Timestamp {
        if self.lease.has_ended() { self.min_hold_end } else { self.lease.end }
    }

    /// The record that must follow [`Self::to_record`], if the grant has a minimum hold.
    #[inline]
    pub(crate) fn to_min_hold_record(&self, token: Token) -> Option<Record<'static>> {
        self.has_min_hold().then_some(Record::LockMinHold { token, end: self.min_hold_end })
    }

    pub(super) fn write_records(&self, token: Token, chunk: &mut Vec<u8>) {
        self.to_record(token).write(chunk);
        if let Some(record) = self.to_min_hold_record(token) {
            record.write(chunk);
        }
    }

    #[inline]
    pub fn request(&self) -> LockRequest<'_> {
        self.request.get()
    }

    #[inline]
    pub(crate) fn to_record(&self, token: Token) -> Record<'_> {
        let LockRequest { owner, mode, name, other_names } = self.request();
        let Self {
            acquired_at, cap, max_renewals, lease: Lease { end, length_ms, renewals }, ..
        } = *self;
        Record::LockGrant {
            token,
            name,
            other_names,
            owner,
            mode,
            acquired_at,
            cap,
            max_renewals,
            end,
            length_ms,
            renewals,
        }
    }
}
