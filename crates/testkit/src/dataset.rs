//! A server's complete dataset, read through ordinary commands.

use std::collections::BTreeMap;

use crate::{Client, Request, Value};

const DATABASE_COUNT: usize = 16;

/// The transaction ids that the generator uses. A server cannot list its finished ids.
pub(crate) const POOLED_TRANSACTION_IDS: [&str; 3] = ["tx:0", "tx:1", "tx:2"];

/// The fields of `XINFO STREAM` that describe Redis features which latchdb does not implement.
pub const UNSUPPORTED_XINFO_FIELDS: [&str; 7] = [
    "idmp-duration",
    "idmp-maxsize",
    "pids-tracked",
    "iids-tracked",
    "iids-added",
    "iids-duplicates",
    "nacked-count",
];

/// Everything that clients can observe about one key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyState {
    pub type_name: String,
    /// The reply to `PEXPIRETIME`.
    pub expires_at_ms: i64,
    /// Sorted if the type is unordered.
    pub value: Value,
    /// A stream's counters, groups and pending entries.
    pub stream_metadata: Value,
    /// The elements of a listpack or intset in reply order, on which clients tend to rely.
    pub packed_order: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dataset {
    /// Indexed by database and key.
    pub keys: BTreeMap<(usize, Vec<u8>), KeyState>,
    pub libraries: Value,
    /// The mode and holders of each native lock, by name.
    pub locks: Value,
    /// The state and entries of each known id of the generator.
    pub transaction_ids: Value,
}

impl Dataset {
    /// Reads the dataset over a RESP2 connection, and may change its selected database.
    pub fn from_client(client: &mut Client) -> Self {
        Self::read(|requests| client.call_pipeline(requests))
    }

    /// `call` runs a pipeline on a dedicated RESP2 connection.
    pub fn read(mut call: impl FnMut(&[Request]) -> Vec<Value>) -> Self {
        let select = |db| Request::parse(&format!("SELECT {db}"));
        let key_queries: Vec<_> =
            (0..DATABASE_COUNT).flat_map(|db| [select(db), Request::parse("KEYS *")]).collect();
        let mut keys = BTreeMap::new();
        for (db, replies) in call(&key_queries).chunks(2).enumerate() {
            let names: Vec<_> = replies[1].items().iter().map(Value::bytes).collect();
            if !names.is_empty() {
                call(&[select(db)]);
                let states = read_key_states(&names, &mut call);
                keys.extend(names.iter().map(|name| (db, name.to_vec())).zip(states));
            }
        }
        let mut libraries = call(&[Request::parse("FUNCTION LIST WITHCODE")]).remove(0);
        libraries.sort_recursively();
        Self {
            keys,
            libraries,
            locks: read_locks(&mut call),
            transaction_ids: read_transaction_ids(&mut call),
        }
    }

    /// Discards the element order of unordered types, which a reload need not preserve.
    pub fn without_packed_order(mut self) -> Self {
        self.keys.values_mut().for_each(|state| state.packed_order = None);
        self
    }

    /// Panics with `context` and the first key that differs.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self, context: &str) {
        for key @ (db, name) in self.keys.keys().chain(expected.keys.keys()) {
            let (actual, expected) = (self.keys.get(key), expected.keys.get(key));
            let name = name.escape_ascii();
            assert!(
                actual == expected,
                "{context}, \"{name}\" in database {db} differs\n  expected {}\n    actual {}",
                format_key_state(expected),
                format_key_state(actual),
            );
        }
        assert_eq!(self.libraries.to_string(), expected.libraries.to_string(), "{context}");
        assert_eq!(self.locks.to_string(), expected.locks.to_string(), "{context}");
        assert_eq!(
            self.transaction_ids.to_string(),
            expected.transaction_ids.to_string(),
            "{context}"
        );
    }
}

fn format_key_state(state: Option<&KeyState>) -> String {
    let Some(KeyState { type_name, expires_at_ms, value, stream_metadata, packed_order }) = state
    else {
        return "no key".into();
    };
    let order = packed_order.as_ref().map(|order| format!(", in the order {order}"));
    let order = order.unwrap_or_default();
    format!("{type_name} expiring at {expires_at_ms}: {value}, {stream_metadata}{order}")
}

fn read_locks(call: &mut impl FnMut(&[Request]) -> Vec<Value>) -> Value {
    let page = call(&[Request::parse("LOCK.LIST 0 COUNT 1000000")]).remove(0);
    // Redis has no native locks, and replies with an error.
    let mut names = if page.is_error() { Vec::new() } else { page.items()[1].items().to_vec() };
    names.sort();
    let queries: Vec<_> =
        names.iter().map(|name| Request::parse("LOCK.INFO").with(name.bytes())).collect();
    let mut locks = Value::Map(names.into_iter().zip(call(&queries)).collect());
    locks.remove_fields(&["waiters"]);
    locks
}

fn read_transaction_ids(call: &mut impl FnMut(&[Request]) -> Vec<Value>) -> Value {
    let statuses = call(&POOLED_TRANSACTION_IDS.map(|id| Request::parse("TX.STATUS").with(id)));
    // Redis has no transaction ids, and replies with an error.
    let statuses =
        statuses.into_iter().map(|status| if status.is_error() { Value::Nil } else { status });
    let mut ids = Value::Array(statuses.collect());
    ids.remove_fields(&["age"]);
    // Only whether there is a timeout is independent of the clock.
    ids.edit_fields(&["ttl"], &|ttl| *ttl = Value::Integer(ttl.integer().min(0)));
    ids
}

fn read_key_states(
    names: &[&[u8]],
    call: &mut impl FnMut(&[Request]) -> Vec<Value>,
) -> Vec<KeyState> {
    let types: Vec<_> = names.iter().map(|name| Request::parse("TYPE").with(name)).collect();
    let types = call(&types);
    let queries: Vec<_> = names
        .iter()
        .zip(&types)
        .flat_map(|(name, type_name)| build_key_queries(name, type_name.text()))
        .collect();
    let replies = call(&queries);
    assert!(!replies.iter().any(Value::is_error), "{}", Value::Array(replies.clone()));
    let build_state = |(type_name, [expires_at_ms, value, details]): (&Value, &[Value; 3])| {
        let mut state = KeyState {
            type_name: type_name.text().to_owned(),
            expires_at_ms: expires_at_ms.integer(),
            value: value.clone(),
            stream_metadata: Value::Nil,
            packed_order: None,
        };
        match type_name.text() {
            "hash" | "set" => {
                state.packed_order = (details.text() != "hashtable").then(|| value.clone());
                state.value.sort_in_groups(if state.type_name == "hash" { 2 } else { 1 });
            }
            "stream" => {
                state.stream_metadata = details.clone();
                state.stream_metadata.remove_fields(&[
                    "entries",
                    "radix-tree-keys",
                    "radix-tree-nodes",
                ]);
            }
            _ => {}
        }
        state
    };
    types.iter().zip(replies.as_chunks().0).map(build_state).collect()
}

/// The requests for a key's expiry time, its value, and its stream metadata or encoding.
fn build_key_queries(name: &[u8], type_name: &str) -> [Request; 3] {
    let build_query = |command: &str, options: &[&str]| {
        options.iter().fold(Request::parse(command).with(name), Request::with)
    };
    let value = match type_name {
        "string" => build_query("GET", &[]),
        "hash" => build_query("HGETALL", &[]),
        "list" => build_query("LRANGE", &["0", "-1"]),
        "set" => build_query("SMEMBERS", &[]),
        "zset" => build_query("ZRANGE", &["0", "-1", "WITHSCORES"]),
        "stream" => build_query("XRANGE", &["-", "+"]),
        _ => panic!("\"{}\" has the unknown type {type_name}", name.escape_ascii()),
    };
    let details = match type_name {
        "stream" => build_query("XINFO STREAM", &["FULL", "COUNT", "0"]),
        _ => build_query("OBJECT ENCODING", &[]),
    };
    [build_query("PEXPIRETIME", &[]), value, details]
}
