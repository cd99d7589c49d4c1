//! Which child leads to which daemon, learnt from the messages that come up.

use std::collections::BTreeMap;

use rlaunch_wire::tree::Origin;
use rlaunch_wire::{DaemonId, Position};

#[derive(Debug, Default)]
pub(crate) struct Routes(BTreeMap<Position, Route>);

#[derive(Debug)]
struct Route {
    origin: Origin,
    child: Position,
}

impl Routes {
    pub fn learn(&mut self, origin: Origin, child: Position) {
        let route = self.0.entry(origin.daemon.position).or_insert(Route { origin, child });
        let (known, heard) = (route.origin.daemon.incarnation, origin.daemon.incarnation);
        // A straggler on the old path must not undo what the new path taught. Two launches on one
        // host have no such order: either may be the one that the head keeps.
        if known.launch != heard.launch || (known, route.origin.path) <= (heard, origin.path) {
            *route = Route { origin, child };
        }
    }

    pub fn child_towards(&self, daemon: DaemonId) -> Option<Position> {
        self.0.get(&daemon.position).map(|route| route.child)
    }

    /// Groups the targets of one message by the child that leads to them.
    pub fn split<T>(
        &self,
        targets: impl IntoIterator<Item = (DaemonId, T)>,
    ) -> BTreeMap<Position, Vec<(DaemonId, T)>> {
        let mut by_child = BTreeMap::<_, Vec<_>>::new();
        for target in targets {
            if let Some(child) = self.child_towards(target.0) {
                by_child.entry(child).or_default().push(target);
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
