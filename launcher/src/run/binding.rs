//! What the options, taken together, say about binding.

use rlaunch_wire::cpus::{Binding, Level};

use crate::cli::mapping::Mapping;
use crate::cli::options::PreparationOptions;
use crate::failure::Failure;

pub(super) fn resolve(
    options: &PreparationOptions,
    mapping: &Mapping,
    oversubscribe: bool,
) -> Result<Option<Binding>, Failure> {
    let cpus = match (options.cpus_per_rank, mapping.cpus_per_rank) {
        (Some(one), Some(other)) if one != other => {
            return Err(Failure::usage(format!(
                "--cpus-per-rank says {one}, and :PE says {other}; give only one"
            )));
        }
        (one, other) => one.or(other),
    };
    let implied = match (cpus, mapping.object) {
        (Some(_), object) => Some(object.map_or(Level::Core, |object| object.min(Level::Core))),
        (None, object) => object,
    };
    let bind_to = options.bind_to.map_or(implied, |chosen| chosen.level);
    let is_reported = options.report_bindings;
    Ok((bind_to.or(implied).is_some() || is_reported).then(|| Binding {
        map_by: mapping.object.or(bind_to).unwrap_or(Level::Core),
        ranks_per_object: mapping.object.and(mapping.ranks_per_object),
        bind_to,
        cpus_per_rank: cpus.unwrap_or(1),
        may_overload: oversubscribe || options.bind_to.is_some_and(|chosen| chosen.may_overload),
        is_reported,
    }))
}
