//! `SENTINEL` and `INFO`, in the reply formats of Redis Sentinel.

use latchdb_engine::protocol::REDIS_VERSION;
use latchdb_raft::NodeStatus;
use latchdb_resp::Reply;

use super::error::{CommandError, CommandResult, decode_argument};
use super::service::Sentinel;
use super::view::{View, format_run_id};

type Fields = Vec<(&'static str, String)>;

/// The usage of each subcommand.
const SUBCOMMAND_USAGE: [&str; 9] = [
    "CKQUORUM <name>",
    "GET-MASTER-ADDR-BY-NAME <name>",
    "HELP",
    "MASTER <name>",
    "MASTERS",
    "MYID",
    "REPLICAS <name>",
    "SENTINELS <name>",
    "SLAVES <name>",
];

/// `SENTINEL subcommand [name]`
pub async fn sentinel(
    service: &Sentinel,
    subcommand: &[u8],
    arguments: &[&[u8]],
    reply: &mut Reply,
) -> CommandResult {
    let is_known_master = |name: &[u8]| name == service.master_name.as_bytes();
    match (decode_argument(subcommand).to_ascii_lowercase().as_str(), arguments) {
        ("get-master-addr-by-name", [name]) if !is_known_master(name) => reply.nil_array(),
        ("get-master-addr-by-name", [_]) => {
            let master = service.require_master().await?;
            let (host, port) = master.host_and_port();
            reply.bulks(2, [host, &port.to_string()]);
        }
        ("master" | "replicas" | "slaves" | "sentinels" | "ckquorum", [name])
            if !is_known_master(name) =>
        {
            return Err(CommandError::UnknownMaster);
        }
        ("master", [_]) => {
            let view = service.wait_for_election().await;
            write_fields(reply, describe_master(service, &view).ok_or(CommandError::NoLeader)?);
        }
        ("masters", []) => {
            let view = service.wait_for_election().await;
            write_instances(reply, describe_master(service, &view));
        }
        ("replicas" | "slaves", [_]) => {
            let view = service.wait_for_election().await;
            let replicas =
                view.replicas().filter_map(|node| describe_replica(service, &view, node));
            write_instances(reply, replicas);
        }
        ("sentinels", [_]) => {
            let view = service.view();
            write_instances(
                reply,
                view.other_sentinels().map(|node| describe_sentinel(service, node)),
            );
        }
        ("ckquorum", [_]) => reply.status(check_quorum(&service.view())?),
        ("myid", []) => reply.bulk(format_run_id(service.config().node_id)),
        ("help", []) => {
            reply.array(SUBCOMMAND_USAGE.len() + 1);
            reply.status("SENTINEL <subcommand> [<name>]. Subcommands are:");
            SUBCOMMAND_USAGE.iter().for_each(|usage| reply.status(usage));
        }
        ("failover", _) => return Err(CommandError::FailoverUnsupported),
        (name, _) if is_subcommand(name) => {
            return Err(CommandError::WrongArity(format!("sentinel|{name}")));
        }
        _ => return Err(CommandError::UnknownSentinelSubcommand(decode_argument(subcommand))),
    }
    Ok(())
}

/// `INFO [section ...]`
pub fn info(service: &Sentinel, requested_sections: &[&[u8]]) -> String {
    let view = service.view();
    let server = vec![
        ("redis_version", REDIS_VERSION.into()),
        ("latchdb_version", env!("CARGO_PKG_VERSION").into()),
        ("redis_mode", "sentinel".into()),
        ("process_id", std::process::id().to_string()),
        ("run_id", format_run_id(view.status.node_id)),
        ("tcp_port", service.config().sentinel_port.to_string()),
        ("uptime_in_seconds", service.started_at.elapsed().as_secs().to_string()),
    ];
    let clients = vec![
        ("connected_clients", service.acceptor.open_count().to_string()),
        ("maxclients", service.acceptor.limits().max_clients().to_string()),
    ];
    let mut sentinel = vec![
        ("sentinel_masters", view.master.iter().count().to_string()),
        ("sentinel_tilt", "0".into()),
    ];
    sentinel.extend(view.master.as_ref().map(|master| {
        let (name, address) = (&service.master_name, &master.address);
        let status = if view.live_master().is_some() { "ok" } else { "sdown" };
        let (slaves, sentinels) = (view.replicas().count(), view.other_sentinels().count() + 1);
        let identity = format!("name={name},status={status},address={address}");
        ("master0", format!("{identity},slaves={slaves},sentinels={sentinels}"))
    }));

    let is_requested = |title: &str| {
        let names = [title, "default", "all", "everything"];
        let selects_section = |argument: &&[u8]| {
            names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(argument))
        };
        requested_sections.is_empty() || requested_sections.iter().any(selects_section)
    };
    let format_section = |(title, fields): (&str, Fields)| {
        let lines = fields.iter().map(|(name, value)| format!("{name}:{value}\r\n"));
        format!("# {title}\r\n{}", String::from_iter(lines))
    };
    let sections = [("Server", server), ("Clients", clients), ("Sentinel", sentinel)];
    let requested = sections.into_iter().filter(|(title, _)| is_requested(title));
    Vec::from_iter(requested.map(format_section)).join("\r\n")
}

fn describe_master(service: &Sentinel, view: &View) -> Option<Fields> {
    let (master, is_up) = (view.master.as_ref()?, view.live_master().is_some());
    let port = master.host_and_port().1;
    let mut fields =
        describe_instance(service, "master", &service.master_name, master, port, is_up);
    fields.extend([
        ("role-reported", "master".into()),
        ("config-epoch", view.status.term.to_string()),
        ("num-slaves", view.replicas().count().to_string()),
        ("num-other-sentinels", view.other_sentinels().count().to_string()),
        ("quorum", view.quorum().to_string()),
    ]);
    Some(fields)
}

fn describe_replica(service: &Sentinel, view: &View, node: &NodeStatus) -> Option<Fields> {
    let (master_host, master_port) = view.master.as_ref()?.host_and_port();
    let port = node.host_and_port().1;
    let mut fields = describe_instance(service, "slave", &node.address, node, port, node.is_up);
    fields.extend([
        ("role-reported", "slave".into()),
        ("master-link-status", if view.is_master_link_up(node) { "ok" } else { "err" }.into()),
        ("master-host", master_host.into()),
        ("master-port", master_port.to_string()),
        ("slave-priority", "100".into()),
        ("slave-repl-offset", node.last_index.to_string()),
        ("replica-announced", "1".into()),
    ]);
    Some(fields)
}

fn describe_sentinel(service: &Sentinel, node: &NodeStatus) -> Fields {
    let name = format_run_id(node.id);
    describe_instance(service, "sentinel", &name, node, node.sentinel_port, node.is_up)
}

/// The fields that masters, replicas and sentinels have in common.
fn describe_instance(
    service: &Sentinel,
    kind: &str,
    name: &str,
    node: &NodeStatus,
    port: u16,
    is_up: bool,
) -> Fields {
    vec![
        ("name", name.into()),
        ("ip", node.host_and_port().0.into()),
        ("port", port.to_string()),
        ("runid", format_run_id(node.id)),
        ("flags", if is_up { kind.into() } else { format!("s_down,{kind},disconnected") }),
        ("down-after-milliseconds", service.config().election_timeout().as_millis().to_string()),
    ]
}

fn check_quorum(view: &View) -> Result<String, CommandError> {
    let (usable_count, quorum) = (view.count_live_voters(), view.quorum());
    if usable_count < quorum {
        return Err(CommandError::NoQuorum { usable_count, quorum });
    }
    Ok(format!(
        "OK {usable_count} usable Sentinels. Quorum and failover authorization can be reached"
    ))
}

fn is_subcommand(name: &str) -> bool {
    let mut names = SUBCOMMAND_USAGE.iter().filter_map(|usage| usage.split(' ').next());
    names.any(|candidate| candidate.eq_ignore_ascii_case(name))
}

fn write_fields(reply: &mut Reply, fields: Fields) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

fn write_instances(reply: &mut Reply, instances: impl IntoIterator<Item = Fields>) {
    reply.with_deferred_len(Reply::array, |reply| {
        instances.into_iter().map(|fields| write_fields(reply, fields)).count()
    });
}
