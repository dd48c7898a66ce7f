//! A script can always be stopped, is bound by its memory limit, and cannot affect the next script.

use latchdb_lua::{Host, Interpreter, Invocation, LogLevel};
use latchdb_resp::Reply;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MEMORY_LIMIT_BYTES: usize = 8 << 20;
const STOPPED: &str = "ERR stopped";

/// Echoes each command's last argument, and stops the script after `polls_left` polls.
struct EchoHost {
    reply: Reply,
    polls_left: usize,
}

impl Host for EchoHost {
    fn reply(&mut self) -> &mut Reply {
        &mut self.reply
    }

    fn call(&mut self, argv: &[&[u8]]) {
        assert!(self.polls_left > 0, "a stopped script ran a command");
        self.reply.bulk_or_nil(argv.last());
    }

    fn check_permission(&mut self, _: &[&[u8]]) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn poll(&mut self) -> Result<(), &'static str> {
        self.polls_left -= 1;
        if self.polls_left == 0 { Err(STOPPED) } else { Ok(()) }
    }

    fn log(&mut self, _: LogLevel, _: &[u8]) {}

    fn monotonic_us(&self) -> u64 {
        0
    }

    fn random_seed(&mut self) -> u32 {
        0
    }
}

struct Lua(Interpreter);

impl Lua {
    fn new() -> Self {
        Self(Interpreter::new(MEMORY_LIMIT_BYTES, "7.2.0"))
    }

    /// Returns the encoded reply, or the error text.
    fn run_with(&mut self, code: &str, arguments: &[&[u8]], polls_left: usize) -> String {
        let script = self.0.compile_script(code.as_bytes()).unwrap();
        let mut host = EchoHost { reply: Reply::default(), polls_left };
        let result = self.0.run_script(
            script,
            Invocation { name: b"test", keys: &[], arguments },
            &mut host,
        );
        self.0.release(script);
        result.map_or_else(
            |error| error.to_string(),
            |()| String::from_utf8_lossy(host.reply.as_bytes()).into(),
        )
    }

    fn run(&mut self, code: &str) -> String {
        self.run_with(code, &[], usize::MAX)
    }

    #[track_caller]
    fn assert_result_contains(&mut self, code: &str, expected: &str) {
        let result = self.run(code);
        assert!(result.contains(expected), "{code} returned {result:.200}");
    }
}

#[test]
fn stopped_script_cannot_continue() {
    let mut lua = Lua::new();
    for code in [
        "spin()",
        "while true do pcall(spin) redis.call('x') end",
        "while true do xpcall(spin, spin) end",
        "xpcall(error, spin)",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.resume(coroutine.create(spin)) redis.pcall('x') return 1",
        "pcall(coroutine.wrap(spin)) return 1",
        "local function fork() for _ = 1, 9 do coroutine.resume(coroutine.create(fork)) end end fork()",
        "table.sort({1, 2, 3}, spin)",
        "string.gsub('a', 'a', spin)",
        "load(spin)",
        "string.find(('a'):rep(300), ('.-'):rep(20) .. 'b')",
        "local t = {} for _ = 1, 99 do t = {t, t} end return t",
        "local t = {} for _ = 1, 99 do t = {t, t} end cjson.encode(t)",
        "local t = {} for i = 1, 99 do t[i] = t end cmsgpack.pack(t)",
    ] {
        let result =
            lua.run_with(&format!("local function spin() while true do end end {code}"), &[], 50);
        assert!(result.starts_with(STOPPED), "{code} returned {result:.200}");
        assert_eq!(lua.run_with("for _ = 1, 1000 do end return 1", &[], 50), ":1\r\n");
    }
}

#[test]
fn script_over_memory_limit_fails_and_is_collected() {
    let mut lua = Lua::new();
    for code in [
        "local s = big while true do s = s .. s end",
        "local t = {} while true do t = {t, 1, 2, 3, 4, 5, 6, 7} end",
        "local t = {} for i = 1, 1e9 do t[i] = redis.call('echo', big .. i) end",
        "string.rep('x', 1e9)",
        "big:gsub('.', big)",
        "local function grow() big:gsub('.', function() return big end, 60) end big:gsub('.', function() grow() return big end)",
        "local t = {} for i = 1, 999 do t[i] = big end cjson.encode(t)",
        "local t = {} for i = 1, 999 do t[i] = big end cmsgpack.pack(t)",
        "cjson.decode('[' .. ('[],'):rep(3e5) .. '1]')",
        "load(function() return big end)",
    ] {
        lua.assert_result_contains(
            &format!("local big = ('x'):rep(1e5) {code}"),
            "not enough memory",
        );
        assert!(lua.0.used_bytes() < MEMORY_LIMIT_BYTES / 4, "{code}");
    }
}

#[test]
fn deep_nesting_and_huge_ranges_are_errors() {
    let mut lua = Lua::new();
    lua.assert_result_contains("local t = {} t[1] = t return t", "-ERR reached lua stack limit");
    lua.assert_result_contains(
        "local t = {} t.map = {k = t} return t",
        "-ERR reached lua stack limit",
    );
    lua.assert_result_contains(
        "cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e5))",
        "too many nested",
    );
    lua.assert_result_contains(
        "cjson.encode_max_depth(1e9) local t = {} t.k = t cjson.encode(t)",
        "excessive nesting",
    );
    lua.assert_result_contains("cmsgpack.unpack(('\\145'):rep(1e5))", "Too many nested");
    lua.assert_result_contains("cmsgpack.unpack(('\\1'):rep(1e5))", "stack overflow");
    lua.assert_result_contains("struct.unpack(('b'):rep(1e5), ('b'):rep(1e5))", "stack overflow");
    lua.assert_result_contains(
        "string.find(('a'):rep(1e5), ('a?'):rep(1e5))",
        "pattern too complex",
    );
    lua.assert_result_contains(
        "local function f() string.gsub('a', 'a', f) end f()",
        "stack overflow",
    );
    lua.assert_result_contains("local function f() return 1 + f() end f()", "stack overflow");
    lua.assert_result_contains("unpack({}, -2^31, 2^31 - 1)", "too many results");
    lua.assert_result_contains("table.insert({}, -2^31, 1)", "out of bounds");
}

#[test]
fn thousands_of_arguments_are_accepted() {
    let code = "local t = {} for i = 1, 7990 do t[i] = 'v' .. i end
        return {redis.call(unpack(t)), select('#', cmsgpack.unpack(cmsgpack.pack(unpack(t))))}";
    assert_eq!(Lua::new().run(code), "*2\r\n$5\r\nv7990\r\n:7990\r\n");
}

#[test]
fn tables_shared_between_scripts_are_read_only() {
    let code = "
        local seen, count = {[KEYS] = true, [ARGV] = true}, 0
        local function visit(t)
            if type(t) ~= 'table' or seen[t] then return end
            seen[t], count = true, count + 1
            assert(not pcall(function() t.x = 1 end))
            assert(not pcall(function() t[next(t)] = nil end))
            assert(not pcall(rawset, t, 'x', 1))
            assert(not pcall(setmetatable, t, nil))
            assert(not pcall(table.insert, t, 1))
            assert(table.remove(t) == nil)
            select(2, pairs(t)).x = 1
            assert(rawget(t, 'x') == nil)
            visit(getmetatable(t))
            for _, value in pairs(t) do visit(value) end
        end
        visit(_G)
        visit(getmetatable(''))
        return count";
    assert_eq!(Lua::new().run(code), ":12\r\n");
}

#[test]
fn files_processes_environments_and_bytecode_are_inaccessible() {
    let mut lua = Lua::new();
    for name in "io debug package require dofile loadfile getfenv setfenv newproxy print".split(' ')
    {
        lua.assert_result_contains(&format!("return {name}"), "nonexistent global variable");
    }
    lua.assert_result_contains("return next(os, 'clock') == nil and next(os)", "clock");
    lua.assert_result_contains(
        "return select(2, loadstring(string.dump(function() end)))",
        "binary chunk",
    );
    lua.assert_result_contains(
        "return select(2, load(string.dump(function() end):gmatch('.')))",
        "binary chunk",
    );
    assert!(lua.0.compile_script(b"\x1bLuaQ").unwrap_err().to_string().contains("binary chunk"));
}

#[test]
fn settings_are_reset_between_scripts() {
    let mut lua = Lua::new();
    let probe =
        "return {cjson.encode(1 / 3), math.random(1e9), collectgarbage('setpause', 200), false}";
    let initial_result = lua.run(probe);
    lua.run("cjson.encode_number_precision(1) math.randomseed(9) redis.setresp(3) collectgarbage('setpause', 900) collectgarbage('stop')");
    assert_eq!(lua.run(probe), initial_result);
    lua.assert_result_contains("for i = 1, 3e5 do local _ = {i} end return 1", ":1");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(300) })]

    #[test]
    fn strings_and_numbers_round_trip_in_every_encoding(text: Vec<u8>, integer: i32, shift in 0..20u8) {
        let code = "
            local text, number = ARGV[1], ARGV[2] * 2 ^ ARGV[3]
            local packed = cmsgpack.unpack(cmsgpack.pack({[text] = {number, number / 7}}))[text]
            assert(packed[1] == number and packed[2] == number / 7)
            assert(cjson.decode(cjson.encode({[text] = {ARGV[2] + 0}}))[text][1] == ARGV[2] + 0)
            local first, second = struct.unpack('>lIc0', struct.pack('>lIc0', number, #text, text))
            return first == number and second == text";
        let (integer, shift) = (integer.to_string(), shift.to_string());
        let arguments = [&text, integer.as_bytes(), shift.as_bytes()];
        prop_assert_eq!(Lua::new().run_with(code, &arguments, usize::MAX), ":1\r\n");
    }

    #[test]
    fn library_functions_do_not_crash_on_arbitrary_arguments(
        bytes: Vec<u8>,
        text in r#"[\[\]{}"\\u:,0-9a-fxs<>!iIl%()^*.-]{0,12}"#,
        seed: u16,
    ) {
        let code = "
            math.randomseed(ARGV[3])
            local values = {ARGV[1], ARGV[2], ARGV[2], '', 0, 1, -1, 2^31, -2^63, 0/0, 1/0, true, {},
                {1, {}}, type, cjson.null, redis, coroutine.create(function() end), nil}
            local function draw() return values[math.random(19)] end
            for _, library in ipairs{_G, redis, cjson, cmsgpack, struct, bit, string, table} do
                for _, f in pairs(library) do
                    if type(f) == 'function' and f ~= load then
                        pcall(f, unpack({draw(), draw(), draw(), draw()}, 1, math.random(0, 4)))
                    end
                end
            end
            return 1";
        let seed = seed.to_string();
        let arguments = [&bytes, text.as_bytes(), seed.as_bytes()];
        prop_assert_eq!(Lua::new().run_with(code, &arguments, usize::MAX), ":1\r\n");
    }
}
