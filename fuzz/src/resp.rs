//! Request parsing is independent of fragmentation, and `reply_len` agrees with the tokenizer.

use latchdb_resp::{
    Parsed, ProtocolError, RequestParser, Token, parse_integer, reply_len,
    validate_unauthenticated_request, write_request,
};
use latchdb_testkit::Request;

use crate::samples;

const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub fn build_seeds() -> Vec<Vec<u8>> {
    let framed =
        samples::SEEDS.map(|seed| Request::encode_pipeline(&samples::generate_writes(seed, 2)));
    let inline = samples::generate_writes(0, 10)
        .into_iter()
        .map(|request| format!("{request}\r\n").into_bytes());
    let replies = b"%2\r\n+a\r\n,1.5\r\n=5\r\ntxt:a\r\n~4\r\n_\r\n#t\r\n(1\r\n>1\r\n$-1\r\n";
    framed.chain(inline).chain([replies.to_vec()]).collect()
}

pub fn check(input: &[u8]) {
    let expected = parse_requests(input, input.len());
    assert_eq!(parse_requests(input, 1 + input.len() % 5), expected);
    for argv in expected.into_iter().flatten() {
        let mut framed = Vec::new();
        write_request(&mut framed, &argv);
        assert_eq!(parse_requests(&framed, framed.len()), [Ok(argv)]);
    }
    _ = validate_unauthenticated_request(input);
    if let Some(number) = parse_integer(input) {
        assert_eq!(number.to_string().as_bytes(), input);
    }
    if let Ok(Some(len)) = reply_len(input) {
        assert_eq!(reply_len(&input[..len - 1]), Ok(None));
        let mut rest = &input[..len];
        while !rest.is_empty() {
            rest = Token::parse(rest).unwrap().unwrap().1;
        }
    }
}

/// Parses requests up to the first error, with `input` arriving `step` bytes at a time.
fn parse_requests(input: &[u8], step: usize) -> Vec<Result<Vec<Vec<u8>>, ProtocolError>> {
    let (mut parser, mut results) = (RequestParser::default(), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        let mut argv = Vec::new();
        let (len, argv) = match parser.parse(&input[start..end], MAX_ARGUMENT_BYTES, &mut argv) {
            Ok(Parsed::Request { len }) => (len, argv.into_iter().map(Vec::from).collect()),
            Ok(Parsed::Inline { len, argv }) => (len, argv),
            Ok(Parsed::Incomplete) if end == input.len() => return results,
            Ok(Parsed::Incomplete) => {
                end = input.len().min(end + step);
                continue;
            }
            Err(error) => {
                results.push(Err(error));
                return results;
            }
        };
        results.push(Ok(argv));
        start += len;
    }
}
