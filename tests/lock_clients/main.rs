//! The Rust client, `latchdb lock` and `latchdb tx`, against real servers.

mod acquiring;
mod blocking;
mod credentials;
mod failover;
mod holding;
mod inspecting;
#[path = "../../crates/client/examples/invoice.rs"]
#[expect(dead_code, reason = "its `main` reads the command line")]
mod invoice;
mod lock_process;
mod lost_messages;
mod min_hold;
mod reservations;
mod running;
mod transactions;
mod tx_command;
mod watching;

use std::time::Duration;

use latchdb_client::{Client, Lock};
use latchdb_testkit::{Server, WAIT_TIMEOUT, wait_until, wait_until_async, with_timeout};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");
/// Long enough to be renewed in time on a loaded machine, and short enough to let expire.
const SHORT_LEASE: Duration = Duration::from_millis(1500);
/// Longer than any timeout, so that a test cannot pass because the lease expired.
const LONG_LEASE: Duration = Duration::from_secs(3600);
/// Bounds every acquisition. It exceeds `WAIT_TIMEOUT`, so that it never satisfies a `wait_until`.
const ACQUIRE_TIMEOUT: Duration = WAIT_TIMEOUT.saturating_mul(2);

/// Starts a server that keeps its port when restarted.
fn start_server() -> Server {
    let mut server = Server::latchdb(LATCHDB);
    let port = server.port();
    server.builder_mut().port(port);
    server
}

fn format_url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

async fn connect_client(server: &Server) -> Client {
    Client::connect(format_url(server.port())).await.unwrap()
}

fn build_long_lock(name: &str) -> Lock {
    Lock::new(name).lease(LONG_LEASE).wait(ACQUIRE_TIMEOUT)
}

fn build_short_lock(name: &str) -> Lock {
    Lock::new(name).lease(SHORT_LEASE).wait(ACQUIRE_TIMEOUT)
}

fn is_free(server: &Server, name: &str) -> bool {
    server.connect().call_args(&["LOCK.INFO", name]).is_nil()
}

fn count_waiters(server: &Server, name: &str) -> usize {
    server.connect().call_args(&["LOCK.INFO", name]).to_string().matches("waited").count()
}

/// Acquires a lock that no client renews or releases, and returns its token.
fn acquire_directly(server: &Server, name: &str, owner: &str) -> i64 {
    server.connect().call_args(&["LOCK.ACQUIRE", name, owner, "3600000"]).items()[0].integer()
}
