//! What a rank finds when it starts.

use rlaunch_integration::{Launch, Sandbox};

#[test]
fn ranks_know_their_place() {
    let line = "-H a:1,b:3 -n 3 sh -c '[ $RLAUNCH_RANK != 2 ] || env'";
    let env = Sandbox::default().rlaunch(line).run().succeeds();
    let expected = "RLAUNCH_RANK=2 RLAUNCH_SIZE=3 RLAUNCH_LOCAL_RANK=1 RLAUNCH_LOCAL_SIZE=2 \
        RLAUNCH_HOST=b RLAUNCH_HOST_INDEX=1 RLAUNCH_HOST_COUNT=2 RLAUNCH_JOB=1 RLAUNCH_ATTEMPT=0 \
        OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=1 \
        OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_NODE_RANK=1 OMPI_UNIVERSE_SIZE=4 \
        MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 PMI_RANK=2 PMI_SIZE=3";
    for variable in expected.split_whitespace() {
        assert!(env.sorted_lines().contains(&variable), "no {variable} in {}", env.stdout);
    }
}

#[test]
fn the_environment_travels_but_for_what_is_excluded() {
    let sandbox = Sandbox::default();
    sandbox.script("show", "echo $PLAIN $MY_A $MY_B $PMIX_STALE $PMIX_MCA_x");
    let seen = |options: &str| {
        let variables =
            ["PLAIN", "MY_A", "MY_B", "PMIX_STALE", "PMIX_MCA_x"].map(|name| (name, name));
        sandbox.rlaunch(&format!("{options} show")).envs(variables).run().succeeds().stdout
    };
    assert_eq!(seen(""), "PLAIN MY_A MY_B PMIX_MCA_x\n");
    assert_eq!(seen("--set 'env.exclude=[\"MY_*\"]' -x MY_B"), "PLAIN MY_B PMIX_MCA_x\n");
    assert_eq!(seen("-genvnone -x 'MY_*' -env PLAIN new"), "new MY_A MY_B\n");
    assert_eq!(seen("--no-forward-env --mca mca_base_env_list 'MY_A;MY_B=2'"), "MY_A 2\n");
}

#[test]
fn ranks_start_with_default_signals_and_no_stray_descriptors() {
    let sandbox = Sandbox::default();
    let run = |rank| {
        sandbox.shell(&format!("trap '' INT USR1 HUP; rlaunch {rank} 9</dev/null")).run().succeeds()
    };
    let masks = run("grep -E 'Sig(Blk|Ign)' /proc/self/status").stdout;
    assert_eq!(masks, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    // 3 is the listing's own, and 7 is PMI_FD.
    assert_eq!(run("ls /proc/self/fd").stdout, "0\n1\n2\n3\n7\n");
}

#[test]
fn the_umask_and_soft_limits_travel() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("umask 022; ulimit -Ss 8192");
    let line =
        "umask 027; ulimit -s hard; ulimit -s; rlaunch -H a,b sh -c 'echo $(umask) $(ulimit -s)'";
    let output = sandbox.shell(line).run().succeeds().stdout;
    let (stack, ranks) = output.split_once('\n').unwrap();
    assert_eq!(ranks, format!("0027 {stack}\n").repeat(2));
}

#[test]
fn a_limit_that_is_clipped_gets_one_warning() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("ulimit -n 200");
    let job = sandbox.shell("ulimit -Sn 300; rlaunch -H n1,n2 sh -c 'ulimit -n'").run();
    assert_eq!(job.ends(0, &["rlaunch: n[1-2]: `ulimit -n` is 200"]).stdout, "200\n200\n");
}

#[test]
fn a_low_soft_file_limit_is_the_ranks_alone_and_a_hard_one_is_named() {
    let sandbox = Sandbox::default();
    sandbox.script("together", "ulimit -n; pmi barrier_in");
    let job = sandbox.shell("ulimit -Sn 64; rlaunch -n 100 together").run().succeeds();
    assert_eq!(job.stdout, "64\n".repeat(100));
    sandbox
        .shell("ulimit -n 64; rlaunch -n 100 together")
        .run()
        .ends(125, &["64 open files", "ulimit"]);
    sandbox.assert_nothing_left();
}

#[test]
fn the_program_is_sought_in_the_path_and_then_in_the_directory() {
    let sandbox = Sandbox::default();
    sandbox.script("app", "echo in the path");
    sandbox.script("../app", "echo in the directory");
    assert_eq!(sandbox.rlaunch("app").run().succeeds().stdout, "in the path\n");
    assert_eq!(sandbox.rlaunch("-x PATH=/bin app").run().succeeds().stdout, "in the directory\n");
}

#[test]
fn crowded_ranks_yield_the_cpu_unless_the_user_says_otherwise() {
    let sandbox = Sandbox::default();
    let crowd = std::thread::available_parallelism().unwrap().get() + 1;
    let yields = |options: &str| {
        let job = sandbox.rlaunch(&format!("{options} sh -c 'echo $OMPI_MCA_mpi_yield_when_idle'"));
        { job }.run().succeeds().stdout.lines().next().unwrap().to_owned()
    };
    let refused = format!("-n {crowd} --mca mpi_yield_when_idle 0");
    assert_eq!([yields("-n 1"), yields(&format!("-n {crowd}")), yields(&refused)], ["", "1", "0"]);
}

#[test]
fn each_job_has_its_own_directory_for_shared_memory_until_it_ends() {
    let sandbox = Sandbox::default();
    sandbox.script(
        "rank",
        r#"d=$OMPI_MCA_btl_sm_backing_directory; touch "$d/file" && echo "$d" && "$@""#,
    );
    let output = sandbox.rlaunch("rank rlaunch rank true").run().succeeds().stdout;
    let [outer, inner] = Vec::from_iter(output.lines().map(std::path::Path::new))[..] else {
        panic!("{output}")
    };
    assert!(outer != inner && !outer.exists() && !inner.exists());
}

#[test]
fn a_preloaded_library_may_start_a_thread() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC -pthread", "early_thread");
    for hosts in ["", "-H a,b"] {
        let mut job = sandbox.rlaunch(&format!("{hosts} -n 2 echo hi"));
        job.env("LD_PRELOAD", sandbox.path("bin/early_thread"));
        assert_eq!(job.run().succeeds().stdout, "hi\nhi\n");
    }
}
