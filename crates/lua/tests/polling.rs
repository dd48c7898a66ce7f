//! The host is polled in proportion to the work that a script causes, also inside C and Rust code.
//! The poll count therefore serves as a measure of that work.

use latchdb_lua::{Host, Interpreter, Invocation, LogLevel, ScriptError};
use latchdb_resp::Reply;

const STOPPED: &str = "ERR stopped";
const STRING_COUNT: usize = 60_000;

/// Replies to `strings N` with `N` distinct strings. Polls are counted from the command `start`.
#[derive(Default)]
struct CountingHost {
    reply: Reply,
    poll_count: Option<usize>,
    max_polls: Option<usize>,
}

/// A 1,000-byte string. `number` is in bytes that the hash function of stock Lua skips.
fn build_long_string(number: usize) -> String {
    format!("{}{number:08}{}", "x".repeat(10), "x".repeat(982))
}

impl Host for CountingHost {
    fn reply(&mut self) -> &mut Reply {
        &mut self.reply
    }

    fn call(&mut self, argv: &[&[u8]]) {
        match argv {
            [b"start"] => {
                self.poll_count = Some(0);
                self.reply.ok();
            }
            [b"strings", count] => {
                let count = str::from_utf8(count).unwrap().parse().unwrap();
                self.reply.bulks(count, (0..count).map(build_long_string));
            }
            _ => panic!("unexpected command {argv:?}"),
        }
    }

    fn check_permission(&mut self, _: &[&[u8]]) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn poll(&mut self) -> Result<(), &'static str> {
        let Some(poll_count) = &mut self.poll_count else { return Ok(()) };
        *poll_count += 1;
        if Some(*poll_count) == self.max_polls { Err(STOPPED) } else { Ok(()) }
    }

    fn log(&mut self, _: LogLevel, _: &[u8]) {}

    fn monotonic_us(&self) -> u64 {
        0
    }

    fn random_seed(&mut self) -> u32 {
        0
    }
}

fn run_script(code: &str, host: &mut CountingHost) -> Result<(), ScriptError> {
    let mut interpreter = Interpreter::new(Interpreter::MAX_MEMORY_BYTES, "7.2.0");
    let script = interpreter.compile_script(code.as_bytes())?;
    interpreter.run_script(script, Invocation { name: b"test", keys: &[], arguments: &[] }, host)
}

/// Asserts that the host can stop `operation` at its 20th poll. The operation must consist of too few
/// Lua instructions to cause even one.
#[track_caller]
fn assert_interruptible(setup: &str, operation: &str) {
    let mut host = CountingHost { max_polls: Some(20), ..CountingHost::default() };
    let result = run_script(&format!("{setup} redis.call('start') {operation}"), &mut host);
    let error = result.expect_err(operation).to_string();
    assert!(error.starts_with(STOPPED), "{operation} returned {error}");
}

#[test]
fn similar_long_strings_are_created_in_linear_time() {
    // Each step along a hash chain counts as an instruction, so collisions would cause a poll for
    // every string. Without them, a string counts as about 50 to 100 of the 500 instructions per poll.
    for create_string in [
        "'xxxxxxxxxx' .. string.format('%08d', index) .. suffix",
        "cjson.decode(string.format('\"xxxxxxxxxx%08d', index) .. suffix .. '\"')",
    ] {
        let code = format!(
            "local strings, suffix = {{}}, ('x'):rep(982)
             redis.call('start')
             for index = 1, {STRING_COUNT} do strings[index] = {create_string} end"
        );
        let mut host = CountingHost::default();
        run_script(&code, &mut host).unwrap();
        let poll_count = host.poll_count.unwrap();
        assert!((STRING_COUNT / 20..STRING_COUNT / 2).contains(&poll_count), "{poll_count} polls");
    }
}

#[test]
fn equal_long_strings_are_identical_and_index_the_same_field() {
    let code = "
        local strings, indices = redis.call('strings', 5000), {}
        for index, string in ipairs(strings) do indices[string] = index end
        strings = nil
        collectgarbage()
        for index = 1, 5000 do
            assert(indices[('x'):rep(10) .. ('%08d'):format(index - 1) .. ('x'):rep(982)] == index)
        end";
    run_script(code, &mut CountingHost::default()).unwrap();
}

#[test]
fn conversion_of_large_reply_is_interruptible() {
    assert_interruptible("", &format!("redis.call('strings', {STRING_COUNT})"));
    assert_interruptible("", &format!("redis.pcall('strings', {STRING_COUNT})"));
}

#[test]
fn table_library_is_interruptible() {
    let setup = "local items = {} for index = 1, 50000 do items[index] = index * 7919 % 50021 end";
    for operation in [
        "table.sort(items)",
        "table.remove(items, 1)",
        "table.insert(items, 1, 0)",
        "table.concat(items)",
        "table.maxn(items)",
        "pcall(table.sort, items)",
        "coroutine.wrap(function() table.sort(items) end)()",
    ] {
        assert_interruptible(setup, operation);
    }
}

#[test]
fn few_expensive_instructions_are_interruptible() {
    let setup = "local text = ('x'):rep(100000)";
    for operation in
        ["local _ = text .. index", "text:upper()", "text:sub(index)", "collectgarbage()"]
    {
        assert_interruptible(setup, &format!("for index = 1, 25 do {operation} end"));
    }
}
