//! Values for the placeholders of a command's syntax. Small pools make requests collide.

use fastrand::Rng;
use latchdb_engine::command::usage::SyntaxNode;
use latchdb_engine::command::{CommandGroup, CommandSpec};
use latchdb_settings::Settings;

use super::RUNNER_SCRIPT;
use crate::Request;
use crate::simulation::Simulation;

use crate::dataset::POOLED_TRANSACTION_IDS;

const TYPES: [&str; 6] = ["string", "hash", "list", "set", "zset", "stream"];
const KEYS_PER_TYPE: u8 = 3;

/// Excludes values between a thousand and two billion, which are valid but slow as counts.
const EDGE_INTEGERS: &[&str] = &[
    "9223372036854775807",
    "9223372036854775806",
    "-9223372036854775808",
    "-9223372036854775807",
    "9223372036854775808",
    "18446744073709551615",
    "4611686018427387904",
    "2147483647",
    "2147483648",
    "-2147483649",
    "4294967296",
    "127",
    "128",
    "-129",
    "255",
    "64",
    "007",
    "+1",
    "-0",
    " 1",
    "1 ",
];
const EDGE_FLOATS: &[&str] = &[
    "inf",
    "-inf",
    "+inf",
    "nan",
    "-0",
    "0.1",
    "1e3",
    "1e-5",
    "1e17",
    "1.7976931348623157e308",
    "5e-324",
    "1e400",
    "9007199254740993",
    ".5",
    "5.",
    "0x10",
    "1e",
    "infinity",
];
const PATTERNS: &[&str] =
    &["*", "*", "a*", "?", "*:0", "[a-c]*", "[^a]*", "s*:[01]", "\\*", "[", ""];
const FIELD_TYPES: &[&str] = &["u1", "u4", "u8", "i5", "i8", "i16", "u63", "i64", "u64"];
/// The start of the year 2100.
const FAR_UNIX_SECONDS: u64 = 4_102_444_800;

/// Every key that a valid request names.
pub fn pooled_keys() -> impl Iterator<Item = String> {
    TYPES
        .into_iter()
        .flat_map(|type_name| (0..KEYS_PER_TYPE).map(move |index| format!("{type_name}:{index}")))
}

pub fn is_pooled_key(name: &[u8]) -> bool {
    pooled_keys().any(|key| key.as_bytes() == name)
}

/// A placeholder and the request that contains it.
pub struct Placeholder<'a> {
    pub command: &'a CommandSpec,
    /// The literals and placeholders after the command name.
    pub nodes: &'a [&'a SyntaxNode],
    pub index: usize,
    /// The length of each list in the request.
    pub repeat_count: usize,
}

impl Placeholder<'_> {
    /// Whether the command's name or one of its options contains `text`, which is in upper case.
    fn has_keyword_containing(&self, text: &str) -> bool {
        self.command.name.to_uppercase().contains(text)
            || self
                .nodes
                .iter()
                .any(|node| matches!(node, SyntaxNode::Literal(node) if node.contains(text)))
    }

    fn is_after_keyword(&self, keyword: &'static str) -> bool {
        self.nodes[..self.index].last() == Some(&&SyntaxNode::Literal(keyword))
    }
}

pub struct Values {
    rng: Rng,
    /// The time in the newest stream id so far.
    stream_time: u64,
    /// Whether members are mostly numbers, which some types store and sort differently.
    prefers_numbers: bool,
    /// Whether values are often too long to be inline, which exercises in-place string updates.
    prefers_long_values: bool,
    /// The latest lock tokens.
    pub tokens: [i64; 2],
}

impl Values {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            prefers_numbers: rng.u8(..3) == 0,
            prefers_long_values: rng.u8(..3) == 0,
            rng,
            stream_time: 0,
            tokens: [0; 2],
        }
    }

    /// Generates a value for the placeholder `name`. An unknown name gets an arbitrary value.
    pub fn generate_argument(&mut self, name: &str, placeholder: &Placeholder) -> Vec<u8> {
        let group = placeholder.command.group;
        let text = match name {
            "destination-db" | "index1" | "index2" | "db" => self.generate_database(),
            "index" if placeholder.command.name == "select" => self.generate_database(),
            "id" if group == CommandGroup::Transactions => {
                self.choose_from(&POOLED_TRANSACTION_IDS)
            }
            "amount" => self.choose_from(&["1", "1", "3", "9223372036854775807"]),
            "key" if group == CommandGroup::Transactions => {
                let is_hash = placeholder.is_after_keyword("HDEBIT")
                    || placeholder.is_after_keyword("HCREDIT");
                return self.generate_key(if is_hash {
                    CommandGroup::Hash
                } else {
                    CommandGroup::String
                });
            }
            "key" | "key1" | "key2" | "newkey" | "source" | "destination" | "destkey" | "src"
            | "dst" => {
                return self.generate_key(if placeholder.has_keyword_containing("SORT") {
                    CommandGroup::List
                } else {
                    group
                });
            }
            "value" if group == CommandGroup::Bitmap => self.generate_integer(),
            "value" | "message" => return self.generate_value(),
            "field" | "member" | "element" | "pivot" => return self.generate_member(),

            "numkeys" | "numfields" | "numids" => placeholder.repeat_count.to_string(),
            _ if name.contains("digest") => self.generate_digest(),

            "start" | "end" if group == CommandGroup::Stream => {
                self.generate_stream_bound(name == "start")
            }
            "threshold" if placeholder.has_keyword_containing("MINID") => self.generate_known_id(),
            "id" if placeholder.has_keyword_containing("XADD") => self.generate_new_id(),
            "id" if placeholder.has_keyword_containing("XREADGROUP") && !self.one_in(4) => {
                ">".into()
            }
            "id" if placeholder.has_keyword_containing("XGROUP") && self.rng.bool() => "0".into(),
            _ if group == CommandGroup::Stream && name.ends_with("id") => self.generate_known_id(),
            "name" => self.choose_from(&["lock1", "lock1", "lock2"]),
            "owner" => self.choose_from(&["ann", "bob", "cat"]),
            "token" => self.rng.choice(self.tokens).unwrap_or_default().to_string(),
            "n" => self.choose_from(&["1", "2", "2", "3"]),
            "group" => self.choose_from(&["g", "g", "g", "h"]),
            "consumer" => self.choose_from(&["ann", "bob"]),
            "min-idle-time" if !self.one_in(4) => "0".into(),

            "min" | "max" | "start" | "stop" if placeholder.has_keyword_containing("LEX") => {
                self.generate_lex_bound()
            }
            "min" | "max" | "start" | "stop"
                if placeholder.has_keyword_containing("BYSCORE")
                    || placeholder.has_keyword_containing("ZCOUNT") =>
            {
                self.generate_score_bound()
            }
            "score" | "weight" => self.generate_float(),
            "increment"
                if group == CommandGroup::SortedSet
                    || placeholder.has_keyword_containing("FLOAT") =>
            {
                self.generate_float()
            }

            "seconds" | "timeout" => self.generate_duration(3),
            "milliseconds" | "ms" | "lease" | "ttl" | "min-idle-time" => {
                self.generate_duration(3000)
            }
            "unix-time-seconds" => self.generate_unix_time(1),
            "unix-time-milliseconds" => self.generate_unix_time(1000),

            "encoding" => self.choose_from(FIELD_TYPES),
            "offset" if placeholder.has_keyword_containing("BITFIELD") && self.one_in(4) => {
                format!("#{}", self.generate_count())
            }
            "offset" if !placeholder.is_after_keyword("LIMIT") && self.rng.bool() => {
                self.rng.u16(..300).to_string()
            }
            "offset" | "threshold" | "limit" | "len" | "entries-read" | "entries-added" => {
                self.generate_count()
            }
            "count" | "num-matches" if !self.one_in(3) => self.generate_count(),
            "count" | "index" | "start" | "stop" | "end" | "min" | "max" | "rank" | "increment"
            | "decrement" => self.generate_integer(),
            _ if name.ends_with("-len") => self.generate_count(),

            _ if name.ends_with("pattern") && placeholder.has_keyword_containing("SORT") => {
                self.choose_from(&["#", "nosort", "string:*", "hash:*->a", "hash:*->1"])
            }
            "pattern" => self.choose_from(PATTERNS),
            "cursor" => self.choose_from(&["0", "0", "0", "0", "7", "18446744073709551615"]),
            "type" => self.choose_from(&TYPES),
            "channel" | "shardchannel" => self.choose_from(&["a", "b"]),
            "parameter" => Settings::ALL[self.rng.usize(..Settings::ALL.len())].name(),
            "script" => RUNNER_SCRIPT.into(),
            "library-name" => self.generate_function_name(),
            "function-code" => self.generate_library(),
            "serialized-value" => return self.generate_payload(group),
            _ => return self.generate_any(),
        };
        text.into_bytes()
    }

    /// Generates a key, usually of the type that `group` operates on.
    pub fn generate_key(&mut self, group: CommandGroup) -> Vec<u8> {
        let type_name = match group {
            _ if self.one_in(25) => self.choose_from(&TYPES),
            CommandGroup::String | CommandGroup::Bitmap => "string".into(),
            CommandGroup::Hash => "hash".into(),
            CommandGroup::List => "list".into(),
            CommandGroup::Set => "set".into(),
            CommandGroup::SortedSet => "zset".into(),
            CommandGroup::Stream => "stream".into(),
            _ => self.choose_from(&TYPES),
        };
        let index = self.rng.u8(..KEYS_PER_TYPE).min(self.rng.u8(..KEYS_PER_TYPE));
        format!("{type_name}:{index}").into_bytes()
    }

    /// Generates the name of a library, which is also the name of its only function.
    pub fn generate_function_name(&mut self) -> String {
        self.choose_from(&["first", "second"])
    }

    fn generate_library(&mut self) -> String {
        let name = self.generate_function_name();
        let register =
            format!("redis.register_function('{name}', function(_, ARGV) {RUNNER_SCRIPT} end)");
        format!("#!lua name={name}\n{register} -- {}", self.rng.u8(..))
    }

    /// Generates a `DUMP` payload: of a library for scripting commands, and otherwise of a key.
    fn generate_payload(&mut self, group: CommandGroup) -> Vec<u8> {
        let requests = match group {
            CommandGroup::Scripting => [
                Request::parse("FUNCTION LOAD").with(self.generate_library()),
                Request::parse("FUNCTION DUMP"),
            ],
            _ => [
                Request::parse("RPUSH key").with(self.generate_value()),
                Request::parse("DUMP key"),
            ],
        };
        Simulation::new(0, &[]).send("dumper", &requests)[1].bytes().to_vec()
    }

    pub fn generate_any(&mut self) -> Vec<u8> {
        match self.rng.u8(..8) {
            0 => self.generate_key(CommandGroup::Generic),
            1 => self.generate_known_id().into(),
            2 => self.choose_from(EDGE_FLOATS).into(),
            3 | 4 => self.choose_from(EDGE_INTEGERS).into(),
            5 => self.generate_integer().into(),
            _ => self.generate_value(),
        }
    }

    fn one_in(&mut self, denominator: u8) -> bool {
        self.rng.u8(..denominator) == 0
    }

    fn choose_from(&mut self, pool: &[&str]) -> String {
        pool[self.rng.usize(..pool.len())].to_owned()
    }

    fn generate_member(&mut self) -> Vec<u8> {
        match self.rng.u8(..60) {
            0 => Vec::new(),
            1 => b"\xff\0\r\n".to_vec(),
            // Lengths on both sides of the limits for inline and packed values.
            2 => {
                vec![b'x'; self.rng.choice([44, 45, 64, 65, 127, 128, 255, 256, 300]).unwrap_or(0)]
            }
            3 => self.choose_from(EDGE_INTEGERS).into(),
            4..12 => self.rng.i8(-20..20).to_string().into(),
            12..20 => self.rng.u8(..3).to_string().into(),
            _ if self.prefers_numbers => self.rng.u8(..6).to_string().into(),
            _ => self.choose_from(&["a", "b", "c", "d", "ab"]).into(),
        }
    }

    fn generate_value(&mut self) -> Vec<u8> {
        match self.rng.u8(..100) {
            0 => vec![b'y'; self.rng.usize(300..9000)],
            50.. if self.prefers_long_values => {
                (0..self.rng.usize(200..600)).map(|_| self.rng.lowercase() as u8).collect()
            }
            1..20 => self.generate_integer().into(),
            20..30 => self.generate_float().into(),
            _ => self.generate_member(),
        }
    }

    fn generate_digest(&mut self) -> String {
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&self.generate_member()))
    }

    fn generate_integer(&mut self) -> String {
        if self.one_in(12) {
            self.choose_from(EDGE_INTEGERS)
        } else {
            self.rng.i8(-4..7).to_string()
        }
    }

    fn generate_count(&mut self) -> String {
        if self.one_in(8) { self.generate_integer() } else { self.rng.u8(..6).to_string() }
    }

    fn generate_float(&mut self) -> String {
        match self.rng.u8(..12) {
            0 => self.choose_from(EDGE_FLOATS),
            1..4 => (f64::from(self.rng.i8(-12..20)) / 4.0).to_string(),
            _ => self.rng.i8(-1..4).to_string(),
        }
    }

    fn generate_database(&mut self) -> String {
        self.choose_from(&["0", "0", "0", "0", "1", "1", "1", "15", "16", "-1"])
    }

    fn generate_duration(&mut self, typical: u64) -> String {
        match self.rng.u8(..8) {
            0 => self.generate_integer(),
            1..4 => self.rng.u64(1..=typical).to_string(),
            _ => (typical * self.rng.u64(100..1000)).to_string(),
        }
    }

    fn generate_unix_time(&mut self, units_per_second: u64) -> String {
        let far = FAR_UNIX_SECONDS * units_per_second + self.rng.u64(..3) * 499;
        if self.one_in(5) { self.generate_integer() } else { far.to_string() }
    }

    fn generate_score_bound(&mut self) -> String {
        match self.rng.u8(..4) {
            0 => self.choose_from(&["-inf", "+inf"]),
            1 => format!("({}", self.generate_float()),
            _ => self.generate_float(),
        }
    }

    fn generate_lex_bound(&mut self) -> String {
        self.choose_from(&["-", "-", "+", "+", "[a", "(a", "[b", "(c", "[d", "[1", "(3", "[", "("])
    }

    fn generate_new_id(&mut self) -> String {
        self.stream_time += u64::from(!self.one_in(4));
        let sequence = self.choose_from(&["", "-0", "-*", "-*", "-1"]);
        format!("{}{sequence}", self.stream_time)
    }

    fn generate_known_id(&mut self) -> String {
        if self.one_in(10) {
            let last = "18446744073709551615-18446744073709551615";
            return self.choose_from(&["0", "0-0", "0-1", "$", "+", "-", ">", "1-", "1-*", last]);
        }
        let time = (self.stream_time + 1).saturating_sub(self.rng.u64(..8));
        format!("{time}{}", self.choose_from(&["", "-0", "-0", "-0", "-1"]))
    }

    fn generate_stream_bound(&mut self, is_start: bool) -> String {
        match self.rng.u8(..6) {
            0 => format!("({}", self.generate_known_id()),
            1 | 2 => self.generate_known_id(),
            _ => if is_start { "-" } else { "+" }.into(),
        }
    }
}
