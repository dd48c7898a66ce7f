//! The Sentinel port. The tests with stock client libraries are in `clients/`.

use std::io::Write;
use std::process::{Command, Stdio};

use latchdb_testkit::group::{Group, GroupBuilder, NodeId};
use latchdb_testkit::{
    ChildGuard, Client, LineReader, ReferenceServer, ReservedPort, ServerBuilder, TestDirectory,
    Value, wait_until,
};

use crate::{LATCHDB, configure_group};

/// A group in which every node has a Sentinel port.
struct SentinelGroup {
    group: Group,
    ports: Vec<ReservedPort>,
}

impl SentinelGroup {
    fn prepare(builder: GroupBuilder) -> Self {
        let mut group = builder.prepare();
        let ports = Vec::from_iter(group.ids().iter().map(|_| ReservedPort::reserve()));
        for (id, port) in group.ids().into_iter().zip(&ports) {
            group.builder_mut(id).set("sentinel-port", port.number);
        }
        Self { group, ports }
    }

    fn start(builder: GroupBuilder) -> Self {
        let mut sentinels = Self::prepare(builder);
        sentinels.group.start_and_bootstrap();
        sentinels
    }

    fn port(&self, id: NodeId) -> u16 {
        self.ports[id as usize - 1].number
    }

    fn connect(&self, id: NodeId) -> Client {
        Client::connect(self.port(id))
    }

    /// Waits until the Sentinel of node `id` reports the leader of `candidates`, and returns it.
    fn wait_for_reported_leader(&self, id: NodeId, candidates: &[NodeId]) -> NodeId {
        wait_until(&format!("the Sentinel of node {id} reports the leader"), || {
            let leader = self.group.wait_for_leader_among(candidates);
            let reported =
                self.connect(id).try_call("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster").ok()?;
            let expected = format!("[\"127.0.0.1\", \"{}\"]", self.group.port(leader));
            (reported.to_string() == expected).then_some(leader)
        })
    }
}

fn get_field<'a>(instance: &'a Value, name: &str) -> &'a str {
    let pair = instance.items().chunks(2).find(|pair| pair[0].text() == name);
    pair.unwrap_or_else(|| panic!("no field {name} in {instance}"))[1].text()
}

/// Runs `command`, and returns one row of the fields `names` for each instance in the reply.
fn query_fields(client: &mut Client, command: &str, names: &[&str]) -> Vec<String> {
    let format_row =
        |instance| Vec::from_iter(names.iter().map(|name| get_field(instance, name))).join(" ");
    let reply = client.call(command);
    reply.items().iter().map(format_row).collect()
}

/// Returns the next message on `channel` that starts with `prefix`, and skips other messages.
fn read_matching_message(subscriber: &mut Client, channel: &str, prefix: &str) -> String {
    loop {
        let event = subscriber.read();
        let [.., name, message] = event.items() else { panic!("expected a message, got {event}") };
        if name.text() == channel && message.text().starts_with(prefix) {
            return message.text().to_owned();
        }
    }
}

#[test]
fn every_sentinel_lists_all_nodes() {
    let sentinels = SentinelGroup::start(configure_group());
    let group = &sentinels.group;
    for id in group.ids() {
        let mut client = sentinels.connect(id);
        wait_until(&format!("the Sentinel of node {id} lists every node"), || {
            let leader = group.wait_for_leader();
            let master = group.port(leader);
            let replicas = group.other_ids(leader).into_iter().map(|id| group.port(id));
            let other_sentinels = group.other_ids(id).into_iter().map(|id| sentinels.port(id));
            let expected = [
                vec![format!("mymaster 127.0.0.1 {master} master 2 2 2")],
                replicas.map(|port| format!("{port} slave ok {master}")).collect(),
                other_sentinels.map(|port| format!("127.0.0.1 {port} sentinel")).collect(),
            ];
            let master_fields =
                ["name", "ip", "port", "flags", "num-slaves", "num-other-sentinels", "quorum"];
            let replica_fields = ["port", "flags", "master-link-status", "master-port"];
            let actual = [
                query_fields(&mut client, "SENTINEL MASTERS", &master_fields),
                query_fields(&mut client, "SENTINEL REPLICAS mymaster", &replica_fields),
                query_fields(&mut client, "SENTINEL SENTINELS mymaster", &["ip", "port", "flags"]),
            ];
            actual == expected
        });
        client.assert_reply("SENTINEL CKQUORUM mymaster", "OK ... usable Sentinels...");
        client.assert_reply("SENTINEL MYID", &format!("\"{id:040}\""));
        assert!(client.call("INFO").text().contains("master0:name=mymaster,status="));
        client.assert_reply("SENTINEL FAILOVER mymaster", "-ERR ...GROUP TRANSFER...");
        client.assert_reply("GET key", "-ERR unknown command 'GET'...");
        client.assert_reply("QUIT", "OK");
        assert!(client.is_closed());
    }
}

#[test]
fn replies_match_redis_sentinel() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let (master, dir, port) =
        (redis.builder().start(), TestDirectory::new(), ReservedPort::reserve());
    let (oracle_port, master_port) = (port.number, master.port());
    dir.write_file(
        "sentinel.conf",
        format!("sentinel monitor mymaster 127.0.0.1 {master_port} 1\n"),
    );
    let file = dir.join("sentinel.conf");
    // Redis Sentinel does not log the readiness line that `ServerBuilder` waits for.
    let mut command = Command::new(redis.builder().program());
    command.arg(file).args([
        "--sentinel",
        "--bind",
        "127.0.0.1",
        "--port",
        &oracle_port.to_string(),
    ]);
    let _oracle = ChildGuard::spawn(command.stdout(Stdio::null()));
    let sentinels = SentinelGroup::start(configure_group());
    for protocol in [2, 3] {
        let oracle = wait_until("Redis Sentinel listens", || Client::try_connect(oracle_port).ok());
        let mut pair = [oracle, sentinels.connect(1)];
        let mut call = |command: &str| pair.each_mut().map(|client| client.call(command));
        let [expected, actual] =
            call(&format!("HELLO {protocol}")).map(|reply| get_map_keys(&reply));
        assert_eq!(actual, expected);
        let [expected, actual] = call("SENTINEL MASTER mymaster").map(|reply| get_map_keys(&reply));
        assert!(
            actual.len() > 5 && actual.iter().all(|name| expected.contains(name)),
            "{actual:?}"
        );
        for command in [
            "PING",
            "PING hello",
            "PING a b",
            "ROLE",
            "HELLO 4",
            "HELLO 3 WHAT",
            "AUTH default anything",
            "AUTH nobody anything",
            "CLIENT GETNAME",
            "CLIENT SETNAME app",
            "CLIENT GETNAME",
            "CLIENT SETINFO LIB-NAME app",
            "CLIENT SETINFO what app",
            "INFO nothing",
            "SENTINEL",
            "SENTINEL what",
            "SENTINEL MASTER",
            "SENTINEL MASTER other",
            "SENTINEL SLAVES other",
            "SENTINEL SENTINELS other",
            "SENTINEL CKQUORUM other",
            "SENTINEL GET-MASTER-ADDR-BY-NAME other",
            "UNSUBSCRIBE",
            "SUBSCRIBE a",
            "SUBSCRIBE a",
            "PSUBSCRIBE b*",
            "PING",
            "PING hello",
            "UNSUBSCRIBE",
            "PUNSUBSCRIBE c",
            "PUNSUBSCRIBE",
            "PING",
        ] {
            let [expected, actual] = call(command).map(|reply| reply.to_string());
            assert_eq!(actual, expected, "{command}");
        }
    }
}

/// Returns the keys of a RESP2 or RESP3 map.
fn get_map_keys(map: &Value) -> Vec<String> {
    match map {
        Value::Map(pairs) => pairs.iter().map(|pair| pair.0.to_string()).collect(),
        _ => map.items().iter().step_by(2).map(Value::to_string).collect(),
    }
}

#[test]
fn failover_publishes_switch_master_and_sdown_events() {
    let mut sentinels = SentinelGroup::start(configure_group());
    let old_leader = sentinels.group.wait_for_leader();
    let survivors = sentinels.group.other_ids(old_leader);
    sentinels.wait_for_reported_leader(survivors[0], &sentinels.group.ids());
    let [mut switch_events, mut sdown_events] = [0; 2].map(|_| sentinels.connect(survivors[0]));
    switch_events
        .assert_reply("SUBSCRIBE +switch-master", "[\"subscribe\", \"+switch-master\", 1]");
    sdown_events.call("HELLO 3");
    sdown_events.assert_reply("PSUBSCRIBE [-+]sdown", "push[\"psubscribe\", \"[-+]sdown\", 1]");

    sentinels.group.kill_node(old_leader);
    let new_leader = sentinels.wait_for_reported_leader(survivors[0], &survivors);
    let (old_port, new_port) = (sentinels.group.port(old_leader), sentinels.group.port(new_leader));
    while !read_matching_message(&mut switch_events, "+switch-master", "mymaster 127.0.0.1 ")
        .ends_with(&format!(" 127.0.0.1 {new_port}"))
    {}
    let replica_prefix = format!("slave 127.0.0.1:{old_port} 127.0.0.1 {old_port} @ mymaster ");
    read_matching_message(&mut sdown_events, "+sdown", &replica_prefix);
    let fields = ["port", "flags", "master-link-status"];
    let replicas =
        query_fields(&mut sentinels.connect(survivors[0]), "SENTINEL SLAVES mymaster", &fields);
    assert!(
        replicas.contains(&format!("{old_port} s_down,slave,disconnected err")),
        "{replicas:?}"
    );

    sentinels.group.start_node(old_leader);
    read_matching_message(&mut sdown_events, "-sdown", &replica_prefix);
}

/// Lettuce and Redisson try their next sentinel only if the connection fails while they open it.
fn assert_discovery_is_rejected(sentinels: &SentinelGroup) {
    for command in ["HELLO 3", "PING", "SENTINEL GET-MASTER-ADDR-BY-NAME mymaster"] {
        let mut client = sentinels.connect(1);
        client.send(command);
        assert!(client.is_closed(), "{command}");
    }
}

#[test]
fn node_without_a_majority_reports_no_leader() {
    let mut sentinels = SentinelGroup::prepare(configure_group());
    sentinels.group.start_node(1);
    let mut client = sentinels.connect(1);
    assert_discovery_is_rejected(&sentinels);
    client.assert_reply("SENTINEL MASTERS", "[]");
    client.assert_reply("SENTINEL MASTER mymaster", "-TRYAGAIN ...");

    [2, 3].into_iter().for_each(|id| sentinels.group.start_node(id));
    sentinels.group.bootstrap();
    sentinels.group.bootstrap();
    sentinels.group.wait_for_convergence();
    sentinels.wait_for_reported_leader(1, &[1, 2, 3]);
    [2, 3].into_iter().for_each(|id| sentinels.group.kill_node(id));
    wait_until("the Sentinel reports no leader", || {
        sentinels.connect(1).try_call("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster").is_err()
    });
    assert_discovery_is_rejected(&sentinels);
    assert_eq!(
        query_fields(&mut client, "SENTINEL MASTERS", &["flags"]),
        ["s_down,master,disconnected"]
    );
    client.assert_reply("SENTINEL CKQUORUM mymaster", "-NOQUORUM 1 usable...");
}

/// One node is enough to test the port's authentication, limits and TLS.
fn start_single_node(builder: GroupBuilder) -> SentinelGroup {
    SentinelGroup::start(builder.size(1))
}

#[test]
fn sentinel_port_requires_sentinel_password() {
    let sentinels =
        start_single_node(configure_group().password("data").set("sentinel-password", "addresses"));
    let mut client = sentinels.connect(1);
    for command in ["PING", "INFO", "ROLE", "SENTINEL MASTERS", "SUBSCRIBE a", "HELLO 3"] {
        client.assert_reply(command, "-NOAUTH ...");
    }
    for command in ["AUTH data", "AUTH other addresses", "HELLO 3 AUTH default data"] {
        client.assert_reply(command, "-WRONGPASS ...");
        client.assert_reply("PING", "-NOAUTH ...");
    }
    for command in ["AUTH addresses", "AUTH default addresses", "HELLO 2 AUTH default addresses"] {
        let mut client = sentinels.connect(1);
        assert!(!client.call(command).is_error(), "{command}");
        client.assert_reply("PING", "PONG");
    }
}

#[test]
fn requests_subscriptions_and_connections_are_bounded() {
    let sentinels = start_single_node(configure_group().set("maxclients", 8));
    let mut client = sentinels.connect(1);
    client.assert_reply(&format!("SUBSCRIBE {}", "x".repeat(257)), "-ERR a name ... 256 bytes");
    let channels = String::from_iter((0..129).map(|number| format!(" {number}")));
    client.assert_reply(&format!("SUBSCRIBE{channels}"), "-ERR ... 128 subscriptions");
    client.send_raw(&b"PING\r\n".repeat(5000));
    (0..5000).for_each(|_| client.assert_next_reply("PONG"));

    let many_arguments = [&b"*99999\r\n"[..], &b"$1\r\nx\r\n".repeat(3000)].concat();
    for request in [&b"*1\r\n$999999\r\n"[..], &[b'x'; 17_000], &many_arguments, b"*1\r\n!\r\n"] {
        let mut client = sentinels.connect(1);
        client.send_raw(request);
        client.assert_next_reply("-ERR Protocol error: ...");
        assert!(client.is_closed());
    }

    let connect = || {
        let mut client = sentinels.connect(1);
        client.try_call("PING").is_ok_and(|reply| !reply.is_error()).then_some(client)
    };
    let mut others =
        Vec::from_iter((1..8).map(|_| wait_until("a connection is accepted", connect)));
    sentinels.connect(1).assert_reply("PING", "-ERR max number of clients reached");
    sentinels.group.assert_reply("SET clients unaffected", "OK");
    others.pop();
    wait_until("a connection is accepted again", connect);
}

#[test]
fn sentinel_port_uses_tls_if_the_advertised_ports_do() {
    let sentinels = start_single_node(configure_group().tls());
    let (address, get_path) = (format!("127.0.0.1:{}", sentinels.port(1)), |name| {
        sentinels.group.certificates().path(name)
    });
    let mut openssl = Command::new("openssl");
    openssl.args(["s_client", "-quiet", "-connect", &address, "-CAfile", &get_path("ca.crt")]);
    openssl.args(["-cert", &get_path("client.crt"), "-key", &get_path("client.key")]);
    openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut openssl = ChildGuard::spawn(&mut openssl);
    let requests = b"SENTINEL GET-MASTER-ADDR-BY-NAME mymaster\r\nQUIT\r\n";
    openssl.stdin.take().unwrap().write_all(requests).unwrap();
    let replies = LineReader::new(openssl.stdout.take().unwrap()).read_to_end();
    assert!(replies.contains(&format!("\r\n{}\r\n+OK", sentinels.group.tls_port(1))), "{replies}");
    assert!(sentinels.connect(1).try_call("PING").is_err());
}

#[test]
fn invalid_sentinel_settings_are_rejected() {
    let port = ReservedPort::reserve();
    let exit =
        ServerBuilder::latchdb(LATCHDB).set("sentinel-port", port.number).try_start().unwrap_err();
    assert!(exit.log.contains("need group"), "{exit}");

    let mut sentinels =
        SentinelGroup::prepare(configure_group().size(1).set("sentinel-name", "two words"));
    let members = sentinels.group.format_member(1);
    sentinels.group.builder_mut(1).set("group", members);
    let exit = sentinels.group.try_start_node(1).unwrap_err();
    assert!(exit.log.contains("sentinel-name must be one word"), "{exit}");
}
