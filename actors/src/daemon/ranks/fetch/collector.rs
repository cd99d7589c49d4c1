//! Sends the files of a list's tasks as the tasks end.
//!
//! Tasks share a directory, and nobody tells which wrote what. So when tries have ended, a round
//! sends every file that someone has finished with since the last round, and names all the tries
//! that may have written them. A thread does this, and the tries that end meanwhile share its next round.
//!
//! | File | Has |
//! |---|---|
//! | `rounds` | The thread: when a round is made, and which tries it counts for |
//! | `changes` | Which files have changed, by inotify or by a walk |
//! | `tree` | Which paths the patterns name |
//! | `open_files` | Which files are still being written |
//! | `sender` | Reads files, and knows what it has sent of each |

mod changes;
mod open_files;
mod rounds;
mod sender;
#[cfg(test)]
mod tests;
mod tree;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc as std_mpsc;
use std::thread;

use rlaunch_wire::tasks::{TaskNews, TaskNumber};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use self::changes::Changes;
use self::rounds::{Notice, Rounds};
use self::sender::Sender;
use self::tree::Tree;
use crate::daemon::prepare::Folder;
use crate::daemon::reporter::Reporter;

/// The thread reads this many pieces ahead of the part's output window.
const PIECES_AHEAD: usize = 2;

/// Dropping it gives the fetch up.
pub(super) struct Collector {
    /// False in the job of an ensemble's task, which has one round, at its end.
    is_executors: bool,
    notices: std_mpsc::Sender<Notice>,
    /// Until the thread has it.
    unread_notices: Option<std_mpsc::Receiver<Notice>>,
    /// Passes on to the daemon what the thread has to say, and ends with the thread.
    forwarding: Option<JoinHandle<()>>,
}

/// Tells a collector which tries run.
#[derive(Clone)]
pub(in crate::daemon) struct TryWatch(std_mpsc::Sender<Notice>);

impl TryWatch {
    /// For before the try has a process.
    pub fn note_start(&self, task: TaskNumber) {
        let _ = self.0.send(Notice::Starts(task));
    }

    /// For news that is in the part's output already.
    pub fn follow(&self, news: &[TaskNews]) {
        let mut ended = Vec::new();
        for news in news {
            match news {
                TaskNews::Ended { task, end } => ended.push((*task, end.is_success())),
                TaskNews::GivesBack(tasks) => {
                    let _ = self.0.send(Notice::NeverRan(tasks.clone()));
                }
                _ => {}
            }
        }
        if !ended.is_empty() {
            let _ = self.0.send(Notice::Ended(ended));
        }
    }
}

impl Collector {
    pub fn new(is_executors: bool) -> Self {
        let (notices, unread_notices) = std_mpsc::channel();
        Self { is_executors, notices, unread_notices: Some(unread_notices), forwarding: None }
    }

    pub fn try_watch(&self) -> TryWatch {
        TryWatch(self.notices.clone())
    }

    /// The future is ready once no change in the directory can be missed.
    pub fn start(
        &mut self,
        directory: PathBuf,
        patterns: Vec<String>,
        folder: Option<Folder>,
        reporter: Reporter,
        mut throttled: watch::Receiver<bool>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let notices = self.unread_notices.take().expect("a part begins once");
        let (inputs, mut ready) = mpsc::channel(PIECES_AHEAD);
        let (is_watching, watching) = oneshot::channel();
        let is_executors = self.is_executors;
        let attempt = reporter.id;
        let spawned = thread::Builder::new().name("rlaunch-fetch".into()).spawn(move || {
            let changes = Changes::new(Tree::new(directory.clone(), &patterns));
            let sender = Sender::new(directory, inputs);
            let rounds = Rounds::begin(changes, sender, notices, folder, is_executors);
            let _ = is_watching.send(());
            rounds.run(attempt);
        });
        let spawned = spawned.map(drop);

        self.forwarding = Some(actix::spawn(async move {
            while let Some(input) = ready.recv().await {
                let _ = throttled.wait_for(|&throttled| !throttled).await;
                reporter.tell_and_wait(input).await;
            }
        }));
        async move {
            spawned?;
            watching.await.map_err(io::Error::other)
        }
    }

    /// For when nothing of the part runs any more. It returns when all has been sent.
    pub async fn finish(mut self) {
        let _ = self.notices.send(Notice::Finish);
        if let Some(forwarding) = &mut self.forwarding {
            let _ = forwarding.await;
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        // The thread ends when it finds that nobody listens.
        if let Some(forwarding) = &self.forwarding {
            forwarding.abort();
        }
    }
}
