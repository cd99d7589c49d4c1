//! A setting, and how the user gave it.

use super::options::{Opt, Setting};

#[derive(Clone, Debug)]
pub struct Given {
    pub setting: Setting,
    /// The option or variable as the user wrote it, such as `-np` or `HYDRA_BINDING`.
    pub spelling: String,
    /// Its value as the user wrote it, which only messages use. Empty for a flag.
    pub text: String,
    /// The index of the program that it stands before.
    pub program: usize,
}

impl Given {
    pub fn is_among(&self, options: &[Opt]) -> bool {
        options.contains(&self.setting.option())
    }
}

pub fn settings_of(given: &[Given]) -> impl Iterator<Item = &Setting> + Clone {
    given.iter().map(|given| &given.setting)
}
