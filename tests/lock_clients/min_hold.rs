//! Minimum holds, in the Rust client and in `latchdb lock run`.

use std::time::Instant;

use crate::lock_process::LockProcess;
use crate::*;

#[tokio::test]
async fn next_grant_waits_for_the_minimum_hold() {
    const MIN_HOLD: Duration = Duration::from_millis(300);
    let server = start_server();
    let (client, started_at) = (connect_client(&server).await, Instant::now());
    let guard = client.lock(build_long_lock("x").min_hold(MIN_HOLD)).await.unwrap();
    guard.release().await.unwrap();
    let _guard = client.lock(build_long_lock("x")).await.unwrap();
    assert!(started_at.elapsed() >= MIN_HOLD);
}

#[test]
fn job_runs_once_per_period_across_restarts_until_the_lock_is_broken() {
    let mut server = start_server();
    let run_job = |server: &Server| {
        LockProcess::spawn_script(server, "--wait 0s --min-hold 1h", "echo ran").wait_for_output()
    };
    assert_eq!(run_job(&server).assert_success(), "ran\n");
    for last_command in ["PING", "SAVE"] {
        assert!(!server.connect().call(last_command).is_error());
        server.restart();
        run_job(&server).assert_failure(75, &["its minimum hold ends in"]);
    }
    let get_output = |arguments: &str| {
        LockProcess::spawn(server.port(), arguments.split(' ')).wait_for_output().assert_success()
    };
    assert!(get_output("list").contains("(minimum hold)"));
    assert!(get_output("info x").contains("The minimum hold ends in"));
    assert_eq!(get_output("break x"), "Ended 1 grant of \"x\".\n");
    assert_eq!(run_job(&server).assert_success(), "ran\n");
}
