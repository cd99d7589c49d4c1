//! The value of `--bind-to`, in all launchers' words.

use rlaunch_wire::cpus::{DomainOrder, DomainSize, Level, Objects, Pinning};

use super::cpu_lists;
use super::mapping::{LEVELS, abbreviates, level};
use super::plain::device_count;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BindChoice {
    pub target: BindTarget,
    pub may_overload: bool,
    /// A host with too few free cores leaves its ranks unbound. Only a dialect's default is so.
    pub is_optional: bool,
    pub is_reported: bool,
    /// Each rank gets one of the listed CPUs, and not all of them.
    pub is_ordered: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum BindTarget {
    #[default]
    Nothing,
    Object(Level),
    /// Hydra's `core:2`.
    Width(Objects),
    /// The CPUs of `--cpu-list`.
    CpuList,
    Pinned(Pinning),
}

impl From<BindTarget> for BindChoice {
    fn from(target: BindTarget) -> Self {
        Self { target, ..Self::default() }
    }
}

pub fn bind_choice(text: &str) -> Result<BindChoice, String> {
    let text = text.to_ascii_lowercase();
    let (word, modifiers) = text.split_once(':').unwrap_or((&text, ""));
    let target = match word {
        "user" => {
            let lists = cpu_lists::of_hydra(modifiers)?;
            return Ok(BindTarget::Pinned(Pinning::FirstLocalRanks(lists)).into());
        }
        "rr" => {
            let size = DomainSize::Fixed(Objects::one(Level::HwThread));
            let pinning = Pinning::Domains { size, order: DomainOrder::Kernel };
            return Ok(BindTarget::Pinned(pinning).into());
        }
        "none" | "machine" | "board" => BindTarget::Nothing,
        "cpu-list" | "cpulist" => BindTarget::CpuList,
        _ => match level(word) {
            Some(level) => BindTarget::Object(level),
            None => return Err(format!("expected none, {LEVELS}, cpu-list, rr or user:LIST")),
        },
    };

    let mut choice = BindChoice::from(target);
    for modifier in modifiers.split([':', ',']) {
        choice.modify(modifier)?;
    }
    Ok(choice)
}

impl BindChoice {
    fn modify(&mut self, modifier: &str) -> Result<(), &'static str> {
        match modifier {
            "" | "if-supported" | "no-overload" => {}
            "report" => self.is_reported = true,
            "ordered" => self.is_ordered = true,
            _ if abbreviates(modifier, "overload-allowed") => self.may_overload = true,
            _ => match (&self.target, device_count(modifier)) {
                (&BindTarget::Object(level), Ok(count)) => {
                    self.target = BindTarget::Width(Objects { level: Some(level), count });
                }
                _ => return Err("the modifiers are :N, :overload-allowed, :ordered and :report"),
            },
        }
        Ok(())
    }
}
