//! The values that options take, each with its parser.

mod array;
mod binding;
pub mod cpu_lists;
mod mapping;
mod memory;
mod of_keys;
mod pins;
mod plain;
mod sources;
mod streams;
mod tool;
mod variables;

pub use self::array::ArrayNumbers;
pub use self::binding::{BindChoice, BindTarget, bind_choice};
pub use self::cpu_lists::{Numbers, numbers};
pub use self::mapping::{MapPolicy, Mapping, PerHost, Ranking, mapping, per_host, ppr, ranking};
pub use self::memory::memory_size;
pub use self::of_keys::{config_entry, grace, linger, max_restarts, on_failure};
pub use self::pins::{Domain, cores_in_order, domain, domain_order, processors};
pub use self::plain::*;
pub use self::sources::{ValueSource, file_source, number_source, word_source};
pub use self::streams::{StreamChoice, escape_pattern, stdin, stream_choice};
pub use self::tool::{Tool, tool};
pub use self::variables::{ListItem, McaParameter, Variable, list_item, mca_parameter, variable};
