//! Other launchers' options, variables and files. Each launcher has tables that turn them into
//! rlaunch's own settings, and fills in the defaults that they leave open.

pub mod list_tools;
pub mod shims;

mod hydra;
mod inherited;
mod intel;
mod lookup;
mod openmpi;
mod policies;
mod table;
mod torchrun;

pub use self::inherited::{Inherited, inherit};
pub use self::lookup::{defaults, meaning, policies, version};
pub use self::policies::{JobSize, Policies};
pub use self::table::{DialectConfig, Meaning, Rejection, Translation};
