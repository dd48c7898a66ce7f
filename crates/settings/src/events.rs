//! The flags of `notify-keyspace-events`.

use crate::SettingError;
use crate::values::Syntax;

bitflags::bitflags! {
    /// Keyspace event classes, and the channels on which events are published.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Events: u16 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const NEW = 1 << 10;
        const MISS = 1 << 11;
        const KEYSPACE_CHANNEL = 1 << 12;
        const KEYEVENT_CHANNEL = 1 << 13;
    }
}

/// Flag characters, in the order that Redis prints them. `A` is an alias for the next ten.
const FLAGS: [(char, Events); 15] = [
    ('A', Events::from_bits_retain(Events::NEW.bits() - 1)),
    ('g', Events::GENERIC),
    ('$', Events::STRING),
    ('l', Events::LIST),
    ('s', Events::SET),
    ('h', Events::HASH),
    ('z', Events::SORTED_SET),
    ('x', Events::EXPIRED),
    ('e', Events::EVICTED),
    ('t', Events::STREAM),
    ('d', Events::MODULE),
    ('n', Events::NEW),
    ('K', Events::KEYSPACE_CHANNEL),
    ('E', Events::KEYEVENT_CHANNEL),
    ('m', Events::MISS),
];

impl Syntax for Events {
    type Value = Self;

    fn parse(text: &str) -> Result<Self, SettingError> {
        let find_class = |flag| FLAGS.iter().find(|entry| entry.0 == flag).map(|entry| entry.1);
        let events: Option<Self> = text.chars().map(find_class).collect();
        events.ok_or(SettingError::Invalid("Invalid event class character. Use 'Ag$lshzxeKEtmdn'."))
    }

    fn format(value: &Self) -> String {
        let mut remaining = *value;
        let mut text = String::new();
        for (flag, events) in FLAGS {
            if remaining.contains(events) {
                text.push(flag);
                remaining -= events;
            }
        }
        text
    }
}
