//! Commands about the connection itself.

use latchdb_resp::{Protocol, parse_integer};

use super::client::parse_client_name;
use super::prelude::*;
use crate::acl::{DEFAULT_USER, Identity, User};
use crate::error::format_argument;
use crate::protocol::{self, Credentials, HelloOption, ServerMode};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("PING [message]", -1, ping)
            .flags(FAST | ALLOW_SUBSCRIBED | ALLOW_DIRECT | ALLOW_IMPORT)
            .summary("Returns PONG, or the message."),
        CommandSpec::new("ECHO message", 2, echo)
            .flags(FAST | ALLOW_DIRECT)
            .summary("Returns the message."),
        CommandSpec::new("QUIT", -1, quit)
            .flags(
                UNQUEUED
                    | NOSCRIPT
                    | FAST
                    | NO_UNDO
                    | NO_AUTH
                    | ALLOW_BUSY
                    | ALLOW_SUBSCRIBED
                    | ALLOW_DIRECT,
            )
            .summary("Closes the connection."),
        CommandSpec::new("RESET", 1, reset)
            .flags(UNQUEUED | NOSCRIPT | FAST | NO_UNDO | NO_AUTH | ALLOW_BUSY | ALLOW_SUBSCRIBED)
            .summary("Resets the connection to its initial state."),
        CommandSpec::new(
            "HELLO [protover [AUTH username password] [SETNAME clientname]]",
            -1,
            hello,
        )
        .flags(NOSCRIPT | FAST | NO_UNDO | NO_AUTH | ALLOW_BUSY | ALLOW_DIRECT)
        .secrets(SecretSpec::AfterAuthKeyword)
        .summary("Chooses the protocol version and describes the server."),
        CommandSpec::new("AUTH [username] password", -2, auth)
            .flags(NOSCRIPT | FAST | NO_UNDO | NO_AUTH | ALLOW_BUSY | ALLOW_DIRECT)
            .secrets(SecretSpec::All)
            .summary("Authenticates, as the user `default` unless another is named."),
    ]
}

fn ping(cx: &mut Context, args: &mut Args) -> Result {
    match args.take_rest() {
        message @ ([] | [_]) if cx.is_in_subscribed_mode() && !cx.is_nested => {
            cx.reply.bulks(2, [b"pong", message.first().copied().unwrap_or_default()]);
        }
        [] => cx.reply.status("PONG"),
        [message] => cx.reply.bulk(message),
        _ => return Err(args.command().arity_error()),
    }
    Ok(())
}

fn echo(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.bulk(args.next_bytes()?);
    Ok(())
}

fn quit(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.ok();
    execution::close_client(cx, cx.session.key);
    Ok(())
}

fn reset(cx: &mut Context, _: &mut Args) -> Result {
    execution::reset_session(cx);
    cx.state.clients.set_identity(cx.session, Identity::for_new_connection(cx.store));
    cx.session.name.clear();
    cx.reply.protocol = Protocol::Resp2;
    cx.reply.status("RESET");
    Ok(())
}

fn hello(cx: &mut Context, args: &mut Args) -> Result {
    let protocol = match args.next_optional().map(parse_integer) {
        None => cx.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::new("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(Error::new("ERR Protocol version is not an integer or out of range"));
        }
    };
    let (mut credentials, mut name) = (None, None);
    for option in protocol::parse_hello_options(args.take_rest()) {
        match option {
            HelloOption::Auth(given) => credentials = Some(given),
            HelloOption::SetName(given) => name = Some(parse_client_name(given)?),
            HelloOption::Invalid(option) => {
                return Err(format!(
                    "ERR Syntax error in HELLO option '{}'",
                    format_argument(option)
                )
                .into());
            }
        }
    }
    if let Some(Credentials { username, password }) = credentials {
        execution::authenticate(cx, args.call(), username.unwrap_or(DEFAULT_USER), password)?;
    }
    if cx.session.identity.is_unauthenticated() {
        return Err(Error::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        cx.session.name = name;
    }
    cx.reply.protocol = protocol;
    protocol::write_hello_reply(cx.reply, cx.session.id, ServerMode::Standalone);
    Ok(())
}

fn auth(cx: &mut Context, args: &mut Args) -> Result {
    let Credentials { username, password } =
        Credentials::parse(args.take_rest()).ok_or(Error::SYNTAX)?;
    if username.is_none() && cx.store.config.default_user::<User>().is_nopass() {
        return Err(Error::new(
            "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
        ));
    }
    execution::authenticate(cx, args.call(), username.unwrap_or(DEFAULT_USER), password)?;
    cx.reply.ok();
    Ok(())
}
