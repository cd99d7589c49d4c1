//! What the head answers a front end.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Bookmark, Event, JobStatus, Status};
use crate::PartId;
use crate::frame::Message;
use crate::leftovers::LeftoverNotice;
use crate::output::OutputItem;
use crate::pmix::ProcessEntry;
use crate::stream::Fragment;
use crate::survey::SurveyAnswer;
use crate::tasks::{ListAnswer, ListNews, ListQuestion};
use crate::transcript::Transcript;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// How far start-up has come, until a `None` says that it is over.
    Progress(Option<String>),
    /// Something that the user should read.
    Note(String),
    Leftovers(LeftoverNotice),
    /// The first answer to [`super::Request::Record`].
    Transcript {
        transcript: Transcript,
        umask: u32,
        /// The DVM ends with this job, and cannot be asked about it afterwards.
        ends_dvm: bool,
        /// `None` with one head, whose writers outlive it.
        bookmark: Option<Bookmark>,
    },
    /// Under several heads, the leader still leads. If nothing comes for this long, look for another.
    Pulse(Duration),
    /// How long a front end that has lost its line has to call again, before its job is detached.
    TimeToReturn(Duration),
    /// How the job stands: at once, when it starts, when it gets files, and when it ends.
    Job(Box<JobStatus>),
    /// Where the next output is from, for a transcript that names hosts.
    Host(String),
    /// The rank on that host of the next output's rank, for a transcript that names those.
    LocalRank(u32),
    /// One item of a part's output. After a head's restart, some may come again.
    Output {
        part: PartId,
        number: u64,
        item: OutputItem,
    },
    /// All of this part's output has been sent. Its host keeps it until the front end confirms that.
    OutputEnds(PartId),
    /// Asks for the chunk of input with this number. After a broken link or a restart, that is an earlier one.
    StdinWanted(u64),
    /// The ranks that run are done with this many chunks.
    StdinConsumed(u64),
    List(ListNews),
    /// For a list's front end, from a [`super::Request::AskList`].
    ListQuestion {
        ticket: u64,
        question: ListQuestion,
    },
    /// What that front end has answered.
    ListAnswer(ListAnswer),
    /// The job was told to stop, so a stuck reader no longer holds up its end.
    Cancelled,
    Status(Status),
    /// One page of the process list; more may follow.
    Processes(Vec<ProcessEntry>),
    /// Events are numbered from 1.
    Event {
        number: u64,
        event: Event,
    },
    /// One host's answer to a survey.
    Answer {
        host: String,
        answer: SurveyAnswer,
    },
    Done(Outcome),
    /// Part of a reply that could outgrow a frame, such as the status of a very long queue.
    Fragment(Fragment),
}

impl Message for Reply {
    fn bulk(&mut self) -> Option<&mut Bytes> {
        if let Self::Output { item, .. } = self { item.bulk() } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub exit_code: u8,
    pub message: Option<String>,
}

impl Outcome {
    pub fn failure(exit_code: u8, message: impl Into<String>) -> Self {
        Self { exit_code, message: Some(message.into()) }
    }
}
