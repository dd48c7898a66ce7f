//! The log through its public interface, on the fake disk and on the real one.

mod confidentiality;
mod crashes;
mod creation;
mod full_disk;
mod log;
mod recovery;
mod snapshots;
mod support;
mod versions;
