use latchdb_resp::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn parse(input: &[u8]) -> Result<Parsed, ProtocolError> {
    RequestParser::default().parse(input, 1000, &mut Vec::new())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn shared_and_copied_strings_produce_same_output(steps in vec((0..5u8, any::<usize>()), 0..60)) {
        let (mut sharing, mut copying) = (Reply::default(), Reply::default());
        for (action, number) in steps {
            let text = std::sync::Arc::new(vec![number as u8; number % 30]);
            match action {
                0 => [&mut sharing, &mut copying].into_iter().for_each(|reply| reply.bulk(&*text)),
                1 => {
                    sharing.with_deferred_len(Reply::array, |reply| (reply.shared_bulk(&text), 1).1);
                    copying.bulks(1, [&*text]);
                }
                2 => {
                    let start = sharing.len();
                    sharing.shared_bulk(&text);
                    sharing.truncate(start);
                }
                3 => {
                    sharing.shared_bulk(&text);
                    copying.bulk(&*text);
                }
                _ => {
                    let len = number % (copying.len() + 1);
                    sharing.consume(len);
                    copying.consume(len);
                }
            }
            prop_assert_eq!(sharing.wire_len(), copying.len());
            for range in [0..copying.len(), copying.len() / 3..copying.len() / 2] {
                let sent = sharing.chunks(range.clone()).collect::<Vec<_>>().concat();
                prop_assert_eq!(sent, &copying.as_bytes()[range]);
            }
        }
    }

    #[test]
    fn fragmentation_does_not_change_parsed_request(
        sent in vec(vec(any::<u8>(), 0..200), 0..12),
        chunk_len in 1..50usize,
    ) {
        let mut wire = Vec::new();
        write_request(&mut wire, &sent);
        let (mut parser, mut arguments) = (RequestParser::default(), Vec::new());
        for received_len in (0..wire.len()).step_by(chunk_len) {
            let parsed = parser.parse(&wire[..received_len], 1000, &mut arguments);
            prop_assert_eq!(parsed, Ok(Parsed::Incomplete));
        }
        let parsed = parser.parse(&wire, 1000, &mut arguments);
        prop_assert_eq!(parsed, Ok(Parsed::Request { len: wire.len() }));
        prop_assert_eq!(arguments, sent);
        prop_assert_eq!(reply_len(&wire), Ok(Some(wire.len())));
    }

    #[test]
    fn parsed_length_never_exceeds_random_input(input in r#"([*$:%=\-0-9ax"'\\ ]{0,4}(\r\n)?){0,8}"#) {
        if let Ok(Parsed::Request { len } | Parsed::Inline { len, .. }) = parse(input.as_bytes()) {
            prop_assert!(len <= input.len());
        }
        if let Ok(Some(len)) = reply_len(input.as_bytes()) {
            prop_assert!(len <= input.len());
        }
    }

    #[test]
    fn doubles_round_trip(value in any::<f64>()) {
        prop_assert_eq!(DoubleText::new(value).as_str().parse(), Ok(value));
    }
}

#[test]
fn malformed_requests_return_specific_errors() {
    for (input, error) in [
        ("*x\r\n", ProtocolError::ArgumentCount),
        ("*3000000000\r\n", ProtocolError::ArgumentCount),
        ("*1111111111111111111111111", ProtocolError::ArgumentCount),
        ("*1\r\nfoo", ProtocolError::ArgumentPrefix(b'f')),
        ("*1\r\n$-1\r\n", ProtocolError::ArgumentLength),
        ("*1\r\n$1001\r\n", ProtocolError::ArgumentLength),
        ("*1\r\n$2\r\nabc\r\n", ProtocolError::ArgumentEnd),
        ("SET k \"open\n", ProtocolError::UnbalancedQuotes),
        ("SET k 'a'b\n", ProtocolError::UnbalancedQuotes),
        (&"a".repeat(MAX_LINE_BYTES), ProtocolError::InlineTooLong),
    ] {
        assert_eq!(parse(input.as_bytes()), Err(error), "{input:?}");
    }
}

#[test]
fn inline_arguments_may_be_quoted() {
    let line = br#" SET "a \x41\n\"" 'it\'s \n' "" pre"fix""#;
    let argv = ["SET", "a A\n\"", "it's \\n", "", "prefix"].map(Vec::from).to_vec();
    assert_eq!(split_arguments(line), Some(argv));
}

#[test]
fn encoding_depends_on_protocol_version() {
    for (protocol, expected) in
        [(Protocol::Resp2, "*2\r\n$3\r\n1.5\r\n$-1\r\n"), (Protocol::Resp3, "%1\r\n,1.5\r\n_\r\n")]
    {
        let mut reply = Reply::from_bytes(Vec::new(), protocol);
        reply.with_deferred_len(Reply::map, |reply| {
            reply.double(1.5);
            reply.nil();
            1
        });
        assert_eq!(reply.as_bytes(), expected.as_bytes());
    }
}

#[test]
fn error_text_cannot_inject_a_reply() {
    let mut reply = Reply::default();
    reply.error("ERR a\r\n+OK");
    assert_eq!(reply.as_bytes(), b"-ERR a  +OK\r\n");
}

#[test]
fn string_over_limit_is_not_buffered() {
    let mut reply = Reply::default();
    reply.set_limit(10);
    reply.bulk([0; 11]);
    assert!(reply.has_overflowed() && reply.len() <= 1);
}

#[test]
fn shared_strings_count_towards_limit() {
    let (mut reply, text) = (Reply::default(), std::sync::Arc::new(vec![0; 60]));
    reply.set_limit(100);
    reply.shared_bulk(&text);
    assert!(!reply.has_overflowed());
    reply.shared_bulk(&text);
    assert!(reply.has_overflowed());
}
