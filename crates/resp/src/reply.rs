//! Reply encoding, in the protocol version that the client negotiated.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use crate::DoubleText;
use crate::shared_slices::{SharedBytes, SharedSlices};
use crate::variants::Variants;

use Protocol::{Resp2, Resp3};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// A reply buffer. Each encoding method is named after the type that it appends; `protocol`
/// selects the wire format.
///
/// An aggregate is its header, such as [`Self::array`], followed by its items.
#[derive(Debug)]
pub struct Reply {
    bytes: Vec<u8>,
    shared_slices: SharedSlices,
    limit: usize,
    /// The offset of the first write that was dropped because of `limit`.
    overflow_offset: Option<usize>,
    /// Set while the other protocol's encoding is being recorded.
    variants: Option<Variants>,
    pub protocol: Protocol,
}

impl Default for Reply {
    fn default() -> Self {
        Self::from_bytes(Vec::new(), Protocol::Resp2)
    }
}

/// Buffer management.
impl Reply {
    /// A buffer that appends to `bytes`.
    pub fn from_bytes(bytes: Vec<u8>, protocol: Protocol) -> Self {
        Self {
            bytes,
            shared_slices: SharedSlices::default(),
            limit: usize::MAX,
            overflow_offset: None,
            variants: None,
            protocol,
        }
    }

    /// The buffered bytes, excluding strings added by [`Self::shared_bulk`].
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// The length of [`Self::as_bytes`].
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The number of bytes to send, including shared strings.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.bytes.len() + self.shared_slices.byte_count()
    }

    /// The bytes to send, or `None` if they include shared strings.
    #[inline]
    pub fn as_contiguous(&self) -> Option<&[u8]> {
        (self.shared_slices.byte_count() == 0).then_some(&self.bytes)
    }

    /// A range of the bytes to send, as non-empty chunks for a vectored write.
    pub fn chunks(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let clip_to_range = move |offset: &mut usize, chunk| {
            let (chunk, start): (&[u8], _) = (chunk, *offset);
            *offset += chunk.len();
            let to_chunk_offset = |position: usize| position.clamp(start, *offset) - start;
            (start < range.end)
                .then(|| &chunk[to_chunk_offset(range.start)..to_chunk_offset(range.end)])
        };
        self.shared_slices
            .interleave(&self.bytes)
            .scan(0, clip_to_range)
            .filter(|chunk| !chunk.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// The memory that lists the shared strings, excluding the strings themselves.
    #[inline]
    pub fn shared_index_bytes(&self) -> usize {
        self.shared_slices.index_bytes()
    }

    /// The memory of the buffer, excluding shared strings.
    #[inline]
    pub fn allocated_bytes(&self) -> usize {
        self.bytes.capacity() + self.shared_index_bytes()
    }

    /// Strings that would grow the output beyond `limit` bytes are dropped.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Whether the limit was exceeded. The last reply is then malformed and must be truncated.
    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.overflow_offset.is_some() || self.wire_len() > self.limit
    }

    /// Records that a write was dropped at the current offset, which counts as an overflow.
    #[cold]
    pub fn mark_overflow(&mut self) {
        if self.overflow_offset.is_none() {
            self.overflow_offset = Some(self.bytes.len());
            // A placeholder byte: truncating only later writes must not clear the overflow.
            self.bytes.push(b'?');
        }
    }

    /// Discards everything written since the buffer was `len` bytes long.
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.shared_slices.truncate(len);
        if let Some(variants) = &mut self.variants {
            variants.truncate(len);
        }
        self.overflow_offset.take_if(|overflow_offset| *overflow_offset >= len);
    }

    /// Removes the first `len` bytes of the output, after they have been sent.
    pub fn consume(&mut self, len: usize) {
        self.bytes.drain(..self.shared_slices.consume(len));
    }

    /// Releases capacity that far exceeds the length.
    pub fn shrink(&mut self) {
        const MIN_CAPACITY: usize = 4 << 10;
        self.bytes.shrink_to(MIN_CAPACITY.max(self.bytes.len() * 4));
        self.shared_slices.shrink();
    }

    /// Appends replies that are already encoded.
    #[inline]
    pub fn write_raw(&mut self, encoded: &[u8]) {
        self.bytes.extend_from_slice(encoded);
    }

    /// Like [`Self::write_raw`], but drops `encoded` if it would exceed the limit.
    #[inline]
    pub fn write_raw_checked(&mut self, encoded: &[u8]) {
        if self.wire_len() + encoded.len() > self.limit {
            self.mark_overflow()
        } else {
            self.write_raw(encoded)
        }
    }

    /// Writes a type byte, a number and CRLF.
    #[inline(always)]
    fn write_header(&mut self, type_byte: u8, number: i64) {
        let digit = |value: i64| b'0' + value as u8;
        match number {
            0..10 => self.write_raw(&[type_byte, digit(number), b'\r', b'\n']),
            10..100 => {
                self.write_raw(&[type_byte, digit(number / 10), digit(number % 10), b'\r', b'\n'])
            }
            _ => self.write_line(type_byte, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    fn write_line(&mut self, type_byte: u8, text: &[u8]) {
        self.bytes.push(type_byte);
        self.write_raw(text);
        self.write_raw(b"\r\n");
    }

    /// Writes a line of untrusted text. CR and LF become spaces, to prevent reply injection.
    fn write_sanitized_line(&mut self, type_byte: u8, text: &[u8]) {
        let start = self.len() + 1;
        self.write_line(type_byte, text);
        for byte in &mut self.bytes[start..start + text.len()] {
            if matches!(byte, b'\r' | b'\n') {
                *byte = b' ';
            }
        }
    }

    #[inline(always)]
    fn write_string(&mut self, type_byte: u8, prefix: &[u8], text: &[u8]) {
        if self.wire_len() + text.len() > self.limit {
            return self.mark_overflow();
        }
        self.write_header(type_byte, (prefix.len() + text.len()) as i64);
        self.bytes.reserve(prefix.len() + text.len() + 2);
        self.write_raw(prefix);
        self.write_raw(text);
        self.write_raw(b"\r\n");
    }
}

/// Encodings that depend on the protocol.
impl Reply {
    /// Calls `write` for this buffer's protocol. Every encoding that differs between the protocols must
    /// be written this way, one header or scalar at a time.
    #[inline(always)]
    pub fn write_per_protocol(&mut self, write: impl Fn(&mut Self, Protocol)) {
        if self.variants.is_none() {
            write(self, self.protocol)
        } else {
            self.write_with_variant(&write)
        }
    }

    /// Starts recording what is needed for [`Self::encode_in_other_protocol`].
    pub fn begin_variants(&mut self) {
        self.variants = Some(Variants::default());
    }

    pub fn end_variants(&mut self) {
        self.variants = None;
    }

    /// The replies from offset `start`, in the protocol that this buffer does not use. `None` if they
    /// are the same in both. `start` must not follow a reply that was written while recording.
    pub fn encode_in_other_protocol(&self, start: usize) -> Option<Vec<u8>> {
        self.variants.as_ref()?.apply(&self.bytes, start)
    }

    #[cold]
    fn write_with_variant(&mut self, write: &dyn Fn(&mut Self, Protocol)) {
        let other_protocol = if self.protocol == Resp2 { Resp3 } else { Resp2 };
        let (start, mut other) = (self.len(), Self::from_bytes(Vec::new(), other_protocol));
        // `write` may call other methods that depend on the protocol, which must not record again.
        let mut variants = self.variants.take().unwrap_or_default();
        write(self, self.protocol);
        write(&mut other, other_protocol);
        variants.push(start..self.len(), other.bytes);
        self.variants = Some(variants);
    }
}

/// Scalars.
impl Reply {
    #[inline]
    pub fn ok(&mut self) {
        self.write_raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.write_sanitized_line(b'+', text.as_ref());
    }

    /// `message` starts with its code, as in `ERR syntax error`.
    pub fn error(&mut self, message: impl AsRef<[u8]>) {
        self.write_sanitized_line(b'-', message.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.write_header(b':', value);
    }

    /// A count, a length or an index, as an integer.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    /// 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, value: bool) {
        self.integer(value.into());
    }

    pub fn boolean(&mut self, value: bool) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.flag(value),
            Resp3 => reply.write_line(b'#', if value { b"t" } else { b"f" }),
        });
    }

    #[inline]
    pub fn bulk(&mut self, value: impl AsRef<[u8]>) {
        self.write_string(b'$', b"", value.as_ref());
    }

    /// A zero-copy bulk string. Its contents are not part of [`Self::as_bytes`].
    pub fn shared_bulk<T: SharedBytes>(&mut self, text: &Arc<T>) {
        let len = T::as_ref(text).len();
        if self.wire_len() + len > self.limit {
            return self.mark_overflow();
        }
        self.write_header(b'$', len as i64);
        self.shared_slices.push(self.len(), Arc::<T>::clone(text));
        self.write_raw(b"\r\n");
    }

    /// The `Display` output of `value`, as a bulk string.
    pub fn display(&mut self, value: impl Display) {
        self.bulk(value.to_string());
    }

    #[inline]
    pub fn bulk_or_nil(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.bulk(value),
            None => self.nil(),
        }
    }

    #[inline]
    pub fn nil(&mut self) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.write_raw(b"$-1\r\n"),
            Resp3 => reply.write_raw(b"_\r\n"),
        });
    }

    /// The nil of a command that otherwise replies with an array.
    pub fn nil_array(&mut self) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.write_raw(b"*-1\r\n"),
            Resp3 => reply.write_raw(b"_\r\n"),
        });
    }

    pub fn double(&mut self, value: f64) {
        let mut write = |text: &[u8]| {
            self.write_per_protocol(|reply, protocol| match protocol {
                Resp2 => reply.bulk(text),
                Resp3 => reply.write_line(b',', text),
            });
        };
        match DoubleText::to_plain_integer(value) {
            Some(integer) => write(itoa::Buffer::new().format(integer).as_bytes()),
            None => write(&DoubleText::new(value)),
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.bulk(digits),
            Resp3 => reply.write_sanitized_line(b'(', digits),
        });
    }

    /// Preformatted text. `format` is `txt` or `mkd`.
    pub fn verbatim(&mut self, format: [u8; 3], text: impl AsRef<[u8]>) {
        let [a, b, c] = format;
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.bulk(text.as_ref()),
            Resp3 => reply.write_string(b'=', &[a, b, c, b':'], text.as_ref()),
        });
    }
}

/// Aggregates.
impl Reply {
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.write_header(b'*', len as i64);
    }

    pub fn set(&mut self, len: usize) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.array(len),
            Resp3 => reply.write_header(b'~', len as i64),
        });
    }

    /// Alternating keys and values follow.
    pub fn map(&mut self, pairs: usize) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.array(pairs * 2),
            Resp3 => reply.write_header(b'%', pairs as i64),
        });
    }

    /// An out-of-band message.
    pub fn push(&mut self, len: usize) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.array(len),
            Resp3 => reply.write_header(b'>', len as i64),
        });
    }

    /// An array of pairs, nested in RESP3 and flat in RESP2. Start each with [`Self::pair`].
    pub fn pairs(&mut self, pairs: usize) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => reply.array(pairs * 2),
            Resp3 => reply.array(pairs),
        });
    }

    pub fn pair(&mut self) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Resp2 => {}
            Resp3 => reply.array(2),
        });
    }

    /// A complete array of `len` bulk strings.
    pub fn bulks(&mut self, len: usize, items: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.array(len);
        items.into_iter().for_each(|item| self.bulk(item));
    }

    /// An aggregate whose length is not known in advance: `write_items` writes the items and
    /// returns the length to pass to `write_header`.
    pub fn with_deferred_len(
        &mut self,
        write_header: fn(&mut Self, usize),
        write_items: impl FnOnce(&mut Self) -> usize,
    ) {
        let start = self.len();
        let len = write_items(self);
        let end = self.len();
        write_header(self, len);
        let header_len = self.len() - end;
        self.bytes[start..].rotate_right(header_len);
        self.shared_slices.shift_offsets(start, header_len);
        if let Some(variants) = &mut self.variants {
            variants.move_header(end..end + header_len, start);
        }
    }
}
