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
use rlaunch_os as os;
use rlaunch_wire::survey::{Check, Checkup, Finding, Question, SurveyAnswer, Verdict};

use super::processes::Processes;
use crate::driver::off_thread;
use crate::net::Endpoint;

pub(super) async fn answer(
    inquiry: Inquiry,
    endpoint: Rc<Endpoint>,
    processes: Addr<Processes>,
) -> SurveyAnswer {
    match &*inquiry.question {
        Question::Load => SurveyAnswer::Load(off_thread(load::measure).await.unwrap_or_default()),
        Question::Vitals(_) => {
            let measured = off_thread(move || ranks::measure(&inquiry.subjects)).await;
            SurveyAnswer::Vitals(measured.unwrap_or_default())
        }
        Question::Stacks { time_limit, .. } => {
            SurveyAnswer::Stacks(stacks::take(inquiry.subjects, *time_limit, &processes).await)
        }
        Question::Checkup(checkup) => {
            SurveyAnswer::Findings(check_up(checkup, &inquiry, &endpoint, &processes).await)
        }
    }
}

async fn check_up(
    checkup: &Checkup,
    inquiry: &Inquiry,
    endpoint: &Endpoint,
    processes: &Addr<Processes>,
) -> Vec<Finding> {
    let for_thread = checkup.clone();
    let (of_links, of_libpmix, of_files) = tokio::join!(
        links::check(endpoint, &inquiry.parents, &inquiry.transports),
        checks::libpmix(checkup, processes),
        off_thread(move || checks::of_files(&for_thread)),
    );

    let mut findings = match of_files {
        Ok(findings) => findings,
        Err(no_thread) => vec![Check::Limits.found(Verdict::Failed, os::diagnose(&no_thread))],
    };
    findings.extend(of_links);
    findings.push(of_libpmix);
    findings.sort_by_key(|finding| finding.check);
    findings
}
