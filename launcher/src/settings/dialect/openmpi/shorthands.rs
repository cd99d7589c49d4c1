//! What several of mpirun's options and parameters come to.

use rlaunch_wire::cpus::Level;

use crate::settings::dialect::table::{Rejection, Translation};
use crate::settings::options::Setting;
use crate::settings::values::{self, BindTarget, MapPolicy, Mapping, PerHost};

pub fn map_by(policy: MapPolicy, out: &mut Translation) {
    out.set(Setting::MapBy(Mapping::by(policy)));
}

pub fn bind_to(level: Level, out: &mut Translation) {
    out.set(Setting::BindTo(BindTarget::Object(level).into()));
}

pub fn one_per_host(out: &mut Translation) {
    out.set(Setting::Ppn(PerHost::Ranks(1)));
}

pub fn per_socket(count: &str, out: &mut Translation) -> Result<(), Rejection> {
    let ranks = out.parse(count, values::rank_count)?;
    out.set(Setting::MapBy(Mapping::ranks_per(Level::Socket, ranks)));
    Ok(())
}

/// `N:OBJECT`.
pub fn per_object(pattern: &str, out: &mut Translation) -> Result<(), Rejection> {
    let mapping = out.parse(pattern, values::ppr)?;
    out.set(Setting::MapBy(mapping));
    Ok(())
}
