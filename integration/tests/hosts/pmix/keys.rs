//! What a rank is told of its own world and of another is true.

use rlaunch_integration::toolchains::{PMIX_CLIENT, prefix};
use rlaunch_integration::{Launch, Sandbox, Testbed};

/// One parent on each of two hosts, and two children on the second.
const FAMILY: &str = "-H host1:3,host2:3 --map-by node -n 2 keys host2:2 2";

/// Builds a client of conda-forge's libpmix, which comes without headers.
fn client_of(name: &str) -> String {
    let libraries = format!("{}/lib", prefix(name));
    format!("cc $(pkg-config --cflags pmix) -L{libraries} -lpmix -Wl,-rpath,{libraries}")
}

#[track_caller]
fn assert_has(output: &str, who: &str, facts: &[&str]) {
    for fact in facts {
        let wanted = format!("{who} {fact}");
        assert!(output.lines().any(|line| line == wanted), "no {wanted:?} in:\n{output}");
    }
}

#[test]
#[ignore = "needs three libpmix"]
fn parents_and_children_know_where_both_worlds_run() {
    let sandbox = Sandbox::default();
    for client in [PMIX_CLIENT, &client_of("openmpi5"), &client_of("pmix6")] {
        sandbox.compile(client, "keys");
        let output = sandbox.rlaunch(FAMILY).run().succeeds().stdout;
        for parent in ["parent 0", "parent 1"] {
            assert_has(&output, parent, &["other size: 2", "other hosts: host2"]);
        }
        assert_has(&output, "parent 0", &["pmix.nodeid: 0", "pmix.lprocs: own.0"]);
        assert_has(
            &output,
            "parent 1",
            &["pmix.nodeid: 1", "other peers on host2: other.0 other.1"],
        );
        let of_child = [
            "PMIX_ENV_VALUE: 3",
            "other hosts: host1,host2",
            "other peers on host2: other.1",
            "pmix.parent: other.0",
            "pmix.nodeid: 1",
            "pmix.num.nodes: 1",
            "pmix.lrank: 1",
            "pmix.nrank: 2",
            "pmix.grank: 3",
            "pmix.node.size: 3",
            "pmix.lprocs: other.1 own.0 own.1",
        ];
        assert_has(&output, "child 1", &of_child);
    }
}

/// prterun now and then crashes in a connect between hosts, so the spawn here is within one.
#[test]
#[ignore = "needs root and conda-forge's Open MPI"]
fn the_keys_are_those_of_prterun() {
    let bed = Testbed::with_sshd(2, None);
    bed.compile(&client_of("openmpi5"), "keys");
    let agent = bed.rsh();
    let agent = agent.display();
    let own = format!("rlaunch --launch-agent {agent}");
    let peer = format!(
        "{}/bin/prterun --allow-run-as-root --bind-to none --prtemca plm_ssh_agent {agent}",
        prefix("openmpi5")
    );
    let facts = |launcher: &str, job: &str| {
        let job = bed.shell(&format!("timeout 60 {launcher} {job}")).run().ends(0, &[]);
        // prterun's values for these two are neither true nor steady.
        let is_reliable = |line: &&str| !line.contains("node.size") && !line.contains("num.nodes");
        Vec::from_iter(job.sorted_lines().into_iter().filter(is_reliable).map(String::from))
    };
    for job in ["-H host1:3,host2:3 -n 4 keys", "-H host1:4 -n 2 keys host1:4 2"] {
        let own = facts(&own, job);
        assert_eq!(own, facts(&peer, job));
        assert!(own.len() > 80);
    }
}

#[test]
#[ignore = "needs Debian's libpmix"]
fn a_restarted_job_of_two_programs_is_told_of_its_attempt() {
    let sandbox = Sandbox::default();
    sandbox.compile(PMIX_CLIENT, "keys");
    sandbox.script("second", "[ $RLAUNCH_ATTEMPT = 1 ] && exec keys");
    let job =
        sandbox.rlaunch("-H a:2,b:2 --on-failure restart-job -n 1 second : -n 3 second").run();
    let facts = [
        "pmix.reinc: 1",
        "pmix.grank: 3",
        "pmix.nrank: 1",
        "pmix.appnum: 1",
        "pmix.apprank: 2",
        "pmix.lldr: 2",
        "pmix.lprocs: own.2 own.3",
        "pmix.parent: not found",
    ];
    assert_has(&job.ends(0, &["restarting the job"]).stdout, "parent 3", &facts);
}
