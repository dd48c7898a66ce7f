//! A leader transfer or a shutdown closes connections only at transaction boundaries.

use std::io::{self, ErrorKind, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{
    ChildGuard, Client, LineReader, Request, ReservedPort, ServerBuilder, Signal, Value,
    WAIT_TIMEOUT, wait_until,
};

use crate::{HOUR_MS, LATCHDB, acquire_lock, configure_group, sleep_ms};

const TRANSFER: [&str; 4] = ["MULTI", "DECR source", "INCR destination", "EXEC"];
const CANCELLED: &str = "-TRYAGAIN The server is stopping or transferring leadership...";

#[derive(Clone, Copy, Debug)]
enum Operation {
    Transfer,
    StopLeader,
    StopFollower,
}

/// Starts a group whose followers can request a drain.
fn start_group(is_tls: bool) -> Group {
    let builder = configure_group().with_stable_leader();
    let group = if is_tls { builder.tls() } else { builder }.start();
    wait_until_ready(&group);
    group
}

fn wait_until_ready(group: &Group) {
    group.wait_for_convergence();
    wait_until("every node has feature version 2 or later", || {
        let get_version =
            |id| group.get_status(id).map(|status| status.get_number("feature_version"));
        group.ids().into_iter().all(|id| get_version(id) >= Some(2))
    });
}

/// Runs each operation on a group. `check` is passed the nodes whose clients the operation drains,
/// and a function that starts it and returns once the drain has begun.
fn for_each_operation(
    is_tls: bool,
    mut check: impl FnMut(&mut Group, &[NodeId], &mut dyn FnMut(&mut Group)),
) {
    let mut group = start_group(is_tls);
    for operation in [Operation::Transfer, Operation::StopLeader, Operation::StopFollower] {
        println!("{operation:?}");
        let leader = group.wait_for_leader();
        let follower = group.other_ids(leader)[0];
        let (drained_ids, stopped_id) = match operation {
            Operation::Transfer => (vec![leader, follower], None),
            Operation::StopLeader => (vec![leader, follower], Some(leader)),
            Operation::StopFollower => (vec![follower], Some(follower)),
        };
        check(&mut group, &drained_ids, &mut |group| {
            let mut idle = group.connect(follower);
            match stopped_id {
                Some(id) => group.server_mut(id).signal(Signal::TERM),
                None => wait_until("the leader accepts GROUP TRANSFER", || {
                    !group.connect(leader).call("GROUP TRANSFER").is_error()
                }),
            }
            assert!(idle.is_closed());
        });
        match stopped_id {
            Some(id) => {
                let exit = group.server_mut(id).wait();
                assert!(exit.status.success(), "{exit}");
                group.start_node(id);
            }
            None => _ = group.wait_for_leader_among(&group.other_ids(leader)),
        }
        wait_until_ready(&group);
    }
}

fn connect_all(group: &Group, ids: &[NodeId]) -> Vec<Client> {
    let mut clients = Vec::from_iter(ids.iter().map(|&id| group.connect(id)));
    clients.iter_mut().for_each(|client| client.set_timeout(WAIT_TIMEOUT));
    clients
}

fn get_counter(reply: &Value) -> u64 {
    reply.text().parse().unwrap()
}

#[test]
fn open_transaction_finishes_before_its_connection_closes() {
    for_each_operation(false, |group, ids, start_drain| {
        let (mut queueing, mut watching) = (connect_all(group, ids), connect_all(group, ids));
        queueing.iter_mut().for_each(|client| client.assert_reply("MULTI", "OK"));
        watching.iter_mut().for_each(|client| client.assert_reply("WATCH unchanged", "OK"));
        start_drain(group);
        watching.iter_mut().for_each(|client| client.assert_reply("MULTI", "OK"));
        for mut client in queueing.into_iter().chain(watching) {
            // The request behind EXEC is answered too, but the next transaction does not begin.
            client.send_raw(b"SET k v\r\nEXEC\r\nGET k\r\nMULTI\r\n");
            ["QUEUED", "[OK]", "\"v\""].iter().for_each(|reply| client.assert_next_reply(reply));
            assert!(client.is_closed());
        }
    });
}

#[test]
fn unfinished_transaction_is_discarded_at_the_timeout() {
    for_each_operation(false, |group, ids, start_drain| {
        let mut clients = connect_all(group, ids);
        for client in &mut clients {
            client.assert_reply("MULTI", "OK");
            client.assert_reply("SET unfinished 1", "QUEUED");
        }
        let other_id = group.ids().into_iter().find(|id| !ids.contains(id)).unwrap();
        start_drain(group);
        // A client that connects during the drain waits for the next leader.
        let mut new_client = Client::connect(group.port(other_id));
        new_client.set_timeout(WAIT_TIMEOUT);
        new_client.assert_reply("GET unfinished", "nil");
        assert!(clients.iter_mut().all(Client::is_closed));
    });
}

#[test]
fn blocked_clients_are_answered() {
    for_each_operation(false, |group, ids, start_drain| {
        acquire_lock(group, "job", HOUR_MS);
        let mut clients = Vec::new();
        for (command, expected) in [
            ("BLPOP queue 0".to_owned(), CANCELLED),
            (format!("LOCK.ACQUIRE job waiter 1000 WAIT {HOUR_MS}"), CANCELLED),
            // The reply is the number of followers that have the last write.
            ("WAIT 5 0".to_owned(), "..."),
        ] {
            for mut client in connect_all(group, ids) {
                client.send(&command);
                clients.push((client, expected));
            }
        }
        let mut observer = group.connect(ids[0]);
        wait_until("every client is blocked", || {
            observer.get_info("clients").get_number("blocked_clients") == Some(clients.len() as u64)
        });
        start_drain(group);
        for (mut client, expected) in clients {
            client.assert_next_reply(expected);
            assert!(client.is_closed());
        }
    });
}

#[test]
fn tls_client_finishes_its_transaction() {
    for_each_operation(true, |group, ids, start_drain| {
        let get_path = |name| group.certificates().path(name);
        let sessions = Vec::from_iter(ids.iter().map(|&id| {
            let address = format!("127.0.0.1:{}", group.tls_port(id));
            let mut openssl = Command::new("openssl");
            openssl.args(["s_client", "-quiet", "-connect", &address]);
            openssl.args(["-CAfile", &get_path("ca.crt"), "-cert", &get_path("client.crt")]);
            openssl.args(["-key", &get_path("client.key")]);
            openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut openssl = ChildGuard::spawn(&mut openssl);
            openssl.stdin.as_mut().unwrap().write_all(b"MULTI\r\n").unwrap();
            let mut replies = LineReader::new(openssl.stdout.take().unwrap());
            assert_eq!(replies.read_line().unwrap().trim_end(), "+OK");
            (openssl, replies)
        }));
        start_drain(group);
        for (mut openssl, mut replies) in sessions {
            openssl.stdin.as_mut().unwrap().write_all(b"SET k v\r\nEXEC\r\n").unwrap();
            let replies = replies.read_to_end();
            assert_eq!(Vec::from_iter(replies.split_whitespace()), ["+QUEUED", "*1", "+OK"]);
        }
    });
}

/// Clients that move one unit from `source` to `destination` in each transaction.
#[derive(Default)]
struct Workload {
    acknowledged_count: AtomicU64,
    interrupted_count: AtomicU64,
    is_finished: AtomicBool,
}

impl Workload {
    /// Runs `operate` while clients, one in four of them pipelined, use each of `ports`.
    fn run(ports: &[u16], operate: impl FnOnce(&Self)) -> Self {
        struct FinishGuard<'a>(&'a AtomicBool);
        impl Drop for FinishGuard<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let workload = Self::default();
        thread::scope(|scope| {
            let (workload, _guard) = (&workload, FinishGuard(&workload.is_finished));
            for (&port, index) in
                ports.iter().flat_map(|port| (0..8).map(move |index| (port, index)))
            {
                scope.spawn(move || workload.run_client(port, index % 4 == 0));
            }
            operate(workload);
        });
        workload
    }

    fn run_client(&self, port: u16, is_pipelined: bool) {
        while !self.is_finished.load(SeqCst) {
            let result = Client::try_connect(port).and_then(|mut client| {
                client.set_timeout(WAIT_TIMEOUT);
                if is_pipelined { self.run_pipelined(client) } else { self.run_unpipelined(client) }
            });
            if let Err(error) = result {
                assert_ne!(error.kind(), ErrorKind::TimedOut, "port {port}");
                sleep_ms(5);
            }
        }
    }

    fn run_unpipelined(&self, mut client: Client) -> io::Result<()> {
        while !self.is_finished.load(SeqCst) && !client.try_call(TRANSFER[0])?.is_error() {
            for command in &TRANSFER[1..] {
                let reply = client.try_call(command);
                let reply =
                    reply.inspect_err(|_| _ = self.interrupted_count.fetch_add(1, SeqCst))?;
                assert!(!reply.is_error(), "{command}: {reply}");
            }
            self.acknowledged_count.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    /// Every write ends inside a transaction, and is sent before the earlier replies are read.
    fn run_pipelined(&self, mut client: Client) -> io::Result<()> {
        let encode = |commands: &[&str]| {
            Request::encode_pipeline(&Vec::from_iter(
                commands.iter().map(|command| Request::parse(command)),
            ))
        };
        let (head, tail) = (encode(&TRANSFER[..2]), encode(&TRANSFER[2..]));
        let chunk = [&tail[..], &head].concat();
        client.try_send_raw(&[head, chunk.repeat(20)].concat())?;
        while !self.is_finished.load(SeqCst) {
            if client.try_read()?.is_error() {
                return Ok(());
            }
            for _ in &TRANSFER[1..] {
                client
                    .try_read()
                    .inspect_err(|_| _ = self.interrupted_count.fetch_add(1, SeqCst))?;
            }
            self.acknowledged_count.fetch_add(1, SeqCst);
            // A failed write must not keep the replies from being read.
            let _ = client.try_send_raw(&chunk);
        }
        let _ = client.try_send_raw(&[&tail[..], b"QUIT\r\n"].concat());
        loop {
            let is_exec_reply = client.try_read()?.to_string().starts_with('[');
            self.acknowledged_count.fetch_add(is_exec_reply.into(), SeqCst);
        }
    }

    fn wait_for_progress(&self) {
        let expected = self.acknowledged_count.load(SeqCst) + 200;
        wait_until(&format!("{expected} transactions are acknowledged"), || {
            self.acknowledged_count.load(SeqCst) >= expected
        });
    }

    fn assert_consistent(&self, mut client: Client) {
        assert_eq!(self.interrupted_count.load(SeqCst), 0, "connections closed inside MULTI");
        let applied_count = get_counter(&client.call("GET destination"));
        assert_eq!(applied_count, self.acknowledged_count.load(SeqCst));
        client.assert_reply("GET source", &format!("\"-{applied_count}\""));
    }
}

#[test]
fn applied_transactions_equal_acknowledged_ones_while_leadership_moves_and_nodes_restart() {
    let mut group = start_group(false);
    let ports = Vec::from_iter(group.ids().into_iter().map(|id| group.port(id)));
    let workload = Workload::run(&ports, |workload| {
        for id in group.ids() {
            workload.wait_for_progress();
            group.transfer_leadership(id);
            for stopped_id in [group.other_ids(id)[0], id] {
                workload.wait_for_progress();
                let exit = group.server_mut(stopped_id).stop();
                assert!(exit.status.success(), "{exit}");
                group.start_node(stopped_id);
                wait_until_ready(&group);
            }
        }
    });
    workload.assert_consistent(group.connect(1));
}

#[test]
fn standalone_server_drains_and_saves_what_it_acknowledged() {
    for appendonly in ["yes", "no"] {
        let port = ReservedPort::reserve();
        let mut builder = ServerBuilder::latchdb(LATCHDB);
        builder.port(port.number).set("appendonly", appendonly).set("save", "3600 1");
        let mut server = builder.start();
        let workload = Workload::run(&[port.number], |workload| {
            for is_signal in [true, false] {
                workload.wait_for_progress();
                if is_signal {
                    server.signal(Signal::TERM);
                } else {
                    let mut client = server.connect();
                    client.send("SHUTDOWN");
                    assert!(client.is_closed());
                }
                let exit = server.wait();
                assert!(exit.status.success(), "{exit}");
                server.restart();
            }
        });
        workload.assert_consistent(server.connect());
    }
}

#[test]
fn unread_input_does_not_destroy_replies() {
    const REPLY_COUNT: usize = 200;
    for_each_operation(false, |group, ids, start_drain| {
        let mut clients = connect_all(group, ids);
        group.assert_reply("DEL executed", "...");
        clients[0].call_args(&["SET", "large", &"x".repeat(10_000)]);
        for client in &mut clients {
            client.send_raw(
                &[&b"GET large\r\n".repeat(REPLY_COUNT)[..], b"INCR executed\r\n"].concat(),
            );
        }
        wait_until("the pipelines have executed", || {
            group.call("GET executed").to_string() == format!("\"{}\"", ids.len())
        });
        start_drain(group);
        // Most replies are still in the server's socket buffer when this input arrives.
        clients.iter_mut().for_each(|client| _ = client.try_send("PING"));
        for client in &mut clients {
            assert!((0..REPLY_COUNT).all(|_| client.read().bytes().len() == 10_000));
            assert!(client.read().integer() > 0);
        }
    });
}
