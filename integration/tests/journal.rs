//! What a release has stored opens, whole, in every later one. The fixtures are never rewritten.

use std::time::{Duration, SystemTime};

use ciborium::Value;
use rlaunch_core::Time;
use rlaunch_core::head::{Head, HeadInfo, LaunchPolicy, Ledger, Record, Settings};
use rlaunch_wire::journal;
use rlaunch_wire::policy::{Policy, Tries};
use rlaunch_wire::replica::ReplicaId;

/// From a DVM with jobs that had succeeded, failed and been detached, a quarantine and a drain.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/format-1.journal");

/// Fields may have been added since.
fn is_within(stored: &Value, read: &Value) -> bool {
    match (stored, read) {
        (Value::Map(stored), Value::Map(read)) => stored.iter().all(|(key, stored)| {
            read.iter().any(|(other, read)| key == other && is_within(stored, read))
        }),
        (Value::Array(stored), Value::Array(read)) => {
            stored.len() == read.len() && stored.iter().zip(read).all(|(a, b)| is_within(a, b))
        }
        _ => stored == read,
    }
}

#[test]
fn nothing_in_format_1_is_lost_in_reading() {
    let (stored, length) = journal::decode::<Value>(FORMAT_1).unwrap();
    let (read, _) = journal::decode::<Vec<Record>>(FORMAT_1).unwrap();
    assert_eq!(length, FORMAT_1.len());
    let again = Vec::from_iter(read.iter().flat_map(journal::encode));
    let (again, _) = journal::decode(&[journal::HEADER, &again].concat()).unwrap();
    assert!(is_within(&Value::Array(stored), &Value::Array(again)));
}

#[test]
fn a_head_takes_over_from_format_1() {
    let (time, tries) = (Duration::from_secs(30), Tries::Endless);
    let policy = Policy {
        link_timeout: time,
        reconnects: tries,
        initial_delay: time,
        max_delay: time,
        lease: time,
        respawns: tries,
        respawn_window: time,
    };
    let launch = LaunchPolicy { concurrency: 1, timeout: time, attempts: tries, min_hosts: None };
    let settings = Settings {
        name: "default".into(),
        standing: true,
        fanout: 2,
        policy,
        launch,
        fabric: Default::default(),
        fence: Vec::new(),
        replicas: 1,
        origin: "localhost".into(),
        takes_remote_calls: false,
    };
    let (host, date) = ("localhost".into(), SystemTime::UNIX_EPOCH);
    let head_info = HeadInfo {
        host,
        pid: 1,
        addresses: Vec::new(),
        date,
        boot: 0,
        identity: 1,
        replica: ReplicaId::FIRST,
    };
    let (entries, _) = journal::decode::<Vec<Record>>(FORMAT_1).unwrap();
    let ledger = Ledger::replay(entries.into_iter().flatten());

    let status = Head::resume(Time::default(), settings, head_info, ledger).status();
    let hosts =
        status.hosts.iter().map(|host| format!("{} {} {}", host.name, host.state, host.used));
    let expected = ["localhost cordoned 0", "a up 2", "b quarantined 0", "c up 0", "d draining 1"];
    assert_eq!(Vec::from_iter(hosts), expected);
    let jobs = status.jobs.iter().map(|job| format!("{} {:?}", job.state, job.exit_code));
    let expected = [
        "succeeded Some(0)",
        "failed Some(3)",
        "failed Some(127)",
        "restarting None",
        "running None",
        "succeeded Some(0)",
    ];
    assert_eq!(Vec::from_iter(jobs), expected);
}
