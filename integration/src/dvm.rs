//! A standing DVM under test.

use std::process::Command;

use serde_json::Value;

use crate::{Finished, Launch, Process, Sandbox, Signal, wait_until};

pub struct Dvm<'a> {
    pub sandbox: &'a Sandbox,
    /// What commands are run under, to reach the host that they are given on.
    pub(crate) prefix: Vec<String>,
}

impl<'a> Dvm<'a> {
    #[track_caller]
    pub fn start(sandbox: &'a Sandbox, options: &str) -> Self {
        sandbox.rlaunch(&format!("dvm start {options}")).run().succeeds();
        Self::of(sandbox)
    }

    /// One that runs already.
    pub fn of(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, prefix: sandbox.prefix.clone() }
    }

    fn rlaunch(&self, arguments: &str) -> Command {
        let mut command = self.sandbox.command_after(&self.prefix, "rlaunch".as_ref());
        command.args(shlex::split(arguments).expect("the quotes are closed"));
        command
    }

    pub fn job(&self, arguments: &str) -> Command {
        self.rlaunch(&format!("--dvm default {arguments}"))
    }

    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> Finished {
        self.rlaunch(&format!("ctl {arguments}")).run()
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

    /// Returns their hosts, the leader's first, once there are this many and none is on a host that is `gone`.
    #[track_caller]
    pub fn await_heads(&self, count: usize, gone: &[&str]) -> Vec<String> {
        let mut heads = Vec::<String>::new();
        wait_until(&format!("there are {count} heads, and none on {gone:?}"), || {
            heads = serde_json::from_value(self.status()["heads"].take()).unwrap();
            heads.len() == count && heads.iter().all(|head| !gone.contains(&&**head))
        });
        heads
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
        self.rlaunch("dvm stop").run().succeeds();
        self.sandbox.assert_nothing_left();
    }
}

impl Drop for Dvm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // A DVM with no majority would keep them waiting.
            let line = "for it in events status jobs; do timeout 5 rlaunch ctl $it; done; tail -n 20 state/*.log";
            let mut shell = self.sandbox.command_after(&self.prefix, "sh".as_ref());
            eprintln!("{:#?}", self.sandbox.processes());
            eprintln!("{}", shell.args(["-c", line]).run().stdout);
        }
    }
}
