//! What torchrun puts before each line that `--tee` shows.

use rlaunch_core::template;

use crate::cli::options::TorchOptions;
use crate::dialect::table::literal;

const VARIABLE: &str = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";

/// As a pattern of rlaunch's.
pub(super) fn pattern(options: &TorchOptions) -> String {
    let role = literal(options.role.as_deref().unwrap_or("default"));
    let chosen = options.log_line_prefix_template.clone().or_else(|| std::env::var(VARIABLE).ok());
    let Some(chosen) = chosen.filter(|template| !template.is_empty()) else {
        return format!("[{role}%r]:");
    };
    template::fill(&literal(&chosen), |name| {
        let value = match name {
            "role_name" => &role,
            "local_rank" => "%l",
            "rank" => "%w",
            "hostname" => "%h",
            "$" => "$",
            _ => return None,
        };
        Some(value.to_owned())
    })
}
