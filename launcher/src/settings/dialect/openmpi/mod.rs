//! Open MPI's mpirun, in versions 4 and 5.

pub mod defaults;
pub mod mca;
pub mod mca_files;
pub mod options;

mod shorthands;
