//! The shape that the tree has when every host is up.

use std::iter;

use rlaunch_wire::Position;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Topology {
    pub fanout: u32,
}

impl Topology {
    /// The daemons between `position` and the head, nearest first.
    pub fn ancestors(self, position: Position) -> impl Iterator<Item = Position> {
        iter::successors(self.parent(position), move |&child| self.parent(child))
    }

    /// `None` for a child of the head.
    fn parent(self, Position(child): Position) -> Option<Position> {
        let parent = Position(child.saturating_sub(1) / self.fanout);
        (parent != Position::ROOT).then_some(parent)
    }

    /// The daemons at home below the one at `position`, among the positions before `end`.
    pub fn children(self, position: Position, end: u32) -> impl Iterator<Item = Position> {
        // The head relays in the place of its own machine's daemon.
        let count = if position == Position::ROOT { 0 } else { self.fanout };
        let first = position.0.saturating_mul(self.fanout).saturating_add(1);
        (first..first.saturating_add(count).min(end)).map(Position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_and_ancestors_agree() {
        for fanout in [1, 2, 3, 32, u32::MAX] {
            let topology = Topology { fanout };
            for parent in (0..100).map(Position) {
                let children = (0..100)
                    .map(Position)
                    .filter(|&child| topology.ancestors(child).next() == Some(parent));
                assert!(children.eq(topology.children(parent, 100)), "{fanout} {parent:?}");
            }
        }
    }

    #[test]
    fn a_binary_tree_counts_from_the_heads_machine() {
        let ancestors = |at| Topology { fanout: 2 }.ancestors(Position(at)).map(|p| p.0);
        assert!(ancestors(2).eq([]));
        assert!(ancestors(6).eq([2]));
        assert!(ancestors(7).eq([3, 1]));
    }
}
