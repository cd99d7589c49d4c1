//! Ranks' CPUs, for real, and their GPUs, against stand-ins. This needs two cores.

use rlaunch_integration::toolchains::{OPEN_MPI_4, open_mpi_5};
use rlaunch_integration::{Dvm, Launch, Testbed};

/// `cpus` prints a rank's CPUs, and then waits for the file that it is given.
fn bed() -> Testbed {
    let bed = Testbed::new(2);
    bed.script("cpus", "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status; await ${1:-/}");
    bed
}

/// The first hardware thread of each of the first two cores.
fn two_cores(bed: &Testbed) -> [String; 2] {
    let listed = bed
        .shell(
            "lscpu -p=socket,core,cpu | grep -v '#' | sort -t, -s -u -k1,1n -k2,2n | cut -d, -f3",
        )
        .run();
    [0, 1].map(|core| listed.stdout.lines().nth(core).expect("there are two cores").to_owned())
}

#[test]
#[ignore = "needs root, sshd and two cores"]
fn ranks_are_bound_as_asked_and_as_reported() {
    let bed = bed();
    let [first, second] = two_cores(&bed);
    let run = |cpus: &str, options| {
        bed.shell(&format!("taskset -c {cpus} rlaunch -l {options} cpus")).run()
    };
    let pair = format!("{first},{second}");
    let both = bed.shell(&format!("taskset -c {pair} cpus")).run().stdout.trim().to_owned();
    for (options, expected) in [
        ("-n 2", &[&both, &both][..]),
        ("-n 2 --bind-to core", &[&first, &second]),
        ("-n 2 --map-by hwthread", &[&first, &second]),
        ("-n 2 --map-by core --bind-to none", &[&both, &both]),
        ("-n 2 --map-by socket", &[&both, &both]),
        ("--map-by ppr:2:socket:PE=1", &[&first, &second]),
        ("-n 3 --bind-to core:overload-allowed", &[&first, &second, &first]),
        ("--cpus-per-rank 2", &[&both]),
    ] {
        let expected =
            Vec::from_iter((0..).zip(expected).map(|(rank, cpus)| format!("[{rank}] {cpus}")));
        assert_eq!(run(&pair, options).succeeds().sorted_lines(), expected, "{options}");
    }
    run(&pair, "-n 3 --bind-to core").ends(2, &["not enough cores", "room for 2"]);
    let report = format!("host1: rank 0 is bound to socket 0, core 0 (CPU {second})");
    let job = run(&second, "--bind-to numa --report-bindings").ends(0, &[&report]);
    assert_eq!(job.stdout, format!("[0] {second}\n"));
}

#[test]
#[ignore = "needs root, sshd and two cores"]
fn jobs_keep_off_each_others_cores_within_a_dvm_and_beyond() {
    let bed = bed();
    let pair = two_cores(&bed).join(",");
    bed.shell(&format!("taskset -c {pair} rlaunch dvm start -H host1:8")).run().succeeds();
    let (dvm, alone) = (Dvm::of(&bed), format!("taskset -c {pair} rlaunch --bind-to core cpus"));
    let jobs =
        [dvm.job("-n 1 --bind-to core cpus go").start(), bed.shell(&format!("{alone} go")).start()];
    assert_ne!(jobs[0].await_lines(1), jobs[1].await_lines(1));
    bed.shell(&alone).run().ends(0, &["too few cores are free"]);
    let queued = dvm.job("-n 2 --bind-to core cpus").start();
    queued.await_stderr("is waiting");
    bed.write("go", "");
    jobs.into_iter().for_each(|job| drop(job.finish().succeeds()));
    queued.finish().ends(0, &[]);
}

#[test]
#[ignore = "needs root, sshd and both Open MPIs"]
fn bound_mpi_ranks_meet() {
    let bed = bed();
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        let job = bed.rlaunch("-H host[1-2]:2 --bind-to core allreduce 4").run();
        assert_eq!(job.succeeds().sorted_lines().len(), 4);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn each_rank_has_gpus_of_its_own() {
    let bed = Testbed::new(4);
    bed.fake_devices(2, "nvidia0 nvidia1 nvidia5 nvidia7 nvidiactl nvidia-uvm");
    let nodes = "n=0; for id in 0 411 922; do n=$((n+1)); mkdir -p $n; echo $id >$n/gpu_id; done";
    let kfd = "/sys/class/kfd/kfd/topology/nodes";
    bed.on(3, &format!("mount -t tmpfs none /sys/class; mkdir -p {kfd}; cd {kfd}; {nodes}"));
    bed.script("gpus", "echo ${CUDA_VISIBLE_DEVICES--} ${ROCR_VISIBLE_DEVICES--}; await ${1:-/}");
    let run = |options: &str, inherited: Option<&str>| {
        let mut command = bed.rlaunch(&format!("{options} gpus"));
        command.envs(inherited.map(|list| ("CUDA_VISIBLE_DEVICES", list))).run()
    };
    for (options, inherited, expected) in [
        ("-H host2:2 --gpus-per-rank 2", None, ["0,1 -", "2,3 -"]),
        ("-H host1:2 --gpus-per-rank 1", Some("3, GPU-ab,1"), ["3 -", "GPU-ab -"]),
        ("-H host2:2 --gpus-per-rank 1", Some("3, 1"), ["1 -", "3 -"]),
        // No other host has a GPU of that name.
        ("-H host2:2 --gpus-per-rank 1", Some("GPU-ab,GPU-cd"), ["0 -", "1 -"]),
        ("-H host3:2 --gpus-per-rank 1", None, ["- 0", "- 1"]),
        ("-H host3:2 --gpus-per-rank 1", Some("1,0"), ["- 0", "- 1"]),
    ] {
        assert_eq!(run(options, inherited).succeeds().sorted_lines(), expected, "{options}");
    }
    for (options, inherited, room) in
        [("-H host2:3", None, 2), ("-H host2", Some(""), 0), ("-H host4", None, 0)]
    {
        let job = run(&format!("{options} --gpus-per-rank 2"), inherited);
        job.ends(2, &["not enough GPUs", &format!("room for {room}")]);
    }

    let dvm = Dvm::start(&bed, "-H host2:8");
    let first = dvm.job("-n 1 --gpus-per-rank 3 gpus go").start();
    first.await_text("0,1,2 -");
    assert_eq!(dvm.job("-n 1 --gpus-per-rank 1 gpus").run().succeeds().stdout, "3 -\n");
    let third = dvm.job("-n 1 --gpus-per-rank 2 gpus").start();
    third.await_stderr("is waiting");
    bed.write("go", "");
    assert_eq!(third.finish().ends(0, &[]).stdout, "0,1 -\n");
    first.finish().succeeds();

    // Its first attempt's GPU is free again, though its neighbour runs on.
    bed.script("flaky", "[ $RLAUNCH_RANK$RLAUNCH_ATTEMPT = 00 ] && exit 1; [ $RLAUNCH_RANK = 0 ] && touch again; gpus again");
    let job = dvm.job("-n 2 --gpus-per-rank 2 --on-failure restart-rank flaky").run();
    assert_eq!(job.ends(0, &[]).sorted_lines(), ["0,1 -", "2,3 -"]);
}

#[test]
#[ignore = "needs root and Open MPI 5"]
fn a_spawned_rank_takes_no_gpu() {
    let bed = Testbed::with_sshd(1, None);
    bed.compile(&open_mpi_5(), "dynamic");
    bed.script("parent", "dynamic spawn 1; await go");
    bed.script("child", "dynamic; echo waiting; await go");
    let dvm = Dvm::start(&bed, "-H host1:4");
    let one_gpu = "-n 1 --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=0,1";
    let first = dvm.job(&format!("{one_gpu} -x CHILD=child parent")).start();
    first.await_text("waiting");
    assert_eq!(
        dvm.job(&format!("{one_gpu} printenv CUDA_VISIBLE_DEVICES")).run().succeeds().stdout,
        "1\n"
    );
    bed.write("go", "");
    first.finish().succeeds();
}
