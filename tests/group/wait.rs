//! `WAIT` and `WAITAOF`, which count the followers as replicas.

use std::time::{Duration, Instant};

use crate::configure_group;

#[test]
fn wait_counts_the_followers_that_have_synced() {
    let group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    let follower = group.other_ids(leader)[0];
    for id in [leader, follower] {
        let mut client = group.connect(id);
        for _ in 0..20 {
            client.send_raw(b"INCR n\r\nWAIT 2 0\r\nINCR n\r\nWAITAOF 1 2 0\r\nPING\r\n");
            ["...", "2", "...", "[1, 2]", "PONG"]
                .iter()
                .for_each(|expected| client.assert_next_reply(expected));
        }
        client.assert_reply("WAIT 2 0", "2");
        client.assert_reply("WAIT 1 0", "1");
        client.assert_reply("WAITAOF 0 0 0", "[1, 1]");
        client.assert_reply("WAIT 3 200", "2");
        client.send_raw(b"MULTI\r\nINCR n\r\nWAIT 2 0\r\nEXEC\r\n");
        ["OK", "QUEUED", "QUEUED", "[..., 1]"]
            .iter()
            .for_each(|expected| client.assert_next_reply(expected));
    }
}

#[test]
fn wait_blocks_only_its_client_until_a_paused_follower_resumes() {
    let mut group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    let paused_follower = group.other_ids(leader)[0];
    let [mut without_timeout, mut with_timeout, mut disconnected, mut other] =
        [0; 4].map(|_| group.connect(leader));
    group.pause_node(paused_follower);
    for client in [&mut without_timeout, &mut disconnected] {
        client.assert_reply("SET key value", "OK");
        client.send("WAIT 2 0");
    }
    drop(disconnected);

    let start = Instant::now();
    with_timeout.assert_reply("SET key other", "OK");
    with_timeout.assert_reply("WAITAOF 1 2 100", "[1, 1]");
    assert!(start.elapsed() >= Duration::from_millis(100));
    other.assert_reply("INCR n", "...");
    other.assert_reply("WAIT 1 0", "1");
    assert!(without_timeout.is_silent(50));

    group.resume_node(paused_follower);
    without_timeout.assert_next_reply("2");
}
