//! Has the host's own libhwloc describe the host, for MPICH's ranks to read.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::ptr::null_mut;

use libloading::Library;
use rlaunch_wire::exit;

type Topology = *mut c_void;
type Init = unsafe extern "C" fn(*mut Topology) -> c_int;
type SetFilter = unsafe extern "C" fn(Topology, c_int) -> c_int;
type Load = unsafe extern "C" fn(Topology) -> c_int;
type ExportXml = unsafe extern "C" fn(Topology, *const c_char, c_ulong) -> c_int;

/// MPICH looks for network cards and GPUs in the topology.
const KEEP_ALL_DEVICES: c_int = 0;

/// Prints the host's topology as XML. Returns the exit code.
pub fn print_topology() -> u8 {
    if matches!(export(), Ok(true)) { 0 } else { exit::FAILED }
}

/// Returns whether hwloc has succeeded.
fn export() -> Result<bool, libloading::Error> {
    // SAFETY: these are the signatures of hwloc 2, whose soname this is.
    unsafe {
        let hwloc = Library::new("libhwloc.so.15")?;
        let init = hwloc.get::<Init>("hwloc_topology_init")?;
        let filter = hwloc.get::<SetFilter>("hwloc_topology_set_io_types_filter")?;
        let load = hwloc.get::<Load>("hwloc_topology_load")?;
        let write = hwloc.get::<ExportXml>("hwloc_topology_export_xml")?;

        let mut topology = null_mut();
        Ok(init(&mut topology) == 0
            && filter(topology, KEEP_ALL_DEVICES) == 0
            && load(topology) == 0
            && write(topology, c"-".as_ptr(), 0) == 0)
    }
}
