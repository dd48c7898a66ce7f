//! Metrics, rankings, the slow log and `latchdb top`.

mod metrics;
mod rankings;
mod slow_log;
mod top;

use latchdb_testkit::{Client, Value, wait_until};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

#[track_caller]
fn wait_for_info(client: &mut Client, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || {
        client.get_info("").get_text(field) == Some(value)
    });
}

/// Sends the requests in one write, and returns the last reply.
fn pipeline(client: &mut Client, requests: &[impl AsRef<str>]) -> Value {
    let text: String = requests.iter().map(|line| format!("{}\r\n", line.as_ref())).collect();
    client.send_raw(text.as_bytes());
    requests.iter().map(|_| client.read()).last().unwrap()
}

/// Causes one `EXEC` to fail, because the watched key `changed` is modified.
fn cause_conflict(client: &mut Client, watched: &str, changed: &str) {
    let (watch, set) = (format!("WATCH {watched}"), format!("SET {changed} 1"));
    assert!(pipeline(client, &[&*watch, &*set, "MULTI", "EXEC"]).is_nil());
}
