//! Tells libpmix what a world consists of.

use std::ptr::null_mut;

use rlaunch_wire::Rank;
use rlaunch_wire::pmix::{self, Role, WorldHost, WorldLayout};

use super::BoundCpus;
use super::abi::{Proc, RANK_WILDCARD};
use super::library::{self, check, library};
use super::server::server;
use super::values::Infos;

/// Adds the node map and the process map, from which libpmix works out who shares a host.
pub fn add_maps(infos: &mut Infos, world: &WorldLayout) {
    let ranks = Vec::from_iter(world.hosts.iter().map(|host| peer_list(world, host)));
    infos.text("pmix.nmap", node_list(world)).text("pmix.pmap", ranks.join(";"));
}

pub fn node_list(world: &WorldLayout) -> String {
    Vec::from_iter(world.hosts.iter().map(|host| &*host.name)).join(",")
}

/// The world's ranks on the host.
pub fn procs_on(world: &WorldLayout, host: &WorldHost) -> Vec<Proc> {
    let name = |rank| server().to_native(pmix::WorldRank { world: world.id, rank: Some(rank) });
    ranks_on(world, host).map(name).collect()
}

fn ranks_on(world: &WorldLayout, host: &WorldHost) -> impl Iterator<Item = Rank> {
    host.share.ranks().map(|(rank, _)| rank - world.first_rank)
}

fn peer_list(world: &WorldLayout, host: &WorldHost) -> String {
    Vec::from_iter(ranks_on(world, host).map(|rank| rank.to_string())).join(",")
}

/// Tells libpmix of a world: this server's own, or one that its ranks have met.
pub fn register(world: &WorldLayout) -> Result<(), String> {
    let is_own = world.id == server().spec.id;
    let name = server().whole(world.id);

    let mut infos = Infos::default();
    add_job(&mut infos, world, &name);
    add_hosts(&mut infos, world);
    let leaders = add_programs(&mut infos, world);
    add_ranks(&mut infos, world, &leaders);
    if is_own {
        add_own(&mut infos)?;
    }

    let clients = if is_own { server().share.size().cast_signed() } else { 0 };
    let name = name.namespace.as_ptr();
    // SAFETY: with no callback, it returns when it is done with its arguments.
    let status = unsafe {
        (library().register_world)(name, clients, infos.as_ptr(), infos.len(), None, null_mut())
    };
    check("PMIx_server_register_nspace", status)?;
    server().state().worlds.insert(world.id, world.clone().into());
    Ok(())
}

fn add_job(infos: &mut Infos, world: &WorldLayout, name: &Proc) {
    let size = world.hosts.iter().map(|host| host.share.size()).sum();
    let universe_size = if world.universe_size == 0 { size } else { world.universe_size };
    infos.text("pmix.jobid", name.namespace());
    infos.number("pmix.job.size", size);
    infos.number("pmix.max.size", universe_size.max(size));
    infos.number("pmix.univ.size", universe_size);
    infos.number("pmix.job.napps", world.programs.len() as u32);
    infos.rank("pmix.offset", world.first_rank);
    add_parent(infos, world);
    if let Role::Debugger { target } = world.role {
        let target = server().whole(target);
        infos.proc("pmix.dbg.tgt", &target).text("pmix.dbg.job", target.namespace());
    }
}

fn add_parent(infos: &mut Infos, world: &WorldLayout) {
    if let Role::Spawned { parent } = world.role {
        infos.flag("pmix.spawned").proc("pmix.parent", &server().to_native(parent));
    }
}

/// What only the server's own world is given.
fn add_own(infos: &mut Infos) -> Result<(), String> {
    // Open MPI 4 deletes PMIX_NSDIR when it ends, so that cannot be the server's own directory.
    let own = server().directory.join("world");
    std::fs::create_dir(&own)
        .map_err(|error| format!("cannot create {}: {error}", own.display()))?;
    infos.text("pmix.tmpdir", &own).text("pmix.nsdir", &own).flag("pmix.tdir.rmclean");
    if server().spec.launch.debugging.stop_in_init {
        infos.rank("pmix.dbg.init", RANK_WILDCARD);
    }
    Ok(())
}

fn add_hosts(infos: &mut Infos, world: &WorldLayout) {
    let is_here = |host: &WorldHost| host.name == server().host;
    // Open MPI looks for another world's PMIX_LOCAL_PEERS only in its own cache, which libpmix
    // fills for some ranks and not for others. Its collectives hang if two ranks disagree on
    // whether they share a host, so it is given neither that key nor the maps that imply it.
    let hides_peers = world.id != server().spec.id
        && world.hosts.iter().any(is_here)
        && library::ranks_use_open_mpi(&server().spec);
    for host in &world.hosts {
        let mut about = Infos::default();
        about.text("pmix.hname", &host.name).number("pmix.nodeid", host.node_id);
        about.number("pmix.local.size", host.share.size());
        about.number("pmix.node.size", host.share.size() + host.neighbours.len() as u32);
        about.rank("pmix.lldr", ranks_on(world, host).min().unwrap_or_default());
        if !(hides_peers && is_here(host)) {
            about.text("pmix.lpeers", peer_list(world, host));
        }
        if is_here(host) {
            let mut procs = procs_on(world, host);
            procs.extend(host.neighbours.iter().map(|&proc| server().to_native(proc)));
            about.procs("pmix.lprocs", &procs);
        }
        infos.nested("pmix.node.arr", &about);
    }
    if hides_peers {
        infos.text("pmix.nlist", node_list(world));
        infos.number("pmix.num.nodes", world.hosts.len() as u32);
    } else {
        add_maps(infos, world);
    }
}

/// Returns each program's first rank.
fn add_programs(infos: &mut Infos, world: &WorldLayout) -> Vec<Rank> {
    let mut sizes = vec![0; world.programs.len()];
    for run in world.hosts.iter().flat_map(|host| &host.share.runs) {
        sizes[run.program as usize] += run.ranks.len() as u32;
    }
    let mut leaders = Vec::new();
    let mut leader = 0;
    for (number, (program, size)) in (0..).zip(world.programs.iter().zip(sizes)) {
        let mut about = Infos::default();
        about.number("pmix.appnum", number).number("pmix.app.size", size);
        about.rank("pmix.aldr", leader).text("pmix.app.argv", &program.command);
        if let Some(directory) = &program.directory {
            about.text("pmix.wdir", directory);
        }
        infos.nested("pmix.app.arr", &about);
        leaders.push(leader);
        leader += size;
    }
    leaders
}

fn add_ranks(infos: &mut Infos, world: &WorldLayout, leaders: &[Rank]) {
    let is_own = world.id == server().spec.id;
    for host in &world.hosts {
        for (local_rank, (rank_in_job, program)) in (0u32..).zip(host.share.ranks()) {
            let rank = rank_in_job - world.first_rank;
            let mut about = Infos::default();
            // The rank must come first. The local rank and the node rank must have 16 bits.
            about.rank("pmix.rank", rank);
            about.short("pmix.lrank", local_rank as u16);
            about.short("pmix.nrank", (host.first_node_rank + local_rank) as u16);
            about.rank("pmix.grank", rank_in_job);
            about.number("pmix.appnum", program as u32);
            about.rank("pmix.apprank", rank - leaders[program]);
            about.number("pmix.nodeid", host.node_id).text("pmix.hname", &host.name);
            about.number("pmix.reinc", world.attempt);
            // Programs ask for a rank's parent as well as for its world's.
            add_parent(&mut about, world);
            if let Some(BoundCpus { cpuset, locality }) = server().cpus.get(&rank_in_job)
                && is_own
            {
                about.text("pmix.cpuset", cpuset).text("pmix.locstr", locality);
            }
            infos.nested("pmix.pdata", &about);
        }
    }
}
