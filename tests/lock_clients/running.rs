//! `latchdb lock run`.

use std::process::{Command, Stdio};

use latchdb_testkit::{ChildGuard, FaultProxy, LineReader, ServerBuilder, Signal};
use rustix::process::{Pid, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::lock_process::{LockProcess, have_exited};
use crate::*;

/// Loops forever, ignores SIGTERM, and prints its pid and those of its children. On Linux one of
/// them is an orphan in another session.
const ENDLESS_SCRIPT: &str = r#"
    trap '' TERM
    sleep 600 &
    [ "$(uname)" = Linux ] && orphan=$(setsid sleep 600 >/dev/null & echo $!)
    echo $$ $! $orphan
    while :; do sleep 0.05; done
"#;

/// Spawns a second job for the same lock, which prints those of `pids` that are alive when it starts.
fn spawn_successor(server: &Server, pids: &[Pid]) -> LockProcess {
    let pids = Vec::from_iter(pids.iter().map(|pid| pid.as_raw_pid().to_string())).join(" ");
    let script = format!("for pid in {pids}; do kill -0 $pid 2>/dev/null && echo $pid; done; true");
    LockProcess::spawn_script(server, "", &script)
}

#[track_caller]
fn assert_no_overlap(successor: LockProcess) {
    assert_eq!(successor.wait_for_output().assert_success(), "");
}

#[test]
fn command_receives_token_and_stdio_and_its_status_is_returned() {
    let server = start_server();
    let mut run = LockProcess::spawn_script(
        &server,
        "",
        "echo $LATCHDB_TOKEN; read it; echo got $it >&2; exit 7",
    );
    server.connect().assert_reply(&format!("LOCK.GUARD x {}", run.read_line()), "OK");
    run.write_line("this");
    let output = run.wait_for_output();
    assert_eq!((output.exit_code, &*output.stderr), (Some(7), "got this\n"));
    assert!(is_free(&server, "x"));
}

#[test]
fn failed_exec_and_signal_use_shell_exit_statuses() {
    let server = start_server();
    let run_program =
        |program| LockProcess::spawn(server.port(), ["run", "x", "--", program]).wait_for_output();
    run_program("no-such-program").assert_failure(127, &["cannot run \"no-such-program\""]);
    run_program("/").assert_failure(126, &["cannot run"]);
    LockProcess::spawn_script(&server, "", "kill -9 $$").wait_for_output().assert_failure(137, &[]);
    assert!(is_free(&server, "x"));
}

#[test]
fn command_longer_than_lease_keeps_lock() {
    let server = start_server();
    LockProcess::spawn_script(&server, "--lease 1500ms", "sleep 2.5")
        .wait_for_output()
        .assert_success();
}

#[test]
fn wait_prints_holder_and_exits_75_on_timeout() {
    let server = start_server();
    let token = acquire_directly(&server, "x", "evil\x1b[2J\n");
    let rejected = LockProcess::spawn_script(&server, "--wait 0s", "echo ran").wait_for_output();
    rejected.assert_failure(75, &[r#"did not get lock "x": held by "evil\u{1b}[2J\n""#]);
    assert_eq!(rejected.stdout, "");
    LockProcess::spawn_script(&server, "--wait 50ms", "true")
        .wait_for_output()
        .assert_failure(75, &["held by"]);

    let mut waiter = LockProcess::spawn_script(&server, "", "echo ran");
    assert!(waiter.read_error_line().contains(r#"waiting for lock "x": held by "evil\u{1b}"#));
    server.connect().assert_reply(&format!("LOCK.RELEASE x {token}"), "1");
    assert_eq!(waiter.wait_for_output().stdout, "ran\n");
}

#[test]
fn shared_and_limited_runs_overlap() {
    let server = start_server();
    for mode in ["--shared", "--limit 2"] {
        let mut runs =
            [(); 2].map(|()| LockProcess::spawn_script(&server, mode, "echo in; read it"));
        runs.iter_mut().for_each(|run| assert_eq!(run.read_line(), "in"));
        LockProcess::spawn_script(&server, "--limit 2 --wait 0s", "true")
            .wait_for_output()
            .assert_failure(75, &["and by 1 more"]);
        for mut run in runs {
            run.write_line("");
            run.wait_for_output().assert_success();
        }
    }
}

#[test]
fn signal_ends_wait_and_is_forwarded_to_running_command() {
    let server = start_server();
    let script = "trap 'echo usr1' USR1; trap 'echo int' INT; trap 'exit 3' TERM; echo ready
        while :; do sleep 0.02; done";
    let mut run = LockProcess::spawn_script(&server, "", script);
    assert_eq!(run.read_line(), "ready");

    let waiter = LockProcess::spawn_script(&server, "", "echo ran");
    wait_until("the request is queued", || count_waiters(&server, "x") == 1);
    waiter.send_signal(Signal::TERM);
    assert_eq!(waiter.wait_for_output().stdout, "");
    wait_until("the queue is empty", || count_waiters(&server, "x") == 0);

    for (signal, expected_line) in [(Signal::USR1, "usr1"), (Signal::INT, "int")] {
        run.send_signal(signal);
        assert_eq!(run.read_line(), expected_line);
    }
    run.send_signal(Signal::TERM);
    run.wait_for_output().assert_failure(3, &[]);
    assert!(is_free(&server, "x"));
}

#[test]
fn signal_at_the_moment_of_the_grant_leaves_the_lock_free() {
    let server = start_server();
    for kill in [kill_process, kill_process_group] {
        for signal in [Signal::TERM, Signal::INT] {
            let token = acquire_directly(&server, "x", "other");
            let run = LockProcess::spawn_script(&server, "--lease 1h", "sleep 600");
            wait_until("the request is queued", || count_waiters(&server, "x") == 1);
            run.send_signal(Signal::STOP);
            server.connect().assert_reply(&format!("LOCK.RELEASE x {token}"), "1");
            kill(run.pid(), signal).unwrap();
            run.send_signal(Signal::CONT);
            // It ends by the signal, or with the status of a command that did.
            let exit_code = run.wait_for_output().exit_code;
            assert!(exit_code.is_none_or(|code| code == 128 + signal.as_raw()), "{exit_code:?}");
            assert!(is_free(&server, "x"));
        }
    }
}

#[test]
fn signal_releases_a_grant_whose_reply_is_in_flight() {
    let server = start_server();
    for rules in ["+@all", "-@all +lock.acquire +lock.release"] {
        server.connect().assert_reply(&format!("ACL SETUSER app on >password ~* {rules}"), "OK");
        let (proxy, token) =
            (FaultProxy::start(server.port()), acquire_directly(&server, "x", "other"));
        let url = format!("redis://app:password@127.0.0.1:{}", proxy.port());
        let run =
            LockProcess::spawn_script(&server, &format!("--url {url} --lease 1h"), "echo ran");
        wait_until("the request is queued", || count_waiters(&server, "x") == 1);
        proxy.drop_replies_on_newest_connection();
        server.connect().assert_reply(&format!("LOCK.RELEASE x {token}"), "1");
        run.send_signal(Signal::TERM);
        let output = run.wait_for_output();
        assert_eq!((output.exit_code, &*output.stdout), (None, ""));
        assert!(is_free(&server, "x"), "{rules}");
    }
}

#[test]
fn ignored_signal_does_not_end_the_wait() {
    let server = start_server();
    let token = acquire_directly(&server, "x", "other");
    let mut command = Command::new("nohup");
    command.args([LATCHDB, "lock", "run", "x", "--url", &format_url(server.port()), "--", "true"]);
    let mut run = ChildGuard::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the request is queued", || count_waiters(&server, "x") == 1);
    kill_process(Pid::from_child(&run), Signal::HUP).unwrap();
    server.connect().assert_reply(&format!("LOCK.RELEASE x {token}"), "1");
    assert!(wait_until("lock run exits", || run.try_wait().unwrap()).success());
}

#[test]
fn job_is_killed_at_each_cap_before_next_starts() {
    let capped_server = ServerBuilder::latchdb(LATCHDB).set("lock-max-hold", 2500).start();
    let cases = [
        (start_server(), "--lease 2s --max-hold 3s"),
        (start_server(), "--lease 2s --max-renewals 1"),
        (capped_server, ""),
    ];
    let runs = cases.each_ref().map(|(server, flags)| {
        let mut run = LockProcess::spawn_script(server, flags, ENDLESS_SCRIPT);
        let next = spawn_successor(server, &run.read_pids());
        (run, next)
    });
    for (run, next) in runs {
        assert_no_overlap(next);
        run.wait_for_output().assert_failure(76, &["it reached its cap"]);
    }
}

#[test]
fn job_receives_sigterm_while_lock_is_still_held() {
    let server = start_server();
    let script = "trap 'echo $LATCHDB_TOKEN; read it; exit 0' TERM; while :; do sleep 0.02; done";
    let mut run = LockProcess::spawn_script(&server, "--max-hold 4s", script);
    server.connect().assert_reply(&format!("LOCK.GUARD x {}", run.read_line()), "OK");
    run.wait_for_output().assert_failure(76, &["The command was stopped"]);
}

#[test]
fn job_is_stopped_when_lock_is_broken_or_server_hangs() {
    let mut server = start_server();
    let mut run = LockProcess::spawn_script(&server, "--lease 2s", ENDLESS_SCRIPT);
    let pids = run.read_pids();
    server.connect().assert_reply("LOCK.BREAK x", "1");
    run.wait_for_output().assert_failure(76, &["it was broken"]);
    assert!(have_exited(&pids));

    let mut run = LockProcess::spawn_script(&server, "--lease 2s", ENDLESS_SCRIPT);
    let pids = run.read_pids();
    server.signal(Signal::STOP);
    wait_until("the job has exited", || have_exited(&pids));
    server.signal(Signal::CONT);
    run.wait_for_output().assert_failure(76, &["could not be renewed"]);
}

#[test]
fn break_detected_at_release_exits_76() {
    let server = start_server();
    let script = format!("'{LATCHDB}' lock break x");
    LockProcess::spawn_script(&server, "", &script)
        .wait_for_output()
        .assert_failure(76, &["before the command ended"]);
}

#[test]
fn killed_holder_leaves_no_process_and_its_lock_expires() {
    for kill in [kill_process, kill_process_group] {
        let server = start_server();
        let mut run = LockProcess::spawn_script(&server, "--lease 1500ms", ENDLESS_SCRIPT);
        let next = spawn_successor(&server, &run.read_pids());
        kill(run.pid(), Signal::KILL).unwrap();
        assert_no_overlap(next);
    }
}

#[test]
fn job_of_stopped_holder_is_killed_before_next_starts() {
    let server = start_server();
    let mut run = LockProcess::spawn_script(&server, "--lease 3s", ENDLESS_SCRIPT);
    let next = spawn_successor(&server, &run.read_pids());
    kill_process_group(run.pid(), Signal::STOP).unwrap();
    assert_no_overlap(next);
    run.send_signal(Signal::CONT);
    run.wait_for_output().assert_failure(76, &["lost lock"]);
}

#[cfg(target_os = "linux")]
#[test]
fn orphans_are_killed_before_release() {
    let server = start_server();
    let mut run =
        LockProcess::spawn_script(&server, "", "trap '' TERM; setsid sleep 600 & echo $!");
    assert_no_overlap(spawn_successor(&server, &run.read_pids()));
    run.wait_for_output().assert_success();
}

#[cfg(target_os = "linux")]
#[test]
fn job_does_not_outlive_its_supervisor() {
    let server = start_server();
    let mut run = LockProcess::spawn_script(&server, "", &format!("echo $PPID; {ENDLESS_SCRIPT}"));
    let (supervisor, pids) = (run.read_pids()[0], run.read_pids());
    kill_process(supervisor, Signal::KILL).unwrap();
    run.wait_for_output().assert_failure(71, &["supervisor died"]);
    assert!(have_exited(&pids) && is_free(&server, "x"));
}

#[test]
fn holder_stopped_past_its_lease_cannot_commit_guarded_write() {
    let server = start_server();
    // A client without a supervisor, which stops itself and sends its write when it is continued.
    let script = r#"
        exec 3<>/dev/tcp/127.0.0.1/$0
        printf 'LOCK.ACQUIRE x holder 300\r\n' >&3
        read -r _ <&3; read -r token <&3; read -r _ <&3
        kill -STOP $$
        printf 'MULTI\r\nSET balance stale\r\nLOCK.GUARD x %s\r\nEXEC\r\n' "${token//[!0-9]}" >&3
        head -n 4 <&3
    "#;
    let mut command = Command::new("bash");
    command.args(["-c", script, &server.port().to_string()]).stdout(Stdio::piped());
    let mut holder = ChildGuard::spawn(&mut command);
    let pid = Pid::from_child(&holder);
    let options = WaitOptions::UNTRACED | WaitOptions::NOHANG;
    wait_until("the holder has stopped", || waitpid(Some(pid), options).unwrap());

    let client = latchdb_client::blocking::Client::connect(format_url(server.port())).unwrap();
    let guard = client.lock(build_long_lock("x")).unwrap();
    guard.commit::<()>(latchdb_client::redis::pipe().set("balance", "new")).unwrap();
    kill_process(pid, Signal::CONT).unwrap();
    let replies = LineReader::new(holder.stdout.take().unwrap()).read_to_end();
    assert!(replies.contains("(lock.guard) failed: LOCKLOST"), "{replies}");
    server.connect().assert_reply("GET balance", "\"new\"");
}
