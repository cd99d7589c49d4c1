//! Has libpmix prepare the fabric for a world: once on its first host, and then on each.

use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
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
    let data = if is_first { for_the_world(world)? } else { Bytes::new() };
    let members = vec![pmix::WorldRank { world: world.id, rank: None }];
    server().ask(Call::Gather { collective: Collective::Setup, members, data }, None, drop);

    let variables = match reader.await_answer()? {
        Answer::Gathered { data, .. } if started.is_ok() => for_this_host(&Infos::unpack(&data))?,
        _ => Vec::new(),
    };
    server().tell(FromServer::Prepared(variables));
    started
}

/// Returns what all hosts must be given, packed.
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
        // SAFETY: the token is the box from below.
        let sender = unsafe { Box::from_raw(outcome.cast::<Results>()) };
        // SAFETY: libpmix keeps the results until they are released.
        let results = pack(unsafe { slice(infos, count) });
        let _ = sender.send((status, results));
        if let Some(release) = release {
            // SAFETY: it is called once, with its own token.
            unsafe { release(status::SUCCESS, token) };
        }
    }

    let mut infos = Infos::default();
    infos.flag("pmix.setup.all");
    describe::add_maps(&mut infos, world);
    let name = server().whole(server().spec.id).namespace;
    let (sender, receiver): (Results, _) = mpsc::channel();
    let token = Box::into_raw(Box::new(sender)).cast();
    // SAFETY: the arguments outlive the callback, which is waited for.
    let status = unsafe {
        (library().setup_application)(name.as_ptr(), infos.as_ptr(), infos.len(), set_up, token)
    };
    check("PMIx_server_setup_application", status)?;

    let (status, results) = receiver.recv().unwrap_or((status::NOT_FOUND, Bytes::new()));
    check("PMIx_server_setup_application", status)?;
    Ok(results)
}

/// Returns the variables that the fabric has for each rank.
fn for_this_host(shared: &Infos) -> Result<Vec<(Rank, Environment)>, String> {
    let name = server().whole(server().spec.id).namespace;
    let count = shared.len();
    // SAFETY: with no callback, it returns when it is done with its arguments. Its status is of no
    // use: 4.2 reports an error after it has succeeded.
    unsafe {
        (library().setup_local_support)(name.as_ptr(), shared.as_ptr(), count, None, null_mut())
    };

    let mut environments = Vec::new();
    for (rank, _) in server().share.ranks() {
        let mut variables = Environment::from_iter(shared.iter().filter_map(Info::variable));
        variables.extend(variables_for(rank)?.iter().filter_map(|entry| split_variable(entry)));
        // The daemon has told the rank how to reach the server.
        variables.retain(|(name, _)| !name.as_bytes().starts_with(b"PMIX_"));
        environments.push((rank, variables));
    }
    Ok(environments)
}
