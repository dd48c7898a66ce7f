//! Reservations: try, confirm and cancel.

use std::time::Duration;

use redis::{Cmd, FromRedisValue, RedisError};

use crate::request::to_millis;
use crate::resend::{Delivery, send_until_answered};
use crate::{Client, Error, ReservationError, Result};

/// Debits and credits that apply together, under an id that the application chooses.
///
/// ```no_run
/// # use latchdb_client::{Client, Reservation, Result};
/// # async fn save_order() -> bool { true }
/// # async fn check_out(client: Client) -> Result<()> {
/// client.reserve(&Reservation::new("order:7").debit("stock", 2).credit("sold", 2)).await?;
/// if save_order().await {
///     client.confirm_reservation("order:7").await?;
/// } else {
///     client.cancel_reservation("order:7").await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reservation {
    id: Vec<u8>,
    entries: Vec<ReservationEntry>,
    timeout: Option<Duration>,
    keep: Option<Duration>,
}

/// One debit or credit of a counter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReservationEntry {
    pub is_credit: bool,
    pub key: Vec<u8>,
    /// `Some` if the counter is a field of a hash.
    pub field: Option<Vec<u8>>,
    pub amount: u64,
}

impl ReservationEntry {
    /// `DEBIT`, `CREDIT`, `HDEBIT` or `HCREDIT`.
    pub fn keyword(&self) -> &'static str {
        match (self.is_credit, &self.field) {
            (false, None) => "DEBIT",
            (true, None) => "CREDIT",
            (false, Some(_)) => "HDEBIT",
            (true, Some(_)) => "HCREDIT",
        }
    }
}

impl Reservation {
    pub fn new(id: impl AsRef<[u8]>) -> Self {
        Self { id: id.as_ref().to_vec(), entries: Vec::new(), timeout: None, keep: None }
    }

    /// Subtracts `amount` at once. A cancellation adds it back.
    pub fn debit(self, key: impl AsRef<[u8]>, amount: u64) -> Self {
        self.add_entry(false, key.as_ref(), None, amount)
    }

    /// Adds `amount` when the reservation is confirmed.
    pub fn credit(self, key: impl AsRef<[u8]>, amount: u64) -> Self {
        self.add_entry(true, key.as_ref(), None, amount)
    }

    /// Like [`debit`](Self::debit), for a field of a hash.
    pub fn debit_field(self, key: impl AsRef<[u8]>, field: impl AsRef<[u8]>, amount: u64) -> Self {
        self.add_entry(false, key.as_ref(), Some(field.as_ref()), amount)
    }

    /// Like [`credit`](Self::credit), for a field of a hash.
    pub fn credit_field(self, key: impl AsRef<[u8]>, field: impl AsRef<[u8]>, amount: u64) -> Self {
        self.add_entry(true, key.as_ref(), Some(field.as_ref()), amount)
    }

    /// Cancels the reservation if it is still pending after `timeout`. By default there is none.
    /// Call [`Client::persist_reservation`] before another system commits.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How long the id is remembered once it has finished. The default is `tx-id-retention`.
    pub fn keep(self, keep: Duration) -> Self {
        Self { keep: Some(keep), ..self }
    }

    fn add_entry(mut self, is_credit: bool, key: &[u8], field: Option<&[u8]>, amount: u64) -> Self {
        let (key, field) = (key.to_vec(), field.map(<[u8]>::to_vec));
        self.entries.push(ReservationEntry { is_credit, key, field, amount });
        self
    }

    fn build_reserve_command(&self) -> Cmd {
        let mut command = build_id_command("TX.RESERVE", &self.id);
        command.arg(self.timeout.map(|timeout| ("TIMEOUT", to_millis(timeout))));
        command.arg(self.keep.map(|keep| ("KEEP", to_millis(keep))));
        for entry in &self.entries {
            command.arg(entry.keyword()).arg(entry.key.as_slice());
            command.arg(entry.field.as_deref()).arg(entry.amount);
        }
        command
    }
}

/// These calls are idempotent. Each is resent after a lost reply, and may be repeated after an
/// [unknown outcome](Error::is_outcome_unknown). The result is false if there was nothing to
/// change, which includes a change made by the same call before its reply was lost.
impl Client {
    /// Applies all of the entries or none. A caller that gives up after an unknown outcome must
    /// cancel the id. If the counters are insufficient after a lost reply, this cancels it.
    pub async fn reserve(&self, reservation: &Reservation) -> Result<bool> {
        let command = reservation.build_reserve_command();
        let delivery = send_until_answered(&self.pool, |_| Some(command.clone())).await;
        // This error leaves no record, so the unanswered copy could still succeed.
        if delivery.has_unanswered_copy
            && delivery.result.as_ref().is_err_and(|error| error.code() == Some("INSUFFICIENT"))
        {
            let cancellation = Box::pin(self.cancel_reservation(&reservation.id)).await;
            cancellation.map_err(|cause| Error::outcome_unknown(&cause))?;
        }
        decode_delivery(delivery)
    }

    /// Commits a reservation, and adds its credits.
    pub async fn confirm_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.send_id_command("TX.CONFIRM", id.as_ref()).await
    }

    /// Cancels a reservation, and adds back its debits. An unknown id is recorded as cancelled, so
    /// that a request that is still in flight fails.
    pub async fn cancel_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.send_id_command("TX.CANCEL", id.as_ref()).await
    }

    /// Removes a reservation's timeout.
    pub async fn persist_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.send_id_command("TX.PERSIST", id.as_ref()).await
    }

    async fn send_id_command(&self, name: &str, id: &[u8]) -> Result<bool> {
        decode_delivery(send_until_answered(&self.pool, |_| Some(build_id_command(name, id))).await)
    }
}

fn build_id_command(name: &str, id: &[u8]) -> Cmd {
    let mut command = redis::cmd(name);
    command.arg(id);
    command
}

fn decode_delivery(Delivery { result, has_unanswered_copy }: Delivery) -> Result<bool> {
    let reply = result.map_err(|error| match ReservationError::from_reply(&error) {
        Some(error) => error.into(),
        None if has_unanswered_copy => Error::outcome_unknown(&error),
        None => error,
    })?;
    Ok(bool::from_redis_value(reply).map_err(RedisError::from)?)
}
