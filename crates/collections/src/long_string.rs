//! A string value that is allocated separately from its entry.

use std::ops::Deref;
use std::sync::Arc;

use crate::shared_string::{SharedString, StringOwner};

/// The minimum length at which a reply shares the string instead of copying it.
const MIN_SHARED_BYTES: usize = 16 << 10;

/// A large string is reference-counted, so that replies can share it, and is copied on write.
pub struct LongString(Encoding);

enum Encoding {
    Owned(Vec<u8>),
    Shared(StringOwner),
}

impl LongString {
    #[inline]
    fn bytes(&self) -> &Vec<u8> {
        match &self.0 {
            Encoding::Owned(bytes) => bytes,
            Encoding::Shared(owner) => owner.bytes(),
        }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes().capacity()
    }

    /// The reference-counted buffer, if the string is large enough to be shared.
    #[inline]
    pub fn shared(&self) -> Option<&Arc<SharedString>> {
        if let Encoding::Shared(owner) = &self.0 { Some(owner.shared()) } else { None }
    }

    #[inline]
    pub fn edit(&mut self, mutate: impl FnOnce(&mut Vec<u8>)) {
        match &mut self.0 {
            Encoding::Shared(owner) => mutate(owner.bytes_mut()),
            Encoding::Owned(bytes) => {
                mutate(bytes);
                if bytes.len() >= MIN_SHARED_BYTES {
                    *self = std::mem::take(bytes).into();
                }
            }
        }
    }

    /// Reuses the allocation for `text`, if it is not shared and `text` nearly fills it.
    #[inline]
    pub fn try_overwrite(&mut self, text: &[u8]) -> bool {
        let fits_capacity = (text.len()..=text.len() + text.len() / 8).contains(&self.capacity());
        let can_reuse =
            fits_capacity && self.shared().is_none_or(|bytes| Arc::strong_count(bytes) == 1);
        if can_reuse {
            self.edit(|bytes| text.clone_into(bytes));
        }
        can_reuse
    }
}

/// A deep copy, so that the memory usage of the keys adds up to the total.
impl Clone for LongString {
    fn clone(&self) -> Self {
        self[..].into()
    }
}

impl From<Vec<u8>> for LongString {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        let is_large = bytes.len() >= MIN_SHARED_BYTES;
        Self(if is_large {
            Encoding::Shared(StringOwner::new(bytes))
        } else {
            Encoding::Owned(bytes)
        })
    }
}

impl From<&[u8]> for LongString {
    #[inline]
    fn from(text: &[u8]) -> Self {
        text.to_vec().into()
    }
}

impl Deref for LongString {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

#[test]
fn shared_string_is_copied_on_write() {
    let mut string = LongString::from(vec![1; MIN_SHARED_BYTES - 1]);
    assert!(string.shared().is_none());
    string.edit(|bytes| bytes.push(1));
    let (shared, twos) = (string.shared().unwrap().clone(), vec![2; string.capacity()]);
    assert!(!string.try_overwrite(&twos));
    string.edit(|bytes| bytes[0] = 3);
    assert_eq!(((*shared).as_ref(), string[0]), (&[1; MIN_SHARED_BYTES][..], 3));
    assert_eq!(SharedString::detached_bytes(), twos.len());
    drop(shared);
    assert_eq!(SharedString::detached_bytes(), 0);
    assert!(string.try_overwrite(&twos[..MIN_SHARED_BYTES]) && string[0] == 2);
    assert!(!string.try_overwrite(&twos[..1000]));
}
