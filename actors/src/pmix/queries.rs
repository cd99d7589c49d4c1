//! Turns a query into a call to the head, and the head's answer into the query's result.

use rlaunch_wire::AttemptId;
use rlaunch_wire::pmix::{self, Answer, Call, ProcessEntry, WorldRank};

use super::abi::{Info, PROC_STATE_RUNNING, PROC_STATE_TERMINATED, Proc, ProcInfo, Status, status};
use super::describe;
use super::server::server;
use super::values::{Infos, c_string, find_text};

pub enum Question {
    Worlds,
    /// Always 0, since rlaunch defines no process sets.
    ProcessSetCount,
    /// Always empty.
    ProcessSetNames,
    ProcessTable {
        world: AttemptId,
        on_this_host: bool,
    },
    /// From `PMIx_Resolve_nodes`, since libpmix 5.0.8.
    Hosts(AttemptId),
    /// From `PMIx_Resolve_peers`, since libpmix 5.0.8.
    Peers {
        world: AttemptId,
        host: String,
    },
}

impl Question {
    pub fn read(key: &str, qualifiers: &[Info]) -> Result<Self, Status> {
        let spec = &server().spec;
        let named = find_text(qualifiers, "pmix.nspace").filter(|name| !name.is_empty());
        let world = match &named {
            Some(name) => pmix::world_named(spec.dvm_identity, name).ok_or(status::NOT_FOUND),
            None => Ok(spec.id),
        };
        Ok(match key {
            "pmix.qry.ns" => Self::Worlds,
            "pmix.qry.psetnum" => Self::ProcessSetCount,
            "pmix.qry.psets" => Self::ProcessSetNames,
            "pmix.qry.ptable" => Self::ProcessTable { world: world?, on_this_host: false },
            "pmix.qry.lptable" => Self::ProcessTable { world: world?, on_this_host: true },
            // With no name, libpmix itself answers for all the worlds that it knows.
            "pmix.qry.node" if named.is_some() => Self::Hosts(world?),
            "pmix.qry.peers" if named.is_some() => {
                let host = find_text(qualifiers, "pmix.hname");
                Self::Peers { world: world?, host: host.unwrap_or(server().host.clone()) }
            }
            _ => return Err(status::NOT_SUPPORTED),
        })
    }

    /// What to ask the head. `None` if this server knows enough.
    pub fn call(&self) -> Option<Call> {
        match *self {
            Self::Worlds => Some(Call::Worlds),
            Self::ProcessSetCount | Self::ProcessSetNames => None,
            Self::ProcessTable { world, on_this_host } => {
                Some(Call::ProcessTable { world, on_this_host })
            }
            Self::Hosts(world) | Self::Peers { world, .. } => {
                // The head describes a world before it answers a call that names it.
                let is_known = server().state().worlds.contains_key(&world);
                (!is_known).then_some(Call::Fetch(WorldRank { world, rank: None }))
            }
        }
    }

    pub fn add_result(self, results: &mut Infos, key: &str, answer: &Answer) {
        let layout_of = |world| server().state().worlds.get(&world).cloned();
        match (self, answer) {
            (Self::Worlds, Answer::Worlds(worlds)) => {
                let identity = server().spec.dvm_identity;
                let names = worlds.iter().map(|&world| pmix::namespace(identity, world));
                results.text(key, Vec::from_iter(names).join(","));
            }
            (Self::ProcessSetCount, _) => {
                results.size(key, 0);
            }
            (Self::ProcessSetNames, _) => {
                results.text(key, "");
            }
            (Self::ProcessTable { .. }, Answer::Processes(processes)) => {
                add_table(results, key, processes)
            }
            (Self::Hosts(world), _) if let Some(world) = layout_of(world) => {
                results.text(key, describe::node_list(&world));
            }
            (Self::Peers { world, host }, _) if let Some(world) = layout_of(world) => {
                let host = world.hosts.iter().find(|known| known.name == host);
                let procs = host.map(|host| describe::procs_on(&world, host));
                results.procs(key, &procs.unwrap_or_default());
            }
            _ => {}
        }
    }
}

fn add_table(results: &mut Infos, key: &str, processes: &[ProcessEntry]) {
    // The rows only point to these, until libpmix has copied them.
    let hosts = Vec::from_iter(processes.iter().map(|process| c_string(&process.host)));
    let programs = Vec::from_iter(processes.iter().map(|process| c_string(&process.program)));
    let rows = processes.iter().enumerate().map(|(row, process)| ProcInfo {
        proc: Proc::new(&process.namespace, process.rank_in_world),
        host: hosts[row].as_ptr(),
        executable: programs[row].as_ptr(),
        pid: process.pid.unwrap_or_default().cast_signed(),
        exit_code: 0,
        state: if process.is_running { PROC_STATE_RUNNING } else { PROC_STATE_TERMINATED },
    });
    results.table(key, &Vec::from_iter(rows));
}
