//! What each host printed and how it failed, with the hosts that are alike folded into one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rlaunch_core::text::{count, fold};
use rlaunch_wire::client::JobHistory;
use rlaunch_wire::output::{Chunk, Stream};

use crate::failure::Failure;

/// All of it is held until the end, though hosts that are alike share theirs only then.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

#[derive(Default)]
pub(super) struct Answers {
    stdout_by_host: BTreeMap<String, Vec<u8>>,
    stderr_by_host: BTreeMap<String, Vec<u8>>,
    total_bytes: usize,
}

impl Answers {
    pub fn add(&mut self, host: &str, chunk: &Chunk) -> Result<(), Failure> {
        self.total_bytes += chunk.bytes.len();
        if self.total_bytes > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return Err(Failure::internal(format!(
                "the output is over the limit of {limit} MiB; run it as a job, with --ppn 1"
            )));
        }
        let by_host = match chunk.stream {
            Stream::Stderr => &mut self.stderr_by_host,
            Stream::Stdout => &mut self.stdout_by_host,
        };
        by_host.entry(host.to_owned()).or_default().extend(&chunk.bytes);
        Ok(())
    }

    pub fn show(&self) -> io::Result<()> {
        show_folded(&self.stdout_by_host, &mut io::stdout())?;
        show_folded(&self.stderr_by_host, &mut io::stderr())
    }
}

/// The largest group comes first, so that the odd ones stay in view.
fn show_folded(by_host: &BTreeMap<String, Vec<u8>>, sink: &mut impl Write) -> io::Result<()> {
    let mut hosts_by_output = BTreeMap::<_, Vec<_>>::new();
    for (host, output) in by_host.iter().filter(|(_, output)| !output.is_empty()) {
        hosts_by_output.entry(output).or_default().push(host.as_str());
    }
    let mut groups = Vec::from_iter(hosts_by_output);
    groups.sort_by_key(|(_, hosts)| (Reverse(hosts.len()), hosts[0]));
    for (output, hosts) in groups {
        writeln!(sink, "== {} ==", fold(hosts))?;
        sink.write_all(output)?;
        if !output.ends_with(b"\n") {
            writeln!(sink)?;
        }
    }
    Ok(())
}

/// One message for each way in which hosts failed.
pub(super) fn describe_failures(history: &JobHistory) -> Vec<String> {
    let mut hosts_by_fate = BTreeMap::<_, Vec<_>>::new();
    for failure in &history.failures {
        let host = failure.host.as_deref().unwrap_or_default();
        let headline = failure.message.lines().next().unwrap_or_default();
        // As in "rank 0 on a exited with code 3", or "a: the program x was not found".
        let after_host = headline.split_once(&format!("{host}: "));
        let after_host = after_host.or_else(|| headline.split_once(&format!("{host} ")));
        let fate = after_host.map_or(headline, |(_, fate)| fate);
        hosts_by_fate.entry(fate).or_default().push(host);
    }
    let mut messages = Vec::new();
    for (fate, hosts) in hosts_by_fate {
        messages.push(format!("{}: {fate}", fold(hosts)));
    }
    let unlisted = history.failure_count as usize - history.failures.len();
    if unlisted > 0 {
        messages.push(format!("it also failed on {}", count(unlisted, "other host")));
    }
    messages
}
