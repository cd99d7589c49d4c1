//! `--dry-run`: shows where the ranks would go.

use std::io::{self, BufWriter, Write};

use rlaunch_actors::os;
use rlaunch_core::placement::{self, Offer, Placement, Use};
use rlaunch_core::text::{count, fold};
use rlaunch_wire::cpus::Level;
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::job::JobRequest;
use rlaunch_wire::layout::Layout;
use serde_json::json;

use super::hosts::hosts_that_are_up;
use crate::ctl::table;
use crate::failure::Failure;
use crate::verbosity::warn;

pub(super) fn show(
    request: &JobRequest,
    hosts: Vec<HostSpec>,
    dvm: Option<&str>,
    as_json: bool,
) -> Result<(), Failure> {
    let hosts = if dvm.is_some() { hosts_that_are_up(dvm)? } else { hosts };
    let shape = os::hardware::discover().shape(match request.layout.one_rank_per {
        Some(_) => os::gpus::installed().map_or(0, |(_, gpus)| gpus as u32),
        None => u32::MAX,
    });
    if request.layout.gpus.is_some_and(|gpus| gpus.listed.is_none()) {
        warn("assuming that each host has GPUs for all its slots");
    }
    let offers = Vec::from_iter(hosts.iter().map(|host| Offer::new(host, shape, Use::default())));
    let placement = placement::place_job(&request.layout, request.launch.stdin, &offers)
        .map_err(Failure::usage)?;

    let here = os::host_name();
    let Layout { binding, ranks_per_host, .. } = request.layout;
    let matters = |host: &HostSpec| {
        binding.is_some() || (host.slots == Slots::PerCore && ranks_per_host.is_none())
    };
    let guessed = hosts.iter().filter(|host| matters(host) && host.name != here);
    let guessed = fold(guessed.map(|host| host.name.as_str()));
    if !guessed.is_empty() {
        warn(&format!(
            "assuming {} on {guessed}, as this machine has",
            count(shape.count(Level::Core), "core")
        ));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let write = if as_json { write_json } else { write_table };
    write(&mut out, &request.layout, &offers, &placement)?;
    Ok(out.flush()?)
}

/// Rank by rank, since ten million of them would not fit in memory as one JSON value.
fn write_json(
    out: &mut dyn Write,
    layout: &Layout,
    offers: &[Offer],
    placement: &Placement,
) -> io::Result<()> {
    let hosts = offers.iter().map(|offer| {
        let HostSpec { name, user, port, .. } = offer.host;
        json!({ "name": name, "user": user, "port": port, "slots": placement::slots(layout, offer) })
    });
    write!(out, r#"{{"hosts":{},"ranks":["#, serde_json::Value::from_iter(hosts))?;
    let mut local_ranks = vec![0; offers.len()];
    for (rank, &host) in placement.hosts.iter().enumerate() {
        let (name, local_rank) = (&offers[host].host.name, local_ranks[host]);
        let entry = json!({ "rank": rank, "host": name, "local_rank": local_rank });
        write!(out, "{}{entry}", if rank == 0 { "" } else { "," })?;
        local_ranks[host] += 1;
    }
    writeln!(out, "]}}")
}

fn write_table(
    out: &mut dyn Write,
    layout: &Layout,
    offers: &[Offer],
    placement: &Placement,
) -> io::Result<()> {
    let shares = placement.shares();
    let rows = offers.iter().enumerate().map(|(index, offer)| {
        let runs = shares.get(&index).into_iter().flat_map(|share| &share.runs);
        let runs = runs.map(|run| match (run.ranks.start, run.ranks.end - 1) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
        let slots = placement::slots(layout, offer).to_string();
        [offer.host.name.clone(), slots, Vec::from_iter(runs).join(",")]
    });
    out.write_all(table::render(["HOST", "SLOTS", "RANKS"], rows).as_bytes())
}
