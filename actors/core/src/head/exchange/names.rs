//! Publish and lookup. A job finds its own keys first, and then those that other jobs share.

use rlaunch_wire::JobId;
use rlaunch_wire::pmix::{Answer, Call, Caller, Name, Publication, Refusal};

use crate::head::Head;
use crate::head::ledger::Step;

const MAX_PUBLICATIONS: usize = 100_000;

impl Head {
    pub(super) fn publish(
        &mut self,
        caller: Caller,
        entries: Vec<(String, Publication)>,
    ) -> Answer {
        let (job, published) = (caller.part.job(), &self.ledger.exchange.published);
        if entries.iter().any(|(key, _)| published.contains_key(&(key.clone(), job))) {
            return Answer::Refused(Refusal::Duplicate);
        } else if published.len() + entries.len() > MAX_PUBLICATIONS {
            return Answer::Refused(Refusal::NoRoom);
        }
        for (key, publication) in entries {
            self.ledger.take_step(Step::Published((key, job), publication));
        }
        self.take_up_again(|call| matches!(call, Call::Lookup { .. }));
        Answer::Done
    }

    /// `None` if the caller is to wait.
    pub(super) fn look_up(
        &mut self,
        caller: Caller,
        keys: &[String],
        wait: bool,
    ) -> Option<Answer> {
        let found =
            Vec::from_iter(keys.iter().filter_map(|key| self.find_name(key, caller.part.job())));
        if wait && found.len() < keys.len() {
            return None;
        } else if found.is_empty() {
            return Some(Answer::Refused(Refusal::NotFound));
        }
        for (key, _) in found.iter().filter(|(_, publication)| publication.is_read_once) {
            self.ledger.take_step(Step::Withdrawn(key.clone()));
        }
        Some(Answer::Found(found.into_iter().map(|((key, _), found)| (key, found)).collect()))
    }

    fn find_name(&self, key: &str, job: JobId) -> Option<((String, JobId), Publication)> {
        let of_any_job = (key.to_owned(), JobId(0))..=(key.to_owned(), JobId(u64::MAX));
        let visible = self.ledger.exchange.published.range(of_any_job);
        let visible =
            visible.filter(|((_, publisher), known)| *publisher == job || known.is_shared);
        let (key, publication) = visible.max_by_key(|((_, publisher), _)| *publisher == job)?;
        Some((key.clone(), publication.clone()))
    }

    pub(super) fn unpublish(&mut self, caller: Caller, owner: &Name, keys: &[String]) -> Answer {
        let owned = self.ledger.exchange.published.iter().filter(|((key, job), known)| {
            *job == caller.part.job()
                && known.owner == *owner
                && (keys.is_empty() || keys.contains(key))
        });
        let owned = Vec::from_iter(owned.map(|(key, _)| key.clone()));
        if owned.is_empty() && !keys.is_empty() {
            return Answer::Refused(Refusal::NotFound);
        }
        owned.into_iter().for_each(|key| self.ledger.take_step(Step::Withdrawn(key)));
        Answer::Done
    }
}
