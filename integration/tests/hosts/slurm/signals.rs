//! The signals that Slurm sends a job. Each case is a job of its own, and all of a test's run at once.

use std::thread;

use rlaunch_integration::slurm::{Cluster, Tracking, cluster_with};
use rlaunch_integration::toolchains::PMIX_CLIENT;
use rlaunch_integration::{Launch, Process, Running, Signal, wait_until};

/// A save takes longer than rlaunch's own default grace period, and far less than `KillWait`.
const APP: &str = "checkpoint $CASE 5";
const REQUEST: &str = "-p shared -N2 -n2";
const SAVED: &str = "ready TERM saved";

/// An allocation of two nodes, with a process on each that takes notes in the folder `name`.
struct Job<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

impl<'a> Job<'a> {
    /// Returns once both processes are ready for signals.
    fn submit(cluster: &'a Cluster, name: &'a str, options: &str, script: &str) -> Self {
        cluster.write(&format!("{name}/batch"), format!("#!/bin/bash\n{script}\n"));
        let line = format!(
            "CASE={name} sbatch -Q -J {name} {REQUEST} -o {name}/out {options} {name}/batch"
        );
        cluster.shell(&line).run().succeeds();
        let job = Self { cluster, name };
        job.await_notes("ready");
        job
    }

    /// As [`Self::submit`], for a command that runs outside the allocation's own processes.
    fn salloc(cluster: &'a Cluster, name: &'a str, command: &str) -> (Self, Running) {
        cluster.write(&format!("{name}/out"), "");
        let line = format!("export CASE={name}; salloc -Q -J {name} {REQUEST} {command}");
        let running = cluster.shell(&line).start();
        let job = Self { cluster, name };
        job.await_notes("ready");
        (job, running)
    }

    fn read(&self, file: &str) -> String {
        self.cluster.read(&format!("{}/{file}", self.name))
    }

    /// All that there have been.
    fn processes(&self) -> Vec<Process> {
        let files = std::fs::read_dir(self.cluster.path(self.name)).unwrap().flatten();
        let names = files.map(|file| file.file_name().into_string().unwrap());
        names.filter_map(|name| name.strip_suffix(".notes")?.parse().ok()).map(Process).collect()
    }

    /// One line for each process.
    fn notes(&self) -> Vec<String> {
        let notes = self.processes().into_iter().map(|it| self.read(&format!("{}.notes", it.0)));
        notes.map(|text| text.trim().replace('\n', " ")).collect()
    }

    fn await_notes(&self, last: &str) {
        wait_until(&format!("both processes of {} have noted {last}", self.name), || {
            self.notes().iter().filter(|notes| notes.contains(last)).count() >= 2
        });
    }

    fn id(&self) -> String {
        self.cluster.shell(&format!("squeue -h -n {} -o %i", self.name)).run().stdout.trim().into()
    }

    fn scancel(&self, options: &str) {
        self.cluster.shell(&format!("scancel {options} {}", self.id())).run().succeeds();
    }

    fn signal(&self, options: &str, signal: &str) {
        self.scancel(&format!("{options} --signal={signal}"));
        self.await_notes(signal);
    }

    fn let_end(&self) {
        self.cluster.write(&format!("{}/go", self.name), "");
    }

    /// Waits for the allocation's end. There must have been two processes, each with these notes.
    #[track_caller]
    fn ends_with(&self, notes: &str) {
        wait_until(&format!("{} has ended", self.name), || {
            thread::sleep(std::time::Duration::from_millis(200));
            self.id().is_empty()
        });
        assert_eq!(self.notes(), [notes; 2], "{}: {}", self.name, self.read("out"));
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}: {:?}\n{}", self.name, self.notes(), self.read("out"));
        }
    }
}

fn start(tracking: Tracking) -> Cluster {
    let cluster = cluster_with(tracking, 3);
    cluster.compile("cc", "checkpoint");
    cluster.compile(PMIX_CLIENT, "fence");
    cluster
}

/// Ranks get each once, and go on.
fn requests_for_a_checkpoint(cluster: &Cluster, name: &str, command: &str) {
    let job = Job::submit(cluster, name, "", &format!("{command}; echo code $?"));
    for signal in ["USR1", "USR2", "HUP", "INT", "URG", "ALRM"] {
        job.signal("", signal);
    }
    job.let_end();
    job.ends_with("ready USR1 USR2 HUP INT URG ALRM");
    assert!(job.read("out").ends_with("code 0\n"), "{name}: {}", job.read("out"));
}

fn cancelled(cluster: &Cluster, name: &str, script: &str) {
    let job = Job::submit(cluster, name, "", script);
    job.scancel("");
    job.ends_with(SAVED);
}

/// The allocation goes on, so only rlaunch can end the command.
fn terminated(cluster: &Cluster, name: &str, command: &str, notes: &str) {
    let job = Job::submit(cluster, name, "", &format!("{command}; echo code $?"));
    job.signal("", "TERM");
    job.ends_with(notes);
    let out = job.read("out");
    assert!(out.contains("Slurm's SIGTERM") && out.ends_with("code 125\n"), "{name}: {out}");
    assert!(!out.contains("restart") && !out.contains("again"), "{name}: {out}");
}

/// Slurm signals the front end as well as the step.
fn signalled_twice(cluster: &Cluster) {
    let job = Job::submit(cluster, "full", "", &format!("exec rlaunch {APP}"));
    job.signal("--full", "USR1");
    // It goes the way of the front end's copy of the first, and so comes after that.
    job.signal("--batch", "USR2");
    job.signal("--full", "TERM");
    job.ends_with("ready USR1 USR2 TERM saved");
}

fn list_of_tasks(cluster: &Cluster) {
    // The shell dies of SIGTERM at once, and the program that it has started goes on to save.
    cluster.write("tasks", format!("trap : USR1 HUP INT URG; {APP}; true\n").repeat(4));
    let job =
        Job::submit(cluster, "list", "", "rlaunch --tasks tasks --task-log log; echo code $?");
    for signal in ["USR1", "HUP", "INT", "URG", "TERM"] {
        job.signal("", signal);
    }
    job.ends_with("ready USR1 HUP INT URG TERM saved");
    assert!(job.read("out").ends_with("code 125\n"), "{}", job.read("out"));
    assert!(!cluster.read("log").contains("checkpoint"), "no task has finished");
}

/// The job is submitted with none of the allocation's variables. Each node has a head too.
fn standing_dvm(cluster: &Cluster) {
    let submit = format!("env -u SLURM_JOB_ID rlaunch --dvm standing {APP}");
    let command = format!("sh -c 'rlaunch dvm start --heads 3 --name standing && {submit}'");
    let (job, command) = Job::salloc(cluster, "standing", &command);
    let heads = || cluster.rlaunch("ctl --dvm standing status --json").run().json()["heads"].take();
    wait_until("there are three heads", || heads().as_array().unwrap().len() == 3);
    let processes = || cluster.processes_named("rlaunch-head");
    let on_nodes = Vec::from_iter(
        processes().into_iter().filter(|head| head.read("cmdline").ends_with(b"--replica\0")),
    );
    assert_eq!(on_nodes.len(), 2);
    job.signal("", "USR1");
    job.signal("", "USR2");
    assert!(on_nodes.iter().all(|head| head.is_alive()));
    job.scancel("");
    job.ends_with("ready USR1 USR2 TERM saved");
    command.finish().ends(125, &["Slurm's SIGTERM"]);
}

/// A node that shuts down ends its own ranks, and not the job.
fn one_daemon_is_terminated(cluster: &Cluster) {
    let options = "--on-failure restart-rank --oversubscribe";
    let job = Job::submit(cluster, "lone", "", &format!("rlaunch {options} {APP}; echo code $?"));
    job.processes()[0].parent().signal(Signal::SIGTERM);
    wait_until("the rank runs again", || job.notes().len() == 3);
    job.let_end();
    wait_until("the job ends", || job.read("out").contains("code"));
    let mut notes = job.notes();
    notes.sort();
    assert_eq!(notes, ["ready", "ready", SAVED]);
    assert!(job.read("out").ends_with("code 0\n"), "{}", job.read("out"));
}

fn run_the_cases_for_any_tracking(cluster: &Cluster) {
    let with_pmix = format!("rlaunch sh -c \"fence 1 >/dev/null && exec {APP}\"");
    thread::scope(|cases| {
        cases.spawn(|| requests_for_a_checkpoint(cluster, "srun", &format!("srun {APP}")));
        cases.spawn(|| requests_for_a_checkpoint(cluster, "ranks", &with_pmix));
        cases.spawn(|| signalled_twice(cluster));
        cases.spawn(|| list_of_tasks(cluster));
        cases.spawn(|| standing_dvm(cluster));
    });
    thread::scope(|cases| {
        cases.spawn(|| cancelled(cluster, "srun-cancel", &format!("srun {APP}; true")));
        cases.spawn(|| cancelled(cluster, "cancel", &format!("rlaunch {APP}; true")));
        cases.spawn(|| cancelled(cluster, "exec", &format!("exec rlaunch {APP}")));
        cases.spawn(|| {
            let command = format!("rlaunch --on-failure restart-job {APP}");
            terminated(cluster, "restart", &command, SAVED)
        });
        cases.spawn(|| {
            let command = "rlaunch --grace 1s checkpoint $CASE 600";
            terminated(cluster, "grace", command, "ready TERM")
        });
        cases.spawn(|| one_daemon_is_terminated(cluster));
    });
}

/// slurmctld looks at time limits every 30 s.
fn time_limits(cluster: &Cluster, launcher: &str) {
    let script = format!("{launcher} {APP}; true");
    let names = ["warned", "batch-warned", "overdue"].map(|name| format!("{launcher}-{name}"));
    let warned = Job::submit(cluster, &names[0], "-t 60 --signal=USR1@600", &script);
    let exec = format!("exec {launcher} {APP}");
    let batch_warned = Job::submit(cluster, &names[1], "-t 60 --signal=B:USR1@600", &exec);
    let overdue = Job::submit(cluster, &names[2], "-t 60", &script);
    cluster.shell(&format!("scontrol update job={} EndTime=now+1", overdue.id())).run().succeeds();
    for job in [&warned, &batch_warned] {
        cluster.shell(&format!("scontrol update job={} TimeLimit=5", job.id())).run().succeeds();
    }
    for job in [warned, batch_warned] {
        job.await_notes("USR1");
        job.let_end();
        job.ends_with("ready USR1");
    }
    if launcher == "srun" {
        // Slurm sends SIGTERM twice here, and a task may or may not take the two for one.
        overdue.await_notes("TERM saved");
    } else {
        overdue.ends_with(SAVED);
    }
}

#[test]
#[ignore = "needs root, Slurm and libpmix"]
fn ranks_get_each_signal_once_and_time_to_save_where_slurm_signals_only_its_tasks() {
    let cluster = &start(Tracking::Cgroup);
    thread::scope(|cases| {
        cases.spawn(|| time_limits(cluster, "srun"));
        cases.spawn(|| time_limits(cluster, "rlaunch"));
        run_the_cases_for_any_tracking(cluster);
    });
    cluster.await_nothing_left();
}

#[test]
#[ignore = "needs root, Slurm and libpmix"]
fn ranks_get_each_signal_once_and_time_to_save_where_slurm_signals_every_process() {
    let cluster = start(Tracking::LinuxProc);
    run_the_cases_for_any_tracking(&cluster);
    cluster.await_nothing_left();
}
