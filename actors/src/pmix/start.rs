//! Starts libpmix, and registers the world and its ranks with it.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr::null_mut;

use nix::unistd::{getegid, geteuid};
use rlaunch_os as os;
use rlaunch_wire::pmix::{self, FromServer, PmixReport};

use super::daemon_reader::DaemonReader;
use super::library::{self, check, library};
use super::server::{self, Server, server, variables_for};
use super::values::Infos;
use super::{SERVER_NAME, ServerConfig, accept_guard, debugging, describe, setup, upcalls};

/// Returns when the daemon has gone.
pub fn serve(
    config: ServerConfig,
    directory: &Path,
    daemon: UnixStream,
) -> Result<(), Box<dyn Error>> {
    server::init(config, directory, daemon.try_clone()?);
    let started = start_library();
    let mut reader = DaemonReader::new(daemon);
    let world = reader.await_own_world()?;
    let registered =
        started.and_then(|()| describe::register(&world)).and_then(|()| register_clients());
    setup::prepare(&world, registered, &mut reader)?;

    server().tell(FromServer::Listening { port: port()? });
    let pid = std::process::id();
    let directory = directory.to_string_lossy().into();
    server().report(PmixReport::Serving(pmix::ServerContact { pid, directory }));
    Ok(reader.serve()?)
}

fn start_library() -> Result<(), String> {
    let Server { host, spec, share, directory, .. } = server();
    accept_guard::check_linked()?;
    library::load(spec)?;
    let mut infos = Infos::default();
    infos.text("pmix.srv.nspace", SERVER_NAME).rank("pmix.srv.rank", 0).flag("pmix.srvr.tool");
    infos.text("pmix.hname", host).flag("pmix.fqdn");
    infos.text("pmix.srvr.tmpdir", directory).text("pmix.sys.tmpdir", directory);
    if share.shares_topology() {
        infos.flag("pmix.srvr.share");
    }
    let table = upcalls::table();
    // SAFETY: the table is never freed, and the rest is copied.
    let status = unsafe { (library().init)(table.as_ptr(), infos.as_ptr(), infos.len()) };
    check("PMIx_server_init", status)?;

    // A tool looks for this file under the name that the host has for itself. If that is the name
    // that the user has given it, the file is there already.
    let rendezvous = |host: &str| format!("pmix.{host}.tool.{}", std::process::id());
    let alias = directory.join(rendezvous(&os::host_name()));
    let _ = std::os::unix::fs::symlink(rendezvous(host), alias);
    debugging::watch()
}

fn register_clients() -> Result<(), String> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    for (rank, _) in server().share.ranks() {
        let name = server().own(rank);
        // SAFETY: with no callback, it returns when it is done with its arguments.
        let status = unsafe {
            (library().register_client)(&name, user, group, null_mut(), None, null_mut())
        };
        check("PMIx_server_register_client", status)?;
    }
    Ok(())
}

/// The port on which libpmix listens, from the address that it would give a rank.
fn port() -> Result<u16, String> {
    let variables = variables_for(server().first_own_rank())?;
    let port = variables.iter().find_map(|entry| {
        let address = entry.to_str()?.strip_prefix("PMIX_SERVER_URI")?;
        let (_, port) = address.rsplit_once("tcp4://127.0.0.1:")?;
        port.parse().ok()
    });
    port.ok_or("libpmix does not listen on 127.0.0.1".into())
}
