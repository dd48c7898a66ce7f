//! `CLIENT INFO`, `CLIENT LIST` and `CLIENT KILL`.

use latchdb_resp::parse_integer;

use crate::acl::User;
use crate::client::{Session, describe_client, seconds_since};
use crate::client_id::{ClientId, ClientKey};
use crate::error::format_argument;
use crate::handlers::prelude::*;

pub fn subcommands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("CLIENT INFO", 2, info).flags(NOSCRIPT).summary("Describes this connection."),
        CommandSpec::new(
            "CLIENT LIST [TYPE <NORMAL|MASTER|REPLICA|PUBSUB>] [ID client-id [client-id ...]]",
            -2,
            list,
        )
        .flags(ADMIN | NOSCRIPT)
        .summary("Describes the connections, one to a line."),
        CommandSpec::new(
            "CLIENT KILL [ip:port] [ID client-id] [TYPE <NORMAL|MASTER|REPLICA|PUBSUB>] [USER username] [ADDR ip:port] [LADDR ip:port] [SKIPME <YES|NO>] [MAXAGE seconds]",
            -3,
            kill,
        )
        .flags(ADMIN | NOSCRIPT | NO_UNDO)
        .summary("Closes the connections that match every filter."),
    ]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientType {
    Normal,
    PubSub,
    /// Either end of a Redis replication link. No connection has this type.
    Replication,
}

impl ClientType {
    fn parse(name: &[u8]) -> Result<Self> {
        match &*Keyword::new(name) {
            b"NORMAL" => Ok(Self::Normal),
            b"PUBSUB" => Ok(Self::PubSub),
            b"MASTER" | b"REPLICA" | b"SLAVE" => Ok(Self::Replication),
            _ => Err(format!("ERR Unknown client type '{}'", format_argument(name)).into()),
        }
    }

    fn from_session(session: &Session) -> Self {
        if session.subscriptions.is_some() { Self::PubSub } else { Self::Normal }
    }
}

fn info(cx: &mut Context, _: &mut Args) -> Result {
    let line = describe_client(cx.session, cx.reply, cx.store.clock.now());
    cx.reply.verbatim(*b"txt", line);
    Ok(())
}

fn list(cx: &mut Context, args: &mut Args) -> Result {
    let mut clients: Vec<_> = if args.len() == 2 && args.accept_keyword("TYPE") {
        let client_type = ClientType::parse(args.next_bytes()?)?;
        cx.connections()
            .filter(|(session, _)| ClientType::from_session(session) == client_type)
            .collect()
    } else if args.len() >= 2 && args.accept_keyword("ID") {
        let ids: Option<Vec<i64>> = args.take_rest().iter().map(|id| parse_integer(id)).collect();
        let ids = ids.ok_or(Error::new("ERR Invalid client ID"))?;
        ids.into_iter()
            .filter_map(|id| cx.find_connection(cx.state.clients.find_key(id)?))
            .collect()
    } else {
        args.expect_end()?;
        cx.connections().collect()
    };
    clients.sort_by_key(|(session, _)| session.id);
    clients.dedup_by_key(|(session, _)| session.id);
    let now = cx.store.clock.now();
    let lines: String =
        clients.iter().map(|(session, reply)| describe_client(session, reply, now)).collect();
    cx.reply.verbatim(*b"txt", lines);
    Ok(())
}

#[derive(Default)]
struct Filter<'a> {
    id: Option<ClientId>,
    client_type: Option<ClientType>,
    peer: Option<&'a [u8]>,
    local: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    min_age_seconds: u64,
    includes_caller: bool,
}

impl<'a> Filter<'a> {
    fn parse(cx: &Context, args: &mut Args<'a>) -> Result<Self> {
        let mut filter = Self::default();
        while let Some(name) = args.next_keyword() {
            match &*name {
                b"ID" => {
                    let error = Error::new("ERR client-id should be greater than 0");
                    filter.id = Some(args.next_at_least(1, error)? as ClientId);
                }
                b"MAXAGE" => match parse_integer(args.next_bytes()?) {
                    Some(seconds @ 1..) => filter.min_age_seconds = seconds as u64,
                    Some(_) => return Err(Error::new("ERR maxage should be greater than 0")),
                    None => return Err(Error::new("ERR maxage is not an integer or out of range")),
                },
                b"TYPE" => filter.client_type = Some(ClientType::parse(args.next_bytes()?)?),
                b"ADDR" => filter.peer = Some(args.next_bytes()?),
                b"LADDR" => filter.local = Some(args.next_bytes()?),
                b"USER" => match args.next_bytes()? {
                    user if cx.store.config.users::<User>().contains_key(user) => {
                        filter.user = Some(user)
                    }
                    user => {
                        return Err(format!("ERR No such user '{}'", format_argument(user)).into());
                    }
                },
                b"SKIPME" if args.accept_keyword("YES") => filter.includes_caller = false,
                b"SKIPME" if args.accept_keyword("NO") => filter.includes_caller = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(filter)
    }

    /// A superset of the matching clients, from an index if the filter allows it.
    fn find_candidates(&self, cx: &Context) -> Vec<ClientKey> {
        let clients = &cx.state.clients;
        match *self {
            Self { id: Some(id), .. } => clients.find_key(id).into_iter().collect(),
            Self { peer: Some(peer), .. } => clients.find_keys_by_peer(peer).collect(),
            Self { user: Some(user), .. } => clients.find_keys_by_user(user).collect(),
            _ => cx.connections().map(|(session, _)| session.key).collect(),
        }
    }

    fn matches(&self, session: &Session, cx: &Context) -> bool {
        (self.includes_caller || session.key != cx.session.key)
            && self.id.is_none_or(|id| id == session.id)
            && self
                .client_type
                .is_none_or(|client_type| client_type == ClientType::from_session(session))
            && self.peer.is_none_or(|peer| peer == session.endpoints.peer.as_bytes())
            && self.local.is_none_or(|local| local == session.endpoints.local.as_bytes())
            && self.user.is_none_or(|user| *user == *session.identity.user.name)
            && seconds_since(session.connected_at, cx.store.clock.now()) >= self.min_age_seconds
    }
}

fn kill(cx: &mut Context, args: &mut Args) -> Result {
    let is_legacy_form = args.len() == 1;
    let filter = if is_legacy_form {
        Filter { peer: args.next_optional(), includes_caller: true, ..Filter::default() }
    } else {
        Filter::parse(cx, args)?
    };
    let mut targets = filter.find_candidates(cx);
    targets.retain(|&key| {
        cx.find_connection(key).is_some_and(|(session, _)| filter.matches(session, cx))
    });
    targets.iter().for_each(|&client| execution::close_client(cx, client));
    match targets.len() {
        0 if is_legacy_form => return Err(Error::new("ERR No such client")),
        _ if is_legacy_form => cx.reply.ok(),
        count => cx.reply.count(count),
    }
    Ok(())
}
