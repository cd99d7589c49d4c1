//! Which child leads to which daemon, learnt from the messages that come up.

use std::collections::BTreeMap;

use rlaunch_wire::tree::{Down, Downward, Origin};
use rlaunch_wire::{DaemonId, Position};

#[derive(Debug, Default)]
pub(crate) struct Routes {
    by_host: BTreeMap<Position, Route>,
}

#[derive(Debug)]
struct Route {
    origin: Origin,
    child: Position,
}

impl Routes {
    /// A message from `origin` has come by way of this child.
    pub fn learn(&mut self, origin: Origin, child: Position) {
        let route = self.by_host.entry(origin.daemon.position).or_insert(Route { origin, child });
        let known = route.origin.daemon.incarnation;
        let heard = origin.daemon.incarnation;
        // A straggler on the old path must not undo what the new path taught. Two launches on one
        // host have no such order: either may be the one that the head keeps.
        let is_straggler =
            known.launch == heard.launch && (heard, origin.path) < (known, route.origin.path);
        if !is_straggler {
            *route = Route { origin, child };
        }
    }

    pub fn child_towards(&self, daemon: DaemonId) -> Option<Position> {
        self.by_host.get(&daemon.position).map(|route| route.child)
    }

    /// Groups the recipients of one message, each with its own number, by the child that leads to them.
    pub fn split(
        &self,
        recipients: impl IntoIterator<Item = (DaemonId, u64)>,
    ) -> BTreeMap<Position, Vec<(DaemonId, u64)>> {
        self.group(recipients, |&(daemon, _)| daemon)
    }

    /// One message for each child that leads to some of the recipients.
    pub fn spread<R: IntoIterator<Item = DaemonId>>(
        &self,
        recipients: R,
        segment: Downward,
    ) -> impl Iterator<Item = (Position, Down)> + use<R> {
        let by_child = self.group(recipients, |&daemon| daemon);
        let copies = std::iter::repeat_n(segment, by_child.len());
        let messages = by_child.into_iter().zip(copies);
        messages
            .map(|((child, recipients), segment)| (child, Down::Segment { recipients, segment }))
    }

    fn group<T>(
        &self,
        recipients: impl IntoIterator<Item = T>,
        daemon_of: fn(&T) -> DaemonId,
    ) -> BTreeMap<Position, Vec<T>> {
        let mut by_child = BTreeMap::<Position, Vec<T>>::new();
        for recipient in recipients {
            if let Some(child) = self.child_towards(daemon_of(&recipient)) {
                by_child.entry(child).or_default().push(recipient);
            }
        }
        by_child
    }
}

#[cfg(test)]
mod tests {
    use rlaunch_wire::Incarnation;

    use super::*;

    #[test]
    fn a_straggler_does_not_bring_the_old_route_back() {
        let daemon = DaemonId { position: Position(7), incarnation: Incarnation::default() };
        let mut routes = Routes::default();
        routes.learn(Origin { daemon, path: 2 }, Position(7));
        routes.learn(Origin { daemon, path: 1 }, Position(3));
        assert_eq!(routes.child_towards(daemon), Some(Position(7)));
    }
}
