//! One connection to the Sentinel port.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use latchdb_engine::protocol::{self, Credentials, HelloOption, MessageSource, ServerMode};
use latchdb_net::AsyncStream;
use latchdb_resp::{Parsed, Protocol, Reply, RequestParser};
use latchdb_store::glob;
use tokio::sync::broadcast::Receiver;

use super::commands;
use super::error::{CommandError, CommandResult, decode_argument};
use super::events::Event;
use super::service::Sentinel;
use crate::network::{AcceptedConnection, MAX_CLIENTS_REPLY, reject_connection};

const READ_BYTES: usize = 1 << 10;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_SUBSCRIPTIONS: usize = 128;
/// The limit for a client name, a channel or a pattern.
const MAX_NAME_BYTES: usize = 256;

pub async fn serve_connection(
    sentinel: Arc<Sentinel>,
    accepted: AcceptedConnection,
) -> io::Result<()> {
    if accepted.exceeds_max_clients {
        return reject_connection(accepted.stream, MAX_CLIENTS_REPLY).await;
    }
    Session::new(&sentinel).serve(accepted.stream).await
}

#[derive(Clone, Copy)]
enum Topic {
    Channel,
    Pattern,
}

struct Session<'a> {
    sentinel: &'a Sentinel,
    id: i64,
    name: Option<Vec<u8>>,
    is_authenticated: bool,
    /// Indexed by [`Topic`].
    subscriptions: [BTreeSet<Vec<u8>>; 2],
    /// Set from the first subscription on.
    events: Option<Receiver<Arc<Event>>>,
    reply: Reply,
    is_closing: bool,
}

impl<'a> Session<'a> {
    fn new(sentinel: &'a Sentinel) -> Self {
        Self {
            sentinel,
            id: sentinel.allocate_client_id(),
            name: None,
            is_authenticated: !sentinel.requires_password(),
            subscriptions: Default::default(),
            events: None,
            reply: Reply::default(),
            is_closing: false,
        }
    }

    async fn serve(mut self, stream: AsyncStream) -> io::Result<()> {
        let (mut input, mut parser) = (Vec::new(), RequestParser::default());
        loop {
            if let Some(len) = self.execute_next_request(&input, &mut parser).await {
                input.drain(..len);
            } else {
                tokio::select! {
                    len = stream.read_into(&mut input, READ_BYTES) => if len? == 0 {
                        return Ok(());
                    },
                    event = receive_event(&mut self.events) => self.deliver_event(&*event?),
                }
            }
            if self.is_closing {
                return reject_connection(stream, self.reply.as_bytes()).await;
            }
            stream.write_all(self.reply.as_bytes()).await?;
            self.reply.truncate(0);
            // Proxied connections share this thread.
            tokio::task::yield_now().await;
        }
    }

    /// Executes the first request in `input` and returns its length, or `None` if it is incomplete.
    async fn execute_next_request(
        &mut self,
        input: &[u8],
        parser: &mut RequestParser,
    ) -> Option<usize> {
        let (mut argv, bounded_input) = (Vec::new(), &input[..input.len().min(MAX_REQUEST_BYTES)]);
        let error_message = match parser.parse(bounded_input, MAX_REQUEST_BYTES, &mut argv) {
            Ok(Parsed::Request { len }) => {
                self.execute_request(&argv).await;
                return Some(len);
            }
            Ok(Parsed::Inline { len, argv }) => {
                self.execute_request(&Vec::from_iter(argv.iter().map(Vec::as_slice))).await;
                return Some(len);
            }
            Ok(Parsed::Incomplete) if bounded_input.len() < MAX_REQUEST_BYTES => return None,
            Ok(Parsed::Incomplete) => format!("a request exceeds {MAX_REQUEST_BYTES} bytes"),
            Err(error) => error.to_string(),
        };
        self.reply.error(format!("ERR Protocol error: {error_message}"));
        self.is_closing = true;
        Some(input.len())
    }

    async fn execute_request(&mut self, argv: &[&[u8]]) {
        let [command, arguments @ ..] = argv else { return };
        match self.dispatch(command, arguments).await {
            Ok(()) => {}
            Err(CommandError::MasterUnavailable) => self.is_closing = true,
            Err(error) => self.reply.error(error.to_string()),
        }
    }

    async fn dispatch(&mut self, command: &[u8], arguments: &[&[u8]]) -> CommandResult {
        let name = decode_argument(command).to_ascii_lowercase();
        let is_subscriber_mode =
            self.subscription_count() > 0 && self.reply.protocol == Protocol::Resp2;
        // Clients send these as part of connecting, the only step after whose failure all of them
        // try the next sentinel.
        if matches!(name.as_str(), "hello" | "ping") && self.subscription_count() == 0 {
            self.sentinel.require_master().await?;
        }
        match (name.as_str(), arguments) {
            ("quit", _) => {
                self.reply.ok();
                self.is_closing = true;
            }
            ("auth" | "hello" | "client" | "info" | "role" | "sentinel", _)
                if is_subscriber_mode =>
            {
                return Err(CommandError::NotAllowedWhileSubscribed(name));
            }
            ("auth", _) => self.auth(arguments)?,
            ("hello", _) => self.hello(arguments)?,
            _ if !self.is_authenticated => return Err(CommandError::AuthRequired),
            ("ping", [] | [_]) if is_subscriber_mode => {
                self.reply.bulks(2, [b"pong", arguments.first().copied().unwrap_or_default()]);
            }
            ("ping", []) => self.reply.status("PONG"),
            ("ping", [message]) => self.reply.bulk(message),
            ("client", [subcommand, rest @ ..]) => self.client(subcommand, rest)?,
            ("info", _) => self.reply.bulk(commands::info(self.sentinel, arguments)),
            ("role", []) => {
                self.reply.array(2);
                self.reply.bulk("sentinel");
                self.reply.bulks(1, [&self.sentinel.master_name]);
            }
            ("sentinel", [subcommand, rest @ ..]) => {
                commands::sentinel(self.sentinel, subcommand, rest, &mut self.reply).await?
            }
            ("subscribe", [_, ..]) => self.subscribe(&name, Topic::Channel, arguments)?,
            ("psubscribe", [_, ..]) => self.subscribe(&name, Topic::Pattern, arguments)?,
            ("unsubscribe", _) => self.unsubscribe(&name, Topic::Channel, arguments),
            ("punsubscribe", _) => self.unsubscribe(&name, Topic::Pattern, arguments),
            ("ping" | "client" | "role" | "sentinel" | "subscribe" | "psubscribe", _) => {
                return Err(CommandError::WrongArity(name));
            }
            _ => return Err(CommandError::UnknownCommand(decode_argument(command))),
        }
        Ok(())
    }
}

/// Authentication and client commands.
impl Session<'_> {
    fn authenticate(&mut self, Credentials { username, password }: Credentials) -> CommandResult {
        let is_password_valid = self.sentinel.accepts_password(password);
        if username.is_some_and(|username| username != b"default") || !is_password_valid {
            return Err(CommandError::WrongPassword);
        }
        self.is_authenticated = true;
        Ok(())
    }

    /// `AUTH [username] password`
    fn auth(&mut self, arguments: &[&[u8]]) -> CommandResult {
        let credentials =
            Credentials::parse(arguments).ok_or_else(|| CommandError::WrongArity("auth".into()))?;
        if credentials.username.is_none() && !self.sentinel.requires_password() {
            return Err(CommandError::NoPasswordConfigured);
        }
        self.authenticate(credentials)?;
        self.reply.ok();
        Ok(())
    }

    /// `HELLO [protocol [AUTH username password] [SETNAME name]]`
    fn hello(&mut self, mut arguments: &[&[u8]]) -> CommandResult {
        let version = match arguments.split_off_first().copied() {
            None => self.reply.protocol,
            Some(b"2") => Protocol::Resp2,
            Some(b"3") => Protocol::Resp3,
            Some(_) => return Err(CommandError::UnsupportedProtocol),
        };
        let mut new_name = None;
        for option in protocol::parse_hello_options(arguments) {
            match option {
                HelloOption::Auth(credentials) => self.authenticate(credentials)?,
                HelloOption::SetName(name) => new_name = Some(name),
                HelloOption::Invalid(option) => {
                    return Err(CommandError::InvalidHelloOption(decode_argument(option)));
                }
            }
        }
        if !self.is_authenticated {
            return Err(CommandError::UnauthenticatedHello);
        }
        new_name.map_or(Ok(()), |name| self.set_name(name))?;
        self.reply.protocol = version;
        protocol::write_hello_reply(&mut self.reply, self.id, ServerMode::Sentinel);
        Ok(())
    }

    fn client(&mut self, subcommand: &[u8], arguments: &[&[u8]]) -> CommandResult {
        match (decode_argument(subcommand).to_ascii_lowercase().as_str(), arguments) {
            ("id", []) => self.reply.integer(self.id),
            ("getname", []) => self.reply.bulk_or_nil(self.name.as_ref()),
            ("setname", [name]) => self.set_name(name).map(|()| self.reply.ok())?,
            // The values are discarded: only `CLIENT LIST` shows them, and this port lacks it.
            ("setinfo", [option, _]) => match decode_argument(option).to_ascii_lowercase().as_str()
            {
                "lib-name" | "lib-ver" => self.reply.ok(),
                _ => return Err(CommandError::UnrecognizedOption(decode_argument(option))),
            },
            (subcommand @ ("id" | "getname" | "setname" | "setinfo"), _) => {
                return Err(CommandError::WrongArity(format!("client|{subcommand}")));
            }
            _ => return Err(CommandError::UnknownClientSubcommand(decode_argument(subcommand))),
        }
        Ok(())
    }

    fn set_name(&mut self, name: &[u8]) -> CommandResult {
        validate_name(name)?;
        self.name = (!name.is_empty()).then(|| name.to_vec());
        Ok(())
    }
}

/// Subscriptions.
impl Session<'_> {
    fn subscription_count(&self) -> usize {
        self.subscriptions.iter().map(BTreeSet::len).sum()
    }

    fn subscribe(&mut self, command: &str, topic: Topic, names: &[&[u8]]) -> CommandResult {
        names.iter().try_for_each(|name| validate_name(name))?;
        let new_names =
            names.iter().filter(|&&name| !self.subscriptions[topic as usize].contains(name));
        if self.subscription_count() + new_names.count() > MAX_SUBSCRIPTIONS {
            return Err(CommandError::TooManySubscriptions { max_count: MAX_SUBSCRIPTIONS });
        }
        self.events.get_or_insert_with(|| self.sentinel.subscribe_to_events());
        for name in names {
            self.subscriptions[topic as usize].insert(name.to_vec());
            self.confirm_subscription(command, Some(name));
        }
        Ok(())
    }

    fn unsubscribe(&mut self, command: &str, topic: Topic, names: &[&[u8]]) {
        let names = match names {
            [] => Vec::from_iter(self.subscriptions[topic as usize].clone()),
            _ => names.iter().map(|name| name.to_vec()).collect(),
        };
        if names.is_empty() {
            self.confirm_subscription(command, None);
        }
        for name in names {
            self.subscriptions[topic as usize].remove(&name);
            self.confirm_subscription(command, Some(&name));
        }
    }

    fn confirm_subscription(&mut self, command: &str, name: Option<&[u8]>) {
        let count = self.subscription_count();
        protocol::write_subscription_reply(&mut self.reply, command, name, count);
    }

    fn deliver_event(&mut self, event: &Event) {
        let (channel, message) = (event.channel.as_bytes(), event.message.as_bytes());
        let mut write_message = |source: MessageSource| {
            self.reply.push(source.item_count());
            source.write_items(&mut self.reply, channel, message);
        };
        let [channels, patterns] = &self.subscriptions;
        if channels.contains(channel) {
            write_message(MessageSource::Channel);
        }
        for pattern in patterns.iter().filter(|pattern| glob::matches(pattern, channel)) {
            write_message(MessageSource::Pattern(pattern));
        }
    }
}

/// Fails if an event was missed. That disconnects the client, which then queries the current state.
async fn receive_event(events: &mut Option<Receiver<Arc<Event>>>) -> io::Result<Arc<Event>> {
    match events {
        Some(events) => events.recv().await.map_err(io::Error::other),
        None => std::future::pending().await,
    }
}

fn validate_name(name: &[u8]) -> CommandResult {
    if name.len() > MAX_NAME_BYTES {
        return Err(CommandError::NameTooLong { max_bytes: MAX_NAME_BYTES });
    }
    Ok(())
}
