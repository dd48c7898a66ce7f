//! The libraries that Redis adds to Lua, and sandbox-safe replacements for standard functions.

pub mod bit;
pub mod json;
pub mod msgpack;
mod pattern;
pub mod random;
pub mod search;
pub mod structs;

pub use json::Settings as JsonSettings;
pub use random::Random;
