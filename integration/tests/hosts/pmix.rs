//! PMIx and PMI-2, spoken by their own client libraries.

mod keys;
mod spawn;

use std::collections::BTreeSet;

use rlaunch_integration::toolchains::{
    OPEN_MPI_4, PMIX_CLIENT, open_mpi_5, pmix_libraries, prefix,
};
use rlaunch_integration::{Dvm, Launch, Signal, Testbed, wait_until};

#[test]
#[ignore = "needs root, sshd and three libpmix"]
fn fences_keys_events_and_queries_cross_the_deaths_of_relays_and_heads() {
    for library in pmix_libraries() {
        let bed = Testbed::new(7);
        bed.compile(PMIX_CLIENT, "exchange");
        let dvm =
            Dvm::start(&bed, "-H 'host[1-7]:2' --set tree.fanout=2 --set respawn.max_attempts=-1");
        let job = dvm.job(&format!("{library} -H host4,host6,host7 exchange")).start();
        for round in 0..12 {
            job.await_lines(job.stdout().lines().count() + 3);
            let relay = ["host2", "host3"][round % 2];
            dvm.await_host(relay, "state", "up");
            if round % 3 == 0 {
                dvm.kill_head();
            } else {
                let incarnation = dvm.host(relay)["incarnation"].as_u64().unwrap();
                dvm.daemon(relay).signal(Signal::SIGKILL);
                dvm.await_host(relay, "incarnation", incarnation + 1);
            }
        }
        bed.write("stop", "");
        let output = job.finish().succeeds().stdout;
        assert!(output.lines().zip(0..).all(|(line, round)| line == round.to_string()));
    }
}

#[test]
#[ignore = "needs root, sshd, both Open MPIs and three libpmix"]
fn each_open_mpi_works_with_each_libpmix_with_or_without_a_full_modex() {
    let bed = Testbed::new(2);
    let direct = "--mca pmix_base_async_modex 1 --mca pmix_base_collect_data 0";
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        for (library, modex) in pmix_libraries().iter().flat_map(|l| [(l, ""), (l, direct)]) {
            let job =
                bed.rlaunch(&format!("{library} {modex} -H host1:2,host2:2 allreduce 4")).run();
            assert_eq!(job.succeeds().stdout.matches("size=4 local=2").count(), 4, "{library}");
        }
    }
}

#[test]
#[ignore = "needs root and conda-forge's Open MPI"]
fn a_server_starts_only_for_a_rank_that_connects_and_has_that_ranks_library() {
    let bed = Testbed::with_sshd(1, None);
    bed.compile(&open_mpi_5(), "allreduce");
    let job = bed
        .rlaunch("--stop-in-init sh -c 'echo; until [ -e go ]; do sleep 0.01; done; allreduce 1'")
        .start();
    job.await_lines(1);
    assert_eq!(bed.processes_named("rlaunch-pmix"), []);
    bed.write("go", "");
    wait_until("the server has loaded the library", || {
        let maps =
            bed.processes_named("rlaunch-pmix").into_iter().flat_map(|server| server.read("maps"));
        String::from_utf8_lossy(&Vec::from_iter(maps))
            .contains(&format!("{}/lib/libpmix.so", prefix("openmpi5")))
    });
    bed.rlaunch("ctl release 1").run().succeeds();
    job.finish().succeeds();
}

#[test]
#[ignore = "needs root and both Open MPIs"]
fn what_would_leave_ranks_alone_or_waiting_is_an_error() {
    let bed = Testbed::with_sshd(1, None);
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        let job = bed.rlaunch("-n 2 --set pmix.library=/no/libpmix.so allreduce 2").run();
        assert_eq!(job.ends(125, &["needs PMIx", "/no/libpmix.so", "install libpmix"]).stdout, "");
        bed.rlaunch("allreduce 2 : true")
            .run()
            .ends(125, &["rank 1 on host1 exited without calling MPI_Init"]);
    }
    bed.script("again", "[ $RLAUNCH_RANK = 0 ] || { [ $RLAUNCH_ATTEMPT = 1 ] && allreduce 2; }");
    bed.rlaunch("-n 2 --on-failure restart-rank again")
        .run()
        .ends(125, &["needs --on-failure restart-job"]);
}

#[test]
#[ignore = "needs root, user namespaces and three libpmix"]
fn another_user_is_refused_at_both_ports_whoever_it_claims_to_be() {
    let bed = Testbed::with_sshd(1, None);
    bed.compile(PMIX_CLIENT, "stop_in_init_target");
    bed.on(1, "install bin/stop_in_init_target /run/client");
    // In a user namespace of its own, it tells libpmix that it is root.
    bed.script(
        "stranger",
        "cd /; setpriv --reuid=65534 --regid=65534 --clear-groups unshare -r /run/client",
    );
    bed.script(
        "try",
        r#"stranger | cut -d' ' -f1; /run/client | cut -d' ' -f1
           own=$(head -qn1 /dev/shm/*/pmix.host1.tool.[0-9]*)
           [ "${own##*:}" != "${PMIX_SERVER_URI41##*:}" ] || exit 1
           export PMIX_SERVER_URI41=$own
           stranger | cut -d' ' -f1; /run/client | cut -d' ' -f1"#,
    );
    for library in pmix_libraries() {
        let job = bed.rlaunch(&format!("{library} try")).run().ends(0, &[]);
        assert_eq!(job.stdout, "WRONG\nOK\nWRONG\nOK\n", "{library}: {}", job.stderr);
    }
}

#[test]
#[ignore = "needs root, sshd and Debian's libpmix"]
fn all_ranks_of_a_job_get_one_omni_path_key_and_another_job_a_different_one() {
    let bed = Testbed::new(3);
    let dvm = Dvm::start(&bed, "-H 'host[1-3]:2'");
    let keys = |options: &str| {
        let mut job =
            dvm.job(&format!("{options} sh -c 'echo $OMPI_MCA_orte_precondition_transports'"));
        let topology = format!("{}/fixtures/omni-path.xml", env!("CARGO_MANIFEST_DIR"));
        let output = job.env("HWLOC_XMLFILE", topology).run().succeeds().stdout;
        assert_eq!(output.lines().count(), 6);
        Vec::from_iter(BTreeSet::from_iter(output.lines().map(String::from)))
    };
    let [first, second] = [(); 2].map(|()| keys("--set pmix.setup=true"));
    assert!(
        first.len() == 1 && second.len() == 1 && first != second && first[0].len() == 33,
        "{first:?} {second:?}"
    );
    // Without libpmix's, ranks have a key of rlaunch's own, which begins with the job's number.
    let is_rlaunchs = |keys: &[String]| matches!(keys, [key] if key.starts_with("000000"));
    assert!(!is_rlaunchs(&first) && is_rlaunchs(&keys("")));
    dvm.job("--set pmix.setup=true --set pmix.library=/no true")
        .run()
        .ends(125, &["cannot be loaded"]);

    bed.on(3, "mount -t tmpfs none /sys/class; mkdir -p /sys/class/infiniband/hfi1_0");
    dvm.daemon("host3").signal(Signal::SIGKILL);
    dvm.await_host("host3", "incarnation", 2);
    assert!(matches!(&keys("")[..], [key] if key.len() == 33 && !key.starts_with("000000")));
    // A job that did not ask for it is not failed for want of a library, however soon the servers exit.
    for _ in 0..50 {
        assert!(is_rlaunchs(&keys("--set pmix.library=/no")));
    }
}

#[test]
#[ignore = "needs root, sshd and Slurm's libpmi2"]
fn slurms_pmi2_client_works() {
    let bed = Testbed::new(2);
    bed.compile("cc -lpmi2", "pmi2");
    let job = bed.rlaunch("-H host1:2,host2:2 -n 3 pmi2 : -n 1 pmi2").run().succeeds();
    let expected =
        ["0/4 app=0 leader=0", "1/4 app=0 leader=0", "2/4 app=0 leader=2", "3/4 app=1 leader=2"];
    assert_eq!(job.sorted_lines(), expected.map(|line| format!("{line} (vector,(0,2,2))")));
    bed.rlaunch("-H host1,host2 pmi2 abort").run().ends(1, &["rank 1 on host2 aborted"]);
}
