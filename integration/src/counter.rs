//! A job that shows any line which a fault loses, repeats, reorders or delays.

use std::time::Duration;

use crate::{Dvm, Launch, Running, Sandbox};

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
        let output = self.job.finish().succeeds().stdout;
        let expected = (0..output.lines().count() - 1).map(|count| format!("{count}\n"));
        assert_eq!(output, String::from_iter(expected) + "end\n");
        pause
    }
}
