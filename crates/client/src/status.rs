//! Inspecting transaction ids.

use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use crate::inspect::Fields;
use crate::request::to_millis;
use crate::{Client, ReservationEntry, Result};

/// What the server knows of a transaction id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransactionStatus {
    pub state: TransactionState,
    pub age: Duration,
    /// The time until a pending reservation times out, or until a finished id is forgotten. `None`
    /// for a reservation without a timeout.
    pub ttl: Option<Duration>,
    /// Empty unless the id is pending.
    pub entries: Vec<ReservationEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    Pending,
    Committed,
    Cancelled,
    /// Cancelled at its timeout.
    Expired,
}

impl TransactionState {
    /// The name in a reply to `TX.STATUS`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Committed => "committed",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
        }
    }
}

impl Client {
    /// Returns `None` if the id is unknown, or has been forgotten.
    pub async fn get_transaction_status(
        &self,
        id: impl AsRef<[u8]>,
    ) -> Result<Option<TransactionStatus>> {
        self.pool.send_with_retry(redis::cmd("TX.STATUS").arg(id.as_ref())).await
    }

    /// The ids that match the glob `pattern` and have been pending for at least `min_age`, sorted.
    pub async fn list_pending_reservations(
        &self,
        pattern: impl AsRef<[u8]>,
        min_age: Duration,
    ) -> Result<Vec<Vec<u8>>> {
        let (mut ids, mut cursor) = (Vec::new(), 0);
        loop {
            let mut command = redis::cmd("TX.PENDING");
            command.arg(cursor).arg("MATCH").arg(pattern.as_ref());
            command.arg("MINAGE").arg(to_millis(min_age)).arg("COUNT").arg(1000);
            let (next_cursor, page): (u64, Vec<Vec<u8>>) =
                self.pool.send_with_retry(&command).await?;
            ids.extend(page);
            if next_cursor == 0 {
                ids.sort_unstable();
                ids.dedup();
                return Ok(ids);
            }
            cursor = next_cursor;
        }
    }
}

impl FromRedisValue for TransactionStatus {
    fn from_redis_value(map: Value) -> Result<Self, ParsingError> {
        let mut fields = Fields::from_map(map)?;
        Ok(Self {
            state: fields.take("state")?,
            age: Duration::from_millis(fields.take("age")?),
            ttl: fields.take::<i64>("ttl")?.try_into().ok().map(Duration::from_millis),
            entries: fields.take("entries")?,
        })
    }
}

impl FromRedisValue for TransactionState {
    fn from_redis_value(name: Value) -> Result<Self, ParsingError> {
        let name = String::from_redis_value(name)?;
        let states = [Self::Pending, Self::Committed, Self::Cancelled, Self::Expired];
        let state = states.into_iter().find(|state| state.as_str() == name);
        state.ok_or_else(|| format!("unknown transaction state '{name}'").into())
    }
}

impl FromRedisValue for ReservationEntry {
    fn from_redis_value(entry: Value) -> Result<Self, ParsingError> {
        let has_field = entry.as_sequence().is_some_and(|items| items.len() == 4);
        let (keyword, key, field, amount): (String, _, _, _) = if has_field {
            FromRedisValue::from_redis_value(entry)?
        } else {
            let (keyword, key, amount) = FromRedisValue::from_redis_value(entry)?;
            (keyword, key, None, amount)
        };
        Ok(Self { is_credit: keyword.ends_with("CREDIT"), key, field, amount })
    }
}
