//! The outside programs that `.ci/run` installs, as [`crate::Sandbox::compile`] takes them.

pub const MPICH_4: &str = "mpicc.mpich";
pub const OPEN_MPI_4: &str = "mpicc.openmpi";
pub const PMIX_CLIENT: &str = "cc $(pkg-config --cflags --libs pmix)";

/// Where conda-forge's `mpich5`, `openmpi5` or `pmix6` is, or PyPI's `intel`.
pub fn prefix(name: &str) -> String {
    let all = std::env::var("RLAUNCH_TEST_PREFIXES").expect("RLAUNCH_TEST_PREFIXES is set");
    format!("{all}/{name}")
}

pub fn mpich_5() -> String {
    format!("{0}/bin/mpicc -Wl,-rpath,{0}/lib", prefix("mpich5"))
}

pub fn open_mpi_5() -> String {
    format!("{}/bin/mpicc", prefix("openmpi5"))
}

pub fn intel_mpi() -> String {
    format!("cc -I{0}/include -L{0}/lib -l:libmpi.so.12 -Wl,-rpath,{0}/lib", prefix("intel"))
}

/// Options that choose libpmix 4.2, 5.0 and 6 in turn.
pub fn pmix_libraries() -> [String; 3] {
    let conda = |name| format!("{}/lib/libpmix.so.2", prefix(name));
    ["libpmix.so.2".into(), conda("openmpi5"), conda("pmix6")]
        .map(|path| format!("--set pmix.library={path}"))
}
