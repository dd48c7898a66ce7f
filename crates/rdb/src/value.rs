//! Encoding a value.

use latchdb_collections::stream::Stream;
use latchdb_collections::{Hash, List, Scored, Set, SortedSet};

use crate::version::{REDIS_7_0, REDIS_7_2, WRITABLE_VERSIONS};
use crate::writer::{write_length, write_string};
use crate::{code, stream};

/// A borrowed value of any type that can be encoded.
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    String(&'a [u8]),
    Hash(&'a Hash),
    List(&'a List),
    Set(&'a Set),
    SortedSet(&'a SortedSet),
    Stream(&'a Stream),
}

impl ValueRef<'_> {
    /// The oldest format version that represents the value without loss.
    pub fn find_min_version(self) -> u16 {
        let Self::Stream(stream) = self else { return *WRITABLE_VERSIONS.start() };
        let mut consumers = stream.groups.values().flat_map(|group| group.consumers().values());
        if consumers.all(|consumer| consumer.activity.active_ms == consumer.activity.seen_ms) {
            REDIS_7_0
        } else {
            REDIS_7_2
        }
    }

    /// Appends the type code and the value, in the version that the log and snapshots use.
    #[inline]
    pub fn write(self, output: &mut Vec<u8>) {
        self.write_entry(None, REDIS_7_2, output);
    }

    /// Appends the type code, then `key` if there is one, then the value.
    pub(crate) fn write_entry(self, key: Option<&[u8]>, version: u16, output: &mut Vec<u8>) {
        let code = self.get_type_code(version);
        output.push(code);
        if let Some(key) = key {
            write_string(output, key);
        }
        self.write_body(output, code);
    }

    fn get_type_code(self, version: u16) -> u8 {
        match (self, version) {
            (Self::String(_), _) => code::STRING,
            (Self::Hash(_), _) => code::HASH,
            (Self::List(_), _) => code::LIST,
            (Self::Set(_), _) => code::SET,
            (Self::SortedSet(_), _) => code::SORTED_SET,
            (Self::Stream(_), ..REDIS_7_0) => code::STREAM,
            (Self::Stream(_), REDIS_7_0) => code::STREAM_WITH_COUNTERS,
            (Self::Stream(_), REDIS_7_2..) => code::STREAM_WITH_ACTIVITY,
        }
    }

    fn write_body(self, output: &mut Vec<u8>, code: u8) {
        match self {
            Self::String(text) => write_string(output, text),
            Self::Hash(hash) => {
                write_length(output, hash.len() as u64);
                for (field, value) in hash.iter() {
                    write_string(output, field);
                    write_string(output, value);
                }
            }
            Self::List(list) => {
                write_length(output, list.len() as u64);
                list.iter().for_each(|element| write_string(output, element));
            }
            Self::Set(set) => {
                write_length(output, set.len() as u64);
                set.iter().for_each(|member| write_string(output, member));
            }
            Self::SortedSet(set) => {
                write_length(output, set.len() as u64);
                for Scored { member, score } in set.iter() {
                    write_string(output, member);
                    output.extend(score.to_le_bytes());
                }
            }
            Self::Stream(value) => stream::write_stream(value, code, output),
        }
    }
}
