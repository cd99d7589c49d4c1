//! PMI-1's spawn request: a block of `key=value` lines for each program, from `mcmd=spawn` to `endcmd`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;

use crate::env_edit::split_variable;
use crate::job::{MAX_RANKS, Program};
use crate::layout::{Demand, HostSlots};

/// As much as Linux lets one command line hold.
const MAX_REQUEST_BYTES: usize = 2 << 20;

type Block = BTreeMap<String, Bytes>;

#[derive(Debug, Default)]
pub(super) struct SpawnReader {
    block: Option<Block>,
    finished: Vec<Block>,
    bytes: usize,
}

impl SpawnReader {
    pub fn is_open(&self) -> bool {
        self.block.is_some()
    }

    /// At the request's last line, returns its programs, unless it was malformed or too long.
    pub fn read(&mut self, line: &[u8]) -> Option<Option<Vec<(Program, Demand)>>> {
        self.bytes += line.len();
        let fits = self.bytes <= MAX_REQUEST_BYTES;
        let block = self.block.get_or_insert_default();
        if let Some(equals) = line.iter().position(|&byte| byte == b'=') {
            let key = String::from_utf8_lossy(&line[..equals]);
            // The end of a request that is too long must still be found.
            if fits || ["spawnssofar", "totspawns"].contains(&&*key) {
                block.insert(key.into(), Bytes::copy_from_slice(&line[equals + 1..]));
            }
        }
        let block = self.block.take_if(|_| line == b"endcmd")?;
        let is_last = number(&block, "spawnssofar") >= number(&block, "totspawns");
        self.finished.extend(fits.then_some(block));
        let blocks = is_last.then(|| std::mem::take(self).finished)?;
        Some(blocks.iter().map(program).collect::<Option<_>>().filter(|_| fits))
    }
}

fn number(block: &Block, key: &str) -> Option<u32> {
    str::from_utf8(block.get(key)?).ok()?.parse().ok()
}

/// `NAME_key_0` with `NAME_val_0`, and so on.
fn pairs(block: &Block, name: &str) -> impl Iterator<Item = (Bytes, Bytes)> {
    let item = move |kind, index| block.get(&format!("{name}_{kind}_{index}")).cloned();
    (0..).map_while(move |index| Some((item("key", index)?, item("val", index)?)))
}

/// An info key that is not known is only a hint, as MPI has it. One that chooses hosts, or
/// names a file of such keys, is not.
fn program(block: &Block) -> Option<(Program, Demand)> {
    let text = |bytes: &Bytes| OsString::from(OsStr::from_bytes(bytes));
    let ranks = number(block, "nprocs").filter(|ranks| (1..=MAX_RANKS).contains(ranks))?;
    let arguments = (1..).map_while(|index| block.get(&format!("arg{index}")));
    let mut program = Program {
        argv: [block.get("execname")?].into_iter().chain(arguments).map(text).collect(),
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
            Some((name, slots)) if !slots.contains(':') => (name.into(), Some(slots.parse().ok()?)),
            _ => (entry.into(), None),
        });
    }
    Some(hosts)
}
