//! `GROUP` and `ROLE`. The host implements replication.

use std::sync::{Arc, OnceLock};

use latchdb_resp::Reply;
use latchdb_settings::parse_node;
use latchdb_store::{Timestamp, Version};

use super::prelude::*;
use crate::host::{GroupChange, GroupChangeResult, GroupView, ReplicationRole};

pub fn commands() -> Vec<CommandSpec> {
    let changes = [
        CommandSpec::new("GROUP ADD id=host:port", 3, add)
            .summary("Adds a node, which becomes a voter once it has caught up."),
        CommandSpec::new("GROUP REMOVE id", 3, remove).summary("Removes a node from the group."),
        CommandSpec::new("GROUP TRANSFER [id]", -2, transfer)
            .summary("Transfers leadership, which closes every connection."),
    ];
    let bootstrap = CommandSpec::new("GROUP BOOTSTRAP", 2, bootstrap)
        .flags(ADMIN | NOSCRIPT | NO_MULTI | NO_UNDO | ALLOW_DIRECT)
        .since(Version::V2)
        .summary("After GROUP DIRECT, starts a new group. Returns 0 if the group already exists.");
    let direct = CommandSpec::new("GROUP DIRECT", 2, direct)
        .flags(FAST | NOSCRIPT | NO_MULTI | NO_AUTH | ALLOW_DIRECT)
        .summary("As a connection's first command, pins it to this node, to monitor or stop it.");
    let changes = changes.map(|spec| spec.flags(ADMIN | NOSCRIPT | NO_MULTI | NO_UNDO));
    vec![
        CommandSpec::container("GROUP")
            .summary("Manages a replicated group.")
            .subcommands(changes.into_iter().chain([bootstrap, direct])),
        CommandSpec::new("ROLE", 1, role)
            .flags(NOSCRIPT | FAST | DANGEROUS | ALLOW_DIRECT)
            .with_categories(&["admin"])
            .summary("Returns the role of the node to which the client has connected."),
    ]
}

fn parse_node_id(args: &mut Args) -> Result<u64> {
    Ok(args.next_at_least(1, Error::new("ERR a node's id must be a number above 0"))? as u64)
}

/// Blocks the client until `change` has a result, for which `write_reply` writes the reply.
fn start_change(
    cx: &mut Context,
    args: &Args,
    change: GroupChange,
    write_reply: fn(&mut Reply, &GroupChangeResult),
) -> Result {
    let result = Arc::new(OnceLock::new());
    cx.host
        .start_group_change(cx.session.key, change, &result)
        .map_err(|cause| format!("ERR {cause}"))?;
    execution::block_until(cx, args, Timestamp::NEVER, move |reply| match result.get() {
        Some(result) => write_reply(reply, result),
        None => reply.error("UNBLOCKED the change of the group may still take effect"),
    });
    Ok(())
}

fn write_membership_reply(reply: &mut Reply, result: &GroupChangeResult) {
    match result {
        Ok(_) => reply.ok(),
        Err(cause) => reply.error(format!("ERR {cause}")),
    }
}

fn bootstrap(cx: &mut Context, args: &mut Args) -> Result {
    start_change(cx, args, GroupChange::Bootstrap, |reply, result| match result {
        Ok(has_bootstrapped) => reply.flag(*has_bootstrapped),
        Err(cause) => reply.error(format!("TRYAGAIN {cause}")),
    })
}

fn add(cx: &mut Context, args: &mut Args) -> Result {
    let node = parse_node(&String::from_utf8_lossy(args.next_bytes()?));
    let (id, address) = node.map_err(|cause| format!("ERR {cause}"))?;
    start_change(cx, args, GroupChange::Add { id, address }, write_membership_reply)
}

fn remove(cx: &mut Context, args: &mut Args) -> Result {
    let id = parse_node_id(args)?;
    start_change(cx, args, GroupChange::Remove { id }, write_membership_reply)
}

fn transfer(cx: &mut Context, args: &mut Args) -> Result {
    let transferee = (!args.is_empty()).then(|| parse_node_id(args)).transpose()?;
    args.expect_end()?;
    cx.host.transfer_leadership(transferee).map_err(|cause| format!("ERR {cause}"))?;
    cx.reply.ok();
    Ok(())
}

/// The host routes the connection before the engine runs this. On a standalone server every
/// connection is direct.
fn direct(cx: &mut Context, _: &mut Args) -> Result {
    if !cx.session.endpoints.is_direct && cx.store.is_in_group() {
        return Err(Error::new("ERR GROUP DIRECT must be the first command of its connection"));
    }
    cx.reply.ok();
    Ok(())
}

fn role(cx: &mut Context, _: &mut Args) -> Result {
    let GroupView { role, last_index, .. } =
        cx.host.get_group_view(cx.session.endpoints.proxy_node_id);
    match role {
        ReplicationRole::Leader { followers } => {
            cx.reply.array(3);
            cx.reply.bulk("master");
            cx.reply.integer(last_index as i64);
            cx.reply.array(followers.len());
            for peer in followers {
                cx.reply.bulks(3, [peer.host, peer.port.to_string(), peer.last_index.to_string()]);
            }
        }
        ReplicationRole::Follower { leader } => {
            let state = if leader.is_some() { "connected" } else { "connect" };
            let leader = leader.unwrap_or_default();
            cx.reply.array(5);
            cx.reply.bulk("slave");
            cx.reply.bulk(leader.host);
            cx.reply.integer(leader.port.into());
            cx.reply.bulk(state);
            cx.reply.integer(last_index as i64);
        }
    }
    Ok(())
}
