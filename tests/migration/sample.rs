//! Commands that create data of every type, in every encoding that Redis has for it.

const FAR_FUTURE_MS: u64 = 4_102_444_800_000;
pub const LIBRARY: &str = r##"FUNCTION LOAD "#!lua name=shop\nredis.register_function('stock', function() return 7 end)""##;

/// Integers of each width that a packed encoding has.
const INTEGERS: &str = "0 12 13 127 128 -1 -128 -129 4095 4096 -4097 32767 32768 -32769 8388607 \
    8388608 -8388609 2147483647 2147483648 -2147483649 9223372036854775807 -9223372036854775808";

fn join_arguments(count: usize, format_argument: impl Fn(usize) -> String) -> String {
    (0..count).map(format_argument).collect::<Vec<_>>().join(" ")
}

/// Uses only commands that Redis 6.2 has.
pub fn list_commands_for_every_type() -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random_text = |len| (0..len).map(|_| rng.alphanumeric()).collect::<String>();
    let (repetitive, medium, long) = ("abc".repeat(7000), random_text(300), random_text(17_000));
    let mut lines = vec![
        r#"MSET "" "" "bin\x00\xff\r\n" "\x00\xfe" padded 007 negative-zero -0 12345 name"#.into(),
        format!("MSET repetitive {repetitive} medium {medium} long {long} {repetitive} key"),
        format!(
            "MSET {}",
            join_arguments(22, |n| format!("int{n} {}", INTEGERS.split(' ').nth(n).unwrap()))
        ),
        "SETBIT bits 1000 1".into(),
        "INCRBYFLOAT float 1.5".into(),
        format!("RPUSH list:small a \"\" {INTEGERS} {medium} after-medium"),
        format!(
            "RPUSH list:nodes {} {long} {repetitive} z",
            join_arguments(3000, |n| format!("item-{n}"))
        ),
        "SADD set:16 3 -2 1".into(),
        "SADD set:32 3 -70000".into(),
        format!("SADD set:64 {INTEGERS}"),
        format!("SADD set:small b a \"\" {INTEGERS}"),
        format!("SADD set:integers {}", join_arguments(600, |n| (n * 7).to_string())),
        format!("SADD set:large {medium} {}", join_arguments(300, |n| format!("member-{n}"))),
        format!("HSET hash:small b 1 a \"\" {INTEGERS}"),
        "HINCRBYFLOAT hash:small float 0.5".into(),
        format!("HSET hash:wide field {long}"),
        format!("HSET hash:large {}", join_arguments(600, |n| format!("field-{n} {n}"))),
        "ZADD zset:small 1 one 1 10 -inf low inf high 0.1 tenth -2.5e300 huge 5e-324 tiny".into(),
        format!(
            "ZADD zset:large inf high -inf low {}",
            join_arguments(300, |n| format!("{}.3 m{n}", n % 50))
        ),
        "XADD stream:emptied 5-5 a b".into(),
        "XDEL stream:emptied 5-5".into(),
        "XGROUP CREATE stream:unused g $ MKSTREAM".into(),
    ];
    lines.extend((1..=450).map(|n| format!("XADD stream {n}-{} n {n} f{} text", n % 3, n / 70)));
    lines.extend(
        [
            "XADD stream MAXLEN ~ 300 LIMIT 200 18446744073709551615-0 last 1",
            "XGROUP CREATE stream workers 0",
            "XGROUP CREATE stream idle $",
            "XGROUP CREATE stream new 0",
            "XREADGROUP GROUP workers ann COUNT 5 STREAMS stream >",
            "XREADGROUP GROUP workers bob COUNT 3 STREAMS stream >",
            "XGROUP CREATECONSUMER stream workers cy",
            "XACK stream workers 102-0",
            "XCLAIM stream workers bob 0 103-1 RETRYCOUNT 9",
            "XDEL stream 300-0",
        ]
        .map(String::from),
    );
    for key in ["medium", "list:small", "set:large", "hash:small", "zset:large", "stream"] {
        lines.push(format!("PEXPIREAT {key} {FAR_FUTURE_MS}"));
    }
    lines.extend(["SELECT 15", "SET elsewhere 1", "RPUSH medium x"].map(String::from));
    lines
}
