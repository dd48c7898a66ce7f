//! The configuration of a [`Group`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::machine::SimulatedMachines;
use super::{Group, Network};
use crate::{Certificates, ServerBuilder};

/// The `group-election-timeout` of [`GroupBuilder::with_stable_leader`].
pub const STABLE_ELECTION_TIMEOUT: Duration = Duration::from_secs(4);

/// By default a group has three nodes, which connect to each other directly.
#[derive(Clone)]
pub struct GroupBuilder {
    pub(super) server_builder: ServerBuilder,
    pub(super) password: Option<String>,
    pub(super) first_node_dir: Option<PathBuf>,
    pub(super) image: Option<PathBuf>,
    size: u64,
    has_proxies: bool,
    has_separate_machines: bool,
    uses_tls: bool,
}

impl GroupBuilder {
    pub(super) fn new(server_builder: ServerBuilder) -> Self {
        Self {
            server_builder,
            password: None,
            first_node_dir: None,
            image: None,
            size: 3,
            has_proxies: false,
            has_separate_machines: false,
            uses_tls: false,
        }
    }

    pub fn size(self, size: u64) -> Self {
        Self { size, ..self }
    }

    /// Passes a setting to every node.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.server_builder.set(name, value);
        self
    }

    /// Sets an election timeout far above the scheduling delays of a loaded machine, so that the
    /// leader changes only when the test causes it. A failover takes correspondingly longer.
    pub fn with_stable_leader(self) -> Self {
        self.set("group-election-timeout", STABLE_ELECTION_TIMEOUT.as_millis())
    }

    /// Routes the traffic between nodes through a [`Network`].
    pub fn with_proxies(self) -> Self {
        Self { has_proxies: true, ..self }
    }

    /// Gives each node a private wall clock and boot id, if [`Group::CAN_SET_CLOCKS`].
    pub fn with_separate_machines(self) -> Self {
        Self { has_separate_machines: Group::CAN_SET_CLOCKS, ..self }
    }

    /// Makes the nodes connect to each other's TLS ports. Each also has a plaintext port.
    pub fn tls(self) -> Self {
        Self { uses_tls: true, ..self }
    }

    /// Sets `requirepass`. The connections that [`Group`] opens authenticate with it.
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.to_owned()), ..self.set("requirepass", password) }
    }

    /// Starts node 1 on an existing data directory.
    pub fn first_node_dir(self, dir: &Path) -> Self {
        Self { first_node_dir: Some(dir.to_owned()), ..self }
    }

    /// Gives every node a copy of the data directory `image`, as cloning a machine image does.
    pub fn image(self, image: &Path) -> Self {
        Self { image: Some(image.to_owned()), ..self }
    }

    /// Starts the nodes, bootstraps the group, and waits until all nodes serve requests.
    #[track_caller]
    pub fn start(self) -> Group {
        let mut group = self.prepare();
        group.start_and_bootstrap();
        group
    }

    /// Allocates the nodes' addresses. The caller starts the nodes and bootstraps the group.
    pub fn prepare(self) -> Group {
        let mut group = Group {
            nodes: BTreeMap::new(),
            paused: BTreeSet::new(),
            network: self.has_proxies.then(Network::default),
            machines: self.has_separate_machines.then(SimulatedMachines::compile_library),
            certificates: self.uses_tls.then(Certificates::generate),
            last_id: 0,
            config: self,
        };
        (0..group.config.size).for_each(|_| _ = group.prepare_node());
        group
    }
}
