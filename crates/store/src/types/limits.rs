//! The size limits of the packed encodings, as the settings configure them.

use latchdb_collections::stream::Entries;
use latchdb_collections::{ChunkLimit, Hash, Set, SetLayout, SortedSet};
use latchdb_resp::parse_integer;
use latchdb_settings::Settings;

/// The maximum size of the fields and values of one entry. A listpack's length must fit in 32 bits.
pub const MAX_STREAM_ENTRY_BYTES: usize = 1 << 30;

/// Whether putting `field` and `value` would exceed the limits of a packed hash.
#[inline]
pub fn exceeds_packed_hash(hash: &Hash, field: &[u8], value: &[u8], limits: &Settings) -> bool {
    hash.is_packed()
        && (field.len().max(value.len()) > limits.hash_max_listpack_value
            || hash.len() >= limits.hash_max_listpack_entries && hash.get(field).is_none())
}

#[inline]
pub fn get_list_chunk_limit(settings: &Settings) -> ChunkLimit {
    match settings.list_max_listpack_size {
        class @ ..0 => ChunkLimit { elements: u16::MAX, bytes: 2048 << -class.max(-5) },
        count => ChunkLimit { elements: count.try_into().unwrap_or(u16::MAX), bytes: 8192 },
    }
}

/// The layout that `set` must be converted to before `member` is inserted, if any.
#[inline]
pub fn find_required_layout(set: &Set, member: &[u8], limits: &Settings) -> Option<SetLayout> {
    let fits_packed = set.len() < limits.set_max_listpack_entries
        && member.len() <= limits.set_max_listpack_value;
    let layout = match set.layout() {
        SetLayout::Integers if parse_integer(member).is_some() => {
            (set.len() >= limits.set_max_intset_entries).then_some(SetLayout::Table)?
        }
        SetLayout::Integers if fits_packed => SetLayout::Packed,
        SetLayout::Integers | SetLayout::Packed if !fits_packed => SetLayout::Table,
        _ => return None,
    };
    (!set.contains(member)).then_some(layout)
}

/// The limits of a packed sorted set.
pub struct SortedSetLimits {
    pub members: usize,
    pub member_bytes: usize,
}

impl SortedSetLimits {
    #[inline]
    pub fn new(settings: &Settings) -> Self {
        Self {
            members: settings.zset_max_listpack_entries,
            member_bytes: settings.zset_max_listpack_value,
        }
    }

    #[inline]
    pub fn are_exceeded_by(&self, set: &SortedSet, member: &[u8]) -> bool {
        set.is_packed()
            && (member.len() > self.member_bytes || set.len() >= self.members)
            && set.score(member).is_none()
    }
}

/// Whether a stream entry with these fields and values fits in the last chunk of `entries`.
pub fn fits_last_chunk(entries: &Entries, fields: &[&[u8]], limits: &Settings) -> bool {
    let capped = |limit: usize| if limit == 0 { usize::MAX } else { limit };
    entries.fits_last_chunk(
        fields.iter().map(|field| field.len()).sum(),
        capped(limits.stream_node_max_bytes).min(MAX_STREAM_ENTRY_BYTES),
        capped(limits.stream_node_max_entries),
    )
}
