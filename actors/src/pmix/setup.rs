//! Has libpmix prepare the fabric for a world: once on its first host, and then on each.

use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc;

use bytes::Bytes;
use rlaunch_wire::Rank;
use rlaunch_wire::env_edit::split_variable;
use rlaunch_wire::job::{Environment, Setup};
use rlaunch_wire::pmix::{self, Answer, Call, Collective, FromServer, WorldLayout};

use super::abi::{Info, OnDone, Status, Token, status};
use super::daemon_reader::DaemonReader;
use super::describe;
use super::library::{check, library};
use super::server::{server, variables_for};
use super::values::{Infos, pack, slice};

/// `started` says whether libpmix works here. If not, the other hosts must still hear from this one.
pub fn prepare(
    world: &WorldLayout,
    started: Result<(), String>,
    reader: &mut DaemonReader,
) -> Result<(), String> {
    let setup = server().spec.launch.pmix.setup;
    if setup == Setup::Never || (setup == Setup::Always && started.is_err()) {
        return started;
    }
    let is_first = started.is_ok() && server().share.host_index == 0;
    let own = if is_first { for_the_world(world)? } else { Bytes::new() };
    let all = pmix::WorldRank { world: world.id, rank: None };
    server().ask(Call::Gather(Collective::Setup, vec![all], own), None, drop);
    let variables = match reader.await_answer()? {
        Answer::Gathered(shared, _) if started.is_ok() => for_this_host(&Infos::unpack(&shared))?,
        _ => Vec::new(),
    };
    server().tell(FromServer::Prepared(variables));
    started
}

fn for_the_world(world: &WorldLayout) -> Result<Bytes, String> {
    type Results = mpsc::Sender<(Status, Bytes)>;
    unsafe extern "C" fn set_up(
        status: Status,
        infos: *const Info,
        count: usize,
        outcome: Token,
        release: Option<OnDone>,
        token: Token,
    ) {
        // SAFETY: the results are ours until they are released, and the token is the box from below.
        unsafe {
            let _ =
                Box::from_raw(outcome.cast::<Results>()).send((status, pack(slice(infos, count))));
            release.inspect(|release| release(status::SUCCESS, token));
        }
    }
    let mut infos = Infos::default();
    describe::add_maps(infos.flag("pmix.setup.all"), world);
    let (name, (outcome, done)) = (server().own(world.first_rank).namespace, mpsc::channel());
    let outcome: Box<Results> = Box::new(outcome);
    // SAFETY: the arguments outlive the callback, which is waited for.
    check("PMIx_server_setup_application", unsafe {
        (library().setup_application)(
            name.as_ptr(),
            infos.as_ptr(),
            infos.len(),
            set_up,
            Box::into_raw(outcome).cast(),
        )
    })?;
    let (status, results) = done.recv().unwrap_or((status::NOT_FOUND, Bytes::new()));
    check("PMIx_server_setup_application", status).map(|()| results)
}

fn for_this_host(shared: &Infos) -> Result<Vec<(Rank, Environment)>, String> {
    let name = server().own(server().spec.first_rank).namespace;
    // SAFETY: with no callback, it returns when it is done with its arguments. Its status is of no
    // use: 4.2 reports an error after it has succeeded.
    unsafe {
        (library().setup_local_support)(
            name.as_ptr(),
            shared.as_ptr(),
            shared.len(),
            None,
            std::ptr::null_mut(),
        )
    };
    let for_rank = |(rank, _)| {
        let own = variables_for(rank)?.into_iter().filter_map(|entry| split_variable(&entry));
        let all = shared.iter().filter_map(Info::variable).chain(own);
        // The daemon has told the rank how to reach the server.
        Ok((rank, all.filter(|(name, _)| !name.as_bytes().starts_with(b"PMIX_")).collect()))
    };
    server().share.ranks().map(for_rank).collect()
}
