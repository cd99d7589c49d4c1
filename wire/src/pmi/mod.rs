//! PMI-1.1, which MPICH speaks: one line a message, `key=value` fields between spaces.

mod spawn;

use bytes::Bytes;

use self::spawn::SpawnReader;
pub use self::spawn::parse_hosts;
use crate::job::Program;
use crate::layout::Demand;

// The limits that ranks are told, in answer to `get_maxes`.
const MAX_NAMESPACE_BYTES: usize = 256;
const MAX_KEY_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 1024;
/// Well above the longest `put`, and above MPICH's own line buffer.
pub const MAX_LINE_BYTES: usize = 8192;

/// What a rank asks, in PMI-1 or PMI-2.
#[derive(Clone, Debug, PartialEq)]
pub enum PmiRequest {
    Init {
        version: u32,
    },
    GetMaxes,
    GetAppnum,
    GetUniverseSize,
    GetNamespace,
    Put {
        key: Bytes,
        value: Bytes,
    },
    Get {
        key: Bytes,
    },
    /// Only in PMI-2.
    GetIdentity,
    /// Only in PMI-2. The key is for the ranks of this host, who see it with no barrier.
    PutOnHost {
        key: Bytes,
        value: Bytes,
    },
    /// Only in PMI-2.
    GetOnHost {
        key: Bytes,
        wait: bool,
    },
    Barrier,
    Finalize,
    Abort {
        code: i32,
    },
    Spawn(Vec<(Program, Demand)>),
    Publish {
        service: String,
        port: Bytes,
    },
    Unpublish {
        service: String,
    },
    Lookup {
        service: String,
    },
    /// Unknown, malformed or not served. Holds the reply's name, since the rank waits for one.
    Unsupported(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PmiReply {
    /// With the version that both will speak, if there is one.
    Init(Option<u32>),
    Identity {
        rank: crate::Rank,
        size: u32,
        appnum: usize,
    },
    Maxes,
    Appnum(usize),
    /// 0 if there is no limit.
    UniverseSize(u32),
    Namespace(String),
    Put {
        accepted: bool,
    },
    Get(Option<Bytes>),
    Barrier,
    Finalize,
    /// With the reply's name.
    Done(&'static str),
    Failed {
        /// The reply's name.
        command: &'static str,
        reason: &'static str,
    },
    Port(Bytes),
    Unsupported(&'static str),
}

/// Reads requests line by line. It has state because a spawn request spans many lines.
#[derive(Debug, Default)]
pub struct Parser {
    spawn: SpawnReader,
}

impl Parser {
    /// `line` comes without its newline. `None` if the request goes on in the next line.
    pub fn parse(&mut self, line: &[u8]) -> Option<PmiRequest> {
        if self.spawn.is_open() || field(line, "mcmd").is_some() {
            return self.spawn.read(line);
        }
        Some(parse_line(line).unwrap_or(PmiRequest::Unsupported("error")))
    }
}

fn parse_line(line: &[u8]) -> Option<PmiRequest> {
    let bytes = |name| field(line, name).map(Bytes::copy_from_slice);
    let service = || field(line, "service").map(|name| String::from_utf8_lossy(name).into());
    Some(match field(line, "cmd")? {
        b"init" => PmiRequest::Init { version: number(line, "pmi_version")? },
        b"get_maxes" => PmiRequest::GetMaxes,
        b"get_appnum" => PmiRequest::GetAppnum,
        b"get_universe_size" => PmiRequest::GetUniverseSize,
        b"get_my_kvsname" => PmiRequest::GetNamespace,
        b"put" => PmiRequest::Put { key: bytes("key")?, value: bytes("value")? },
        b"get" => PmiRequest::Get { key: bytes("key")? },
        b"barrier_in" => PmiRequest::Barrier,
        b"finalize" => PmiRequest::Finalize,
        b"abort" => PmiRequest::Abort { code: number(line, "exitcode").unwrap_or(1) },
        b"publish_name" => PmiRequest::Publish { service: service()?, port: bytes("port")? },
        b"unpublish_name" => PmiRequest::Unpublish { service: service()? },
        b"lookup_name" => PmiRequest::Lookup { service: service()? },
        _ => return None,
    })
}

/// A value may itself hold `=`.
fn field<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut fields = line.split(|&byte| byte == b' ');
    fields.find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

fn number<T: std::str::FromStr>(line: &[u8], name: &str) -> Option<T> {
    str::from_utf8(field(line, name)?).ok()?.parse().ok()
}

impl PmiReply {
    /// As a line of PMI-1, with its newline.
    pub fn encode(&self) -> Vec<u8> {
        let text = match self {
            Self::Init(Some(2)) => "response_to_init pmi_version=2 pmi_subversion=0 rc=0".into(),
            Self::Init(Some(_)) => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            Self::Init(None) => "response_to_init pmi_version=1 pmi_subversion=1 rc=-1".into(),
            Self::Identity { .. } => return Self::Unsupported("error").encode(),
            Self::Maxes => format!(
                "maxes rc=0 kvsname_max={MAX_NAMESPACE_BYTES} keylen_max={MAX_KEY_BYTES} \
                 vallen_max={MAX_VALUE_BYTES}"
            ),
            Self::Appnum(appnum) => format!("appnum rc=0 appnum={appnum}"),
            Self::UniverseSize(0) => "universe_size rc=0 size=-1".into(),
            Self::UniverseSize(size) => format!("universe_size rc=0 size={size}"),
            Self::Namespace(name) => format!("my_kvsname rc=0 kvsname={name}"),
            Self::Put { accepted: true } => "put_result rc=0".into(),
            Self::Put { accepted: false } => "put_result rc=-1".into(),
            Self::Get(Some(value)) => return line("get_result rc=0 value=", value),
            Self::Get(None) => "get_result rc=-1 msg=not_found".into(),
            Self::Barrier => "barrier_out rc=0".into(),
            Self::Finalize => "finalize_ack rc=0".into(),
            Self::Done(name) => format!("{name} rc=0 info=ok"),
            Self::Failed { command, reason } => {
                format!("{command} rc=1 info={reason} msg={reason}")
            }
            Self::Port(port) => return line("lookup_result rc=0 info=ok port=", port),
            Self::Unsupported(name) => format!("{name} rc=-1 msg=not_supported_by_rlaunch"),
        };
        line(&text, b"")
    }
}

/// The `value` ends the line. It is a rank's, and need not be text.
fn line(text: &str, value: &[u8]) -> Vec<u8> {
    let mut line = format!("cmd={text}").into_bytes();
    line.extend_from_slice(value);
    line.push(b'\n');
    line
}
