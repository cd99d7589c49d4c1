//! What torchrun puts before each line that `--tee` shows.

use rlaunch_core::template;

use crate::settings::TorchOptions;
use crate::settings::values::escape_pattern;

const VARIABLE: &str = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";

/// The label as one of rlaunch's patterns.
pub fn tee_label(options: &TorchOptions) -> String {
    let role = escape_pattern(options.role.as_deref().unwrap_or("default"));
    let chosen = options.tee_template.clone().or_else(|| std::env::var(VARIABLE).ok());
    let Some(chosen) = chosen.filter(|template| !template.is_empty()) else {
        return format!("[{role}%r]:");
    };
    template::fill(&escape_pattern(&chosen), |name| {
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
