//! A job that shows any line which a fault loses, repeats, reorders or delays.

use std::process::Command;
use std::time::Duration;

use crate::{Dvm, Launch, Running, Sandbox, Signal};

pub struct Counter<'a> {
    sandbox: &'a Sandbox,
    job: Running,
}

impl<'a> Counter<'a> {
    #[track_caller]
    pub fn start(dvm: &Dvm<'a>, host: &str) -> Self {
        let sandbox = dvm.sandbox;
        sandbox.compile("cc", "counter");
        let _ = std::fs::remove_file(sandbox.path("stop"));
        let counter = Self { sandbox, job: dvm.job(&format!("-H {host} -n 1 counter")).start() };
        counter.await_progress();
        counter
    }

    /// More lines than a fault can have left on their way.
    #[track_caller]
    pub fn await_progress(&self) {
        self.job.await_lines(self.job.stdout().lines().count() + 10);
    }

    /// Checks that the output is complete, and returns its longest pause.
    #[track_caller]
    pub fn finish(self) -> Duration {
        self.await_progress();
        self.sandbox.write("stop", "");
        self.job.await_text("end\n");
        let pause = self.job.longest_pause();
        assert_is_whole(&self.job.finish().succeeds().stdout);
        pause
    }
}

/// The same, with its output in a file.
pub struct DetachedCounter<'a> {
    dvm: &'a Dvm<'a>,
    id: String,
    /// Follows the file, to time its pauses.
    follower: Running,
}

impl<'a> DetachedCounter<'a> {
    #[track_caller]
    pub fn start(dvm: &'a Dvm<'a>, host: &str) -> Self {
        dvm.sandbox.compile("cc", "counter");
        let line = format!("--detach --output-dir counted -H {host} -n 1 counter counted/stop");
        let id = dvm.job(&line).run().succeeds().stdout;
        dvm.sandbox.await_lines("counted/0.out", 10);
        // On no test host, so that it outlives any of them.
        let mut tail = Command::new("tail");
        let follower =
            tail.args(["-s", "0.01", "-f"]).arg(dvm.sandbox.path("counted/0.out")).start();
        Self { dvm, id, follower }
    }

    #[track_caller]
    pub fn await_progress(&self) {
        let sandbox = self.dvm.sandbox;
        sandbox.await_lines("counted/0.out", sandbox.read("counted/0.out").lines().count() + 10);
    }

    /// Checks that the file is complete, and returns the longest time for which it did not change.
    #[track_caller]
    pub fn finish(self) -> Duration {
        self.await_progress();
        let pause = self.follower.longest_pause();
        self.dvm.sandbox.write("counted/stop", "");
        self.dvm.ctl(&format!("wait {}", self.id)).ends(0, &[]);
        assert_is_whole(&self.dvm.sandbox.read("counted/0.out"));
        pause
    }
}

impl Drop for DetachedCounter<'_> {
    fn drop(&mut self) {
        self.follower.signal(Signal::SIGKILL);
    }
}

#[track_caller]
fn assert_is_whole(output: &str) {
    let expected = (0..output.lines().count() - 1).map(|count| format!("{count}\n"));
    assert_eq!(output, String::from_iter(expected) + "end\n");
}
