//! `latchdb group`, run against groups of server processes.

use std::process::{Command, ExitStatus, Stdio};

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{
    ChildGuard, Client, CommandOutput, LineReader, ReservedPort, ServerBuilder, TestDirectory,
    run_command, wait_until,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

fn run_group_command(ports: &[u16], arguments: &str) -> CommandOutput {
    let urls = Vec::from_iter(ports.iter().map(|port| format!("redis://127.0.0.1:{port}")));
    let mut command = Command::new(LATCHDB);
    command.arg("group").args(arguments.split(' ')).args(["--url", &urls.join(",")]);
    run_command(&mut command)
}

fn run_on_group(group: &Group, arguments: &str) -> CommandOutput {
    run_group_command(&Vec::from_iter(group.ids().into_iter().map(|id| group.port(id))), arguments)
}

#[track_caller]
fn run_successfully(group: &Group, arguments: &str) -> String {
    run_on_group(group, arguments).assert_success()
}

fn get_node_ids(group: &Group) -> Vec<NodeId> {
    let status: Value = serde_json::from_str(&run_successfully(group, "status --json")).unwrap();
    status["nodes"].as_array().unwrap().iter().map(|node| node["id"].as_u64().unwrap()).collect()
}

#[test]
fn leader_can_be_replaced_by_a_new_node() {
    let mut group = Group::builder(LATCHDB).with_stable_leader().start();
    group.assert_reply("SET k kept", "OK");
    assert_eq!(run_successfully(&group, "transfer 2"), "Node 2 leads.\n");
    assert!(run_successfully(&group, "status").contains(" leads in term "));

    let new_id = group.prepare_node();
    group.start_node(new_id);
    assert_eq!(
        run_successfully(&group, &format!("add {}", group.format_member(new_id))),
        "Node 4 now votes.\n"
    );
    assert!(run_successfully(&group, "remove 2").contains("Node 2 has left the group"));
    group.discard_node(2);
    assert_eq!(get_node_ids(&group), [1, 3, 4]);
    assert_eq!(run_successfully(&group, "transfer 4"), "Node 4 leads.\n");
    group.assert_reply("GET k", "\"kept\"");
}

#[test]
fn status_works_without_a_leader_and_errors_name_their_cause() {
    let mut group = Group::builder(LATCHDB).with_stable_leader().start();
    run_on_group(&group, "remove 9").assert_failure(69, &["the group has no node 9"]);
    run_on_group(&group, "transfer 9").assert_failure(69, &["node 9 is not a voter that is up"]);
    run_on_group(&group, "add 2=127.0.0.1:1").assert_failure(69, &["the group already has node 2"]);
    run_on_group(&group, "add 4").assert_failure(2, &["ID=HOST:PORT"]);

    group.builder_mut(1).set("group-election-timeout", 300);
    group.ids().into_iter().for_each(|id| group.kill_node(id));
    group.start_node(1);
    wait_until("node 1 has read its log", || {
        group.get_status(1).is_some_and(|status| status.get_number("term") > 0)
    });
    let output = run_on_group(&group, "status --json");
    let status: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((&status["leader"], &status["nodes"][1]["up"]), (&Value::Null, &json!(false)));
    output.assert_failure(1, &["the group has no leader"]);

    let standalone = ServerBuilder::latchdb(LATCHDB).start();
    run_group_command(&[standalone.port()], "status")
        .assert_failure(1, &["is not a node of a group"]);
}

/// Stops `group try` with SIGTERM even if the test fails, because SIGKILL would orphan its nodes.
struct TerminateOnDrop(ChildGuard);

impl TerminateOnDrop {
    fn terminate_process(&mut self) -> ExitStatus {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        }
        self.0.wait_for_exit()
    }
}

impl Drop for TerminateOnDrop {
    fn drop(&mut self) {
        self.terminate_process();
    }
}

#[test]
fn group_try_runs_a_group_until_it_is_terminated() {
    let reserved: [ReservedPort; 3] = ReservedPort::reserve_consecutive();
    let ports = reserved.each_ref().map(|port| port.number);
    let dir = TestDirectory::new();
    let mut command = dir.build_command(LATCHDB, &format!("group try --port {}", ports[0]));
    let mut process = TerminateOnDrop(ChildGuard::spawn(command.stdout(Stdio::piped())));
    let mut stdout = LineReader::new(process.0.stdout.take().unwrap());
    assert!(std::iter::from_fn(|| stdout.read_line()).any(|line| line.contains("group status")));
    wait_until("the group has a leader", || {
        run_group_command(&ports, "status").exit_code == Some(0)
    });
    assert!(process.terminate_process().success());
    assert!(ports.iter().all(|&port| Client::try_connect(port).is_err()));
}
