//! Hosts from a batch system's variables and files.

use rlaunch_integration::{Finished, Launch, Sandbox};

fn dry_run(sandbox: &Sandbox, variables: &str, options: &str) -> Finished {
    sandbox.shell(&format!("{variables} rlaunch --dry-run --json {options} true")).run()
}

fn slots(job: &Finished) -> String {
    let hosts = job.json()["hosts"].as_array().unwrap().clone();
    Vec::from_iter(
        hosts.iter().map(|host| format!("{}:{}", host["name"].as_str().unwrap(), host["slots"])),
    )
    .join(" ")
}

const SLURM: &str =
    "SLURM_JOB_ID=7 SLURM_JOB_NODELIST='n[08-10],gpu1' SLURM_JOB_CPUS_PER_NODE='8(x4)'";

#[test]
fn each_system_gives_hosts_and_slots() {
    let sandbox = Sandbox::default();
    sandbox.write("pbs", "a\r\na\r\nb\r\n");
    sandbox.write("sge", "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,0:0,1\n\na 1 fast.q@a <NULL>\n");
    for (variables, expected) in [
        (&*format!("{SLURM} SLURM_TASKS_PER_NODE='2(x3),1'"), "n08:2 n09:2 n10:2 gpu1:1"),
        (&format!("{SLURM} SLURM_TASKS_PER_NODE=1"), "n08:8 n09:8 n10:8 gpu1:8"),
        ("PBS_NODEFILE=pbs", "a:2 b:1"),
        ("LSB_MCPU_HOSTS='a 4 b 2 '", "a:4 b:2"),
        ("PE_HOSTFILE=sge", "a:3 b:1"),
    ] {
        assert_eq!(slots(&dry_run(&sandbox, variables, "").succeeds()), expected);
        dry_run(&sandbox, variables, "-n 33").ends(2, &["not enough slots"]);
    }
}

#[test]
fn an_allocation_comes_after_the_command_line_and_before_a_default_hostfile() {
    let sandbox = Sandbox::default();
    sandbox.write("hf", "other:3");
    let variables = "LSB_MCPU_HOSTS='a 4' HYDRA_HOST_FILE=hf";
    for (options, expected) in [("", "a:4"), ("-f hf", "other:3"), ("-H c", "c:1")] {
        assert_eq!(slots(&dry_run(&sandbox, variables, options)), expected);
    }
    let inner = sandbox.shell(&format!("{SLURM} rlaunch -n 1 rlaunch printenv RLAUNCH_SIZE")).run();
    assert_eq!(inner.succeeds().stdout, "1\n");
}

#[test]
fn a_list_that_makes_no_sense_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("sge", "a 2 q\nb many q\n");
    for (variables, words) in [
        (
            &*format!("{SLURM} SLURM_JOB_CPUS_PER_NODE='2(x99999999999)'"),
            "SLURM_JOB_CPUS_PER_NODE cannot be",
        ),
        (&format!("{SLURM} SLURM_JOB_NODELIST='n[1-'"), "SLURM_JOB_NODELIST: `n[1-`"),
        ("LSB_MCPU_HOSTS='a 4 b'", "LSB_MCPU_HOSTS: `b`: expected a number of slots"),
        ("LSB_MCPU_HOSTS='-oProxyCommand=x 1'", "expected a host name"),
        ("PE_HOSTFILE=sge", "sge:2: `b many q`"),
        ("PBS_NODEFILE=missing", "cannot read missing"),
    ] {
        dry_run(&sandbox, variables, "").ends(2, &[words]);
    }
    sandbox.rlaunch("--launch-agent slurm -H a true").run().ends(2, &["needs an allocation"]);
}

#[test]
fn hosts_outside_the_allocation_are_still_reached_with_ssh() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    sandbox.shell(&format!("{SLURM} rlaunch -H n08,elsewhere true")).run().succeeds();
    assert_eq!(sandbox.read("ssh.log").lines().count(), 2);
}

#[test]
fn a_container_without_srun_still_runs_on_its_own_node() {
    let (sandbox, variables) =
        (Sandbox::default(), "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=localhost PATH=~/bin");
    sandbox
        .shell(&format!("{variables} rlaunch --launch-agent auto -n 1 /bin/true"))
        .run()
        .succeeds();
}
