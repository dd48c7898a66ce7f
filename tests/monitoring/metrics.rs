//! The HTTP endpoint. `tests/compatibility/python` also parses it with Prometheus's own parser.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use latchdb_testkit::{ReservedPort, Server, ServerBuilder, wait_until};

use crate::{LATCHDB, cause_conflict, pipeline, wait_for_info};

struct MonitoredServer {
    server: Server,
    port: ReservedPort,
}

impl MonitoredServer {
    fn start(builder: &mut ServerBuilder) -> Self {
        let port = ReservedPort::reserve();
        Self { server: builder.set("metrics-port", port.number).start(), port }
    }

    fn open(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Returns the status code and the body.
    fn send(&self, request: &str) -> (u16, String) {
        let mut response = String::new();
        self.open(request).read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }
}

#[track_caller]
fn get_metric(page: &str, series: &str) -> f64 {
    let prefix = format!("latchdb_{series} ");
    let found = page.lines().find_map(|line| line.strip_prefix(&prefix));
    found.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

#[test]
fn endpoint_is_off_by_default_and_a_used_port_stops_startup() {
    assert!(!Server::latchdb(LATCHDB).log().contains("metrics"));
    let first = MonitoredServer::start(&mut ServerBuilder::latchdb(LATCHDB));
    let exit = ServerBuilder::latchdb(LATCHDB)
        .set("metrics-port", first.port.number)
        .try_start()
        .unwrap_err();
    assert!(exit.log.contains(&format!("cannot listen on 127.0.0.1:{}", first.port.number)));
}

#[test]
fn metrics_count_what_happened_and_name_no_key_or_lock() {
    let monitored =
        MonitoredServer::start(ServerBuilder::latchdb(LATCHDB).set("lock-keys", "secret:lock"));
    let (mut client, mut waiter) = (monitored.server.connect(), monitored.server.connect());
    pipeline(&mut client, &["MULTI", "INCR secret", "EXEC"]);
    pipeline(&mut client, &["MULTI", "TX.ASSERT EQ 0 INCR secret", "EXEC"]);
    cause_conflict(&mut client, "secret", "secret");
    client.call("EVAL \"return redis.error_reply('secret of a script')\" 0");
    client.call("EVAL \"error({err = 'secret of a script'})\" 0");

    let token = client.call("LOCK.ACQUIRE secret a 60000 MAXRENEWALS 0").items()[0].integer();
    client.assert_reply(&format!("LOCK.RENEW secret {token} 90000"), "-LOCKCAP ...");
    assert!(waiter.call("LOCK.ACQUIRE secret b 60000").is_nil());
    assert!(waiter.call("LOCK.ACQUIRE secret b 60000 WAIT 1").is_nil());
    waiter.send("LOCK.ACQUIRE secret b 60000 WAIT FOREVER");
    wait_for_info(&mut client, "lock_waiters", "1");
    client.assert_reply(&format!("LOCK.RELEASE secret {token}"), "1");
    waiter.read();
    client.assert_reply("CONFIG SET lock-max-hold 60000", "OK");
    client.assert_reply("SET secret:lock a PX 50000", "OK");
    pipeline(&mut client, &["MULTI", "TX.ATOMIC", "PEXPIRE secret:lock 90000", "EXEC"]);

    let (status, page) = monitored.get("/metrics");
    assert_eq!(status, 200);
    assert!(!page.contains("secret") && !page.contains("group"), "{page}");
    for (series, expected) in [
        ("ready", 1),
        ("clients_connected", 2),
        ("commands_total{command=\"incr\"}", 2),
        ("commands_failed_total{command=\"lock.renew\"}", 1),
        ("errors_total{code=\"EXECABORT\"}", 2),
        ("transactions_committed_total", 1),
        ("transactions_rolled_back_total", 2),
        ("watch_conflicts_total", 1),
        ("lock_grants_total", 2),
        ("lock_refusals_total", 1),
        ("lock_timeouts_total", 1),
        ("lock_wait_duration_seconds_count", 1),
        ("lock_caps_reached_total", 2),
        ("locks_held", 1),
        ("lock_keys_held", 1),
        ("keys{db=\"0\"}", 2),
        ("disk_full", 0),
    ] {
        assert_eq!(get_metric(&page, series), f64::from(expected), "{series}");
    }
    for series in ["sync_duration_seconds_count", "reply_duration_seconds_sum", "memory_used_bytes"]
    {
        assert!(get_metric(&page, series) > 0.0, "{series}");
    }
}

#[test]
fn metrics_count_reservations_and_transaction_ids() {
    let monitored = MonitoredServer::start(&mut ServerBuilder::latchdb(LATCHDB));
    let mut client = monitored.server.connect();
    for id in ["a", "a", "b", "c", "d", "e TIMEOUT 1"] {
        client.call(&format!("TX.RESERVE {id} CREDIT count 1"));
    }
    pipeline(&mut client, &["TX.CONFIRM a", "TX.CANCEL b", "TX.CONFIRM b"]);
    wait_for_info(&mut client, "tx_reservations_expired", "1");
    let page = monitored.get("/metrics").1;
    for (series, expected) in [
        ("reservations_created_total", 5),
        ("reservations_confirmed_total", 1),
        ("reservations_cancelled_total", 1),
        ("reservations_expired_total", 1),
        ("reservations_pending", 2),
        ("transactions_repeated_total", 1),
        ("transaction_ids_retained", 3),
        ("errors_total{code=\"TXCANCELLED\"}", 1),
    ] {
        assert_eq!(get_metric(&page, series), f64::from(expected), "{series}");
    }
    assert!(get_metric(&page, "reservation_oldest_pending_age_seconds") >= 0.001);
    pipeline(&mut client, &["TX.CANCEL c", "TX.CANCEL d"]);
    wait_for_info(&mut client, "tx_oldest_pending_age_ms", "0");
}

#[test]
fn sampled_durations_count_every_call_of_a_pipeline() {
    let monitored = MonitoredServer::start(&mut ServerBuilder::latchdb(LATCHDB));
    pipeline(&mut monitored.server.connect(), &vec!["GET k"; 10_000]);
    let counted =
        get_metric(&monitored.get("/metrics").1, "command_duration_seconds_count{command=\"get\"}");
    assert!((9800.0..=10_000.0).contains(&counted), "{counted}");
}

#[test]
fn server_is_healthy_but_not_ready_during_a_busy_script() {
    let monitored =
        MonitoredServer::start(ServerBuilder::latchdb(LATCHDB).set("busy-reply-threshold", 10));
    let (mut runner, mut client) = (monitored.server.connect(), monitored.server.connect());
    wait_until("the server is ready", || monitored.get("/ready") == (200, "ready\n".into()));
    runner.send("EVAL \"while true do end\" 0");
    wait_until("the script is busy", || {
        monitored.get("/ready") == (503, "a script is busy\n".into())
    });
    assert_eq!(monitored.get("/health"), (200, "ok\n".into()));
    assert_eq!(get_metric(&monitored.get("/metrics").1, "script_busy"), 1.0);
    client.assert_reply("SCRIPT KILL", "OK");
    runner.assert_next_reply("-ERR Script killed ...");
    wait_until("the server is ready again", || monitored.get("/ready").0 == 200);

    // Below the threshold, the event loop serves no request.
    client.assert_reply("CONFIG SET busy-reply-threshold 1000000", "OK");
    runner.send("EVAL \"while true do end\" 0");
    wait_until("the event loop is unresponsive", || monitored.get("/ready").1.contains("held up"));
    assert_eq!(monitored.get("/health").0, 200);
}

#[test]
fn stalled_http_connections_block_no_other_client() {
    let monitored = MonitoredServer::start(&mut ServerBuilder::latchdb(LATCHDB));
    let requests = ["", "GET /metr", "GET /metrics HTTP/1.1\r\n\r\n"];
    let mut stalled: Vec<_> =
        requests.iter().cycle().take(60).map(|text| monitored.open(text)).collect();
    monitored.server.connect().assert_reply("PING", "PONG");
    assert_eq!((monitored.get("/health").0, monitored.get("/metrics").0), (200, 200));
    assert_eq!(stalled[0].read(&mut [0]).unwrap(), 0, "the oldest connection is closed");
}

#[test]
fn other_requests_get_the_matching_status_code() {
    let monitored = MonitoredServer::start(&mut ServerBuilder::latchdb(LATCHDB));
    let oversized = format!("GET /health HTTP/1.1\r\nCookie: {}", "x".repeat(40_000));
    let [longest, too_long] =
        [0, 1].map(|extra_bytes| format!("{}\r\n\r\n", &oversized[..16380 + extra_bytes]));
    for (request, status) in [
        ("GET /health?verbose HTTP/1.0\n\n", 200),
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405),
        ("*1\r\n$4\r\nPING\r\n", 400),
        (&longest, 200),
        (&too_long, 431),
        (&oversized, 431),
    ] {
        assert_eq!(monitored.send(request).0, status, "{request:.40}");
    }
    assert_eq!(monitored.send("HEAD /metrics HTTP/1.1\r\n\r\n"), (200, String::new()));
}
