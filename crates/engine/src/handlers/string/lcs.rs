//! The longest common subsequence of two strings.

use latchdb_resp::Reply;

use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "LCS key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
            -3,
            lcs,
        )
        .flags(READONLY)
        .reads(KeySpec::range(1, 2))
        .summary("Finds the longest common subsequence of two strings."),
    ]
}

#[derive(Default)]
struct Options {
    len: bool,
    idx: bool,
    min_match_len: i64,
    with_match_len: bool,
}

impl Options {
    fn parse(args: &mut Args) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"LEN" => options.len = true,
                b"IDX" => options.idx = true,
                b"MINMATCHLEN" => options.min_match_len = args.next_integer()?,
                b"WITHMATCHLEN" => options.with_match_len = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.len && options.idx {
            return Err(Error::new(
                "ERR If you want both the length and indexes, please just use IDX.",
            ));
        }
        Ok(options)
    }
}

/// A run of the subsequence that is contiguous in both strings.
struct Match {
    starts: [usize; 2],
    len: usize,
}

fn lcs(cx: &mut Context, args: &mut Args) -> Result {
    const NOT_STRINGS: Error = Error::new("ERR The specified keys must contain string values");
    const TOO_LONG: Error =
        Error::new("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len");

    let max_bytes = cx.store.settings.proto_max_bulk_len;
    let texts = cx.store.get_strings(&[args.next_key()?, args.next_key()?]).or(Err(NOT_STRINGS))?;
    let (a, b) = (texts[0], texts[1]);
    let options = Options::parse(args)?;
    // Redis's limit, which assumes four bytes per pair of prefixes. It also bounds the run time.
    if (a.len() + 1).saturating_mul(b.len() + 1) > max_bytes / 4 {
        return Err(TOO_LONG);
    }
    let matches = find_matches(a, b);
    let len = matches.iter().map(|part| part.len).sum();
    if options.idx {
        cx.reply.map(2);
        cx.reply.bulk("matches");
        reply_matches(cx.reply, &matches, &options);
        cx.reply.bulk("len");
        cx.reply.count(len);
    } else if options.len {
        cx.reply.count(len);
    } else {
        let parts = matches.iter().rev().flat_map(|part| &a[part.starts[0]..][..part.len]);
        cx.reply.bulk(parts.copied().collect::<Vec<u8>>());
    }
    Ok(())
}

fn reply_matches(reply: &mut Reply, matches: &[Match], options: &Options) {
    let selected = matches.iter().filter(|part| part.len as i64 >= options.min_match_len);
    reply.array(selected.clone().count());
    for part in selected {
        reply.array(2 + usize::from(options.with_match_len));
        for start in part.starts {
            reply.array(2);
            reply.count(start);
            reply.count(start + part.len - 1);
        }
        if options.with_match_len {
            reply.count(part.len);
        }
    }
}

/// Returns the matches from last to first. Ties are broken as in Redis.
fn find_matches(a: &[u8], b: &[u8]) -> Vec<Match> {
    let table = BacktrackTable::new(a, b);
    let mut matches: Vec<Match> = Vec::new();
    let mut ends = [a.len(), b.len()];
    while let [Some(i), Some(j)] = ends.map(|end| end.checked_sub(1)) {
        if a[i] != b[j] {
            ends[if table.drops_from_a(i, j) { 0 } else { 1 }] -= 1;
            continue;
        }
        match matches.last_mut() {
            Some(part) if part.starts == ends => {
                *part = Match { starts: [i, j], len: part.len + 1 }
            }
            _ => matches.push(Match { starts: [i, j], len: 1 }),
        }
        ends = [i, j];
    }
    matches
}

/// For each pair of prefixes, whether dropping the last byte of `a` leaves a longer common
/// subsequence than dropping the last byte of `b`.
struct BacktrackTable {
    /// A row for each prefix of `a`, in which a clear bit marks a byte of `b` that adds one to the
    /// common length.
    rows: Vec<u64>,
    row_words: usize,
}

impl BacktrackTable {
    /// The bit-vector algorithm of Crochemore, Iliopoulos, Pinzon and Reid, which derives each row
    /// from the previous one with an addition.
    fn new(a: &[u8], b: &[u8]) -> Self {
        let row_words = b.len().div_ceil(64);
        // For each byte value in `a`, a bit mask of its positions in `b`.
        let (mut masks, mut mask_offsets) = (Vec::new(), [None; 256]);
        for &byte in a {
            mask_offsets[usize::from(byte)].get_or_insert_with(|| {
                masks.resize(masks.len() + row_words, 0u64);
                masks.len() - row_words
            });
        }
        for (j, &byte) in b.iter().enumerate() {
            if let Some(offset) = mask_offsets[usize::from(byte)] {
                masks[offset + j / 64] |= 1 << (j % 64);
            }
        }
        let mut rows = Vec::with_capacity((a.len() + 1) * row_words);
        rows.resize(row_words, u64::MAX);
        for offset in a.iter().filter_map(|&byte| mask_offsets[usize::from(byte)]) {
            let mut carry = false;
            for mask in &masks[offset..][..row_words] {
                let above = rows[rows.len() - row_words];
                let sum;
                (sum, carry) = u64::carrying_add(above, above & mask, carry);
                rows.push(sum | above & !mask);
            }
        }
        Self { rows, row_words }
    }

    /// Whether backtracking drops `a[i]` rather than `b[j]`. The two bytes must differ.
    fn drops_from_a(&self, i: usize, j: usize) -> bool {
        self.rows[(i + 1) * self.row_words + j / 64] >> (j % 64) & 1 == 0
    }
}

#[test]
fn backtrack_table_matches_dynamic_programming() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let alphabet_size = rng.u8(1..30);
        let [a, b] =
            [0; 2].map(|_| Vec::from_iter((0..rng.usize(..200)).map(|_| rng.u8(..alphabet_size))));
        let (table, mut lengths) =
            (BacktrackTable::new(&a, &b), vec![vec![0; b.len() + 1]; a.len() + 1]);
        for (i, j) in (0..a.len()).flat_map(|i| (0..b.len()).map(move |j| (i, j))) {
            let (without_a, without_b) = (lengths[i][j + 1], lengths[i + 1][j]);
            lengths[i + 1][j + 1] =
                if a[i] == b[j] { lengths[i][j] + 1 } else { without_a.max(without_b) };
            assert!(a[i] == b[j] || table.drops_from_a(i, j) == (without_a > without_b));
        }
    }
}
