//! A standing DVM under test.

use std::process::Command;

use serde_json::Value;

use crate::{Finished, Launch, Process, Sandbox, Signal, wait_until};

pub struct Dvm<'a> {
    pub sandbox: &'a Sandbox,
}

impl<'a> Dvm<'a> {
    #[track_caller]
    pub fn start(sandbox: &'a Sandbox, options: &str) -> Self {
        sandbox.rlaunch(&format!("dvm start {options}")).run().succeeds();
        Self { sandbox }
    }

    pub fn job(&self, arguments: &str) -> Command {
        self.sandbox.rlaunch(&format!("--dvm default {arguments}"))
    }

    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> Finished {
        self.sandbox.rlaunch(&format!("ctl {arguments}")).run()
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.ctl("status --json").json()
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> Value {
        let status = self.status();
        let mut hosts = status["hosts"].as_array().unwrap().iter();
        hosts.find(|host| host["name"] == name).expect("the DVM has that host").clone()
    }

    #[track_caller]
    pub fn await_host(&self, name: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(&format!("{name} has {field} {value}"), || self.host(name)[field] == value);
    }

    pub fn head(&self) -> Process {
        Process(self.status()["head"]["pid"].as_i64().unwrap() as i32)
    }

    #[track_caller]
    pub fn daemon(&self, host: &str) -> Process {
        Process(self.host(host)["pid"].as_i64().expect("the host has a daemon") as i32)
    }

    /// Returns once the next head answers.
    pub fn kill_head(&self) {
        let head = self.head();
        head.signal(Signal::SIGKILL);
        wait_until("another head answers", || self.head() != head);
    }

    pub fn kill_head_and_keeper(&self) {
        let head = self.head();
        [head.parent(), head].into_iter().for_each(|process| process.signal(Signal::SIGKILL));
    }

    #[track_caller]
    pub fn await_job(&self, id: usize, field: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(&format!("job {id} has {field} {value}"), || {
            self.status()["jobs"][id - 1][field] == value
        });
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.ctl("events --json").succeeds().stdout;
        let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["kind"] == kind).collect()
    }

    /// The hosts named by events of this kind, in order.
    pub fn hosts_with_event(&self, kind: &str) -> Vec<String> {
        self.events(kind).iter().map(|event| event["host"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn assert_nobody_was_lost(&self) {
        assert_eq!(self.hosts_with_event("host_lost"), [""; 0]);
    }

    #[track_caller]
    pub fn stop(self) {
        self.sandbox.rlaunch("dvm stop").run().succeeds();
        self.sandbox.assert_nothing_left();
    }
}

impl Drop for Dvm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.ctl("events").stdout);
            eprintln!("{:#?}", self.sandbox.processes());
            eprintln!("{}", self.sandbox.shell("tail -n 20 state/*.log").run().stdout);
        }
    }
}
