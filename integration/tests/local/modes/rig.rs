//! Runs the same job in any mode, so that one check serves for all of them.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rlaunch_integration::{Dvm, Finished, Launch, Running, Sandbox};

const HOSTS: &str = "localhost:2,a:2,b:2";
/// However busy the machine is, no host or leader is taken for lost. `--heads 1` has something to change.
const CONFIG: &str = "link.timeout = '10s'\nreconnect.lease = '5m'\nhead.replicas = 3\n\
                      network.interfaces = ['lo']";
/// `$me` counts from 0, whether it is a rank or a task.
const PRELUDE: &str = r#"me=$((${RLAUNCH_TASK:-$((RLAUNCH_RANK + 1))} - 1))
await() { until [ -e "$here/$1" ]; do sleep 0.01; done; }"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Ranks,
    List,
    Ensemble,
}

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub work: Work,
    pub is_standing: bool,
    pub is_detached: bool,
    pub heads: usize,
}

impl Mode {
    /// A job that is given one of these is in another mode, which has its own turn.
    pub fn options_that_choose_another(self) -> Vec<&'static str> {
        let mut options = match self.work {
            Work::Ranks => vec!["--tasks", "--each", "--array"],
            Work::List => vec!["--ranks-per-task"],
            Work::Ensemble => vec![],
        };
        if !self.is_standing {
            options.push("--dvm");
        }
        if !self.is_detached {
            options.push("--detach");
        }
        options
    }

    /// What labels and file names call the first rank or task.
    pub fn first_number(self) -> u32 {
        u32::from(self.work != Work::Ranks)
    }
}

/// Shows that these options do what they say. It runs in each mode that refuses none of them.
#[derive(Clone, Copy)]
pub struct Effect {
    pub options: &'static str,
    pub check: fn(&Rig),
}

/// How many processes a job has.
#[derive(Clone, Copy)]
pub enum Size {
    /// Each has a slot of its own: ranks, tasks that wait for each other, or the ranks of one task.
    Together(u32),
    /// Each has a number of its own: ranks, or tasks of one process.
    Apart(u32),
    /// The check's own options say.
    Unsaid,
}

pub struct Rig {
    pub sandbox: Sandbox,
    pub mode: Mode,
    checks: Cell<u32>,
    launches: Cell<u32>,
    /// The options of the check under way, in all its launches.
    given: RefCell<String>,
}

pub fn long_options(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',']).filter(|word| word.starts_with("--"))
}

impl Rig {
    pub fn new(mode: Mode) -> Self {
        let sandbox = Sandbox::default();
        sandbox.write(".config/rlaunch/config.toml", CONFIG);
        sandbox.write("input", "typed\n");
        if mode.is_standing {
            let start = format!("dvm start -H {HOSTS} --heads {}", mode.heads);
            sandbox.rlaunch(&start).run().succeeds();
        }
        Self {
            sandbox,
            mode,
            checks: Cell::new(0),
            launches: Cell::new(0),
            given: RefCell::default(),
        }
    }

    pub fn finish(self) {
        if self.mode.is_standing {
            Dvm::of(&self.sandbox).assert_nobody_was_lost();
            self.sandbox.rlaunch("dvm stop --force").run().succeeds();
        }
        self.sandbox.await_nothing_left();
    }

    /// Each check has a working directory of its own.
    pub fn begin_check(&self, options: &str) {
        eprintln!("{:?}: {options}", self.mode);
        self.checks.set(self.checks.get() + 1);
        self.given.take();
        fs::create_dir(self.path("")).unwrap();
    }

    pub fn has_given(&self, option: &str) -> bool {
        long_options(&self.given.borrow()).any(|given| given == option)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(&format!("check-{}", self.checks.get())).join(name)
    }

    pub fn write(&self, name: &str, contents: &str) {
        self.sandbox.write(self.path(name).to_str().unwrap(), contents);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// That of the last launch.
    pub fn dvm_name(&self) -> String {
        if self.mode.is_standing {
            "default".into()
        } else {
            format!("own-{}", self.launches.get())
        }
    }

    pub fn ctl(&self, arguments: &str) -> Finished {
        self.sandbox.rlaunch(&format!("ctl --dvm {} {arguments}", self.dvm_name())).run()
    }

    #[track_caller]
    pub fn run(&self, size: Size, options: &str, script: &str) -> Finished {
        self.wait(self.start(size, options, script))
    }

    pub fn start(&self, size: Size, options: &str, script: &str) -> Running {
        self.command(&self.arguments(size, options, &self.shell_script(size, script))).start()
    }

    #[track_caller]
    pub fn run_program(&self, size: Size, options: &str, program: &str) -> Finished {
        self.wait(self.command(&self.arguments(size, options, program)).start())
    }

    /// For a detached job, it gathers what an attached one would have shown.
    #[track_caller]
    pub fn wait(&self, front_end: Running) -> Finished {
        let submit = front_end.finish();
        let Ok(id) = submit.stdout.trim().parse::<u64>() else { return submit };
        if !self.mode.is_detached {
            return submit;
        }
        let end = self.ctl(&format!("wait {id}"));
        let read = |file: &str| self.read(&format!("rlaunch-{}-{id}/{file}", self.dvm_name()));
        let stream =
            |suffix| String::from_iter((0..8).map(|rank| read(&format!("{rank}.{suffix}"))));
        let stderr = [submit.stderr, stream("err"), read("rlaunch.log"), end.stderr].concat();
        Finished { code: end.code, stdout: stream("out"), raw_stdout: Vec::new(), stderr }
    }

    /// Returns the words that run it.
    pub fn shell_script(&self, size: Size, script: &str) -> String {
        let name = format!("script-{}", self.launches.get());
        let meeting = match (size, self.mode.work) {
            (Size::Together(count), Work::List) => {
                format!(
                    "touch $0.$me; for other in $(seq 0 {}); do await {name}.$other; done",
                    count - 1
                )
            }
            _ => String::new(),
        };
        let here = self.path("");
        self.write(&name, &format!("here={}\n{PRELUDE}\n{meeting}\n{script}\n", here.display()));
        format!("/bin/sh {}", self.path(&name).display())
    }

    /// The whole line for rlaunch: the check's options, and then those that choose the mode.
    pub fn arguments(&self, size: Size, options: &str, program: &str) -> String {
        self.launches.set(self.launches.get() + 1);
        let mut line = format!("{options} {}", self.work(size));
        let names_hosts =
            ["--host", "--hostfile", "--hydra-hostfile", "--standalone", "--node-rank"];
        if self.mode.is_standing {
            line += " --dvm default";
        } else {
            line += &format!(" --name {} --heads {}", self.dvm_name(), self.mode.heads);
            if !long_options(options).any(|option| names_hosts.contains(&option)) {
                line += &format!(" --host {HOSTS}");
            }
        }
        if self.mode.is_detached {
            line += " --detach";
        }
        *self.given.borrow_mut() += &format!(" {line}");
        format!("{line} {program}")
    }

    fn work(&self, size: Size) -> String {
        match (self.mode.work, size) {
            (Work::Ranks, Size::Together(count) | Size::Apart(count)) => format!("--np {count}"),
            (Work::List, Size::Together(count)) => format!("--array 1-{count} --np {count}"),
            (Work::List, Size::Apart(count)) => format!("--array 1-{count}"),
            (Work::Ensemble, Size::Together(count)) => {
                format!("--array 1-1 --ranks-per-task {count}")
            }
            (Work::Ensemble, Size::Apart(count)) => format!("--array 1-{count} --ranks-per-task 1"),
            (Work::Ensemble, Size::Unsaid) => "--ranks-per-task 1".into(),
            (Work::Ranks | Work::List, Size::Unsaid) => String::new(),
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.sandbox.rlaunch(arguments);
        command.current_dir(self.path("")).env("FIRST", "1").env("SECOND", "2").env("THIRD", "3");
        command.stdin(fs::File::open(self.sandbox.path("input")).unwrap());
        command
    }
}
