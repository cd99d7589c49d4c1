//! Writes down what comes of a job, for its front end or its output writer.

pub mod directory;
pub mod fetched;
pub mod files;
pub mod left_files;
pub mod result_file;
pub mod summary;

mod bookmark;
mod output;
mod pattern;
mod screen;

pub use output::Output;
