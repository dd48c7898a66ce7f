//! The memory usage of real processes.

mod client_buffers;
mod group;
mod limit;
#[cfg(target_os = "linux")]
mod release;

use latchdb_testkit::{Client, Request, Server, ServerBuilder, Value};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");
const MB: usize = 1 << 20;

fn start_server(limit: usize, policy: &str) -> Server {
    let mut builder = ServerBuilder::latchdb(LATCHDB);
    builder.set("maxmemory", limit).set("maxmemory-policy", policy).set("appendfsync", "no");
    builder.set("auto-aof-rewrite-min-size", limit).start()
}

fn get_info_field(client: &mut Client, field: &str) -> usize {
    client.get_info("").get_number(field).expect("a numeric INFO field") as usize
}

fn build_set(name: impl AsRef<[u8]>, value_bytes: usize) -> Request {
    Request::parse("SET").with(name).with(vec![b'v'; value_bytes])
}

/// Sets the keys from 0 to `count` - 1, in pipelines of about 1 MB.
fn write_keys(client: &mut Client, count: usize, value_bytes: usize) {
    for names in Vec::from_iter(0..count).chunks(MB.div_ceil(value_bytes)) {
        let requests = Vec::from_iter(names.iter().map(|n| build_set(n.to_string(), value_bytes)));
        let replies = client.call_pipeline(&requests);
        assert_eq!(replies.into_iter().find(Value::is_error), None);
    }
}
