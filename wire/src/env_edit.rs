//! Changes to a spawned program's environment. They may build on what only its host has.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvEdit {
    pub name: OsString,
    pub action: EnvAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EnvAction {
    Set(OsString),
    SetIfUnset(OsString),
    Unset,
    Prepend {
        item: OsString,
        separator: u8,
    },
    Append {
        item: OsString,
        separator: u8,
    },
    /// As `Prepend`, but the item leaves any other place that it had in the list.
    MoveToFront {
        item: OsString,
        separator: u8,
    },
}

impl EnvEdit {
    pub fn apply(&self, env: &mut BTreeMap<OsString, OsString>) {
        let old = env.remove(&self.name);
        // An empty item in a search path would stand for the working directory.
        let list = old.as_deref().map(OsStr::as_bytes).filter(|list| !list.is_empty());

        let new = match &self.action {
            EnvAction::Unset => return,
            EnvAction::Set(value) => value.clone(),
            EnvAction::SetIfUnset(value) => old.unwrap_or_else(|| value.clone()),
            EnvAction::Prepend { item, separator } => match list {
                Some(list) => join(&[item.as_bytes(), list], *separator),
                None => item.clone(),
            },
            EnvAction::Append { item, separator } => match list {
                Some(list) => join(&[list, item.as_bytes()], *separator),
                None => item.clone(),
            },
            EnvAction::MoveToFront { item, separator } => {
                let mut items = vec![item.as_bytes()];
                if let Some(list) = list {
                    let others = list.split(|byte| byte == separator);
                    items.extend(others.filter(|&other| other != item.as_bytes()));
                }
                join(&items, *separator)
            }
        };
        env.insert(self.name.clone(), new);
    }
}

/// Takes `NAME=VALUE` apart.
pub fn split_variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let mut halves = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = halves.next().filter(|name| !name.is_empty())?;
    Some((name.into(), halves.next()?.into()))
}

fn join(items: &[&[u8]], separator: u8) -> OsString {
    OsString::from_vec(items.join(&separator))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn edited(items: &[String], action: EnvAction) -> Vec<String> {
        let mut env = BTreeMap::from([("LIST".into(), items.join(":").into())]);
        EnvEdit { name: "LIST".into(), action }.apply(&mut env);
        env[OsStr::new("LIST")].to_string_lossy().split(':').map(String::from).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_list_gains_the_item_and_keeps_its_order(items in prop::collection::vec("[ab]{1,2}", 0..5), new in "[ab]{1,2}") {
            let item = OsString::from(&new);
            let separator = b':';
            let alone = vec![new.clone()];
            let prepended = edited(&items, EnvAction::Prepend { item: item.clone(), separator });
            prop_assert_eq!(prepended, [alone.clone(), items.clone()].concat());
            let appended = edited(&items, EnvAction::Append { item: item.clone(), separator });
            prop_assert_eq!(appended, [items.clone(), alone.clone()].concat());
            let others = items.iter().filter(|other| **other != new).cloned().collect();
            let moved = edited(&items, EnvAction::MoveToFront { item, separator });
            prop_assert_eq!(moved, [alone, others].concat());
        }
    }
}
