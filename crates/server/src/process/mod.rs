//! The process's environment: clocks, resource limits, logging, supervision and helper threads.

pub mod acl_file;
mod available_memory;
mod clock;
pub mod logging;
pub mod resources;
pub mod supervision;
mod timer;
mod waker;

pub use available_memory::get_available_bytes;
pub use clock::SystemClock;
pub use resources::generate_random_u64;
pub use timer::TimerThread;
pub use waker::LoopWaker;
