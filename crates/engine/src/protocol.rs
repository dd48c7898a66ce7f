//! The syntax and replies of `AUTH`, `HELLO` and pub/sub, shared by the engine and the Sentinel
//! port.

use latchdb_resp::Reply;

/// The Redis version that latchdb reports. Clients select features by it.
pub const REDIS_VERSION: &str = "7.2.0";

pub const AUTH_REQUIRED_ERROR: &str = "NOAUTH Authentication required.";
pub const WRONG_PASSWORD_ERROR: &str =
    "WRONGPASS invalid username-password pair or user is disabled.";

/// The arguments of `AUTH [username] password`.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// `None` selects the default user.
    pub username: Option<&'a [u8]>,
    pub password: &'a [u8],
}

impl<'a> Credentials<'a> {
    /// Returns `None` unless there are one or two `arguments`.
    pub fn parse(arguments: &[&'a [u8]]) -> Option<Self> {
        match *arguments {
            [password] => Some(Self { username: None, password }),
            [username, password] => Some(Self { username: Some(username), password }),
            _ => None,
        }
    }
}

/// An option that follows the protocol version in `HELLO`.
pub enum HelloOption<'a> {
    Auth(Credentials<'a>),
    SetName(&'a [u8]),
    /// An unknown option, or one with too few arguments.
    Invalid(&'a [u8]),
}

/// Parses `[AUTH username password] [SETNAME name]`, in any order.
pub fn parse_hello_options<'a>(
    mut arguments: &[&'a [u8]],
) -> impl Iterator<Item = HelloOption<'a>> {
    std::iter::from_fn(move || {
        let (option, len) = match *arguments {
            [] => return None,
            [keyword, username, password, ..] if keyword.eq_ignore_ascii_case(b"AUTH") => {
                (HelloOption::Auth(Credentials { username: Some(username), password }), 3)
            }
            [keyword, name, ..] if keyword.eq_ignore_ascii_case(b"SETNAME") => {
                (HelloOption::SetName(name), 2)
            }
            [keyword, ..] => (HelloOption::Invalid(keyword), arguments.len()),
        };
        arguments = &arguments[len..];
        Some(option)
    })
}

/// The `mode` field of the `HELLO` reply.
#[derive(Clone, Copy)]
pub enum ServerMode {
    Standalone,
    Sentinel,
}

/// Writes the `HELLO` reply in the protocol version that `reply` already has.
pub fn write_hello_reply(reply: &mut Reply, client_id: i64, mode: ServerMode) {
    let mode_fields: &[&str] = match mode {
        ServerMode::Standalone => &["mode", "standalone", "role", "master"],
        ServerMode::Sentinel => &["mode", "sentinel"],
    };
    reply.map(5 + mode_fields.len() / 2);
    // Clients select features by `server` and `version`.
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|text| reply.bulk(text));
    reply.integer(reply.protocol as i64);
    reply.bulk("id");
    reply.integer(client_id);
    mode_fields.iter().for_each(|text| reply.bulk(text));
    reply.bulk("modules");
    reply.array(0);
}

/// Confirms that `command` subscribed to or unsubscribed from the channel or pattern `name`.
pub fn write_subscription_reply(
    reply: &mut Reply,
    command: &str,
    name: Option<&[u8]>,
    subscription_count: usize,
) {
    reply.push(3);
    reply.bulk(command);
    reply.bulk_or_nil(name);
    reply.count(subscription_count);
}

/// The subscription through which a message reaches a client.
#[derive(Clone, Copy)]
pub enum MessageSource<'a> {
    Channel,
    ShardChannel,
    Pattern(&'a [u8]),
}

impl MessageSource<'_> {
    /// The length of the push that [`Self::write_items`] fills.
    pub fn item_count(self) -> usize {
        if matches!(self, Self::Pattern(_)) { 4 } else { 3 }
    }

    /// Writes a message without its push header, which depends on the subscriber's protocol
    /// version.
    pub fn write_items(self, reply: &mut Reply, channel: &[u8], payload: &[u8]) {
        match self {
            Self::Channel => reply.bulk("message"),
            Self::ShardChannel => reply.bulk("smessage"),
            Self::Pattern(pattern) => {
                reply.bulk("pmessage");
                reply.bulk(pattern);
            }
        }
        reply.bulk(channel);
        reply.bulk(payload);
    }
}
