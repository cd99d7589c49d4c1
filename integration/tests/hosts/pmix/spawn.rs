//! What a spawn asks for is done or refused, and a failure comes back as the call's error.

use rlaunch_integration::toolchains::{
    OPEN_MPI_4, PMIX_CLIENT, mpich_5, open_mpi_5, pmix_libraries, prefix,
};
use rlaunch_integration::{Dvm, Launch, Sandbox, Signal, Testbed};

fn with_spawner() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.compile(PMIX_CLIENT, "spawner");
    sandbox
}

#[test]
#[ignore = "needs root, both Open MPIs and conda-forge's MPICH"]
fn mpi_comm_spawn_of_a_missing_program_returns_an_error_as_under_mpirun() {
    let bed = Testbed::with_sshd(1, None);
    let own = "rlaunch -H host1:3 -x MPIR_CVAR_CH4_NETMOD=ofi -x FI_PROVIDER=tcp";
    let peer = format!("{}/bin/mpirun --allow-run-as-root -H host1:3", prefix("openmpi5"));
    for compiler in [OPEN_MPI_4, &mpich_5(), &open_mpi_5()] {
        bed.compile(compiler, "dynamic");
        let job = bed.shell(&format!("CHILD=./nosuch timeout 60 {own} -n 1 dynamic spawn 2")).run();
        assert_eq!(job.ends(0, &["./nosuch was not found"]).stdout, "refused\n", "{compiler}");
    }
    let job = bed.shell(&format!("CHILD=./nosuch timeout 60 {peer} -n 1 dynamic spawn 2")).run();
    assert_eq!(job.stdout, "refused\n");
}

#[test]
#[ignore = "needs three libpmix"]
fn each_failure_has_its_status_and_the_job_goes_on() {
    let sandbox = with_spawner();
    sandbox.write("plain", "");
    sandbox.script("child", "echo $RLAUNCH_HOST >>children");
    let steps = [
        ("spawn 3 ./nosuch", "spawn -190"),
        ("spawn 3 ./plain", "spawn -177"),
        ("key pmix.wdir nowhere spawn 3 child", "spawn -181"),
        ("spawn 4 child", "spawn -29"),
        ("key pmix.host c spawn 1 child", "spawn -179"),
        ("key pmix.host b:many spawn 1 child", "spawn -27"),
        ("spawn 0 child", "spawn -27"),
        ("env COLOUR spawn 1 child", "spawn -27"),
        ("key pmix.prefix /opt spawn 1 child", "spawn -47"),
        ("key pmix.bindto core spawn 1 child", "spawn -47"),
        ("key for.another x key pmix.bindto none spawn 3 child", "spawn 0"),
        // The children never speak PMIx.
        ("connect", "connect -25"),
    ];
    let words = steps.map(|(words, _)| words).join(" ");
    for library in pmix_libraries() {
        sandbox.write("children", "");
        let job = sandbox.rlaunch(&format!("{library} -H a:2,b:2 -n 1 spawner {words}")).run();
        let job =
            job.ends(0, &["rank 0 could not spawn: rlaunch does not support the key pmix.prefix"]);
        assert_eq!(
            Vec::from_iter(job.stdout.lines()),
            steps.map(|(_, status)| status),
            "{library}"
        );
        assert_eq!(sandbox.read("children").lines().count(), 3);
    }
}

#[test]
#[ignore = "needs Debian's libpmix"]
fn a_child_has_the_variables_that_were_asked_for_and_none_of_its_parents_identity() {
    let sandbox = with_spawner();
    sandbox.script("parent", "env >parent.env; exec spawner \"$@\"");
    sandbox.script("child", "env >child.env");
    let words = "environ env PMIX_ENV_VALUE=3 env USER=somebody env PMI_DEBUG=0 \
        edit pmix.envar.set SET new  edit pmix.envar.add KEPT new  edit pmix.envar.add ADDED new \
        key pmix.envar.unset GONE  edit pmix.envar.prepnd BEFORE new  edit pmix.envar.appnd AFTER new \
        edit pmix.envar.appnd ALONE new  edit pmix.envar.first FIRST y  spawn 1 child";
    let mut job = sandbox.rlaunch(&format!("-H a:1,b:1 -n 1 parent {words}"));
    job.envs(["SET", "KEPT", "GONE", "BEFORE", "AFTER", "FIRST"].map(|name| (name, "x:y")));
    assert_eq!(job.run().succeeds().stdout, "spawn 0\n");

    let value = |file: &str, name: &str| {
        let prefix = format!("{name}=");
        sandbox.read(file).lines().find_map(|line| line.strip_prefix(&prefix).map(String::from))
    };
    for (name, expected) in [
        ("PMIX_ENV_VALUE", Some("3")),
        ("USER", Some("somebody")),
        ("PMI_DEBUG", Some("0")),
        ("SET", Some("new")),
        ("KEPT", Some("x:y")),
        ("ADDED", Some("new")),
        ("GONE", None),
        ("BEFORE", Some("new:x:y")),
        ("AFTER", Some("x:y:new")),
        ("ALONE", Some("new")),
        ("FIRST", Some("y:x")),
    ] {
        assert_eq!(value("child.env", name).as_deref(), expected, "{name}");
    }
    let own = "PMIX_NAMESPACE PMIX_HOSTNAME PMIX_SERVER_URI41 PMIX_SERVER_URI21 RLAUNCH_HOST \
        OMPI_MCA_btl_sm_backing_directory";
    for name in own.split(' ') {
        let childs = value("child.env", name);
        assert!(childs.is_some() && childs != value("parent.env", name), "{name}");
    }
}

#[test]
#[ignore = "needs Debian's libpmix"]
fn a_log_goes_where_it_was_meant_to_or_fails() {
    let sandbox = with_spawner();
    let job = sandbox.rlaunch("spawner log pmix.log.stdout 'out\n' log pmix.log.stderr 'err\n' log pmix.log.jrec lost").run();
    let job = job.ends(0, &[]);
    assert_eq!(job.sorted_lines(), ["log -47", "log 0", "log 0", "out"]);
    assert_eq!(job.stderr, "err\n");
}

#[test]
#[ignore = "needs Debian's libpmix"]
fn a_spawn_that_runs_out_of_time_is_stopped() {
    let sandbox = with_spawner();
    sandbox.script("child", "exec sleep 600");
    let dvm = Dvm::start(&sandbox, "-H a:1,b:1");
    dvm.await_host("b", "state", "up");
    let daemon = dvm.daemon("b");
    daemon.signal(Signal::SIGSTOP);
    let job = dvm.job("-H a -n 1 spawner timeout 1 key pmix.host b spawn 1 child").start();
    assert_eq!(job.await_lines(1), ["spawn -24"]);
    daemon.signal(Signal::SIGCONT);
    job.finish().ends(0, &["did not start in time"]);
    dvm.stop();
}

#[test]
#[ignore = "needs root, sshd and both Open MPIs"]
fn open_mpi_ranks_of_two_worlds_on_one_host_agree_on_what_they_share() {
    let bed = Testbed::new(2);
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "dynamic");
        let dvm = Dvm::start(&bed, "-H host1:4,host2:1");
        let family = dvm.job("-n 2 dynamic spawn 2").run().succeeds();
        assert_eq!(family.stdout.matches("on host1 met 4").count(), 4, "{compiler}");
        dvm.stop();
    }
}
