//! Daemon mode, systemd notification and the log file.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use latchdb_testkit::{Client, assert_contains, wait_until};
use rustix::process::{Pid, Signal, getsid, kill_process};
use tempfile::TempDir;

use crate::{LATCHDB, create_builder, run_to_completion};

/// Kills the daemon when dropped, so that a failed test leaks no process.
struct Daemon<'a> {
    pidfile: &'a Path,
}

impl Daemon<'_> {
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(fs::read_to_string(self.pidfile).ok()?.trim().parse().ok()?)
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

#[test]
fn daemon_is_ready_when_its_command_returns_and_its_log_can_be_rotated() {
    let directory = TempDir::new().unwrap();
    let text = "daemonize yes\ndir data\nlogfile server.txt\npidfile server.pid";
    fs::write(directory.path().join("a.conf"), text).unwrap();
    let [log, pidfile] =
        ["data/server.txt", "data/server.pid"].map(|name| directory.path().join(name));
    let mut command = Command::new(LATCHDB);
    command
        .args(["serve", "a.conf", "--port", "0"])
        .current_dir(&directory)
        .env_remove("NOTIFY_SOCKET");
    let daemon = Daemon { pidfile: &pidfile };
    assert_eq!(run_to_completion(&mut command), (0, String::new(), String::new()));
    let pid = daemon.pid().unwrap();
    assert_eq!(getsid(Some(pid)), Ok(pid));

    let read_log = || fs::read_to_string(&log).unwrap_or_default();
    let mut client =
        Client::connect(read_log().trim().rsplit_once(':').unwrap().1.parse().unwrap());
    let (code, _, errors) = run_to_completion(&mut command);
    assert_eq!((code, daemon.pid()), (1, Some(pid)));
    assert_contains(&errors, &["in use"]);

    fs::rename(&log, directory.path().join("rotated")).unwrap();
    client.assert_reply("SAVE", "OK");
    assert_contains(&read_log(), &["saved a snapshot"]);
    client.send("SHUTDOWN");
    wait_until("the pidfile is removed", || !pidfile.exists());
}

#[test]
fn under_systemd_server_stays_in_the_foreground_and_notifies_readiness() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let server = create_builder().env("NOTIFY_SOCKET", &path).set("daemonize", "yes").start();
    let mut message = [0; 64];
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
    assert_contains(
        server.connect().call("INFO server").text(),
        &[&format!("process_id:{}\r", server.pid())],
    );
}

#[test]
fn sighup_does_not_stop_the_server() {
    let mut server = create_builder().start();
    let mut client = server.connect();
    server.signal(Signal::HUP);
    // The second request runs after the iteration in which a shutdown would have begun.
    client.assert_reply("PING", "PONG");
    client.assert_reply("PING", "PONG");
    assert!(server.is_running());
}

#[test]
fn loglevel_changes_at_runtime() {
    let mut server = create_builder().start();
    let mut client = server.connect();
    client.assert_reply("CONFIG SET loglevel warning", "OK");
    client.assert_reply("SAVE", "OK");
    client.assert_reply("CONFIG SET loglevel verbose", "OK");
    let other_client = server.connect();
    server.wait_for_log(&format!("accepted {}", other_client.stream().local_addr().unwrap()));
    assert!(!server.log().contains("saved a snapshot"));
}

#[test]
fn logfile_that_cannot_be_written_stops_startup_and_a_pidfile_does_not() {
    let directory = TempDir::new().unwrap();
    let absent = directory.path().join("absent/file").display().to_string();
    assert_contains(
        &create_builder().set("logfile", &absent).try_start().unwrap_err().log,
        &["cannot write logfile"],
    );
    assert_contains(
        &create_builder().set("pidfile", &absent).start().log(),
        &["cannot write pidfile"],
    );
}
