//! `WATCH` detects every change.

use latchdb_testkit::generator::{is_pooled_key, pooled_keys};
use latchdb_testkit::{Dataset, Request, Value};

use crate::workload::for_each_write;

/// As in Redis, a stream's groups and the function libraries are not part of any watched value.
fn get_watched_state(dataset: &Dataset, db: usize, key: &[u8]) -> Option<(Value, i64)> {
    dataset.keys.get(&(db, key.to_vec())).map(|item| (item.value.clone(), item.expires_at_ms))
}

#[test]
fn every_write_command_invalidates_the_watch_of_each_key_that_it_changes() {
    for_each_write(|workload, command| {
        // A dry run on a full disk shows cheaply whether the request writes anything.
        let Some(request) = (0..10).find_map(|_| {
            let request = [workload.generator.generate_request_for(command)];
            workload.sim.disconnect("trial");
            let replies = workload.sim.with_full_disk(|sim| sim.send("trial", &request));
            workload.sim.disconnect("trial");
            replies.iter().any(|reply| reply.to_string().contains("MISCONF")).then_some(request)
        }) else {
            return false;
        };
        let mut keys: Vec<_> =
            request[0].argv.iter().filter(|argument| is_pooled_key(argument)).cloned().collect();
        if keys.is_empty() {
            keys.extend(pooled_keys().map(String::into_bytes));
        }
        let watches: Vec<_> = keys.iter().flat_map(|key| [(0, key), (1, key)]).collect();
        let watcher = |index: usize| format!("watcher{index}");

        let sim = &mut workload.sim;
        let before = sim.read_dataset();
        for (index, (db, key)) in watches.iter().enumerate() {
            let select = Request::parse(&format!("SELECT {db}"));
            sim.send(&watcher(index), &[select, Request::parse("WATCH").with(key)]);
        }
        sim.send("trial", &request);
        let after = sim.read_dataset();
        for (index, &(db, key)) in watches.iter().enumerate() {
            let exec_reply = sim.send(&watcher(index), &Request::transaction([])).pop();
            assert!(
                get_watched_state(&before, db, key) == get_watched_state(&after, db, key)
                    || exec_reply == Some(Value::NilArray),
                "{} changed {} in database {db} without invalidating its watch",
                request[0],
                key.escape_ascii(),
            );
        }
        before != after
    });
}
