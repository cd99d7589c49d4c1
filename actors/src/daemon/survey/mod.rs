//! Answers the head's questions about this host.

mod checks;
mod links;
mod load;
mod logind;
mod place;
mod ranks;
mod stacks;
mod tools;

use std::rc::Rc;

use actix::Addr;
use rlaunch_core::daemon::Inquiry;
use rlaunch_wire::survey::{Check, Question, SurveyAnswer, Verdict};

use self::ranks::Sessions;
use super::processes::Processes;
use crate::driver::off_thread;
use crate::net::Endpoint;
use crate::os;

pub(super) async fn answer(
    Inquiry { question, parents, transports, subjects }: Inquiry,
    endpoint: Rc<Endpoint>,
    processes: Addr<Processes>,
) -> SurveyAnswer {
    match &*question {
        Question::Load => SurveyAnswer::Load(off_thread(load::measure).await.unwrap_or_default()),
        Question::Vitals(_) => {
            let measure = move || {
                let sessions = Sessions::read();
                subjects.iter().filter_map(|subject| sessions.vitals_of(subject)).collect()
            };
            SurveyAnswer::Vitals(off_thread(measure).await.unwrap_or_default())
        }
        &Question::Stacks(_, time) => {
            SurveyAnswer::Stacks(stacks::take(subjects, time, &processes).await)
        }
        Question::Checkup(checkup) => {
            let own = checkup.clone();
            let (links, libpmix, findings) = tokio::join!(
                links::check(&endpoint, &parents, &transports),
                checks::libpmix(checkup, &processes),
                off_thread(move || checks::of_files(&own)),
            );
            let mut findings = findings.unwrap_or_else(|error| {
                vec![Check::Limits.found(Verdict::Failed, os::diagnose(&error))]
            });
            findings.extend(links.into_iter().chain([libpmix]));
            findings.sort_by_key(|finding| finding.check);
            SurveyAnswer::Findings(findings)
        }
    }
}
