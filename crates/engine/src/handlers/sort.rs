//! Sorting the elements of a list, set or sorted set.

use std::iter::repeat;
use std::ops::Range;

use latchdb_collections::{End, Hash, Order};
use latchdb_store::{Store, Value};

use super::prelude::*;

const SORTED_TYPES: &[&str] = &["set", "sortedset", "list"];

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "SORT key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC|DESC] [ALPHA] [STORE destination]",
            -2,
            sort,
        )
        .flags(WRITE | DENYOOM | BULK_WRITE | DANGEROUS)
        .with_categories(SORTED_TYPES)
        .reads(KeySpec::FIRST)
        .writes(KeySpec::Found(find_destination))
        .summary("Sorts a list, set or sorted set, and returns or stores the result."),
        CommandSpec::new(
            "SORT_RO key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC|DESC] [ALPHA]",
            -2,
            sort,
        )
        .flags(READONLY | DANGEROUS)
        .with_categories(SORTED_TYPES)
        .reads(KeySpec::FIRST)
        .summary("As SORT, but never stores."),
    ]
}

fn find_destination(argv: &[&[u8]]) -> Range<usize> {
    let (mut index, mut found) = (2, 0..0);
    while let Some(argument) = argv.get(index) {
        index += match &*Keyword::new(argument) {
            b"STORE" => {
                found = index + 1..index + 2;
                2
            }
            b"BY" | b"GET" => 2,
            b"LIMIT" => 3,
            _ => 1,
        };
    }
    found
}

/// A `BY` or `GET` pattern, which maps an element to a value.
#[derive(Clone, Copy, Default)]
enum Pattern<'a> {
    /// `#`
    #[default]
    Element,
    /// `prefix*suffix` names a string, and `prefix*suffix->field` a field of a hash.
    Key { prefix: &'a [u8], suffix: &'a [u8], field: Option<&'a [u8]> },
    /// A pattern without `*`, which matches no key.
    Constant,
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else {
            return if text == b"#" { Self::Element } else { Self::Constant };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        // A field name cannot be empty, so a trailing `->` is part of the key.
        match rest.windows(3).position(|window| window.starts_with(b"->")) {
            Some(index) => {
                Self::Key { prefix, suffix: &rest[..index], field: Some(&rest[index + 2..]) }
            }
            None => Self::Key { prefix, suffix: rest, field: None },
        }
    }

    /// `name` is a scratch buffer for the key name.
    fn look_up<'v>(
        self,
        store: &'v Store,
        element: &'v [u8],
        name: &mut Vec<u8>,
    ) -> Option<&'v [u8]> {
        let Self::Key { prefix, suffix, field } = self else {
            return matches!(self, Self::Element).then_some(element);
        };
        name.clear();
        [prefix, element, suffix].iter().for_each(|part| name.extend_from_slice(part));
        let entry = store.peek_key(name)?;
        match field {
            Some(field) => entry.collection::<Hash>().ok()?.get(field),
            None => entry.string().ok(),
        }
    }
}

#[derive(Default)]
struct Sort<'a> {
    by: Pattern<'a>,
    /// Set by a `BY` pattern that names no keys.
    keeps_order: bool,
    descending: bool,
    alphabetic: bool,
    offset: usize,
    count: Option<usize>,
    /// The values to return for each element. Never empty.
    gets: Vec<Pattern<'a>>,
    destination: Option<&'a [u8]>,
}

impl<'a> Sort<'a> {
    /// The keys that a pattern reads depend on the data, so patterns require access to every key.
    fn parse(args: &mut Args<'a>, can_read_all_keys: bool) -> Result<Self> {
        let mut sort = Self::default();
        let check_permission = |option: &str| -> Result {
            let cause = "of SORT denied due to insufficient ACL permissions.";
            if can_read_all_keys {
                Ok(())
            } else {
                Err(format!("ERR {option} option {cause}").into())
            }
        };
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"ASC" => sort.descending = false,
                b"DESC" => sort.descending = true,
                b"ALPHA" => sort.alphabetic = true,
                b"LIMIT" if args.len() >= 2 => {
                    sort.offset = args.next_integer()?.try_into().unwrap_or(0);
                    sort.count = args.next_integer()?.try_into().ok();
                }
                b"BY" => {
                    sort.by = Pattern::parse(args.next_bytes()?);
                    match sort.by {
                        Pattern::Key { .. } => check_permission("BY")?,
                        _ => sort.keeps_order = true,
                    }
                }
                b"GET" => {
                    sort.gets.push(Pattern::parse(args.next_bytes()?));
                    check_permission("GET")?;
                }
                b"STORE" if args.command().has_flag(WRITE) => {
                    sort.destination = Some(args.next_key()?)
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if sort.gets.is_empty() {
            sort.gets.push(Pattern::Element);
        }
        Ok(sort)
    }

    /// The elements that `LIMIT` selects, in order. `is_nested` is as in [`Context`].
    fn select<'v>(&self, store: &'v Store, key: &[u8], is_nested: bool) -> Result<Vec<&'v [u8]>> {
        let Some(entry) = store.peek_key(key) else { return Ok(Vec::new()) };
        let mut elements: Vec<_> = match entry.value() {
            Some(Value::List(list)) if self.keeps_order => {
                let from = if self.descending { End::Back } else { End::Front };
                return Ok(self.apply_limit(list.iter_from(from)));
            }
            Some(Value::SortedSet(set)) if self.keeps_order => {
                let order = if self.descending { Order::Descending } else { Order::Ascending };
                return Ok(
                    self.apply_limit(set.range(0..set.len(), order).map(|scored| scored.member))
                );
            }
            Some(Value::List(list)) => list.iter().collect(),
            Some(Value::SortedSet(set)) => set.iter().map(|scored| scored.member).collect(),
            Some(Value::Set(set)) => set.iter().collect(),
            _ => return Err(Error::WRONG_TYPE),
        };
        let mut name = Vec::new();
        let mut weight = |element| self.by.look_up(store, element, &mut name);
        match (self.keeps_order, self.alphabetic) {
            (false, true) => self.sort_by_rank(&mut elements, |element| Ok(weight(element)))?,
            (false, false) => self.sort_by_rank(&mut elements, |element| {
                Ok((Score::parse(weight(element))?, element))
            })?,
            // A set's iteration order is arbitrary, and must not affect stored data.
            _ if is_nested || self.destination.is_some() => self.sort_by_rank(&mut elements, Ok)?,
            _ => {}
        }
        Ok(self.apply_limit(elements.into_iter()))
    }

    /// `GET` patterns multiply the output, so a small input can produce an arbitrarily large result.
    fn check_size(&self, store: &Store, elements: &[&[u8]]) -> Result {
        const BYTES_PER_VALUE: usize = 16;
        const TOO_LARGE: Error =
            Error::new("ERR the result of SORT's GET exceeds proto-max-bulk-len");
        if let [Pattern::Element] = self.gets[..] {
            return Ok(());
        }
        let min_bytes = (elements.len() * self.gets.len()).saturating_mul(BYTES_PER_VALUE);
        let mut available_bytes =
            store.settings.proto_max_bulk_len.checked_sub(min_bytes).ok_or(TOO_LARGE)?;
        // Replies are bounded separately, by `client-reply-buffer-limit`.
        if self.destination.is_some() {
            let mut name = Vec::new();
            for (element, get) in elements.iter().flat_map(|member| repeat(member).zip(&self.gets))
            {
                let value = get.look_up(store, element, &mut name).unwrap_or_default();
                available_bytes = available_bytes.checked_sub(value.len()).ok_or(TOO_LARGE)?;
            }
        }
        Ok(())
    }

    fn apply_limit<'v>(&self, elements: impl Iterator<Item = &'v [u8]>) -> Vec<&'v [u8]> {
        elements.skip(self.offset).take(self.count.unwrap_or(usize::MAX)).collect()
    }

    /// A stable sort in both directions.
    fn sort_by_rank<'v, Rank: Ord>(
        &self,
        elements: &mut Vec<&'v [u8]>,
        mut rank: impl FnMut(&'v [u8]) -> Result<Rank>,
    ) -> Result {
        let ranked = elements.drain(..).map(|element| Ok((rank(element)?, element)));
        let mut ranked = ranked.collect::<Result<Vec<_>>>()?;
        ranked.sort_by(|(a, _), (b, _)| if self.descending { b.cmp(a) } else { a.cmp(b) });
        elements.extend(ranked.into_iter().map(|(_, element)| element));
        Ok(())
    }
}

/// A numeric weight, mapped to an integer with the same ordering.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Score(i64);

impl Score {
    /// A missing weight is 0.
    fn parse(weight: Option<&[u8]>) -> Result<Self> {
        let number = weight.map_or(Some(0.0), parse_float);
        let number =
            number.ok_or(Error::new("ERR One or more scores can't be converted into double"))?;
        // The bit patterns of non-negative floats have the same order as their values.
        let magnitude = number.abs().to_bits() as i64;
        Ok(Self(if number < 0.0 { -magnitude } else { magnitude }))
    }
}

fn sort(cx: &mut Context, args: &mut Args) -> Result {
    let can_read_all_keys = cx.session.identity.can_read_all_keys(args.call());
    let (key, sort) = (args.next_key()?, Sort::parse(args, can_read_all_keys)?);
    // Opening the key updates its access time, or expires it.
    cx.store.open_key(key);
    let (store, mut name) = (&*cx.store, Vec::new());
    let elements = sort.select(store, key, cx.is_nested)?;
    let len = elements.len() * sort.gets.len();
    sort.check_size(store, &elements)?;
    let lookups =
        elements.into_iter().flat_map(|element| sort.gets.iter().map(move |get| (element, get)));
    let values = lookups.map(|(element, get)| get.look_up(store, element, &mut name));
    if let Some(destination) = sort.destination {
        let list =
            latchdb_store::build_list(&store.settings, values.map(Option::unwrap_or_default));
        cx.store.open_key(destination).store_collection(list, "sortstore");
        cx.reply.count(len);
        return Ok(());
    }
    cx.reply.array(len);
    for value in values {
        cx.reply.bulk_or_nil(value);
        if cx.reply.has_overflowed() {
            break;
        }
    }
    Ok(())
}
