//! The sizes of task that no host in use could take.

use std::collections::BTreeMap;

use rlaunch_wire::client::Outcome;
use rlaunch_wire::exit;
use rlaunch_wire::policy::Recovery;
use rlaunch_wire::tasks::{ListNews, Resources};

use crate::placement::TaskHosts;
use crate::{Time, wording};

#[derive(Debug, Default)]
pub(super) struct Homeless {
    /// Since when each of the wanted sizes has had no host.
    since: BTreeMap<Resources, Time>,
}

/// What follows from one look at the hosts.
pub(super) struct Review {
    /// For the user, about the sizes that have begun to wait.
    pub notes: Vec<String>,
    /// For the front end, about the sizes that have waited for long enough.
    pub refusals: Vec<ListNews>,
    pub look_again_at: Time,
}

impl Homeless {
    /// A size that a host of the DVM could take waits for that one to return. Any other is refused.
    pub fn review(
        &mut self,
        now: Time,
        wanted: &[Resources],
        in_use: &TaskHosts,
        known: &TaskHosts,
        recovery: Recovery,
    ) -> Review {
        let mut review =
            Review { notes: Vec::new(), refusals: Vec::new(), look_again_at: Time::NEVER };
        let mut earlier = std::mem::take(&mut self.since);
        for &size in wanted.iter().filter(|&&size| in_use.check(size, None).is_err()) {
            if let Err(error) = known.check(size, None) {
                let outcome = Outcome::failure(exit::USAGE, error.to_string());
                review.refusals.push(ListNews::NoHostFor { size, outcome });
                continue;
            }

            let since = earlier.remove(&size).unwrap_or_else(|| {
                review.notes.push(wording::tasks::wait_for_larger_host(size));
                now
            });
            self.since.insert(size, since);
            let deadline = since + recovery.timeout;
            if now < deadline {
                review.look_again_at = review.look_again_at.min(deadline);
            } else {
                let message = wording::tasks::no_larger_host(size, recovery.timeout);
                let outcome = Outcome::failure(exit::FAILED, message);
                review.refusals.push(ListNews::NoHostFor { size, outcome });
            }
        }
        review
    }
}
