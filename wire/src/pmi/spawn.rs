//! PMI-1's spawn request: a block of `key=value` lines for each program, from `mcmd=spawn` to `endcmd`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;

use super::PmiRequest;
use crate::env_edit::split_variable;
use crate::job::{MAX_RANKS, Program};
use crate::layout::{Demand, HostSlots};

/// As much as Linux lets one command line hold.
const MAX_REQUEST_BYTES: usize = 2 << 20;

/// One program's keys and values.
type Block = BTreeMap<String, Bytes>;

#[derive(Debug, Default)]
pub(super) struct SpawnReader {
    /// The block that has begun and not ended.
    open: Option<Block>,
    finished: Vec<Block>,
    /// The length of the whole request so far.
    bytes: usize,
}

impl SpawnReader {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// `None` until the request's last line.
    pub fn read(&mut self, line: &[u8]) -> Option<PmiRequest> {
        self.bytes += line.len();
        let fits = self.bytes <= MAX_REQUEST_BYTES;
        let mut block = self.open.take().unwrap_or_default();
        if line != b"endcmd" {
            if let Some((key, value)) = split_line(line) {
                // The end of a request that is too long must still be found.
                if fits || key == "spawnssofar" || key == "totspawns" {
                    block.insert(key, value);
                }
            }
            self.open = Some(block);
            return None;
        }

        let is_last = number(&block, "spawnssofar") >= number(&block, "totspawns");
        if fits {
            self.finished.push(block);
        }
        if !is_last {
            return None;
        }

        let blocks = std::mem::take(self).finished;
        match blocks.iter().map(program).collect() {
            Some(programs) if fits => Some(PmiRequest::Spawn(programs)),
            _ => Some(PmiRequest::Unsupported("spawn_result")),
        }
    }
}

fn split_line(line: &[u8]) -> Option<(String, Bytes)> {
    let equals = line.iter().position(|&byte| byte == b'=')?;
    let key = String::from_utf8_lossy(&line[..equals]).into_owned();
    Some((key, Bytes::copy_from_slice(&line[equals + 1..])))
}

fn number(block: &Block, key: &str) -> Option<u32> {
    str::from_utf8(block.get(key)?).ok()?.parse().ok()
}

/// `NAME_key_0` with `NAME_val_0`, and so on.
fn pairs(block: &Block, name: &str) -> impl Iterator<Item = (Bytes, Bytes)> {
    let item = move |kind, index| block.get(&format!("{name}_{kind}_{index}")).cloned();
    (0..).map_while(move |index| Some((item("key", index)?, item("val", index)?)))
}

/// `None` if the block is malformed, or has an info key that chooses hosts in a way that is not
/// served. Any other unknown info key is only a hint, as MPI has it.
fn program(block: &Block) -> Option<(Program, Demand)> {
    let text = |bytes: &Bytes| OsString::from(OsStr::from_bytes(bytes));
    let ranks = number(block, "nprocs").filter(|ranks| (1..=MAX_RANKS).contains(ranks))?;
    let mut argv = vec![text(block.get("execname")?)];
    while let Some(argument) = block.get(&format!("arg{}", argv.len())) {
        argv.push(text(argument));
    }

    let mut program = Program {
        argv,
        env: vec![("PMI_SPAWNED".into(), "1".into())],
        pmi_keys: pairs(block, "preput").collect(),
        ..Program::default()
    };
    let mut demand = Demand { ranks: Some(ranks), ..Demand::default() };
    for (key, value) in pairs(block, "info") {
        match &key[..] {
            b"wdir" => program.directory = text(&value),
            b"path" => program.argv[0] = Path::new(&text(&value)).join(&program.argv[0]).into(),
            b"host" | b"hosts" => demand.hosts = parse_hosts(str::from_utf8(&value).ok()?)?,
            b"env" => program.env.push(split_variable(&text(&value))?),
            b"hostfile" | b"machinefile" | b"file" | b"arch" => return None,
            _ => {}
        }
    }
    Some((program, demand))
}

/// Reads a spawn's list of hosts, such as `a,b:2`. `None` if a count is not a number.
pub fn parse_hosts(list: &str) -> Option<Vec<HostSlots>> {
    let mut hosts = Vec::new();
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        hosts.push(match entry.split_once(':') {
            // An IPv6 address has several colons.
            Some((name, slots)) if !slots.contains(':') => {
                HostSlots { name: name.into(), slots: Some(slots.parse().ok()?) }
            }
            _ => HostSlots::all_of(entry),
        });
    }
    Some(hosts)
}
