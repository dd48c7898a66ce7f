//! Integer counters, in strings and in hash fields.

use latchdb_collections::Hash;
use latchdb_resp::parse_integer;
use latchdb_settings::Events;

use crate::error::{Error, Result};
use crate::keyspace::Store;
use crate::transactions::{Counter, ReservationEntry};
use crate::types::EntryExt;

impl Store {
    /// Adds `increment` to a counter of the selected database, and returns the sum. A reserved
    /// counter must keep enough range for its pending entries.
    #[inline]
    pub fn increment_counter(&mut self, counter: Counter, increment: i64) -> Result<i64> {
        let (db, counters) = (self.selected_db(), self.transactions.counters());
        let pending_sum =
            if counters.is_empty() { Some(0) } else { counters.get_pending_sum(db, counter) };
        self.update_counter(db, counter, |value| {
            let sum = value.checked_add(increment).ok_or(Error::Overflow)?;
            match pending_sum {
                Some(pending_sum) if i128::from(sum) + pending_sum <= i64::MAX.into() => Ok(sum),
                _ => Err(Error::Reserved(counter.key.into())),
            }
        })
    }

    pub(in crate::keyspace) fn add_reserved_amount(
        &mut self,
        db: usize,
        entry: ReservationEntry,
    ) -> Result<i64> {
        self.update_counter(db, entry.counter, |value| {
            value.checked_add(entry.amount).ok_or(Error::Overflow)
        })
    }

    pub(in crate::keyspace) fn read_counter(&mut self, db: usize, counter: Counter) -> Result<i64> {
        let Some(entry) = self.open_key_in(db, counter.key).into_entry() else { return Ok(0) };
        match counter.field {
            None => parse_string_counter(Some(entry.string()?)),
            Some(field) => parse_field_counter(entry.collection::<Hash>()?.get(field)),
        }
    }

    /// Replaces the counter, which is 0 if it is missing, with the result of `update`.
    #[inline(always)]
    pub(in crate::keyspace) fn update_counter(
        &mut self,
        db: usize,
        counter: Counter,
        update: impl FnOnce(i64) -> Result<i64>,
    ) -> Result<i64> {
        let (mut key, mut digits) = (self.open_key_in(db, counter.key), itoa::Buffer::new());
        let Some(field) = counter.field else {
            let value = update(parse_string_counter(key.string()?)?)?;
            key.set_string(digits.format(value).as_bytes(), key.expires_at());
            key.notify(Events::STRING, "incrby");
            return Ok(value);
        };
        let mut hash = key.edit_or_create::<Hash>()?;
        let value = update(parse_field_counter(hash.get(field))?)?;
        hash.put(field, digits.format(value).as_bytes());
        hash.notify("hincrby");
        Ok(value)
    }
}

#[inline]
fn parse_string_counter(text: Option<&[u8]>) -> Result<i64> {
    text.map_or(Some(0), parse_integer).ok_or(Error::NotInteger)
}

#[inline]
fn parse_field_counter(text: Option<&[u8]>) -> Result<i64> {
    text.map_or(Some(0), parse_integer).ok_or(Error::FieldNotInteger)
}
