//! A safe wrapper around Lua's C API. It contains all of the crate's `unsafe` code.
//!
//! Lua raises errors with `longjmp`, which must never skip a Rust frame that has destructors.
//! Three rules guarantee that, at no cost to a successful call:
//!
//! 1. [`Stack`] offers only operations that run no Lua code, apart from a protected call. Scripts
//!    cannot create userdata, so the collector runs no finalizers either.
//! 2. Such operations could still raise a memory error, so the allocator ignores the limit while
//!    Rust code runs. That code checks the limit itself, with [`Stack::ensure_memory`].
//! 3. A [`Native`] function returns its error, which is raised after the function has returned.

mod calls;
mod hash;
mod memory;
mod stack;
mod state;
mod tables;

pub use calls::{Callable, Guard, Native};
pub use stack::Stack;
pub use state::State;
