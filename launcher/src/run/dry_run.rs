//! `--dry-run`: shows where the ranks would go, or which tasks a list would run.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use rlaunch_core::placement::{self, Offer, Placement, Use};
use rlaunch_core::text::{count, fold};
use rlaunch_os as os;
use rlaunch_wire::Rank;
use rlaunch_wire::cpus::{Level, Shape};
use rlaunch_wire::host::{HostSpec, Slots};
use rlaunch_wire::layout::Layout;
use serde_json::json;

use crate::ctl::table;
use crate::failure::Failure;
use crate::plan::{Plan, TaskDefaults, hosts_that_are_up};
use crate::settings::Options;
use crate::tasks::DryRun;

pub(super) fn show(plan: &Plan, options: &Options) -> Result<(), Failure> {
    match plan.task_defaults {
        Some(defaults) => show_tasks(plan, defaults, options),
        None => show_ranks(plan, options),
    }
}

fn show_tasks(plan: &Plan, defaults: TaskDefaults, options: &Options) -> Result<(), Failure> {
    let tasks = DryRun::new(options, defaults, &plan.request)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if options.placement.json {
        let layout = &plan.request.layout;
        let hosts = hosts(plan, options)?;
        let shape = assumed_shape(layout);
        warn_of_guessed_cores(layout, &hosts, shape);
        write!(out, r#"{{"hosts":{},"tasks":"#, describe_hosts(layout, &offers(&hosts, shape)))?;
        tasks.write_json(&mut out)?;
        writeln!(out, "}}")?;
    } else {
        tasks.write_commands(&mut out)?;
    }
    Ok(out.flush()?)
}

fn show_ranks(plan: &Plan, options: &Options) -> Result<(), Failure> {
    let layout = &plan.request.layout;
    let hosts = hosts(plan, options)?;
    let shape = assumed_shape(layout);
    if layout.gpus.is_some_and(|gpus| gpus.listed.is_none()) {
        log::warn!("assuming that each host has GPUs for all its slots");
    }

    let offers = offers(&hosts, shape);
    let placement =
        placement::place_job(layout, plan.request.launch.stdin, &offers).map_err(Failure::usage)?;
    warn_of_guessed_cores(layout, &hosts, shape);

    let mut out = BufWriter::new(io::stdout().lock());
    if options.placement.json {
        write_json(&mut out, layout, &offers, &placement)?;
    } else {
        write_table(&mut out, layout, &offers, &placement)?;
    }
    Ok(out.flush()?)
}

fn hosts(plan: &Plan, options: &Options) -> Result<Vec<HostSpec>, Failure> {
    match &options.job.dvm {
        Some(dvm) => hosts_that_are_up(dvm),
        None => Ok(plan.hosts.clone()),
    }
}

fn offers(hosts: &[HostSpec], shape: Shape) -> Vec<Offer<'_>> {
    hosts.iter().map(|host| Offer::new(host, shape, Use::default())).collect()
}

/// Each host is taken to be like this machine. Its GPUs count only where they decide the ranks.
fn assumed_shape(layout: &Layout) -> Shape {
    let gpus = match layout.one_rank_per {
        Some(_) => os::gpus::installed().map_or(0, |gpus| gpus.count as u32),
        None => u32::MAX,
    };
    os::hardware::discover().shape(gpus)
}

fn warn_of_guessed_cores(layout: &Layout, hosts: &[HostSpec], shape: Shape) {
    let own_name = os::host_name();
    let cores_matter = |host: &HostSpec| {
        layout.binding.is_some()
            || (host.slots == Slots::PerCore && layout.ranks_per_host.is_none())
    };
    let guessed = hosts.iter().filter(|host| cores_matter(host) && host.name != own_name);
    let guessed = fold(guessed.map(|host| host.name.as_str()));
    if !guessed.is_empty() {
        let cores = count(shape.count(Level::Core), "core");
        log::warn!("assuming {cores} on {guessed}, as this machine has");
    }
}

fn describe_hosts(layout: &Layout, offers: &[Offer]) -> serde_json::Value {
    let hosts = offers.iter().map(|offer| {
        let HostSpec { name, user, port, .. } = offer.host;
        json!({ "name": name, "user": user, "port": port, "slots": placement::slots(layout, offer) })
    });
    hosts.collect()
}

/// Rank by rank, since ten million of them would not fit in memory as one JSON value.
fn write_json(
    out: &mut impl Write,
    layout: &Layout,
    offers: &[Offer],
    placement: &Placement,
) -> io::Result<()> {
    let hosts = describe_hosts(layout, offers);
    write!(out, r#"{{"hosts":{hosts},"ranks":["#)?;

    let mut local_ranks = vec![0; offers.len()];
    for (rank, &host) in placement.hosts.iter().enumerate() {
        let name = &offers[host].host.name;
        let entry = json!({ "rank": rank, "host": name, "local_rank": local_ranks[host] });
        let separator = if rank == 0 { "" } else { "," };
        write!(out, "{separator}{entry}")?;
        local_ranks[host] += 1;
    }
    writeln!(out, "]}}")
}

fn write_table(
    out: &mut impl Write,
    layout: &Layout,
    offers: &[Offer],
    placement: &Placement,
) -> io::Result<()> {
    let shares = placement.shares();
    let rows = offers.iter().enumerate().map(|(index, offer)| {
        let runs = shares.get(&index).map_or(&[][..], |share| &share.runs);
        let ranks: Vec<_> = runs.iter().map(|run| describe_ranks(&run.ranks)).collect();
        let slots = placement::slots(layout, offer);
        [offer.host.name.clone(), slots.to_string(), ranks.join(",")]
    });
    out.write_all(table::render(["HOST", "SLOTS", "RANKS"], rows).as_bytes())
}

fn describe_ranks(ranks: &Range<Rank>) -> String {
    let first = ranks.start;
    let last = ranks.end - 1;
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
