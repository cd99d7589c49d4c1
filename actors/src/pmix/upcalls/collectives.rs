//! Fences, connections and groups. libpmix calls each once all of this host's members have.

use std::ffi::{c_char, c_int};

use bytes::Bytes;
use rlaunch_wire::pmix::{Answer, Call, Collective};

use super::callbacks::{then_data, then_done, then_infos};
use crate::pmix::abi::{self, Info, OnData, OnDone, OnInfos, Proc, Status, Token, status};
use crate::pmix::server::server;
use crate::pmix::values::{find, find_timeout, os_string, slice};

/// What each host brings to a new group, and what all of them get back.
const GROUP_DATA: &str = "pmix.grp.endpt";

fn gather(
    collective: Collective,
    procs: &[Proc],
    infos: &[Info],
    data: &[u8],
    then: impl FnOnce(Answer) + Send + 'static,
) -> Status {
    let Some(members) = procs.iter().map(|proc| server().to_wire(proc)).collect() else {
        // One of them is no rank of this DVM.
        return status::NOT_FOUND;
    };
    let call = Call::Gather { collective, members, data: Bytes::copy_from_slice(data) };
    server().ask(call, find_timeout(infos), then)
}

pub unsafe extern "C" fn fence(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    data: *const u8,
    length: usize,
    done: OnData,
    token: Token,
) -> Status {
    let procs = unsafe { slice(procs, count) };
    let infos = unsafe { slice(infos, info_count) };
    let data = unsafe { slice(data, length) };
    gather(Collective::Fence, procs, infos, data, then_data(done, token))
}

pub unsafe extern "C" fn connect(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let procs = unsafe { slice(procs, count) };
    let infos = unsafe { slice(infos, info_count) };
    gather(Collective::Connect, procs, infos, &[], then_done(done, token))
}

pub unsafe extern "C" fn disconnect(
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: Option<OnDone>,
    token: Token,
) -> Status {
    let procs = unsafe { slice(procs, count) };
    let infos = unsafe { slice(infos, info_count) };
    gather(Collective::Disconnect, procs, infos, &[], then_done(done, token))
}

pub unsafe extern "C" fn group(
    operation: c_int,
    name: *const c_char,
    procs: *const Proc,
    count: usize,
    infos: *const Info,
    info_count: usize,
    done: OnInfos,
    token: Token,
) -> Status {
    let name = unsafe { os_string(name) }.to_string_lossy().into();
    let procs = unsafe { slice(procs, count) };
    let infos = unsafe { slice(infos, info_count) };
    if operation == abi::GROUP_CONSTRUCT {
        form_group(name, procs, infos, done, token)
    } else {
        dissolve_group(name, procs, infos, done, token)
    }
}

fn form_group(name: String, procs: &[Proc], infos: &[Info], done: OnInfos, token: Token) -> Status {
    if find(infos, "pmix.grp.add").is_some() {
        return status::NOT_SUPPORTED;
    }
    let members = procs.to_vec();
    let then = then_infos(done, token, move |results, answer| {
        let Answer::Gathered { data, number } = answer else { return };
        results.size("pmix.grp.ctxid", number as usize).procs("pmix.grp.mbrs", &members);
        if !data.is_empty() {
            results.bytes(GROUP_DATA, &data);
        }
    });
    let data = find(infos, GROUP_DATA).map(Info::bytes).unwrap_or_default();
    gather(Collective::FormGroup(name), procs, infos, data, then)
}

fn dissolve_group(
    name: String,
    procs: &[Proc],
    infos: &[Info],
    done: OnInfos,
    token: Token,
) -> Status {
    // libpmix 5.0.8 asks twice for a group within one host, unless it is answered at once.
    if find(infos, "pmix.grp.lcl").is_some() {
        return status::DONE_AT_ONCE;
    }
    let then = then_infos(done, token, |_, _| ());
    gather(Collective::DissolveGroup(name), procs, infos, &[], then)
}
