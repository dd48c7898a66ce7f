//! The Lua libraries. Each target is a script that asserts invariants for its arguments.

use std::cell::RefCell;

use latchdb_lua::{Host, Interpreter, Invocation, LogLevel};
use latchdb_resp::Reply;

use crate::{join_parts, split_parts};

const MEMORY_LIMIT_BYTES: usize = 64 << 20;
const MAX_POLLS: usize = 200;
const STOPPED: &str = "ERR stopped";

const JSON: &str = "
    cjson.decode_array_with_array_mt(#ARGV[1] % 2 == 0)
    local ok, value = pcall(cjson.decode, ARGV[1])
    if not ok then return end
    local ok, text = pcall(cjson.encode, value)
    if ok then assert(type(cjson.decode(text)) == type(value)) end
    return value";

const MSGPACK: &str = "
    pcall(cmsgpack.unpack_limit, ARGV[1], 2, #ARGV[1] % 3)
    local ok, value = pcall(cmsgpack.unpack, ARGV[1])
    if not ok then return end
    local packed = cmsgpack.pack(value)
    -- Packing turns keys that are nested too deeply into nil.
    local ok, again = pcall(cmsgpack.unpack, packed)
    assert(type(value) == 'table' or ok and (again == value or value ~= value))
    pcall(cjson.encode, value)
    return value";

const STRUCT: &str = "
    local format, data = ARGV[1], ARGV[2]
    pcall(struct.unpack, format, data, tonumber(data))
    local values = {pcall(struct.unpack, format, data)}
    if not values[1] then return end
    local has_size, size = pcall(struct.size, format)
    assert(not has_size or values[#values] == size + 1)
    local ok, packed = pcall(struct.pack, format, unpack(values, 2))
    assert(not (ok and has_size) or #packed == size)";

const PATTERN: &str = "
    local pattern, subject, template = ARGV[1], ARGV[2], ARGV[3]
    local ok, from, to = pcall(string.find, subject, pattern)
    assert(not (ok and from) or from >= 1 and to >= from - 1 and to <= #subject)
    pcall(string.match, subject, pattern, tonumber(template))
    pcall(string.gsub, subject, pattern, template)
    pcall(string.gsub, subject, pattern, function(first) return first end)
    pcall(function() for _ in subject:gmatch(pattern) do end end)
    local ok, same = pcall(string.gsub, subject, pattern, '%0')
    assert(not ok or same == subject)";

const VALUES: [&str; 3] = [
    r#"{"a":[1,-2.5e3,true,null,{}],"b":"\u00e9\ud83d\ude00\n"}"#,
    "[[[]],70000,-5000000000,0.1,1e300]",
    r#"["a string of more than thirty-two bytes",-inf,nan,0x10]"#,
];

pub fn build_json_seeds() -> Vec<Vec<u8>> {
    VALUES.map(Vec::from).into()
}

pub fn build_msgpack_seeds() -> Vec<Vec<u8>> {
    let script = "return cmsgpack.pack(select(2, pcall(cjson.decode, ARGV[1])))";
    let pack = |text: &str| latchdb_testkit::Value::parse(&run_script(script, &[text.as_bytes()]));
    VALUES.map(|text| pack(text).bytes().to_vec()).into()
}

pub fn build_struct_seeds() -> Vec<Vec<u8>> {
    let data = "\x02abcdefghijklmnopqrstuvwxyz\0abcdefghijklmnopqrstuvwxyz";
    [[">bhi3lx", data], ["<!4 Bdfc2", data], ["Bc0sI16T", data]].map(join_parts).into()
}

pub fn build_pattern_seeds() -> Vec<Vec<u8>> {
    let cases =
        [["^(%w+)=(.-)$", "key=value", "%2%1"], ["%b()%f[^%s]()[a-c]?(x*)%2", "(a)b", "-2"]];
    cases.map(join_parts).into()
}

pub fn check_json(input: &[u8]) {
    run_script(JSON, &[input]);
}

pub fn check_msgpack(input: &[u8]) {
    run_script(MSGPACK, &[input]);
}

pub fn check_struct(input: &[u8]) {
    run_script(STRUCT, &split_parts::<2>(input));
}

pub fn check_pattern(input: &[u8]) {
    run_script(PATTERN, &split_parts::<3>(input));
}

/// Returns the encoded reply. The script may be stopped, but must not fail.
fn run_script(code: &str, arguments: &[&[u8]]) -> Vec<u8> {
    thread_local! {
        static LUA: RefCell<Interpreter> = Interpreter::new(MEMORY_LIMIT_BYTES, "7.2.0").into();
    }
    LUA.with_borrow_mut(|lua| {
        let (script, mut host) =
            (lua.compile_script(code.as_bytes()).unwrap(), PollLimitedHost::default());
        let call = Invocation { name: b"fuzz", keys: &[], arguments };
        if let Err(error) = lua.run_script(script, call, &mut host) {
            assert!(error.to_string().starts_with(STOPPED), "{error}");
        }
        lua.release(script);
        host.reply.into_bytes()
    })
}

#[derive(Default)]
struct PollLimitedHost {
    reply: Reply,
    poll_count: usize,
}

impl Host for PollLimitedHost {
    fn reply(&mut self) -> &mut Reply {
        &mut self.reply
    }

    fn call(&mut self, _: &[&[u8]]) {
        unreachable!("these scripts run no commands");
    }

    fn check_permission(&mut self, _: &[&[u8]]) -> Result<bool, &'static str> {
        Ok(false)
    }

    fn poll(&mut self) -> Result<(), &'static str> {
        self.poll_count += 1;
        if self.poll_count < MAX_POLLS { Ok(()) } else { Err(STOPPED) }
    }

    fn log(&mut self, _: LogLevel, _: &[u8]) {}

    fn monotonic_us(&self) -> u64 {
        0
    }

    fn random_seed(&mut self) -> u32 {
        0
    }
}
