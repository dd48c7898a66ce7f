//! A sequence of strings: one packed chunk while small, then a deque of them.

mod chunk;

use std::collections::VecDeque;
use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use either::Either;

use crate::{prefetch, prefetch_start};
use chunk::{Chunk, encoded_len};

#[derive(Clone)]
pub struct List(Encoding);

#[derive(Clone)]
enum Encoding {
    Single(Chunk),
    Chain(Box<Chain>),
}

/// At least two chunks, all non-empty.
#[derive(Clone)]
struct Chain {
    chunks: VecDeque<Chunk>,
    len: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl Display for End {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Front { "front" } else { "back" })
    }
}

/// The maximum size of a chunk. An element that exceeds `bytes` is stored in its own chunk.
#[derive(Debug, Clone, Copy)]
pub struct ChunkLimit {
    pub elements: u16,
    pub bytes: u32,
}

impl ChunkLimit {
    #[inline]
    fn allows(self, elements: usize, bytes: usize) -> bool {
        elements <= self.elements.into() && bytes <= self.bytes as usize
    }

    #[inline]
    fn can_fit(self, chunk: &Chunk, element: &[u8]) -> bool {
        chunk.len() == 0
            || self.allows(chunk.len() + 1, chunk.as_bytes().len() + encoded_len(element.len()))
    }

    fn is_sparse(self, chunk: &Chunk) -> bool {
        self.allows(chunk.len() * 2, chunk.as_bytes().len() * 2)
    }
}

/// The operation that [`List::edit`] applies at an index.
#[derive(Debug, Clone, Copy)]
pub enum ListEdit<'a> {
    InsertBefore(&'a [u8]),
    Replace(&'a [u8]),
    Remove,
}

impl Default for List {
    fn default() -> Self {
        Self(Encoding::Single(Chunk::default()))
    }
}

/// Queries.
impl List {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Encoding::Single(chunk) => chunk.len(),
            Encoding::Chain(chain) => chain.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is a single chunk.
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Encoding::Single(_))
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.chunks_from(0).flat_map(Chunk::iter)
    }

    /// Iterates over the elements, starting at `end`.
    #[inline]
    pub fn iter_from(&self, end: End) -> impl Iterator<Item = &[u8]> {
        match end {
            End::Front => Either::Left(self.iter()),
            End::Back => Either::Right(self.iter().rev()),
        }
    }

    /// The elements in `range`, which is clamped to the length of the list.
    pub fn range(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let (first, start_index) = self.locate(range.start);
        let mut chunks = self.chunks_from(first);
        let head =
            chunks.next().map(|chunk| chunk.iter_from(chunk.len().min(range.start - start_index)));
        head.into_iter().chain(chunks.map(Chunk::iter)).flatten().take(range.len())
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.range(index..self.len()).next()
    }

    /// The indices of `element` among the first `max_scanned` elements from the end `from`.
    pub fn find(
        &self,
        element: &[u8],
        from: End,
        max_scanned: usize,
    ) -> impl Iterator<Item = usize> {
        let matches = self.iter_from(from).take(max_scanned).enumerate();
        matches.filter(move |&(_, other)| other == element).map(move |(distance, _)| match from {
            End::Front => distance,
            End::Back => self.len() - 1 - distance,
        })
    }

    pub fn heap_bytes(&self) -> usize {
        let chain = match &self.0 {
            Encoding::Single(_) => 0,
            Encoding::Chain(chain) => {
                size_of::<Chain>() + chain.chunks.capacity() * size_of::<Chunk>()
            }
        };
        chain + self.chunks_from(0).map(Chunk::heap_bytes).sum::<usize>()
    }

    #[inline]
    pub fn prefetch(&self) {
        match &self.0 {
            Encoding::Single(chunk) => prefetch_start(chunk.as_bytes()),
            Encoding::Chain(chain) => prefetch(&raw const **chain),
        }
    }

    #[inline]
    fn chunks_from(&self, first: usize) -> impl DoubleEndedIterator<Item = &Chunk> {
        match &self.0 {
            Encoding::Single(chunk) => Either::Left(std::slice::from_ref(chunk)[first..].iter()),
            Encoding::Chain(chain) => Either::Right(chain.chunks.range(first..)),
        }
    }

    /// The index of the chunk that holds `index` (or of the last chunk), and of its first element.
    fn locate(&self, index: usize) -> (usize, usize) {
        let Encoding::Chain(chain) = &self.0 else { return (0, 0) };
        let index = index.min(chain.len - 1);
        let mut chunks = chain.chunks.iter();
        let (mut start_index, position);
        if index < chain.len / 2 {
            start_index = 0;
            position = chunks.position(|chunk| {
                let contains_index = start_index + chunk.len() > index;
                start_index += if contains_index { 0 } else { chunk.len() };
                contains_index
            });
        } else {
            start_index = chain.len;
            position = chunks.rposition(|chunk| {
                start_index -= chunk.len();
                start_index <= index
            });
        }
        (position.expect("a chunk holds each index"), start_index)
    }
}

/// Mutations.
impl List {
    pub fn from_elements<'a>(
        elements: impl IntoIterator<Item = &'a [u8]>,
        limit: ChunkLimit,
    ) -> Self {
        // Most lists fit in this capacity, so they are reallocated only once, by the final shrink.
        const INITIAL_CAPACITY: usize = 1024;
        let mut list = Self(Encoding::Single(Chunk::with_capacity(INITIAL_CAPACITY)));
        elements.into_iter().for_each(|element| list.push(End::Back, element, limit));
        match &mut list.0 {
            Encoding::Single(chunk) => chunk.shrink_to_fit(),
            Encoding::Chain(chain) => chain.chunks[0].shrink_to_fit(),
        }
        list
    }

    #[inline]
    pub fn push(&mut self, end: End, element: &[u8], limit: ChunkLimit) {
        match &mut self.0 {
            Encoding::Single(chunk) if limit.can_fit(chunk, element) => chunk.push(end, element),
            Encoding::Single(_) => self.with_chain(|chain| chain.push(end, element, limit)),
            Encoding::Chain(chain) => chain.push(end, element, limit),
        }
    }

    /// Drops up to `count` elements from an end.
    #[inline]
    pub fn discard(&mut self, end: End, count: usize) {
        let len = self.len();
        match &mut self.0 {
            _ if count >= len => *self = Self::default(),
            Encoding::Single(chunk) => chunk.discard(end, count),
            Encoding::Chain(chain) => {
                chain.discard(end, count);
                if chain.chunks.len() == 1 {
                    self.0 = Encoding::Single(std::mem::take(&mut chain.chunks[0]));
                }
            }
        }
    }

    /// Applies `edit` at each of `indices`, in one pass over the chunks that they span.
    ///
    /// `indices` are ascending and refer to the list before the edit. For an insertion they may
    /// repeat, and may equal the length of the list.
    pub fn edit(&mut self, indices: &[usize], edit: ListEdit, limit: ChunkLimit) {
        let (Some(&lowest), Some(&highest)) = (indices.first(), indices.last()) else { return };
        let ((mut first, mut index), (mut last, _)) = (self.locate(lowest), self.locate(highest));
        if let &[position] = indices
            && self.edit_in_place(first, position - index, edit, limit)
        {
            return;
        }
        self.with_chain(|chain| {
            // Sparse neighbours are repacked too, so that repeated edits do not fragment the list.
            if first > 0 && limit.is_sparse(&chain.chunks[first - 1]) {
                first -= 1;
                index -= chain.chunks[first].len();
            }
            last +=
                usize::from(chain.chunks.get(last + 1).is_some_and(|chunk| limit.is_sparse(chunk)));

            let mut edited = Chain { chunks: VecDeque::new(), len: 0 };
            let mut pending = indices.iter().peekable();
            let elements = chain.chunks.range(first..=last).flat_map(Chunk::iter);
            for mut retained in elements.map(Some).chain([None]) {
                chain.len -= usize::from(retained.is_some());
                while pending.next_if_eq(&&index).is_some() {
                    match edit {
                        ListEdit::InsertBefore(new) => edited.push(End::Back, new, limit),
                        ListEdit::Replace(new) => retained = Some(new),
                        ListEdit::Remove => retained = None,
                    }
                }
                if let Some(element) = retained {
                    edited.push(End::Back, element, limit);
                }
                index += 1;
            }
            chain.splice(first..last + 1, edited);
        });
    }

    /// Applies `edit` if it affects only one chunk. Returns whether it was applied.
    fn edit_in_place(
        &mut self,
        chunk: usize,
        index: usize,
        edit: ListEdit,
        limit: ChunkLimit,
    ) -> bool {
        let (chunk, chain_len) = match &mut self.0 {
            Encoding::Single(chunk) => (chunk, None),
            Encoding::Chain(chain) => (&mut chain.chunks[chunk], Some(&mut chain.len)),
        };
        let old_len = chunk.len();
        match edit {
            ListEdit::Replace(new) => return chunk.replace(index, new, limit.can_fit(chunk, new)),
            ListEdit::InsertBefore(new) if limit.can_fit(chunk, new) => chunk.insert(index, new),
            ListEdit::Remove if old_len > 1 && (chain_len.is_none() || !limit.is_sparse(chunk)) => {
                chunk.remove(index)
            }
            _ => return false,
        }
        chain_len.into_iter().for_each(|len| *len = *len + chunk.len() - old_len);
        true
    }

    /// Returns an iterator that frees one chunk per step.
    pub fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let chunks =
            if let Encoding::Chain(chain) = self.0 { chain.chunks } else { VecDeque::new() };
        chunks.into_iter().map(drop)
    }

    /// Calls `mutate` on the list as a `Chain` of any length, then restores the `Chain` invariant.
    fn with_chain(&mut self, mutate: impl FnOnce(&mut Chain)) {
        let mut chain = match std::mem::take(self).0 {
            Encoding::Single(chunk) => Box::new(Chain { len: chunk.len(), chunks: [chunk].into() }),
            Encoding::Chain(chain) => chain,
        };
        mutate(&mut chain);
        self.0 = match chain.chunks.len() {
            0 | 1 => Encoding::Single(chain.chunks.pop_back().unwrap_or_default()),
            _ => Encoding::Chain(chain),
        };
    }
}

impl Chain {
    #[inline]
    fn end_chunk_mut(&mut self, end: End) -> Option<&mut Chunk> {
        match end {
            End::Front => self.chunks.front_mut(),
            End::Back => self.chunks.back_mut(),
        }
    }

    #[inline]
    fn push(&mut self, end: End, element: &[u8], limit: ChunkLimit) {
        self.len += 1;
        match self.end_chunk_mut(end) {
            Some(chunk) if limit.can_fit(chunk, element) => return chunk.push(end, element),
            Some(full) => full.shrink_to_fit(),
            None => {}
        }
        let mut chunk = Chunk::default();
        chunk.push(end, element);
        match end {
            End::Front => self.chunks.push_front(chunk),
            End::Back => self.chunks.push_back(chunk),
        }
    }

    /// Drops `count` elements. `count` must be less than the length.
    #[inline]
    fn discard(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while let Some(chunk) = self.end_chunk_mut(end) {
            if count < chunk.len() {
                return chunk.discard(end, count);
            }
            count -= chunk.len();
            match end {
                End::Front => self.chunks.pop_front(),
                End::Back => self.chunks.pop_back(),
            };
        }
    }

    /// Replaces the chunks in `replaced` with `other`. The caller has already subtracted their
    /// elements from `len`.
    fn splice(&mut self, replaced: Range<usize>, other: Self) {
        self.len += other.len;
        // Rotating moves only the chunks between the edit and the nearer end.
        self.chunks.rotate_left(replaced.start);
        self.chunks.drain(..replaced.len());
        other.chunks.into_iter().rev().for_each(|chunk| self.chunks.push_front(chunk));
        self.chunks.rotate_right(replaced.start);
    }
}
