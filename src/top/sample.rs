//! Sampling the server's state.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use latchdb_client::redis::{self, Cmd, FromRedisValue, Value};
use latchdb_engine::stats::StatsSnapshot;

use super::Error;
use crate::connect::{self, Connection, Options};

/// More than fit on a screen.
const MAX_LOCKS: usize = 100;
/// After this timeout, another node is tried.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// The rows of a table, or a message to show instead, such as why the server denied the command.
pub type Listing<T> = Result<Vec<T>, String>;

pub struct Sample {
    pub taken_at: Instant,
    pub address: String,
    pub stats: StatsSnapshot,
    pub locks: Listing<Lock>,
    pub conflicts: Listing<Conflict>,
}

/// A row of `LOCK.TOP`.
pub struct Lock {
    pub name: Vec<u8>,
    pub mode: String,
    pub owner: Vec<u8>,
    pub held: Duration,
    /// `None` for a lock key without an expiry.
    pub left: Option<Duration>,
    pub renewals: u64,
    pub holders: u64,
    pub waiters: u64,
}

/// A row of `TX.CONFLICTS`.
pub struct Conflict {
    pub key: Vec<u8>,
    pub db: u64,
    pub count: u64,
}

pub struct Sampler {
    server: Options,
    connection: Option<Connection>,
}

impl Sampler {
    pub fn new(server: Options) -> Self {
        Self { server, connection: None }
    }

    /// After an error, the next call reconnects.
    pub(super) fn take_sample(&mut self) -> Result<Sample, Error> {
        let mut connection = self.connection.take().map_or_else(|| self.server.connect(), Ok)?;
        connection.set_timeout(Some(REPLY_TIMEOUT))?;
        let stats = StatsSnapshot::parse(
            &connection.query::<String>(redis::cmd("INFO").arg("everything"))?,
        );
        let (taken_at, address) = (Instant::now(), connection.address().to_owned());
        if stats.server.latchdb_version.is_empty() {
            return Err(Error::UnsupportedServer(address));
        }
        let lock_top = redis::cmd("LOCK.TOP").arg("COUNT").arg(MAX_LOCKS).clone();
        let locks = query_rows(&mut connection, &lock_top, Lock::parse_row)?;
        let conflicts =
            query_rows(&mut connection, &redis::cmd("TX.CONFLICTS"), Conflict::parse_row)?;
        self.connection = Some(connection);
        Ok(Sample { taken_at, address, stats, locks, conflicts })
    }
}

type Fields = HashMap<String, Value>;

/// A `NOPERM` error affects only this table, so a user with only `INFO` sees the rest.
fn query_rows<T>(
    connection: &mut Connection,
    command: &Cmd,
    parse_row: fn(&Fields) -> Option<T>,
) -> Result<Listing<T>, connect::Error> {
    match connection.query::<Vec<Fields>>(command) {
        Ok(rows) => Ok(rows
            .iter()
            .map(parse_row)
            .collect::<Option<_>>()
            .ok_or("unexpected reply format".into())),
        Err(connect::Error::Request { cause, .. }) if cause.code() == Some("NOPERM") => {
            Ok(Err(cause.detail().unwrap_or_default().into()))
        }
        Err(error) => Err(error),
    }
}

fn get_field<T: FromRedisValue>(fields: &Fields, name: &str) -> Option<T> {
    T::from_redis_value_ref(fields.get(name)?).ok()
}

impl Lock {
    fn parse_row(fields: &Fields) -> Option<Self> {
        Some(Self {
            name: get_field(fields, "name")?,
            mode: get_field(fields, "mode")?,
            owner: get_field(fields, "owner")?,
            held: Duration::from_millis(get_field(fields, "held")?),
            left: get_field::<i64>(fields, "left")?.try_into().ok().map(Duration::from_millis),
            renewals: get_field(fields, "renewals")?,
            holders: get_field(fields, "holders")?,
            waiters: get_field(fields, "waiters")?,
        })
    }
}

impl Conflict {
    fn parse_row(fields: &Fields) -> Option<Self> {
        let (key, db) = (get_field(fields, "key")?, get_field(fields, "db")?);
        Some(Self { key, db, count: get_field(fields, "conflicts")? })
    }
}
