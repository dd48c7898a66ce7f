//! A rollback has no observable effect.

use latchdb_engine::command::{Call, NO_UNDO};
use latchdb_testkit::generator::pooled_keys;
use latchdb_testkit::{Request, Value, for_each_seed};

use crate::workload::{Workload, for_each_write};

/// Runs `body`, and asserts that it affects neither the data, the log, a watcher nor a subscriber.
fn assert_has_no_effect<T>(workload: &mut Workload, body: impl FnOnce(&mut Workload) -> T) -> T {
    let sim = &mut workload.sim;
    let before = sim.read_dataset();
    let log_len = sim.host.log.len();
    sim.assert_reply("watcher", "CONFIG SET notify-keyspace-events KEAn", "OK");
    sim.assert_reply(
        "watcher",
        &format!("WATCH {}", pooled_keys().collect::<Vec<_>>().join(" ")),
        "OK",
    );
    sim.assert_reply("subscriber", "PSUBSCRIBE *", r#"["psubscribe", "*", 1]"#);

    let result = body(workload);

    let sim = &mut workload.sim;
    assert_eq!(sim.host.log.len(), log_len, "something was logged");
    assert_eq!(sim.read("subscriber"), [], "something was published");
    sim.disconnect("subscriber");
    sim.assert_reply("watcher", "MULTI", "OK");
    sim.assert_reply("watcher", "EXEC", "[]");
    sim.read_dataset().assert_same(&before, "after a rollback");
    result
}

/// Runs each batch with a full disk. Returns whether any had a write to roll back.
fn run_with_full_disk(workload: &mut Workload, batches: &[Vec<Request>]) -> bool {
    assert_has_no_effect(workload, |workload| {
        workload.sim.host.is_disk_full = true;
        let replies: Vec<_> =
            batches.iter().flat_map(|batch| workload.send("writer", batch)).collect();
        workload.sim.host.is_disk_full = false;
        replies.iter().any(|reply| matches!(reply, Value::Error(text) if text.contains("MISCONF")))
    })
}

#[test]
fn every_write_command_is_undone_exactly() {
    for_each_write(|workload, command| {
        let batches: Vec<_> =
            (0..12).map(|_| vec![workload.generator.generate_request_for(command)]).collect();
        run_with_full_disk(workload, &batches)
    });
}

#[test]
fn long_transaction_is_undone_exactly() {
    for_each_seed(40, |seed| {
        let mut workload = Workload::new(seed);
        for _ in 0..4 {
            workload.run(30);
            let batches: Vec<_> = (0..3)
                .map(|_| Request::transaction(workload.generator.generate_requests(20)))
                .collect();
            run_with_full_disk(&mut workload, &batches);
        }
        workload.assert_replay_matches();
    });
}

/// Runs `requests` atomically, followed by a failing command. A request that fails earlier is
/// removed and the transaction rerun, so that it is rolled back from successively later points.
fn roll_back_at_each_failure(workload: &mut Workload, mut requests: Vec<Request>) {
    let failures =
        ["TX.ASSERT NOTNIL GET missing", "INCRBY counter x", "TX.ASSERT EQ 0 INCR fresh"];
    let failure = Request::parse(failures[workload.generator.rng.usize(..failures.len())]);
    // A request that cannot be queued would abort the transaction before it runs.
    requests.retain(|request| {
        let argv: Vec<_> = request.argv.iter().map(Vec::as_slice).collect();
        Call::new(&argv).and_then(Call::collect_flags).is_ok_and(|flags| !flags.contains(NO_UNDO))
    });
    assert_has_no_effect(workload, |workload| {
        loop {
            let ending = [failure.clone(), Request::parse("TX.ATOMIC")];
            let transaction = Request::transaction(requests.iter().cloned().chain(ending));
            let reply = workload.send("writer", &transaction).expect("a reply").to_string();
            let number = (reply.strip_prefix("-EXECABORT Transaction rolled back: command "))
                .and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok())
                .unwrap_or_else(|| panic!("EXEC replied {reply}"));
            if number > requests.len() {
                break;
            }
            requests.remove(number - 1);
        }
    });
}

#[test]
fn failed_atomic_transaction_has_no_effect_after_any_write_command() {
    for_each_write(|workload, command| {
        let mut requests = workload.generator.generate_requests(6);
        let target_requests: Vec<_> =
            (0..6).map(|_| workload.generator.generate_request_for(command)).collect();
        for request in
            target_requests.iter().cloned().chain([Request::parse("PUBLISH channel news")])
        {
            requests.insert(workload.generator.rng.usize(..=requests.len()), request);
        }
        roll_back_at_each_failure(workload, requests);
        workload.assert_replay_matches();
        let changes = workload.sim.engine.store().journal.change_count();
        workload.send("writer", &Request::transaction(target_requests));
        workload.sim.engine.store().journal.change_count() > changes
    });
}
