//! A daemon's room for one head.
//!
//! A leader that was suspended may still ask for a head when it wakes. Ids only rise, so a lower one
//! shows that, and must not displace the head that its successor has started.

use rlaunch_wire::replica::ReplicaId;

/// Holds the head that runs on this host, if one does.
#[derive(Debug)]
pub struct ReplicaSlot<T> {
    newest: ReplicaId,
    occupant: Option<T>,
}

impl<T> Default for ReplicaSlot<T> {
    fn default() -> Self {
        Self { newest: ReplicaId::FIRST, occupant: None }
    }
}

impl<T> ReplicaSlot<T> {
    /// Drops the occupant, for a head that is about to start.
    pub fn vacate_for(&mut self, id: ReplicaId) -> Result<(), String> {
        if id < self.newest {
            return Err("a later leader has put a head there".into());
        }
        self.newest = id;
        self.occupant = None;
        Ok(())
    }

    /// The head is dropped if a newer one was asked for while it started.
    pub fn fill(&mut self, id: ReplicaId, replica: T) {
        if id == self.newest {
            self.occupant = Some(replica);
        }
    }

    pub fn take(&mut self) -> Option<T> {
        self.occupant.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_head_never_displaces_a_newer_one() {
        let mut slot = ReplicaSlot::default();
        let [old, new] = [5, 7].map(ReplicaId);
        assert_eq!([slot.vacate_for(old), slot.vacate_for(new)], [Ok(()), Ok(())]);
        slot.fill(new, "new");
        slot.fill(old, "old");
        assert!(slot.vacate_for(old).is_err());
        assert_eq!(slot.take(), Some("new"));
    }
}
