//! Fills in the patterns of labels and file names.

use std::time::SystemTime;

use rlaunch_wire::Rank;
use rlaunch_wire::output::Stream;

/// Where some output is from.
pub(super) struct Provenance<'a> {
    pub rank: Rank,
    pub local_rank: u32,
    /// torchrun's number for this machine. Each node before it has as many ranks as this job.
    pub node_rank: u32,
    pub stream: Stream,
    pub host: &'a str,
    pub attempt: u32,
    pub job_size: u32,
}

/// Whether no two ranks share the file that the pattern names.
pub(super) fn names_rank(pattern: &[u8]) -> bool {
    let mut bytes = pattern.iter();
    while let Some(byte) = bytes.next() {
        if *byte == b'%' && matches!(bytes.next(), Some(b'r' | b'R')) {
            return true;
        }
    }
    false
}

/// A `%` before any other letter stays as it is.
pub(super) fn fill(pattern: &[u8], from: &Provenance) -> Vec<u8> {
    let (mut filled, mut bytes) = (Vec::new(), pattern.iter().peekable());
    while let Some(&byte) = bytes.next() {
        let value = match bytes.peek().filter(|_| byte == b'%') {
            Some(b'r') => from.rank.to_string(),
            Some(b'R') => format!("{:01$}", from.rank, from.job_size.to_string().len()),
            Some(b'l') => from.local_rank.to_string(),
            Some(b'w') => {
                let earlier = u64::from(from.node_rank) * u64::from(from.job_size);
                (earlier + u64::from(from.rank)).to_string()
            }
            Some(b'h') => from.host.to_owned(),
            Some(b'a') => from.attempt.to_string(),
            Some(b's') => if from.stream == Stream::Stdout { "stdout" } else { "stderr" }.into(),
            Some(b't') => humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            Some(b'_') => " ".into(),
            Some(b'%') => "%".into(),
            _ => {
                filled.push(byte);
                continue;
            }
        };
        bytes.next();
        filled.extend(value.bytes());
    }
    filled
}
