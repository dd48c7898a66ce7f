//! Reply builders for stream commands.

use latchdb_collections::listpack::Element;
use latchdb_collections::stream::{Entry, Id};
use latchdb_resp::{Protocol, Reply};

pub trait StreamReply {
    /// Writes an array, calling `write` for each item.
    fn list<T>(&mut self, items: impl Iterator<Item = T>, write: impl FnMut(&mut Self, T));
    fn id(&mut self, id: Id);
    fn entry(&mut self, entry: &Entry);
    fn entries<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>);
    /// The header of a map from streams to their entries, which in RESP2 is an array of pairs.
    fn streams(&mut self, count: usize);
    /// Starts an item of [`Self::streams`].
    fn stream(&mut self, key: &[u8]);
}

impl StreamReply for Reply {
    fn list<T>(&mut self, items: impl Iterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.with_deferred_len(Self::array, |reply| items.map(|item| write(reply, item)).count());
    }

    fn id(&mut self, id: Id) {
        // Two numbers of up to 20 digits, and the dash between them.
        let (mut text, mut len) = ([b'-'; 41], 0);
        for number in [id.ms, id.sequence] {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(number).as_bytes();
            text[len..len + digits.len()].copy_from_slice(digits);
            len += digits.len() + 1;
        }
        self.bulk(&text[..len - 1]);
    }

    fn entry(&mut self, entry: &Entry) {
        if self.has_overflowed() {
            return;
        }
        self.array(2);
        self.id(entry.id);
        self.array(entry.pairs * 2);
        entry.fields_and_values().for_each(|element| match element {
            Element::Text(text) => self.bulk(text),
            Element::Integer(number) => self.bulk(itoa::Buffer::new().format(number)),
        });
    }

    fn entries<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>>) {
        self.list(entries, |reply, entry| reply.entry(&entry));
    }

    fn streams(&mut self, count: usize) {
        self.write_per_protocol(|reply, protocol| match protocol {
            Protocol::Resp2 => reply.array(count),
            Protocol::Resp3 => reply.map(count),
        });
    }

    fn stream(&mut self, key: &[u8]) {
        self.write_per_protocol(|reply, protocol| {
            if protocol == Protocol::Resp2 {
                reply.array(2);
            }
        });
        self.bulk(key);
    }
}
