//! Has the host's own libhwloc describe the host, for MPICH's ranks to read.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::ptr::null_mut;

use libloading::Library;
use rlaunch_wire::exit;

type Topology = *mut c_void;

/// MPICH looks for network cards and GPUs in it.
const KEEP_ALL_DEVICES: c_int = 0;

/// As XML. Returns the exit code.
pub fn print_topology() -> u8 {
    if matches!(export(), Ok(true)) { 0 } else { exit::FAILED }
}

fn export() -> Result<bool, libloading::Error> {
    // SAFETY: these are the signatures of hwloc 2, whose soname this is.
    unsafe {
        let hwloc = Library::new("libhwloc.so.15")?;
        let init =
            hwloc.get::<unsafe extern "C" fn(*mut Topology) -> c_int>("hwloc_topology_init")?;
        let filter = hwloc.get::<unsafe extern "C" fn(Topology, c_int) -> c_int>(
            "hwloc_topology_set_io_types_filter",
        )?;
        let load = hwloc.get::<unsafe extern "C" fn(Topology) -> c_int>("hwloc_topology_load")?;
        let write = hwloc.get::<unsafe extern "C" fn(Topology, *const c_char, c_ulong) -> c_int>(
            "hwloc_topology_export_xml",
        )?;
        let mut topology = null_mut();
        Ok(init(&mut topology) == 0
            && filter(topology, KEEP_ALL_DEVICES) == 0
            && load(topology) == 0
            && write(topology, c"-".as_ptr(), 0) == 0)
    }
}
