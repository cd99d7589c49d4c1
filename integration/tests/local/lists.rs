//! A list runs as it was written, and loses no result.

mod arguments;
mod fetching;
mod reading;
mod resuming;
mod runners;
