//! What the comparison with Redis excludes, and why.

use fastrand::Rng;
use latchdb_testkit::generator::find_command_spec;
use latchdb_testkit::{Dataset, Request, UNSUPPORTED_XINFO_FIELDS, Value};

/// The maximum difference between the two servers' clock samples, on a loaded machine.
const CLOCK_TOLERANCE_MS: u64 = 60_000;

/// Selects arguments of a request.
#[derive(Clone, Copy)]
enum Arguments {
    At(usize),
    Last,
    After(&'static [&'static str]),
}

#[derive(Clone, Copy)]
enum Rule {
    /// Requests that match the predicate are not sent.
    NotSent(fn(&Request) -> bool),
    /// Requests that match the predicate are redirected to this key, which the generator never uses.
    Redirect(fn(&Request) -> bool, &'static str),
    /// Some requests are replaced by a `ZADD` of their arguments to the key `lex`, with equal scores.
    FillsLexKey,
    /// A duration becomes a distinct value of several days, so that no reply depends on timing.
    Lengthen(Arguments),
    /// An auto-generated stream id gets a fixed millisecond part.
    FixId,
    /// A huge negative count, which would exhaust Redis's memory, is made small.
    BoundRepeats,
    /// Zero has no sign.
    UnsignedZero,
    /// The scores of a scan page are compared as numbers, regardless of their formatting.
    PageScores,
    /// Groups of this many items come in any order.
    Unordered(usize),
    /// The strings are random; their count and the structure of the reply are not.
    Random,
    /// A scan page is compared only when it is the complete scan on both servers.
    Page(usize),
    /// The reply is a time, in units of this many milliseconds.
    Clock(u64),
    /// Idle and delivery times, at any depth.
    StreamTimes,
    /// The reply describes the server itself. Only an error must be the same.
    Internal,
}

use Arguments::*;
use Rule::*;

#[rustfmt::skip]
const RULES: &[(&str, Rule)] = &[
    // The deliberate differences of `docs/compatibility.md`.
    ("delifeq",                                     NotSent(|_| true)),
    ("*",                                           NotSent(has_hexadecimal_float)),
    ("msetex",                                      NotSent(has_past_expiry)),
    ("lset",                                        NotSent(has_huge_index)),
    ("set",                                         NotSent(has_get_and_bad_digest)),
    ("bitfield bitfield_ro",                        NotSent(has_huge_field_number)),
    ("bitfield",                                    Redirect(|request| request.has_argument("FAIL"), "bits")),
    ("z* bz*",                                      UnsignedZero),
    ("zscan",                                       PageScores),

    // Ties have no order, and a lexicographic range is undefined unless all scores are equal.
    ("sort sort_ro",                                NotSent(may_sort_ties)),
    ("zrangebylex zrevrangebylex",                  Redirect(|_| true, "lex")),
    ("zlexcount zremrangebylex",                    Redirect(|_| true, "lex")),
    ("zrange zrangestore",                          Redirect(|request| request.has_argument("BYLEX"), "lex")),
    ("zadd",                                        FillsLexKey),

    // Requests whose result would depend on timing.
    ("expire pexpire setex psetex restore",         Lengthen(At(2))),
    ("set getex msetex",                            Lengthen(After(&["EX", "PX"]))),
    ("blpop brpop blmove brpoplpush",               Lengthen(Last)),
    ("bzpopmin bzpopmax",                           Lengthen(Last)),
    ("blmpop bzmpop",                               Lengthen(At(1))),
    ("xread xreadgroup",                            Lengthen(After(&["BLOCK"]))),
    ("xclaim xautoclaim",                           Lengthen(At(4))),
    ("xclaim xpending",                             Lengthen(After(&["IDLE"]))),
    ("xadd",                                        FixId),
    ("srandmember hrandfield zrandmember",          BoundRepeats),

    // Replies that are specified only in part.
    ("keys hkeys hvals smembers",                   Unordered(1)),
    ("sinter sunion sdiff",                         Unordered(1)),
    ("hgetall",                                     Unordered(2)),
    ("randomkey spop",                              Random),
    ("srandmember hrandfield zrandmember",          Random),
    ("scan sscan",                                  Page(1)),
    ("hscan zscan",                                 Page(2)),
    ("ttl expiretime object|idletime",              Clock(1000)),
    ("pttl pexpiretime",                            Clock(1)),
    ("xpending xinfo|stream xinfo|consumers",       StreamTimes),
    ("hello memory|usage dump",                     Internal),
    ("object|encoding object|refcount",             Internal),
];

fn matches_name(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
}

fn find_rules(request: &Request) -> impl Iterator<Item = Rule> + use<> {
    let name = find_command_spec(request).map_or("", |command| &command.name);
    RULES
        .iter()
        .filter(move |(names, _)| names.split(' ').any(|pattern| matches_name(pattern, name)))
        .map(|row| row.1)
}

pub fn is_not_sent(request: &Request) -> bool {
    find_rules(request).any(|rule| matches!(rule, NotSent(applies) if applies(request)))
}

fn has_hexadecimal_float(request: &Request) -> bool {
    request.argv.iter().any(|argument| argument.ends_with(b"0x10"))
}

fn has_get_and_bad_digest(request: &Request) -> bool {
    let is_bad =
        |pair: &[Vec<u8>]| pair[0].to_ascii_uppercase().starts_with(b"IFD") && pair[1].len() != 16;
    request.has_argument("GET") && request.argv.windows(2).any(is_bad)
}

fn has_huge_field_number(request: &Request) -> bool {
    request.argv.iter().any(|argument| argument.starts_with(b"#") && argument.len() > 18)
}

fn has_huge_index(request: &Request) -> bool {
    request.argv.get(2).is_some_and(|index| index.len() >= "2147483648".len())
}

/// `ALPHA` makes equal weights tie, and `BY` without a sort leaves a set's members unordered.
fn may_sort_ties(request: &Request) -> bool {
    request.has_argument("BY")
        && (request.has_argument("ALPHA") || !request.argv[1].starts_with(b"list:"))
}

fn has_past_expiry(request: &Request) -> bool {
    let is_absolute = |argument: &[u8]| {
        [b"EXAT", b"PXAT"].iter().any(|unit| argument.eq_ignore_ascii_case(*unit))
    };
    request.argv.windows(2).any(|pair| is_absolute(&pair[0]) && !pair[1].starts_with(b"41024"))
}

/// Whether the two servers would hold different data afterwards.
pub fn changes_data_at_random(request: &Request) -> bool {
    request.argv[0].eq_ignore_ascii_case(b"spop")
}

/// Rewrites the arguments that would make a request's result depend on the clock.
pub fn make_deterministic(request: &mut Request, rng: &mut Rng) {
    let parse_number = |argument: &[u8]| str::from_utf8(argument).ok()?.trim().parse::<f64>().ok();
    for rule in find_rules(request) {
        match rule {
            Redirect(applies, key) if applies(request) => {
                let index =
                    if request.argv[0].eq_ignore_ascii_case(b"zrangestore") { 2 } else { 1 };
                request.argv.get_mut(index).into_iter().for_each(|argument| *argument = key.into());
            }
            FillsLexKey if rng.u8(..4) == 0 => {
                let add = |request: Request, argument| request.with("0").with(argument);
                *request = request.argv.iter().fold(Request::parse("ZADD lex"), add);
            }
            _ => {}
        }
        let argv = &mut request.argv;
        for index in 1..argv.len() {
            let is_selected = |selector| match selector {
                At(position) => index == position,
                Last => index == argv.len() - 1,
                After(keywords) => keywords
                    .iter()
                    .any(|argument| argv[index - 1].eq_ignore_ascii_case(argument.as_bytes())),
            };
            argv[index] = match (rule, parse_number(&argv[index])) {
                (Lengthen(selector), Some(f64::MIN_POSITIVE..1e12)) if is_selected(selector) => {
                    rng.u64(100_000_000..900_000_000_000).to_string().into()
                }
                (FixId, _) if argv[index] == b"*" => format!("{}-*", rng.u8(..40)).into(),
                (BoundRepeats, Some(-4e18..-1e3)) => "-9".into(),
                (BoundRepeats, _) if argv[index] == b"-9223372036854775807" => "-9".into(),
                _ => continue,
            };
        }
    }
}

/// Whether two replies to a request are the same, as far as they are specified.
pub fn replies_match(request: &Request, mut actual: Value, mut expected: Value) -> bool {
    if let (Value::Error(actual), Value::Error(expected)) = (&actual, &expected) {
        // The two servers truncate a long or binary argument differently when they quote it.
        let is_truncated =
            request.argv.iter().any(|argument| argument.len() > 128 || argument.contains(&0));
        return actual == expected
            || is_truncated && actual.split(' ').take(3).eq(expected.split(' ').take(3));
    } else if actual.is_error() || expected.is_error() {
        return false;
    }
    for rule in find_rules(request) {
        match (rule, &mut actual, &mut expected) {
            (Internal, actual, expected) => return actual.is_nil() == expected.is_nil(),
            (Clock(unit_ms), Value::Integer(actual @ 0..), Value::Integer(expected @ 0..)) => {
                return actual.abs_diff(*expected) <= CLOCK_TOLERANCE_MS / unit_ms;
            }
            (Unordered(size), actual, expected) => {
                [actual, expected].into_iter().for_each(|reply| reply.sort_in_groups(size));
            }
            (UnsignedZero, actual, expected) => {
                [actual, expected].into_iter().for_each(unsign_zeros)
            }
            (PageScores, Value::Array(actual), Value::Array(expected)) => {
                for page in [actual, expected] {
                    for score in page[1].children_mut().into_iter().skip(1).step_by(2) {
                        *score = Value::Double(
                            score.text().parse::<f64>().expect("a score").to_string(),
                        );
                    }
                }
            }
            (Random, actual, expected) => [actual, expected].into_iter().for_each(blank_strings),
            (Page(size), Value::Array(actual), Value::Array(expected)) => {
                let cursor_index =
                    if request.argv[0].eq_ignore_ascii_case(b"scan") { 1 } else { 2 };
                if [actual[0].bytes(), expected[0].bytes(), &request.argv[cursor_index]]
                    != [b"0"; 3]
                {
                    return true;
                }
                let size = if request.has_argument("NOVALUES") { 1 } else { size };
                [actual, expected].into_iter().for_each(|page| page[1].sort_in_groups(size));
            }
            (StreamTimes, actual, expected) => {
                let is_pending_list = request.argv[0].eq_ignore_ascii_case(b"xpending");
                for reply in [actual, expected] {
                    if is_pending_list {
                        blank_delivery_times(reply)
                    } else {
                        blank_stream_info(reply)
                    }
                }
            }
            _ => {}
        }
    }
    actual == expected
}

/// Whether two sequences of keyspace events match. Redis publishes a key's `expire` event after
/// its value for `SET` but before it for `MSETEX`, so those events are compared separately.
pub fn events_match(actual: Vec<String>, expected: Vec<String>) -> bool {
    let split = |events: Vec<String>| -> (Vec<_>, Vec<_>) {
        let events = events.into_iter().filter(|event| !event.ends_with(":setbit \"bits\""));
        events.partition(|event| event.contains(":expire "))
    };
    split(actual) == split(expected)
}

/// Makes `actual` equal to `expected` wherever the replies that show them would match.
pub fn reconcile(actual: &mut Dataset, expected: &Dataset) {
    for (key, actual) in &mut actual.keys {
        let Some(expected) = expected.keys.get(key) else { continue };
        if actual.expires_at_ms.abs_diff(expected.expires_at_ms) <= CLOCK_TOLERANCE_MS {
            actual.expires_at_ms = expected.expires_at_ms;
        }
        if actual.type_name == "zset"
            && replies_match(
                &Request::parse("ZRANGE"),
                actual.value.clone(),
                expected.value.clone(),
            )
        {
            actual.value = expected.value.clone();
        }
        let request = Request::parse("XINFO STREAM");
        if replies_match(&request, actual.stream_metadata.clone(), expected.stream_metadata.clone())
        {
            actual.stream_metadata = expected.stream_metadata.clone();
        }
    }
}

fn unsign_zeros(reply: &mut Value) {
    match reply {
        Value::Bulk(text) if text == b"-0" => _ = text.remove(0),
        Value::Double(text) if text == "-0" => _ = text.remove(0),
        _ => reply.children_mut().into_iter().for_each(unsign_zeros),
    }
}

fn blank_strings(reply: &mut Value) {
    match reply {
        Value::Bulk(text) => text.clear(),
        Value::Double(text) => text.clear(),
        _ => reply.children_mut().into_iter().for_each(blank_strings),
    }
}

fn blank_stream_info(reply: &mut Value) {
    reply.remove_fields(&["radix-tree-keys", "radix-tree-nodes"]);
    reply.remove_fields(&UNSUPPORTED_XINFO_FIELDS);
    reply.edit_fields(&["seen-time", "active-time", "idle", "inactive"], &blank_time);
    reply.edit_fields(&["pending"], &blank_delivery_times);
}

/// Each pending entry ends with a time and a count of deliveries.
fn blank_delivery_times(entries: &mut Value) {
    for entry in entries.children_mut() {
        if let [_, .., time, _] = &mut entry.children_mut()[..] {
            blank_time(time);
        }
    }
}

/// Keeps -1, which means never.
fn blank_time(time: &mut Value) {
    if let Value::Integer(ms @ 0..) = time {
        *ms = 0;
    }
}
