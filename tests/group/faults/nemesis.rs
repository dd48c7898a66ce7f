//! The faults that are injected into the group.

use std::path::Path;

use fastrand::Rng;
use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{TestDirectory, wait_until};

use super::session::ClientControl;
use crate::{copy_before_restart, sleep_ms};

/// Long enough, with the default election timeout, for nodes to elect a leader if they can.
const ELECTION_WINDOW_MS: u64 = 1200;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    /// The leader is partitioned first, so that it is killed with unreplicated writes.
    PartitionAndKill,
    Pause,
    /// The leader resumes while partitioned, so it cannot learn of the new term.
    PauseAndPartition,
    Partition,
    /// The leader is partitioned with nothing to commit, so that no pending write delays its reads.
    IdlePartition,
    /// The leader receives traffic, but its own traffic is blocked.
    BlockOutbound,
    /// The leader's traffic is delivered, but it receives none.
    BlockInbound,
    /// The connections that the leader opens are blocked, but those that it accepts work.
    Firewall,
    /// Only the link between the leader and one follower is blocked.
    PartialPartition,
    ResetConnections,
    SkewClocks,
    RestartAll,
    Wipe,
    /// The oldest node is wiped, and restarts with the `--group` from before the group grew.
    ReplaceDirectory,
    /// A follower is reset to the image from which it was first started, while the only other
    /// nodes that are up have missed writes.
    Reimage,
    /// Like [`Reimage`], but with a copy of its directory from before its last restart.
    RestoreOldCopy,
    ReplaceNode,
}

use Fault::*;

impl Fault {
    const ALL: [Self; 18] = [
        Kill,
        PartitionAndKill,
        Pause,
        PauseAndPartition,
        Partition,
        IdlePartition,
        BlockOutbound,
        BlockInbound,
        Firewall,
        PartialPartition,
        ResetConnections,
        SkewClocks,
        RestartAll,
        Wipe,
        ReplaceDirectory,
        Reimage,
        RestoreOldCopy,
        ReplaceNode,
    ];

    /// Returns all faults in random order.
    pub fn generate_schedule(rng: &mut Rng) -> Vec<Self> {
        let mut faults = Self::ALL.to_vec();
        rng.shuffle(&mut faults);
        faults
    }

    /// Whether a group is safe from this fault while some nodes run the previous build.
    pub fn is_tolerated_by_previous_build(self) -> bool {
        !matches!(self, ReplaceDirectory | Reimage | RestoreOldCopy)
    }

    /// Injects the fault, calls `wait_for_service` with the nodes that must stay available, and
    /// ends the fault.
    pub fn inject_into(
        self,
        group: &mut Group,
        control: &ClientControl,
        image: &Path,
        rng: &mut Rng,
        wait_for_service: impl Fn(&Group, &[NodeId]),
    ) {
        let leader = group.wait_for_leader();
        let mut majority = group.other_ids(leader);
        rng.shuffle(&mut majority);
        // The largest minority that includes the leader.
        let mut minority = majority.split_off(group.ids().len() / 2 + 1);
        minority.insert(0, leader);
        match self {
            Kill | PartitionAndKill => {
                if matches!(self, PartitionAndKill) {
                    group.network().partition_nodes(&minority, &majority);
                    sleep_ms(rng.u64(50..150));
                }
                minority.iter().for_each(|&id| group.kill_node(id));
                wait_for_service(group, &majority);
                minority.iter().for_each(|&id| group.start_node(id));
            }
            Pause | PauseAndPartition => {
                minority.iter().for_each(|&id| group.pause_node(id));
                if matches!(self, PauseAndPartition) {
                    group.network().partition_nodes(&minority, &majority);
                }
                wait_for_service(group, &majority);
                minority.iter().for_each(|&id| group.resume_node(id));
                sleep_ms(rng.u64(100..300));
            }
            Partition | BlockOutbound | BlockInbound | Firewall => {
                let network = group.network();
                match self {
                    Partition => network.partition_nodes(&minority, &majority),
                    BlockOutbound => network.block_traffic(&minority, &majority),
                    BlockInbound => network.block_traffic(&majority, &minority),
                    _ => network.block_connections(leader, &majority),
                }
                wait_for_service(group, &majority);
            }
            IdlePartition => {
                let exclude_nodes = |ids: &[NodeId]| {
                    *control.excluded_ports.lock().unwrap() =
                        ids.iter().map(|&id| group.port(id)).collect();
                };
                exclude_nodes(&group.ids());
                sleep_ms(300);
                // An idle leader periodically logs its clock. The longest idle gap follows.
                let get_commit_index =
                    || group.get_status(leader).map(|status| status.get_number("commit_index"));
                let before = get_commit_index();
                wait_until("the leader logs its clock", || get_commit_index() != before);
                group.network().partition_nodes(&minority, &majority);
                exclude_nodes(&minority);
                wait_for_service(group, &majority);
                exclude_nodes(&[]);
            }
            PartialPartition => {
                group.network().partition_nodes(&[leader], &majority[..1]);
                sleep_ms(rng.u64(500..1000));
                wait_for_service(group, &majority[1..]);
            }
            ResetConnections => {
                for _ in 0..5 {
                    group.network().reset_connections();
                    sleep_ms(rng.u64(..60));
                }
            }
            SkewClocks => {
                // The offsets remain during the faults that follow.
                for id in group.ids() {
                    let max_offset = *rng.choice(&[2, 3600, 400 * 86_400]).unwrap();
                    group.set_clock(id, rng.i64(-max_offset..=max_offset));
                }
                wait_for_service(group, &[leader]);
                group.transfer_leadership(majority[0]);
            }
            RestartAll => {
                group.ids().into_iter().for_each(|id| group.kill_node(id));
                for &id in majority.iter().chain(&minority) {
                    if rng.bool() {
                        group.reboot_node(id);
                    }
                    group.start_node(id);
                }
            }
            Wipe => {
                let id = *rng.choice(&group.ids()).unwrap();
                group.wipe_node(id);
                group.start_node(id);
            }
            ReplaceDirectory => {
                let id = group.ids()[0];
                group.wipe_node(id);
                group.start_node_with_initial_members(id);
                wait_for_service(group, &group.other_ids(id));
                sleep_ms(ELECTION_WINDOW_MS / 2);
                group.start_node(id);
            }
            Reimage | RestoreOldCopy => {
                // The reverted node and the lagging ones form a majority.
                let (reverted, lagging) = (majority[0], &majority[1..]);
                let copy =
                    matches!(self, RestoreOldCopy).then(|| copy_before_restart(group, reverted));
                lagging.iter().for_each(|&id| group.kill_node(id));
                wait_for_service(group, &minority);
                minority.iter().for_each(|&id| group.kill_node(id));
                group.restore_node(reverted, copy.as_ref().map_or(image, TestDirectory::path));
                majority.iter().for_each(|&id| group.start_node(id));
                sleep_ms(ELECTION_WINDOW_MS);
                minority.iter().for_each(|&id| group.start_node(id));
            }
            ReplaceNode => {
                let old_id = *rng.choice(&group.ids()).unwrap();
                let program = group.builder_mut(old_id).program().to_owned();
                let new_id = group.prepare_node();
                group.builder_mut(new_id).set_program(program);
                group.add_prepared_node(new_id);
                group.remove_node(old_id);
            }
        }
        group.network().heal_partitions();
    }
}
