//! Asks a task list's front end, by way of the head.

use rlaunch_os as os;
use rlaunch_wire::JobId;
use rlaunch_wire::client::{Reply, Request};
use rlaunch_wire::tasks::{ListAnswer, ListQuestion, TaskStatus};

use crate::connection::HeadConnection;
use crate::failure::Failure;

/// All questions share one call, since under `--via` each call is a login.
pub(super) struct ListLine<'a> {
    dvm: Option<&'a str>,
    connection: Option<HeadConnection>,
    pub job: JobId,
}

impl<'a> ListLine<'a> {
    pub fn new(dvm: Option<&'a str>, job: JobId) -> Self {
        Self { dvm, connection: None, job }
    }

    pub fn ask(&mut self, question: ListQuestion) -> Result<ListAnswer, Failure> {
        let request = Request::AskList { job: self.job, ticket: os::random_seed(), question };
        let connection = match &mut self.connection {
            Some(connection) => {
                connection.ask_next(&request);
                connection
            }
            None => self.connection.insert(HeadConnection::open(self.dvm, &request)?),
        };
        let mut answer = None;
        connection.finish(|reply| {
            if let Reply::ListAnswer(given) = reply {
                answer = Some(given);
            }
            Ok(())
        })?;
        answer.ok_or_else(|| Failure::usage(format!("job {} has ended", self.job)))
    }

    /// In the order of their numbers.
    pub fn running_tasks(&mut self) -> Result<Vec<TaskStatus>, Failure> {
        let mut all = Vec::new();
        let mut next_page = Some(0);
        while let Some(first) = next_page
            && let ListAnswer::Running { tasks, next } =
                self.ask(ListQuestion::Running { first })?
        {
            all.extend(tasks);
            next_page = next;
        }
        Ok(all)
    }
}
