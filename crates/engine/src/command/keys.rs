//! Key specifications: the positions of a command's keys in `argv`, and how it accesses them.

use std::ops::Range;

use latchdb_resp::parse_integer;

/// How a command accesses a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyAccess {
    /// Reveals only metadata, such as existence, type or size.
    Inspect,
    Read,
    /// Changes the value without revealing it.
    Write,
    /// Changes the value and reveals some of it.
    Update,
}

impl KeyAccess {
    /// Whether permission for this access implies permission for `other`.
    #[inline]
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Update || other == Self::Inspect
    }
}

/// Positions are indexes into `argv`, where the command's name is at 0.
#[derive(Debug, Clone, Copy)]
pub enum KeySpec {
    /// Every `step`th from `first` to `last`, where -1 is the last argument.
    Range { first: usize, last: isize, step: usize },
    /// The argument at index `at` is the key count. The keys follow it, `step` apart.
    Counted { at: usize, step: usize },
    /// A function computes the range from `argv`, which may be malformed.
    Found(fn(&[&[u8]]) -> Range<usize>),
}

impl KeySpec {
    pub const FIRST: Self = Self::at(1);
    pub const SECOND: Self = Self::at(2);
    pub const ALL: Self = Self::range(1, -1);

    pub const fn at(position: usize) -> Self {
        Self::range(position, position as isize)
    }

    pub const fn range(first: usize, last: isize) -> Self {
        Self::Range { first, last, step: 1 }
    }

    pub const fn from_numkeys_at(at: usize) -> Self {
        Self::Counted { at, step: 1 }
    }

    /// The indexes of the keys in `argv`. None is out of bounds.
    #[inline]
    pub fn iter_positions(&self, argv: &[&[u8]]) -> impl Iterator<Item = usize> + use<> {
        let (range, step) = match *self {
            Self::Range { first, last: last @ 0.., step } => (first..last as usize + 1, step),
            Self::Range { first, last, step } => {
                (first..argv.len().saturating_add_signed(last + 1), step)
            }
            Self::Counted { at, step } => {
                let count = argv.get(at).and_then(|count| parse_integer(count)).unwrap_or(0);
                (at + 1..at + 1 + (count.max(0) as usize).min(argv.len()) * step, step)
            }
            Self::Found(find) => (find(argv), 1),
        };
        let end = range.end.min(argv.len());
        // `step_by` performs a division, which would dominate the cost of this function.
        (0..).map(move |index| range.start + index * step).take_while(move |&at| at < end)
    }
}
