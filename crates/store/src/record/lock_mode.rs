//! The mode of a lock, and its stored encoding.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    /// At least 1.
    Limit(u32),
}

impl Mode {
    /// The maximum number of concurrent holders.
    #[inline]
    pub fn capacity(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => usize::MAX,
            Self::Limit(holders) => holders as usize,
        }
    }

    /// Whether grants in these two modes can never hold the same lock concurrently.
    #[inline]
    pub fn excludes(self, other: Self) -> bool {
        self != other || self.capacity() == 1
    }

    pub fn to_stored(self) -> u64 {
        match self {
            Self::Exclusive => 0,
            Self::Shared => 1,
            Self::Limit(holders) => u64::from(holders) + 1,
        }
    }

    pub fn from_stored(stored: u64) -> Self {
        match stored {
            0 => Self::Exclusive,
            1 => Self::Shared,
            _ => Self::Limit((stored - 1) as u32),
        }
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exclusive => f.write_str("exclusive"),
            Self::Shared => f.write_str("shared"),
            Self::Limit(holders) => write!(f, "limit {holders}"),
        }
    }
}
