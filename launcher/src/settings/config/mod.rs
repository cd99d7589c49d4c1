//! Configuration: its keys, the values that they take, and the files and variables that set them.

pub mod sources;
pub mod values;

mod keys;
mod layers;
mod tables;

pub use self::keys::{Config, Entry, Key};
pub use self::layers::Layers;
