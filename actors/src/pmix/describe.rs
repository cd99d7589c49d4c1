//! Tells libpmix what a world consists of.

use std::ptr::null_mut;

use rlaunch_wire::job::Share;
use rlaunch_wire::pmix::{self, Role, WorldLayout};

use super::BoundCpus;
use super::abi::RANK_WILDCARD;
use super::library::{check, library};
use super::server::{Server, server};
use super::values::Infos;

/// libpmix works out who shares a host from these.
pub fn add_maps(infos: &mut Infos, world: &WorldLayout) {
    let ranks = |share: &Share| {
        Vec::from_iter(share.ranks().map(|(rank, _)| (rank - world.first_rank).to_string()))
            .join(",")
    };
    let (hosts, ranks): (Vec<_>, Vec<_>) =
        world.hosts.iter().map(|(host, share)| (&**host, ranks(share))).unzip();
    infos.text("pmix.nmap", hosts.join(",")).text("pmix.pmap", ranks.join(";"));
}

/// Open MPI's collectives hang if two ranks disagree on whether they share a host, and libpmix tells
/// only some of them. So to every rank, another world is on other hosts.
pub fn register_other(mut world: WorldLayout) -> Result<(), String> {
    for (host, _) in world.hosts.iter_mut().filter(|(host, _)| *host == server().host) {
        host.insert_str(0, "also-");
    }
    register(&world)
}

pub fn register(world: &WorldLayout) -> Result<(), String> {
    let Server { spec, share, directory, .. } = server();
    let is_own = world.id == spec.id;
    let name = server().to_native(pmix::WorldRank { world: world.id, rank: None });
    let size = world.hosts.iter().map(|(_, share)| share.size()).sum();

    let mut infos = Infos::default();
    infos
        .text("pmix.jobid", name.name().0)
        .number("pmix.job.size", size)
        .number("pmix.max.size", size);
    infos
        .number("pmix.univ.size", world.universe_size)
        .number("pmix.job.napps", world.commands.len() as u32);
    add_maps(&mut infos, world);
    add_programs_and_ranks(&mut infos, world);
    match world.role {
        Role::Main => {}
        Role::Spawned { parent } => {
            _ = infos.flag("pmix.spawned").proc("pmix.parent", &server().to_native(parent))
        }
        Role::Debugger { target } => {
            let target = server().to_native(pmix::WorldRank { world: target, rank: None });
            infos.proc("pmix.dbg.tgt", &target).text("pmix.dbg.job", target.name().0);
        }
    }
    if is_own {
        // Open MPI 4 deletes the second when it ends, so that cannot be the directory itself.
        let own = directory.join("world");
        std::fs::create_dir(&own)
            .map_err(|error| format!("cannot create {}: {error}", own.display()))?;
        infos.text("pmix.tmpdir", &own).text("pmix.nsdir", &own).flag("pmix.tdir.rmclean");
        if spec.launch.debugging.stop_in_init {
            infos.rank("pmix.dbg.init", RANK_WILDCARD);
        }
    }

    let clients = if is_own { share.size().cast_signed() } else { 0 };
    // SAFETY: with no callback, it returns when it is done with its arguments.
    check("PMIx_server_register_nspace", unsafe {
        (library().register_world)(
            name.namespace.as_ptr(),
            clients,
            infos.as_ptr(),
            infos.len(),
            None,
            null_mut(),
        )
    })
}

fn add_programs_and_ranks(infos: &mut Infos, world: &WorldLayout) {
    let mut sizes = vec![0; world.commands.len()];
    for run in world.hosts.iter().flat_map(|(_, share)| &share.runs) {
        sizes[run.program as usize] += run.ranks.len() as u32;
    }
    let leaders = Vec::from_iter(
        sizes.iter().scan(0, |next, size| Some(std::mem::replace(next, *next + size))),
    );
    for (program, command) in world.commands.iter().enumerate() {
        let mut about = Infos::default();
        about.number("pmix.appnum", program as u32).number("pmix.app.size", sizes[program]);
        about.rank("pmix.aldr", leaders[program]).text("pmix.app.argv", command);
        infos.nested("pmix.app.arr", &about);
    }
    for (host, share) in &world.hosts {
        for (local_rank, (rank, program)) in share.ranks().enumerate() {
            let cpus = server().cpus.get(&rank).filter(|_| world.id == server().spec.id);
            let (rank, mut about) = (rank - world.first_rank, Infos::default());
            // The rank must come first, and the next two must have 16 bits.
            about
                .rank("pmix.rank", rank)
                .short("pmix.lrank", local_rank as u16)
                .short("pmix.nrank", local_rank as u16);
            about
                .number("pmix.appnum", program as u32)
                .rank("pmix.apprank", rank - leaders[program]);
            about.number("pmix.nodeid", share.host_index).text("pmix.hname", host);
            if let Some(BoundCpus { cpuset, locality }) = cpus {
                about.text("pmix.cpuset", cpuset).text("pmix.locstr", locality);
            }
            infos.nested("pmix.pdata", &about);
        }
    }
}
