//! The primitives of strings.

use latchdb_collections::Content;

use crate::clock::Timestamp;
use crate::error::Result;
use crate::keyspace::Key;
use crate::record::Record;
use crate::snapshot::Change;
use crate::types::{Entry, EntryExt, Value};

#[inline]
fn make_content(text: &[u8]) -> Content<'_, Value> {
    if text.len() <= Entry::MAX_INLINE {
        Content::Inline(text)
    } else {
        Content::Value(Value::String(text.into()))
    }
}

fn write_padded(text: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    text.reserve((offset + bytes.len()).saturating_sub(text.len()));
    text.resize(text.len().max(offset), 0);
    let (overwritten, appended) = bytes.split_at(bytes.len().min(text.len() - offset));
    text[offset..][..overwritten.len()].copy_from_slice(overwritten);
    text.extend_from_slice(appended);
}

impl Key<'_> {
    #[inline]
    pub fn string(&self) -> Result<Option<&[u8]>> {
        self.entry().map(Entry::string).transpose()
    }

    /// A missing key is an empty string.
    pub fn string_len(&self) -> Result<usize> {
        Ok(self.string()?.map_or(0, <[u8]>::len))
    }

    /// Replaces the value, whatever its type, with a string.
    #[inline]
    pub fn set_string(&mut self, value: &[u8], expires_at: Timestamp) {
        // Undo and snapshots keep an old long string by moving it, so it must not be overwritten.
        let may_need_old = self.store.journal.is_undo_enabled
            || self.store.databases[self.db].snapshot_cursor.is_some();
        let (mut entry, mut recorder) = self.prepare_change(Change::KeyOnly);
        recorder.record_redo(Record::Set { value, expires_at });
        let is_overwritten = if let Some(entry) = &mut entry
            && entry.can_overwrite(value.len())
            && let Content::Inline(old) = entry.content()
        {
            recorder.record_undo(Record::Set { value: old, expires_at: entry.expiry() });
            entry.overwrite(value);
            true
        } else if let Some(Value::String(old)) = entry.and_then(Entry::value_mut) {
            value.len() > Entry::MAX_INLINE && !may_need_old && old.try_overwrite(value)
        } else {
            false
        };
        match self.position {
            Ok(slot) if is_overwritten => {
                self.store.databases[self.db].set_expiry(slot, expires_at)
            }
            _ => self.replace(make_content(value), expires_at),
        }
    }

    /// As [`Self::set_string`], but a long `value` is moved instead of copied.
    pub fn set_owned_string(&mut self, value: Vec<u8>, expires_at: Timestamp) {
        if value.len() <= Entry::MAX_INLINE {
            return self.set_string(&value, expires_at);
        }
        self.prepare_key_change().record_redo(Record::Set { value: &value, expires_at });
        self.replace(Content::Value(Value::String(value.into())), expires_at);
    }

    /// Overwrites the string at `offset`, padding it with zeros up to there. A missing key is an
    /// empty string. Returns the new length.
    pub fn write_string(&mut self, offset: usize, bytes: &[u8]) -> Result<usize> {
        let old_len = self.string_len()?;
        self.store.validate_string_len(offset.saturating_add(bytes.len()))?;
        let expires_at = self.expires_at();
        let (entry, mut recorder) =
            self.prepare_change(Change::Bytes(offset..offset + bytes.len()));
        recorder.record_redo(Record::Write { offset, bytes });
        if let Some(Value::String(text)) = entry.and_then(Entry::value_mut) {
            let overwritten = offset.min(old_len)..old_len.min(offset + bytes.len());
            recorder.record_undo(Record::Truncate { len: old_len });
            recorder.record_undo(Record::Write {
                offset: overwritten.start,
                bytes: &text[overwritten],
            });
            text.edit(|text| write_padded(text, offset, bytes));
        } else if let end @ ..=Entry::MAX_INLINE = offset + bytes.len() {
            let mut text = [0; Entry::MAX_INLINE];
            text[..old_len].copy_from_slice(self.string()?.unwrap_or_default());
            text[offset..end].copy_from_slice(bytes);
            self.replace(Content::Inline(&text[..end.max(old_len)]), expires_at);
        } else {
            let mut text = self.string()?.unwrap_or_default().to_vec();
            write_padded(&mut text, offset, bytes);
            self.replace(Content::Value(Value::String(text.into())), expires_at);
        }
        Ok(old_len.max(offset + bytes.len()))
    }

    /// Undoes the growth of a long string.
    pub(crate) fn truncate_string(&mut self, len: usize) -> Option<()> {
        let Value::String(text) =
            self.prepare_change(Change::Bytes(len..usize::MAX)).0?.value_mut()?
        else {
            return None;
        };
        text.edit(|text| {
            text.truncate(len);
            text.shrink_to(len * 2);
        });
        Some(())
    }
}
