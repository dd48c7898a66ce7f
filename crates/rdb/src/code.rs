//! The type codes that precede values, and the opcodes that precede the other parts of a file.

pub const STRING: u8 = 0;
pub const LIST: u8 = 1;
pub const SET: u8 = 2;
pub const SORTED_SET_OF_TEXT: u8 = 3;
pub const HASH: u8 = 4;
pub const SORTED_SET: u8 = 5;
pub const MODULE: u8 = 7;
pub const LIST_ZIPLIST: u8 = 10;
pub const SET_INTSET: u8 = 11;
pub const SORTED_SET_ZIPLIST: u8 = 12;
pub const HASH_ZIPLIST: u8 = 13;
pub const LIST_OF_ZIPLISTS: u8 = 14;
pub const STREAM: u8 = 15;
pub const HASH_LISTPACK: u8 = 16;
pub const SORTED_SET_LISTPACK: u8 = 17;
pub const LIST_OF_LISTPACKS: u8 = 18;
pub const STREAM_WITH_COUNTERS: u8 = 19;
pub const SET_LISTPACK: u8 = 20;
pub const STREAM_WITH_ACTIVITY: u8 = 21;

pub const VALKEY_EXPIRING_HASH: u8 = 22;
pub const VALKEY_SLOT_IMPORT: u8 = 243;

pub const REDIS_EXPIRING_HASH: u8 = 24;
pub const REDIS_EXPIRING_HASH_LISTPACK: u8 = 25;
pub const REDIS_STREAM_WITH_PRODUCERS: u8 = 26;
pub const REDIS_STREAM_WITH_NACKS: u8 = 27;
pub const REDIS_ARRAY: u8 = 28;
pub const REDIS_KEY_METADATA: u8 = 243;

pub const SLOT_SIZES: u8 = 244;
pub const LIBRARY: u8 = 245;
pub const MODULE_DATA: u8 = 247;
pub const IDLE_SECONDS: u8 = 248;
pub const FREQUENCY: u8 = 249;
pub const PROPERTY: u8 = 250;
pub const DATABASE_SIZES: u8 = 251;
pub const EXPIRY_MS: u8 = 252;
pub const EXPIRY_SECONDS: u8 = 253;
pub const DATABASE: u8 = 254;
pub const END: u8 = 255;
