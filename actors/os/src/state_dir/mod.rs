//! The private directory in which a user's DVMs keep their control sockets, logs and journals.

mod directory;
mod location;
mod registration;

pub use self::directory::StateDir;
pub use self::location::{VARIABLE, chosen, from_environment};
pub(crate) use self::location::{open_private, path_or_default};
pub use self::registration::Registration;
