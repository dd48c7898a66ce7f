//! Inspecting and breaking locks.

use std::collections::HashMap;
use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use crate::{Client, Result};

/// A lock that is held, or in its minimum hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockInfo {
    pub mode: String,
    pub holders: Vec<Holder>,
    /// In queue order.
    pub waiters: Vec<Waiter>,
    /// The remaining minimum hold. While there is one, `holders` may be empty.
    pub min_hold_left: Option<Duration>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    pub owner: Vec<u8>,
    /// `None` for an ordinary key that matches `lock-keys`.
    pub token: Option<u64>,
    pub held: Duration,
    /// The remaining lease. `None` for such a key without an expiry.
    pub left: Option<Duration>,
    pub renewals: u64,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waiter {
    pub owner: Vec<u8>,
    pub waited: Duration,
}

impl Client {
    /// Returns the holders and waiters of a lock, or `None` if it is free.
    pub async fn lock_info(&self, name: impl AsRef<[u8]>) -> Result<Option<LockInfo>> {
        self.pool.send_with_retry(redis::cmd("LOCK.INFO").arg(name.as_ref())).await
    }

    /// The names of the locks in use, sorted.
    pub async fn lock_names(&self) -> Result<Vec<Vec<u8>>> {
        let (mut names, mut cursor) = (Vec::new(), 0);
        loop {
            let mut command = redis::cmd("LOCK.LIST");
            command.arg(cursor).arg("COUNT").arg(1000);
            let (next_cursor, page): (u64, Vec<Vec<u8>>) =
                self.pool.send_with_retry(&command).await?;
            names.extend(page);
            if next_cursor == 0 {
                names.sort_unstable();
                names.dedup();
                return Ok(names);
            }
            cursor = next_cursor;
        }
    }

    /// Ends every grant of a lock, regardless of its holder, and returns their count.
    pub async fn break_lock(&self, name: impl AsRef<[u8]>) -> Result<u64> {
        let mut command = redis::cmd("LOCK.BREAK");
        command.arg(name.as_ref());
        // A retry would break the next holder's grant.
        self.pool.send_at_most_once(&command).await
    }
}

pub(crate) struct Fields(HashMap<String, Value>);

impl Fields {
    pub fn from_map(map: Value) -> Result<Self, ParsingError> {
        HashMap::from_redis_value(map).map(Self)
    }

    pub fn take<T: FromRedisValue>(&mut self, name: &str) -> Result<T, ParsingError> {
        T::from_redis_value(self.0.remove(name).unwrap_or(Value::Nil))
    }
}

impl FromRedisValue for LockInfo {
    fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
        let mut fields = Fields::from_map(map)?;
        Ok(Self {
            mode: fields.take("mode")?,
            holders: fields.take("holders")?,
            waiters: fields.take("waiters")?,
            min_hold_left: fields.take::<Option<u64>>("minhold")?.map(Duration::from_millis),
        })
    }
}

impl FromRedisValue for Holder {
    fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
        let mut fields = Fields::from_map(map)?;
        Ok(Self {
            owner: fields.take("owner")?,
            token: fields.take::<Option<u64>>("token")?.filter(|&token| token != 0),
            held: Duration::from_millis(fields.take("held")?),
            left: fields.take::<i64>("left")?.try_into().ok().map(Duration::from_millis),
            renewals: fields.take("renewals")?,
        })
    }
}

impl FromRedisValue for Waiter {
    fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
        let mut fields = Fields::from_map(map)?;
        Ok(Self {
            owner: fields.take("owner")?,
            waited: Duration::from_millis(fields.take("waited")?),
        })
    }
}
