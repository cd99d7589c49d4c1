//! A list runs as it was written, and loses no result.

mod arguments;
mod columns;
mod detached;
mod directives;
mod dry_run;
mod endings;
mod fetching;
mod output;
mod processes;
mod reading;
mod resuming;
mod sizes;
mod steering;
