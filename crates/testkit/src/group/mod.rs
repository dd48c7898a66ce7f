//! A replicated group of server processes, with fault injection.
//!
//! With the default election timeout, a loaded machine can cause an election at any time, which
//! closes every connection. [`Group::call`] therefore resends a command until it gets a reply. A
//! test that keeps a connection open uses [`GroupBuilder::with_stable_leader`].

mod builder;
mod machine;
mod network;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::Duration;

pub use builder::{GroupBuilder, STABLE_ELECTION_TIMEOUT};
use machine::SimulatedMachines;
pub use network::Network;
pub use status::NodeStatus;

use crate::client::assert_reply_matches;
use crate::directory::replace_files;
use crate::{
    Certificates, Client, Exit, Info, ReservedPort, Server, ServerBuilder, Signal, TestDirectory,
    Value, wait_until,
};

pub type NodeId = u64;

/// The timeout of one attempt to reach a node, which may be partitioned or about to step down.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// The nodes of a group. Dropping it kills their processes and removes their data directories.
pub struct Group {
    nodes: BTreeMap<NodeId, Node>,
    paused: BTreeSet<NodeId>,
    network: Option<Network>,
    machines: Option<SimulatedMachines>,
    certificates: Option<Certificates>,
    last_id: NodeId,
    config: GroupBuilder,
}

struct Node {
    server: Option<Server>,
    builder: ServerBuilder,
    port: ReservedPort,
    tls_port: Option<ReservedPort>,
    /// The address at which the other nodes connect to this one.
    address: String,
    /// The `--group` of the node's first start.
    initial_members: Option<String>,
    _directory: TestDirectory,
}

impl Group {
    pub const CAN_SET_CLOCKS: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

    /// Tests pass `env!("CARGO_BIN_EXE_latchdb")`.
    pub fn builder(program: impl AsRef<Path>) -> GroupBuilder {
        GroupBuilder::new(ServerBuilder::latchdb(program))
    }

    /// Allocates an id and an address for another node. It is neither started nor made a member.
    pub fn prepare_node(&mut self) -> NodeId {
        self.last_id += 1;
        let (id, port, mut builder) =
            (self.last_id, ReservedPort::reserve(), self.config.server_builder.clone());
        let directory = TestDirectory::new();
        if let Some(image) = &self.config.image {
            replace_files(directory.path(), Some(image));
        }
        builder.port(port.number).dir(&directory).set("node-id", id);
        if let Some(dir) = self.config.first_node_dir.as_ref().filter(|_| id == 1) {
            builder.dir(dir);
        }
        if let Some(machines) = &self.machines {
            machines.configure_node(id, &mut builder);
        }
        let tls_port = self.certificates.as_ref().map(|certificates| {
            let tls_port = ReservedPort::reserve();
            builder.set("tls-port", tls_port.number).set("tls-replication", "yes");
            certificates.settings().iter().for_each(|(name, value)| _ = builder.set(name, value));
            tls_port
        });
        let listen_port = tls_port.as_ref().unwrap_or(&port).number;
        let advertised_port = match &mut self.network {
            Some(network) => network.start_proxy(id, listen_port),
            None => listen_port,
        };
        let address = format!("127.0.0.1:{advertised_port}");
        self.nodes.insert(
            id,
            Node {
                server: None,
                builder,
                port,
                tls_port,
                address,
                initial_members: None,
                _directory: directory,
            },
        );
        id
    }

    /// Kills a node and removes it from [`Self::ids`]. The group's membership is unchanged.
    pub fn discard_node(&mut self, id: NodeId) {
        self.nodes.remove(&id);
        self.paused.remove(&id);
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    pub fn other_ids(&self, id: NodeId) -> Vec<NodeId> {
        self.nodes.keys().copied().filter(|&other| other != id).collect()
    }

    /// The client port. It is stable across restarts, and bypasses the [`Network`].
    pub fn port(&self, id: NodeId) -> u16 {
        self.nodes[&id].port.number
    }

    pub fn tls_port(&self, id: NodeId) -> u16 {
        self.nodes[&id].tls_port.as_ref().expect("the group was built without TLS").number
    }

    /// Returns `ID=HOST:PORT`, the syntax of `--group` and `GROUP ADD`.
    pub fn format_member(&self, id: NodeId) -> String {
        format!("{id}={}", self.nodes[&id].address)
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the group was built without proxies")
    }

    pub fn certificates(&self) -> &Certificates {
        self.certificates.as_ref().expect("the group was built without TLS")
    }

    #[track_caller]
    pub fn server_mut(&mut self, id: NodeId) -> &mut Server {
        self.node_mut(id).server.as_mut().unwrap_or_else(|| panic!("node {id} was never started"))
    }

    /// The configuration that the node's next start uses.
    pub fn builder_mut(&mut self, id: NodeId) -> &mut ServerBuilder {
        &mut self.node_mut(id).builder
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).unwrap_or_else(|| panic!("no node has id {id}"))
    }
}

/// Process control and fault injection.
impl Group {
    /// Starts all nodes, bootstraps the group, and waits until every node serves requests.
    #[track_caller]
    pub fn start_and_bootstrap(&mut self) {
        self.ids().into_iter().for_each(|id| self.start_node(id));
        self.bootstrap();
        self.wait_for_convergence();
    }

    /// Bootstraps a new group whose nodes are running, and waits until it has a leader.
    #[track_caller]
    pub fn bootstrap(&self) {
        wait_until("the group is bootstrapped and has a leader", || {
            // The reply is ignored: it is an error until the node has reached all the others, and
            // always from a build of version 1, which bootstraps without the command.
            _ = self
                .connect_direct(self.ids()[0])
                .and_then(|mut client| client.try_call("GROUP BOOTSTRAP"));
            self.ids().into_iter().any(|id| self.has_role(id, "leader"))
        });
    }

    /// Starts or restarts a node on its data directory, without waiting for it to find a leader.
    #[track_caller]
    pub fn start_node(&mut self, id: NodeId) {
        let members = Vec::from_iter(self.ids().into_iter().map(|id| self.format_member(id)));
        self.start_node_with_members(id, members.join(","));
    }

    /// Restarts a node with the `--group` of its first start, which lacks the nodes added since.
    #[track_caller]
    pub fn start_node_with_initial_members(&mut self, id: NodeId) {
        let members = self.node_mut(id).initial_members.clone();
        self.start_node_with_members(
            id,
            members.unwrap_or_else(|| panic!("node {id} was never started")),
        );
    }

    #[track_caller]
    fn start_node_with_members(&mut self, id: NodeId, members: String) {
        self.builder_mut(id).set("group", &members);
        self.node_mut(id).initial_members.get_or_insert(members);
        if let Err(exit) = self.try_start_node(id) {
            panic!("node {id}: {exit}");
        }
    }

    /// Like [`Self::start_node`], but leaves `--group` as it is and returns an early exit.
    #[track_caller]
    pub fn try_start_node(&mut self, id: NodeId) -> Result<(), Exit> {
        self.paused.remove(&id);
        let Node { server, builder, .. } = self.node_mut(id);
        match server {
            Some(server) => {
                *server.builder_mut() = builder.clone();
                server.try_restart()
            }
            None => builder.try_start().map(|started| *server = Some(started)),
        }
    }

    /// Panics if the node has already exited.
    #[track_caller]
    pub fn kill_node(&mut self, id: NodeId) {
        assert!(self.server_mut(id).is_running(), "node {id} exited unexpectedly");
        self.server_mut(id).kill();
    }

    /// Kills a node and empties its data directory.
    #[track_caller]
    pub fn wipe_node(&mut self, id: NodeId) {
        self.server_mut(id).kill();
        replace_files(self.server_mut(id).dir(), None);
    }

    /// Kills a node and replaces its data directory with a copy of `source`.
    #[track_caller]
    pub fn restore_node(&mut self, id: NodeId, source: &Path) {
        self.server_mut(id).kill();
        replace_files(self.server_mut(id).dir(), Some(source));
    }

    /// Stops a node with SIGTERM, and starts `program` on its data directory.
    #[track_caller]
    pub fn restart_node_as(&mut self, id: NodeId, program: impl AsRef<Path>) {
        let exit = self.server_mut(id).stop();
        assert!(exit.status.success(), "node {id}: {exit}");
        self.builder_mut(id).set_program(program);
        self.start_node(id);
    }

    pub fn pause_node(&mut self, id: NodeId) {
        self.server_mut(id).signal(Signal::STOP);
        self.paused.insert(id);
    }

    pub fn resume_node(&mut self, id: NodeId) {
        self.server_mut(id).signal(Signal::CONT);
        self.paused.remove(&id);
    }

    /// Steps a node's wall clock to `offset_seconds` from the real time.
    pub fn set_clock(&self, id: NodeId, offset_seconds: i64) {
        if Self::CAN_SET_CLOCKS {
            self.machines().set_clock(id, offset_seconds);
        }
    }

    /// Changes the node's boot id, so that its next start appears to follow a reboot.
    pub fn reboot_node(&self, id: NodeId) {
        if Self::CAN_SET_CLOCKS {
            self.machines().change_boot_id(id);
        }
    }

    fn machines(&self) -> &SimulatedMachines {
        self.machines.as_ref().expect("the group was built without separate machines")
    }
}

/// Membership changes.
impl Group {
    /// Starts a new node, adds it to the group, and waits until it is a voter.
    #[track_caller]
    pub fn add_node(&mut self) -> NodeId {
        let id = self.prepare_node();
        self.add_prepared_node(id);
        id
    }

    /// Like [`Self::add_node`], for a node from [`Self::prepare_node`].
    #[track_caller]
    pub fn add_prepared_node(&mut self, id: NodeId) {
        self.start_node(id);
        let command = format!("GROUP ADD {}", self.format_member(id));
        // The command is rejected while another membership change is in progress.
        wait_until(&format!("node {id} is added"), || {
            !self.call_via(&self.other_ids(id), &command).is_error()
        });
        self.wait_for_convergence();
    }

    /// Removes a node from the group's membership, and discards it.
    #[track_caller]
    pub fn remove_node(&mut self, id: NodeId) {
        let remaining = self.other_ids(id);
        wait_until(&format!("node {id} is removed"), || {
            if self.wait_for_leader() == id {
                self.transfer_leadership(remaining[0]);
            }
            // An earlier attempt may have succeeded and lost its reply.
            let reply = self.call_via(&remaining, &format!("GROUP REMOVE {id}")).to_string();
            reply == "OK" || reply.contains("has no node")
        });
        self.discard_node(id);
    }
}

/// Client requests and status queries.
impl Group {
    /// Opens a connection to node `id`, and waits until it reaches the leader.
    #[track_caller]
    pub fn connect(&self, id: NodeId) -> Client {
        wait_until(&format!("node {id} serves requests"), || {
            let mut client = self.try_connect(id, None).ok()?;
            (!client.try_call("PING").ok()?.is_error()).then_some(client)
        })
    }

    /// Opens a `GROUP DIRECT` connection, which the node serves itself instead of proxying it.
    pub fn connect_direct(&self, id: NodeId) -> io::Result<Client> {
        self.try_connect(id, Some("GROUP DIRECT"))
    }

    fn try_connect(&self, id: NodeId, first_command: Option<&str>) -> io::Result<Client> {
        if self.paused.contains(&id) {
            return Err(io::Error::other(format!("node {id} is paused")));
        }
        let mut client = Client::try_connect(self.port(id))?;
        client.set_timeout(ATTEMPT_TIMEOUT);
        let auth_command = self.config.password.as_ref().map(|password| format!("AUTH {password}"));
        for command in first_command.into_iter().chain(auth_command.as_deref()) {
            if let Value::Error(error) = client.try_call(command)? {
                return Err(io::Error::other(error));
            }
        }
        Ok(client)
    }

    /// Sends an idempotent command to each node in rotation until one replies without `TRYAGAIN`.
    #[track_caller]
    pub fn call(&self, command: &str) -> Value {
        self.call_via(&self.ids(), command)
    }

    /// Like [`Self::call`], but only through the nodes `ids`.
    #[track_caller]
    pub fn call_via(&self, ids: &[NodeId], command: &str) -> Value {
        wait_until(&format!("one of the nodes {ids:?} replies to {command}"), || {
            ids.iter().find_map(|&id| {
                let reply = self.try_connect(id, None).ok()?.try_call(command).ok()?;
                (!is_try_again(&reply)).then_some(reply)
            })
        })
    }

    /// Runs [`Self::call`], and asserts the reply as [`Client::assert_reply`] does.
    #[track_caller]
    pub fn assert_reply(&self, command: &str, expected: &str) {
        assert_reply_matches(command, &self.call(command), expected);
    }

    /// Returns `None` if the node is down or paused.
    pub fn get_status(&self, id: NodeId) -> Option<NodeStatus> {
        let info = self.connect_direct(id).ok()?.try_call("INFO group").ok()?;
        (!info.is_error()).then(|| NodeStatus(Info::parse(info.text())))
    }

    /// Returns false if the node is down or paused.
    pub fn has_role(&self, id: NodeId, role: &str) -> bool {
        self.get_status(id).is_some_and(|status| status.role() == role)
    }

    /// Waits until a node is the leader and serves requests, and returns its id.
    #[track_caller]
    pub fn wait_for_leader(&self) -> NodeId {
        self.wait_for_leader_among(&self.ids())
    }

    #[track_caller]
    pub fn wait_for_leader_among(&self, ids: &[NodeId]) -> NodeId {
        let is_leader = |id| self.has_role(id, "leader");
        let is_serving = |id| {
            let reply = self.try_connect(id, None).and_then(|mut client| client.try_call("DBSIZE"));
            reply.is_ok_and(|reply| !reply.is_error())
        };
        wait_until(&format!("one of the nodes {ids:?} is the leader"), || {
            ids.iter().copied().find(|&id| is_leader(id) && is_serving(id) && is_leader(id))
        })
    }

    #[track_caller]
    pub fn wait_for_follower(&self) -> NodeId {
        self.other_ids(self.wait_for_leader())[0]
    }

    /// Makes node `id` the leader.
    #[track_caller]
    pub fn transfer_leadership(&self, id: NodeId) {
        wait_until(&format!("node {id} is the leader"), || {
            let leader = self.wait_for_leader();
            if leader != id {
                _ = self.try_connect(leader, None).ok()?.try_call(&format!("GROUP TRANSFER {id}"));
            }
            (leader == id).then_some(())
        });
    }

    /// Waits until every node is a voter and has applied the leader's current commit index.
    #[track_caller]
    pub fn wait_for_convergence(&self) {
        let leader_status =
            wait_until("the leader reports its status", || self.get_status(self.wait_for_leader()));
        let commit_index = leader_status.get_number("commit_index");
        for id in self.ids() {
            wait_until(&format!("node {id} is a voter and has applied {commit_index}"), || {
                self.get_status(id).filter(|status| {
                    matches!(status.role(), "leader" | "follower")
                        && status.get_number("applied_index") >= commit_index
                })
            });
        }
    }

    /// The highest term among the reachable nodes.
    pub fn get_term(&self) -> u64 {
        let terms =
            self.ids().into_iter().filter_map(|id| Some(self.get_status(id)?.get_number("term")));
        terms.max().unwrap_or(0)
    }
}

pub fn is_try_again(reply: &Value) -> bool {
    matches!(reply, Value::Error(error) if error.starts_with("TRYAGAIN"))
}
