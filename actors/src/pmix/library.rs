//! Finds and loads libpmix.

use std::error::Error;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use rlaunch_os::process;
use rlaunch_wire::job::JobSpec;

use super::abi::{
    Buffer, EventHandler, Info, OnDone, OnFetched, OnSetUp, Proc, Status, Token, Value, status,
};
use crate::daemon::environment::NAMESPACE;

const SONAME: &str = "libpmix.so.2";

static LIBRARY: OnceLock<Library> = OnceLock::new();

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            fn open(path: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of the PMIx standard, and the library stays loaded.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(path)?));
                    Ok(Self { $($field: *library.get($symbol)?,)* })
                }
            }
        }
    };
}

functions! {
    init = "PMIx_server_init" (*const *const (), *const Info, usize) -> Status;
    register_world = "PMIx_server_register_nspace" (*const u8, c_int, *const Info, usize, Option<OnDone>, Token) -> Status;
    register_client = "PMIx_server_register_client" (*const Proc, libc::uid_t, libc::gid_t, Token, Option<OnDone>, Token) -> Status;
    deregister_client = "PMIx_server_deregister_client" (*const Proc, Option<OnDone>, Token);
    setup_fork = "PMIx_server_setup_fork" (*const Proc, *mut *const *const c_char) -> Status;
    setup_application = "PMIx_server_setup_application" (*const u8, *const Info, usize, OnSetUp, Token) -> Status;
    setup_local_support = "PMIx_server_setup_local_support" (*const u8, *const Info, usize, Option<OnDone>, Token) -> Status;
    fetch = "PMIx_server_dmodex_request" (*const Proc, OnFetched, Token) -> Status;
    notify = "PMIx_Notify_event" (Status, *const Proc, u8, *const Info, usize, Option<OnDone>, Token) -> Status;
    register_handler = "PMIx_Register_event_handler" (*const Status, usize, *const Info, usize, EventHandler, *const (), Token) -> Status;
    load_info = "PMIx_Info_load" (*mut Info, *const c_char, *const c_void, u16) -> Status;
    destroy_value = "PMIx_Value_destruct" (*mut Value);
    pack = "PMIx_Data_pack" (*const Proc, *mut Buffer, *const c_void, i32, u16) -> Status;
    unpack = "PMIx_Data_unpack" (*const Proc, *mut Buffer, *mut c_void, *mut i32, u16) -> Status;
    error_string = "PMIx_Error_string" (Status) -> *const c_char;
    version = "PMIx_Get_version" () -> *const c_char;
}

pub fn library() -> &'static Library {
    LIBRARY.get().expect("nothing calls this before the library is loaded")
}

/// Loads the libpmix that the configuration names, or else the ranks' own, or else the system's.
pub fn load(spec: &JobSpec) -> Result<(), String> {
    if let Some(chosen) = &spec.launch.pmix.library {
        return load_first(vec![chosen.clone()]);
    }
    match find_mapped(spec, "/libpmix.so") {
        Some(ranks_own) => load_first(vec![ranks_own, SONAME.into()]),
        None => load_first(vec![SONAME.into()]),
    }
}

/// The version of the libpmix at this path, or else of the system's.
pub fn version(path: Option<&OsString>) -> Result<String, String> {
    load_first(vec![path.cloned().unwrap_or(SONAME.into())])?;
    // SAFETY: it returns a static string.
    let version = unsafe { CStr::from_ptr((library().version)()) }.to_string_lossy();
    Ok(version.split(" (").next().unwrap_or_default().to_owned())
}

fn load_first(candidates: Vec<OsString>) -> Result<(), String> {
    let mut failures = Vec::new();
    for path in candidates {
        match Library::open(&path) {
            Ok(library) => {
                LIBRARY.get_or_init(|| library);
                return Ok(());
            }
            Err(error) => failures.push(error.source().unwrap_or(&error).to_string()),
        }
    }
    Err(format!(
        "libpmix cannot be loaded: {}\ninstall libpmix 4.2 or later there, or set pmix.library",
        failures.join("; ")
    ))
}

/// For when a rank has connected.
pub fn ranks_use_open_mpi(spec: &JobSpec) -> bool {
    find_mapped(spec, "/libopen-pal").is_some()
}

/// The path of a library that a rank has loaded.
fn find_mapped(spec: &JobSpec, name: &str) -> Option<OsString> {
    let namespace = Some(spec.namespace());
    // A rank that has just connected is among the newest processes.
    let newest_first = Vec::from_iter(process::all()).into_iter().rev();
    let mut ranks = newest_first.filter(|&pid| process::variable(pid, NAMESPACE) == namespace);
    ranks.find_map(|pid| {
        let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
        find_path(&maps, name)
    })
}

/// The first path that contains `name`, in the text of a `/proc/PID/maps`.
fn find_path(maps: &[u8], name: &str) -> Option<OsString> {
    for line in maps.split(|&byte| byte == b'\n') {
        let Some(slash) = line.iter().position(|&byte| byte == b'/') else { continue };
        let path = OsStr::from_bytes(&line[slash..]);
        if path.to_string_lossy().contains(name) {
            return Some(path.into());
        }
    }
    None
}

/// Words the status that this function of libpmix has returned, if that is an error.
pub fn check(function: &str, status: Status) -> Result<(), String> {
    if matches!(status, status::SUCCESS | status::DONE_AT_ONCE) {
        return Ok(());
    }
    // SAFETY: it returns a static string for any number.
    let name = unsafe { CStr::from_ptr((library().error_string)(status)) };
    Err(format!("libpmix failed in {function}: {}", name.to_string_lossy()))
}
