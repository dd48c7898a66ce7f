//! Templates for requests and expected replies. Each is rendered once, so that a unit costs only a
//! copy and a few patches.
//!
//! A command is its space-separated arguments. A reply is its space-separated RESP lines. In both,
//! these placeholders expand to eight hexadecimal digits that are constant within a unit:
//!
//! - `{id}`: drawn at random from the job's ids;
//! - `{other}`: a second one of the job's ids;
//! - `{serial}`: the unit's sequence number;
//! - `{unique}`: pseudorandom, and distinct for every unit.
//!
//! `{n}` is six decimal digits derived from the id, for an index or a score.
//!
//! In a reply, `#` matches any integer, and `{token}` captures an integer that a later round sends
//! as its last argument. `{any}` matches any reply except an error, a nil or an empty array.

use latchdb_resp::{Protocol, Reply, parse_integer, reply_len, write_request};

const FIELD_NAMES: [&str; 4] = ["{id}", "{serial}", "{unique}", "{other}"];
const FIELD_BYTES: usize = 8;
const TOKEN_NAME: &str = "{token}";
const DECIMAL_BYTES: usize = 6;
/// During compilation a field is its index repeated, and these bytes mark the other placeholders.
const TOKEN_MARK: u8 = 6;
const ANY_MARK: u8 = 4;
const DECIMAL_MARK: u8 = 5;
const NUMBER_MARK: u8 = b'#';

/// The values of one unit's placeholders.
#[derive(Clone, Copy, Default)]
pub struct Fields {
    values: [u32; FIELD_NAMES.len()],
    token: i64,
}

impl Fields {
    pub fn new(id: u32, id_count: u32, serial: u32) -> Self {
        // Multiplying by an odd number permutes the integers.
        let unique = serial.wrapping_mul(0x9e37_79b1);
        let other = ((u64::from(unique) * u64::from(id_count)) >> u32::BITS) as u32;
        Self { values: [id, serial, unique, other], token: 0 }
    }

    fn format_hex(&self, field: usize) -> [u8; FIELD_BYTES] {
        const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
        let mut nibbles = u64::from(self.values[field]);
        nibbles = (nibbles | nibbles << 16) & 0x0000_ffff_0000_ffff;
        nibbles = (nibbles | nibbles << 8) & 0x00ff_00ff_00ff_00ff;
        nibbles = (nibbles | nibbles << 4) & (0x0f * EACH_BYTE);
        let letters = ((nibbles + 6 * EACH_BYTE) >> 4) & EACH_BYTE;
        let letter_gap = u64::from(b'a' - b'0' - 10);
        (nibbles + u64::from(b'0') * EACH_BYTE + letters * letter_gap).to_be_bytes()
    }

    fn format_decimal(&self) -> [u8; DECIMAL_BYTES] {
        let number = 100_000 + self.values[0] % 900_000;
        [100_000, 10_000, 1000, 100, 10, 1].map(|divisor| b'0' + (number / divisor % 10) as u8)
    }
}

/// Bytes with fields at fixed offsets.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    fields: Vec<(usize, usize)>,
    /// The offsets of `{n}`, which occurs only in requests.
    decimals: Vec<usize>,
}

impl Text {
    fn new(marked: &[u8]) -> Self {
        let marks = marked.iter().map(|&byte| usize::from(byte)).enumerate();
        let fields = marks.filter(|&(_, mark)| mark < FIELD_NAMES.len()).step_by(FIELD_BYTES);
        let decimals = (0..marked.len()).filter(|&offset| marked[offset] == DECIMAL_MARK);
        let decimals = decimals.step_by(DECIMAL_BYTES).collect();
        Self { bytes: marked.to_vec(), fields: fields.collect(), decimals }
    }

    #[inline]
    fn write(&self, fields: &Fields, output: &mut Vec<u8>) {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        for &(offset, field) in &self.fields {
            output[start + offset..][..FIELD_BYTES].copy_from_slice(&fields.format_hex(field));
        }
        for &offset in &self.decimals {
            output[start + offset..][..DECIMAL_BYTES].copy_from_slice(&fields.format_decimal());
        }
    }

    #[inline]
    fn strip_from<'a>(&self, fields: &Fields, input: &'a [u8]) -> Option<&'a [u8]> {
        let (mut rest, mut checked) = (input, 0);
        for &(offset, field) in &self.fields {
            rest = rest.strip_prefix(&self.bytes[checked..offset])?;
            rest = rest.strip_prefix(&fields.format_hex(field))?;
            checked = offset + FIELD_BYTES;
        }
        rest.strip_prefix(&self.bytes[checked..])
    }
}

fn mark_fields(text: &str) -> String {
    let text = text.replace("{n}", &repeat_mark(DECIMAL_MARK, DECIMAL_BYTES));
    (0..)
        .zip(FIELD_NAMES)
        .fold(text, |text, (i, name)| text.replace(name, &repeat_mark(i, FIELD_BYTES)))
}

fn repeat_mark(mark: u8, len: usize) -> String {
    char::from(mark).to_string().repeat(len)
}

/// Skips a reply that matches `{any}`, except for its final CRLF.
fn skip_any(input: &[u8]) -> Option<&[u8]> {
    let len = reply_len(input).ok()??;
    (!matches!(input, [b'-', ..] | [b'$' | b'*', b'-', ..] | [b'*', b'0', ..]))
        .then(|| &input[len - 2..])
}

/// The commands of a round.
pub struct Request {
    text: Text,
    ends_with_token: bool,
}

impl Request {
    pub fn new(commands: &[String]) -> Self {
        let mut marked = Vec::new();
        for command in commands {
            write_request(&mut marked, &mark_fields(command).split(' ').collect::<Vec<_>>());
        }
        let token = format!("${}\r\n{TOKEN_NAME}\r\n", TOKEN_NAME.len());
        let before_token = marked.strip_suffix(token.as_bytes());
        let text = Text::new(before_token.unwrap_or(&marked));
        Self { text, ends_with_token: before_token.is_some() }
    }

    #[inline]
    pub fn write(&self, fields: &Fields, output: &mut Vec<u8>) {
        self.text.write(fields, output);
        if self.ends_with_token {
            let mut argument = Reply::from_bytes(std::mem::take(output), Protocol::Resp2);
            argument.bulk(itoa::Buffer::new().format(fields.token));
            *output = argument.into_bytes();
        }
    }
}

/// The expected replies of a round: literal texts separated by integer or `{any}` wildcards.
pub struct Expected {
    first: Text,
    others: Vec<(u8, Text)>,
}

impl Expected {
    pub fn new(replies: &[String]) -> Self {
        let lines = mark_fields(&replies.join(" ")).replace(' ', "\r\n") + "\r\n";
        let marked = lines.replace(TOKEN_NAME, &repeat_mark(TOKEN_MARK, 1));
        let marked = marked.replace("{any}", &repeat_mark(ANY_MARK, 1)).into_bytes();
        let is_wildcard = |byte: &u8| [TOKEN_MARK, NUMBER_MARK, ANY_MARK].contains(byte);
        let mut texts = marked.split(is_wildcard).map(Text::new);
        let first = texts.next().unwrap_or_default();
        Self { first, others: marked.iter().copied().filter(is_wildcard).zip(texts).collect() }
    }

    /// The rest of `input` after the replies, or `None` if they do not match or are incomplete.
    #[inline]
    pub fn strip_from<'a>(&self, fields: &mut Fields, input: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = self.first.strip_from(fields, input)?;
        for (mark, text) in &self.others {
            if *mark == ANY_MARK {
                rest = text.strip_from(fields, skip_any(rest)?)?;
                continue;
            }
            let (digits, after) = rest.split_at(rest.iter().position(|&byte| byte == b'\r')?);
            let number = parse_integer(digits)?;
            if *mark == TOKEN_MARK {
                fields.token = number;
            }
            rest = text.strip_from(fields, after)?;
        }
        Some(rest)
    }

    /// Replies that match the template.
    pub fn render_example(&self, fields: &Fields) -> Vec<u8> {
        let mut output = Vec::new();
        self.first.write(fields, &mut output);
        for (_, text) in &self.others {
            output.push(b'1');
            text.write(fields, &mut output);
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(command: &str, fields: &Fields) -> String {
        let mut output = Vec::new();
        Request::new(&[command.to_owned()]).write(fields, &mut output);
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn fields_are_patched_in_as_hexadecimal() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (id, serial) = (rng.u32(..), rng.u32(..));
            let expected = format!("*2\r\n$3\r\nGET\r\n$18\r\nk:{id:08x}{serial:08x}\r\n");
            assert_eq!(render("GET k:{id}{serial}", &Fields::new(id, 1, serial)), expected);
        }
    }

    #[test]
    fn only_complete_and_correct_reply_matches() {
        let expected = Expected::new(&["+OK".to_owned(), "*2 :# $9 v{id}".to_owned()]);
        let valid = b"+OK\r\n*2\r\n:-12\r\n$9\r\nv000000ff\r\n";
        let mut fields = Fields::new(255, 1, 0);
        assert_eq!(expected.strip_from(&mut fields, valid), Some(&b""[..]));
        for offset in 0..valid.len() {
            let mut invalid = *valid;
            invalid[offset] = b'?';
            assert_eq!(expected.strip_from(&mut fields, &invalid), None);
            assert_eq!(expected.strip_from(&mut fields, &valid[..offset]), None);
        }
    }

    #[test]
    fn decimal_has_six_digits_for_any_id() {
        assert_eq!(render("{n}", &Fields::new(42, 1, 0)), "*1\r\n$6\r\n100042\r\n");
        assert_eq!(render("{n}", &Fields::new(999_999, 1, 0)), "*1\r\n$6\r\n199999\r\n");
    }

    #[test]
    fn any_matches_non_empty_non_error_replies() {
        let expected = Expected::new(&["{any}".to_owned(), "+OK".to_owned()]);
        let is_match = |reply: &str| {
            expected.strip_from(&mut Fields::default(), format!("{reply}\r\n+OK\r\n").as_bytes())
                == Some(&[])
        };
        assert!([":-1", "$2\r\nab", "*2\r\n:1\r\n*0"].into_iter().all(is_match));
        assert!(!["-ERR no", "$-1", "*-1", "*0", "*2\r\n:1"].into_iter().any(is_match));
    }

    #[test]
    fn captured_token_is_sent_in_later_request() {
        let mut fields = Fields::default();
        let grant = Expected::new(&["*2 :{token} :#".to_owned()]);
        grant.strip_from(&mut fields, b"*2\r\n:4711\r\n:30\r\n").unwrap();
        assert_eq!(render("FREE {token}", &fields), "*2\r\n$4\r\nFREE\r\n$4\r\n4711\r\n");
    }
}
