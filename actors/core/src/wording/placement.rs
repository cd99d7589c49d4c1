//! Why ranks do not fit on the hosts or their CPUs, and what to do about it.

use std::fmt::{self, Display, Formatter};

use rlaunch_wire::cpus::Level;
use rlaunch_wire::job::MAX_RANKS;

use crate::binding::{CpuLocation, MissingCpus};
use crate::placement::{PlacementError, Resource};
use crate::text::{count, listed};

impl Display for PlacementError {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Self::TooLittle { of, ranks, room } => {
                let asked = count(ranks, "rank");
                writeln!(f, "not enough {}: {asked} asked for, with room for {room}", name(of))?;
                f.write_str(advice(of))?;
                if looks_like_task_list(ranks, room) {
                    write!(
                        f,
                        "\nto run a program that often, as slots fall free, use --array 1-{ranks} \
                         or --tasks"
                    )?;
                }
                Ok(())
            }
            Self::HostTooSmall { ref host, ranks, room } => {
                let room = count(room, "rank");
                writeln!(f, "{host} has room for {room}, not the {ranks} asked for on each host")?;
                f.write_str(advice(Resource::Slots))
            }
            Self::TaskTooLarge { task, size, most } => {
                f.write_str(&super::tasks::too_large(task, size, most))
            }
            Self::NoSlots => write!(f, "the hosts have no slots for this job"),
            Self::OnlySpares { spares, hosts } => {
                write!(f, "--spares {spares} leaves no host for the ranks: there are only {hosts}")
            }
            Self::TooFewHosts { wanted, hosts } => {
                let wanted = count(wanted, "host");
                write!(f, "--nnodes asks for {wanted}, but only {hosts} can take ranks")
            }
            Self::TooManyRanks(ranks) => {
                write!(f, "{ranks} ranks are over the limit of {MAX_RANKS} in one job")
            }
            Self::UnknownHost { ref name, ref nearest } => write!(
                f,
                "{name} is not among the hosts that can take ranks; the nearest name is {nearest}"
            ),
            Self::NoReader { rank, size } => {
                let size = count(size, "rank");
                write!(f, "--stdin {rank} names no rank: the job has {size}, counted from 0")
            }
        }
    }
}

/// So many more ranks than slots are hardly meant to run at once.
fn looks_like_task_list(ranks: u64, room: u64) -> bool {
    ranks >= 100 && ranks >= room.saturating_mul(4)
}

fn name(resource: Resource) -> &'static str {
    match resource {
        Resource::Slots | Resource::MaxSlots => "slots",
        Resource::Cores => "cores",
        Resource::Gpus => "GPUs",
    }
}

fn advice(lacking: Resource) -> &'static str {
    match lacking {
        Resource::Slots => "ask for fewer ranks, list more slots, or use --oversubscribe",
        Resource::MaxSlots => "ask for fewer ranks, or raise max_slots in the hostfile",
        Resource::Cores => {
            "ask for fewer ranks or CPUs, or let ranks share cores with --oversubscribe"
        }
        Resource::Gpus => {
            "ask for fewer ranks or GPUs; a CUDA_VISIBLE_DEVICES that is set limits each host"
        }
    }
}

impl Display for MissingCpus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let first = self.wanted.numbers.start();
        match self.wanted.level {
            Some(level) => write!(f, "cannot bind a rank to {level} {first}")?,
            None => write!(f, "cannot bind a rank to CPU {first}")?,
        }
        if let Some(sockets) = &self.wanted.sockets {
            write!(f, " of socket {}", sockets.start())?;
        }
        write!(f, ": the job has only {}\nlist others, or bind to none", self.available)
    }
}

/// `socket 1, cores 4-5 (CPUs 4-5,12-13)`.
impl Display for CpuLocation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let sockets = listed(&Level::Socket.to_string(), &self.sockets);
        let cores = listed(&Level::Core.to_string(), &self.cores);
        write!(f, "{sockets}, {cores} ({})", listed("CPU", &self.cpus))
    }
}
