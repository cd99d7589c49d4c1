//! Writes down what comes of a job, for its front end or its output writer.
//!
//! [`Output`] takes the head's replies. It gives what ranks have printed to `printer`, and fetched
//! files to `fetched`.

pub mod detached;
pub mod directory;
pub mod fetched;
pub mod files;
pub mod left_files;
pub mod result_file;
pub mod summary;
pub mod task_files;
pub mod task_index;

mod bookmark;
mod label;
mod output;
mod pattern;
mod printer;
mod screen;

pub use output::Output;
