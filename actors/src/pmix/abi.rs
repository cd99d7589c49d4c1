//! The part of PMIx's C interface that rlaunch uses. It is the same from libpmix 4.2 to 6.1.

use std::ffi::{c_char, c_int, c_void};

pub type Status = c_int;
/// Whatever the other side wants handed back with a callback.
pub type Token = *mut c_void;

/// `PMIX_SUCCESS`, the errors and the event codes.
pub mod status {
    use super::Status;

    pub const SUCCESS: Status = 0;
    pub const DEBUGGER_RELEASE: Status = -3;
    pub const TIMEOUT: Status = -24;
    pub const UNREACHABLE: Status = -25;
    pub const BAD_PARAM: Status = -27;
    pub const OUT_OF_RESOURCE: Status = -29;
    pub const NOT_FOUND: Status = -46;
    pub const NOT_SUPPORTED: Status = -47;
    pub const DUPLICATE_KEY: Status = -53;
    pub const READY_FOR_DEBUG: Status = -58;
    /// Success, with no callback to follow.
    pub const DONE_AT_ONCE: Status = -157;
    pub const APP_NOT_EXECUTABLE: Status = -177;
    pub const FAILED_TO_MAP: Status = -179;
    pub const FAILED_TO_LAUNCH: Status = -181;
    pub const EXE_NOT_FOUND: Status = -190;
    pub const PROC_TERM_WO_SYNC: Status = -200;
}

/// `pmix_data_type_t`: which member of a value's union is in use.
pub mod kind {
    pub const BOOL: u16 = 1;
    pub const STRING: u16 = 3;
    pub const SIZE: u16 = 4;
    pub const INT: u16 = 6;
    pub const INT32: u16 = 9;
    pub const UINT: u16 = 11;
    pub const UINT8: u16 = 12;
    pub const UINT16: u16 = 13;
    pub const UINT32: u16 = 14;
    pub const PROC: u16 = 22;
    pub const INFO: u16 = 24;
    pub const BYTE_OBJECT: u16 = 27;
    pub const PERSIST: u16 = 30;
    pub const DATA_RANGE: u16 = 33;
    pub const PROC_INFO: u16 = 38;
    pub const DATA_ARRAY: u16 = 39;
    pub const PROC_RANK: u16 = 40;
    pub const ENVAR: u16 = 46;
}

/// `pmix_data_range_t`: who may see a key or an event.
pub mod range {
    pub const RESOURCE_MANAGER: u8 = 1;
    pub const LOCAL: u8 = 2;
    pub const NAMESPACE: u8 = 3;
    pub const CUSTOM: u8 = 6;
    pub const PROC_LOCAL: u8 = 7;
}

pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const INFO_REQUIRED: u32 = 1;
pub const PERSIST_FIRST_READ: u64 = 1;
pub const PROC_STATE_RUNNING: u8 = 5;
pub const PROC_STATE_TERMINATED: u8 = 20;
pub const GROUP_CONSTRUCT: c_int = 0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    pub kind: u16,
    /// A union. [`Self::kind`] says which member it holds.
    pub data: [usize; 3],
}

#[repr(C)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

#[repr(C)]
pub struct Published {
    pub owner: Proc,
    pub key: [u8; 512],
    pub value: Value,
}

#[repr(C)]
pub struct Array {
    pub kind: u16,
    pub length: usize,
    pub items: *const c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub bytes: *const u8,
    pub length: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Variable {
    pub name: *const c_char,
    pub value: *const c_char,
    pub separator: u8,
}

#[repr(C)]
pub struct Buffer {
    pub base: *mut u8,
    pub pack_at: *mut u8,
    pub unpack_at: *mut u8,
    pub allocated: usize,
    pub used: usize,
}

#[repr(C)]
pub struct App {
    pub command: *const c_char,
    pub argv: *const *const c_char,
    pub env: *const *const c_char,
    pub directory: *const c_char,
    pub max_procs: c_int,
    pub infos: *const Info,
    pub info_count: usize,
}

#[repr(C)]
pub struct Query {
    pub keys: *const *const c_char,
    pub qualifiers: *const Info,
    pub qualifier_count: usize,
}

#[repr(C)]
pub struct ProcInfo {
    pub proc: Proc,
    pub host: *const c_char,
    pub executable: *const c_char,
    pub pid: libc::pid_t,
    pub exit_code: c_int,
    pub state: u8,
}

pub type Release = unsafe extern "C" fn(Token);
pub type OnDone = unsafe extern "C" fn(Status, Token);
pub type OnData = unsafe extern "C" fn(Status, *const u8, usize, Token, Option<Release>, Token);
pub type OnInfos = unsafe extern "C" fn(Status, *const Info, usize, Token, Option<Release>, Token);
pub type OnFound = unsafe extern "C" fn(Status, *const Published, usize, Token);
pub type OnSpawned = unsafe extern "C" fn(Status, *const u8, Token);
pub type OnNamed = unsafe extern "C" fn(Status, *const Proc, Token);
pub type OnFetched = unsafe extern "C" fn(Status, *const u8, usize, Token);
pub type OnSetUp = unsafe extern "C" fn(Status, *const Info, usize, Token, Option<OnDone>, Token);
pub type OnHandled = unsafe extern "C" fn(Status, *const Info, usize, Option<OnDone>, Token, Token);
pub type EventHandler = unsafe extern "C" fn(
    usize,
    Status,
    *const Proc,
    *const Info,
    usize,
    *const Info,
    usize,
    Option<OnHandled>,
    Token,
);

/// The places of the host's functions in the table that `PMIx_server_init` takes.
#[derive(Clone, Copy)]
pub enum Slot {
    ClientConnected = 0,
    ClientFinalized = 1,
    Abort = 2,
    Fence = 3,
    DirectModex = 4,
    Publish = 5,
    Lookup = 6,
    Unpublish = 7,
    Spawn = 8,
    Connect = 9,
    Disconnect = 10,
    RegisterEvents = 11,
    NotifyEvent = 14,
    Query = 15,
    ToolConnected = 16,
    Log = 17,
    JobControl = 19,
    Group = 25,
}

/// Each release has appended to the table, so ours has room to spare.
pub const SLOTS: usize = 64;

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Info>() == 552 && size_of::<ProcInfo>() == 296);
