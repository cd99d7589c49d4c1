//! PMI-1.1, which MPICH speaks: one line a message, `key=value` fields between spaces.

use bytes::Bytes;

const MAX_NAMESPACE_BYTES: usize = 256;
const MAX_KEY_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 1024;
/// Well above the longest `put`, and above MPICH's own line buffer.
pub const MAX_LINE_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// This and the next two are PMI-2's alone.
    GetIdentity,
    PutOnHost {
        key: Bytes,
        value: Bytes,
    },
    GetOnHost {
        key: Bytes,
        wait: bool,
    },
    Barrier,
    Finalize,
    Abort {
        code: i32,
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
    UniverseSize(u32),
    Namespace(String),
    Put {
        accepted: bool,
    },
    Get(Option<Bytes>),
    Barrier,
    Finalize,
    Unsupported(&'static str),
}

/// Reads requests line by line. It has state because a spawn request spans many lines.
#[derive(Debug, Default)]
pub struct Parser {
    spawn: Option<SpawnBlock>,
}

#[derive(Debug, Default)]
struct SpawnBlock {
    programs: Option<u32>,
    programs_sent: Option<u32>,
}

impl Parser {
    /// `line` comes without its newline.
    pub fn parse(&mut self, line: &[u8]) -> Option<PmiRequest> {
        let Some(spawn) = &mut self.spawn else {
            if field(line, "mcmd").is_some() {
                self.spawn = Some(SpawnBlock::default());
                return None;
            }
            return Some(parse_line(line).unwrap_or(PmiRequest::Unsupported("error")));
        };
        spawn.programs = spawn.programs.or(number(line, "totspawns"));
        spawn.programs_sent = spawn.programs_sent.or(number(line, "spawnssofar"));
        if line != b"endcmd" {
            return None;
        }
        let spawn = self.spawn.take()?;
        (spawn.programs_sent >= spawn.programs).then_some(PmiRequest::Unsupported("spawn_result"))
    }
}

fn parse_line(line: &[u8]) -> Option<PmiRequest> {
    let bytes = |name| field(line, name).map(Bytes::copy_from_slice);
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
        b"publish_name" => PmiRequest::Unsupported("publish_result"),
        b"unpublish_name" => PmiRequest::Unsupported("unpublish_result"),
        b"lookup_name" => PmiRequest::Unsupported("lookup_result"),
        _ => return None,
    })
}

/// A value may itself hold `=`.
fn field<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    line.split(|&byte| byte == b' ')
        .find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

fn number<T: std::str::FromStr>(line: &[u8], name: &str) -> Option<T> {
    str::from_utf8(field(line, name)?).ok()?.parse().ok()
}

impl PmiReply {
    pub fn encode(&self) -> Vec<u8> {
        let rc = |accepted| if accepted { 0 } else { -1 };
        let text = match self {
            Self::Init(Some(2)) => {
                "response_to_init pmi_version=2 pmi_subversion=0 rc=0".to_owned()
            }
            Self::Init(version) => {
                format!(
                    "response_to_init pmi_version=1 pmi_subversion=1 rc={}",
                    rc(version.is_some())
                )
            }
            Self::Identity { .. } => return Self::Unsupported("error").encode(),
            Self::Maxes => format!(
                "maxes rc=0 kvsname_max={MAX_NAMESPACE_BYTES} keylen_max={MAX_KEY_BYTES} \
                 vallen_max={MAX_VALUE_BYTES}"
            ),
            Self::Appnum(appnum) => format!("appnum rc=0 appnum={appnum}"),
            Self::UniverseSize(size) => format!("universe_size rc=0 size={size}"),
            Self::Namespace(name) => format!("my_kvsname rc=0 kvsname={name}"),
            Self::Put { accepted } => format!("put_result rc={}", rc(*accepted)),
            Self::Get(Some(value)) => {
                return [b"cmd=get_result rc=0 value=", &value[..], b"\n"].concat();
            }
            Self::Get(None) => "get_result rc=-1 msg=not_found".to_owned(),
            Self::Barrier => "barrier_out rc=0".to_owned(),
            Self::Finalize => "finalize_ack rc=0".to_owned(),
            Self::Unsupported(name) => format!("{name} rc=-1 msg=not_supported_by_rlaunch"),
        };
        format!("cmd={text}\n").into_bytes()
    }
}
