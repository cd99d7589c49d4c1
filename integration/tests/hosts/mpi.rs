//! Unmodified MPI programs, and Open MPI's own idea of where ranks go.

use rlaunch_integration::toolchains::{MPICH_4, OPEN_MPI_4, mpich_5, open_mpi_5, prefix};
use rlaunch_integration::{Dvm, Launch, Signal, Testbed, wait_until};

const ULFM_LEASE: &str = "--set link.timeout=1s --set reconnect.lease=5s";

fn allreduce_and_abort(compiler: &str) {
    let bed = Testbed::new(4);
    bed.compile(compiler, "allreduce");
    bed.write("hf", "host[1-4] slots=2\n");
    let run = |line| bed.rlaunch(&format!("--hostfile hf --set tree.fanout=2 {line}")).run();
    let expected = |size: u32, appnum: fn(u32) -> u32| {
        let sum = size * (size - 1) / 2;
        let line =
            |rank| format!("rank={rank} size={size} local=2 sum={sum} appnum={}", appnum(rank));
        Vec::from_iter((0..size).map(line))
    };
    assert_eq!(run("-n 6 allreduce 6").succeeds().sorted_lines(), expected(6, |_| 0));
    assert_eq!(run("--map-by node allreduce 8").succeeds().sorted_lines(), expected(8, |_| 0));
    let two_programs = run("-n 3 allreduce 8 : -n 5 allreduce 8").succeeds();
    assert_eq!(two_programs.sorted_lines(), expected(8, |rank| (rank >= 3).into()));
    run("allreduce 8 abort").ends(7, &["rlaunch: rank 7 on host4 aborted the job with code 7"]);
    assert_eq!(bed.processes_named("allreduce"), []);
    bed.await_nothing_left();
    (1..=4).for_each(|host| bed.on(host, "! ls /dev/shm | grep ."));
}

#[test]
#[ignore = "needs root, sshd and Debian's MPICH"]
fn mpich_4_runs_on_four_hosts() {
    allreduce_and_abort(MPICH_4);
}

#[test]
#[ignore = "needs root, sshd and conda-forge's MPICH"]
fn mpich_5_runs_on_four_hosts() {
    allreduce_and_abort(&mpich_5());
}

#[test]
#[ignore = "needs root, sshd and Debian's Open MPI"]
fn open_mpi_4_runs_on_four_hosts() {
    allreduce_and_abort(OPEN_MPI_4);
}

#[test]
#[ignore = "needs root, sshd and conda-forge's Open MPI"]
fn open_mpi_5_runs_on_four_hosts() {
    allreduce_and_abort(&open_mpi_5());
}

#[test]
#[ignore = "needs root, sshd and both Open MPIs"]
fn open_mpi_spawns_and_connects() {
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        let bed = Testbed::new(3);
        bed.compile(compiler, "dynamic");
        let dvm = Dvm::start(&bed, "-H 'host[1-3]:2'");

        let family = dvm.job("-n 3 --label dynamic spawn 2").run().succeeds();
        let expected = [
            "[0] parent 0/3 on host1 met 5",
            "[1] parent 1/3 on host1 met 5",
            "[2] parent 2/3 on host2 met 5",
            "[3] child 0/2 on host2 met 5",
            "[4] child 1/2 on host3 met 5",
        ];
        assert_eq!(family.sorted_lines(), expected);
        dvm.job("-n 1 --detach --output-dir out dynamic spawn 1 host host3").run().succeeds();
        assert!(dvm.ctl("attach 2").succeeds().stdout.contains("child 0/1 on host3 met 2\n"));

        bed.script("telltale", "echo \"in $PWD with $COLOUR\"; exec dynamic");
        for (info, expected) in [
            ("wdir /usr", "in /usr with \n"),
            ("env COLOUR=teal", " with teal\n"),
            ("map_by node", "child 2/3 on host3 met 4\n"),
        ] {
            let job = dvm.job(&format!("-n 1 -x CHILD=telltale dynamic spawn 3 {info}")).run();
            // Open MPI 5 warns that it prefers another spelling of `env`.
            let output = job.ends(0, &[]).stdout;
            assert!(output.contains(expected), "{info}: {output}");
        }

        let refused =
            dvm.job("-n 1 dynamic spawn 6").run().ends(0, &["could not spawn: not enough slots"]);
        assert_eq!(refused.stdout, "refused\n");
        assert_eq!(dvm.job("-n 1 dynamic spawn 1 add-host host9").run().stdout, "refused\n");
        let missing = dvm.job("-n 1 -x CHILD=nowhere dynamic spawn 1").run();
        assert_eq!(missing.ends(0, &["nowhere was not found"]).stdout, "refused\n");
        dvm.job("-n 1 -x CHILD_FAILS=1 dynamic spawn 1")
            .run()
            .ends(9, &["spawned rank 1 on host1"]);

        let [server, client] =
            ["serve", "join"].map(|role| dvm.job(&format!("-n 3 dynamic {role} ocean")).start());
        for job in [server, client] {
            assert_eq!(job.finish().succeeds().stdout.matches("met 6").count(), 3);
        }
        dvm.stop();
    }
}

#[test]
#[ignore = "needs root, sshd and conda-forge's Open MPI"]
fn open_mpi_5_has_sessions() {
    let bed = Testbed::new(2);
    bed.compile(&open_mpi_5(), "dynamic");
    for hosts in ["host1:2,host2:2", "host2:4"] {
        let job = bed.rlaunch(&format!("-H {hosts} dynamic session")).run().succeeds();
        assert_eq!(job.stdout, "session of 4\n".repeat(4), "on {hosts}");
    }
}

#[test]
#[ignore = "needs root, sshd and conda-forge's mpi4py"]
fn mpi4py_runs_its_ring_test_and_spawns_a_pool() {
    let (bed, python) = (Testbed::new(3), format!("{}/bin/python", prefix("openmpi5")));
    let run = |line: &str| bed.rlaunch(&format!("-H 'host[1-3]:2' {line}")).run().succeeds().stdout;
    assert!(run(&format!("{python} -m mpi4py.bench ringtest")).contains("(6 processes, 1 bytes)"));
    bed.write(
        "pool.py",
        "from mpi4py.futures import MPIPoolExecutor\n\
         if __name__ == '__main__':\n    \
             with MPIPoolExecutor() as pool:\n        \
                 print(pool.num_workers, sum(pool.map(abs, range(-100, 0))))\n",
    );
    assert_eq!(run(&format!("-n 1 {python} pool.py")), "5 5050\n");
}

#[test]
#[ignore = "needs root, sshd and conda-forge's Open MPI"]
fn under_ulfm_the_survivors_of_a_rank_or_a_whole_host_carry_on() {
    let bed = Testbed::new(3);
    bed.compile(&open_mpi_5(), "ulfm_shrink");
    let survivors = |output: String| output.matches("OK ").count();
    for (ranks, note) in [(6, "rank 5 on host3 was killed"), (5, "rank 4 on host3 was killed")] {
        let job =
            bed.rlaunch(&format!("-H 'host[1-3]:2' -n {ranks} --with-ft ulfm ulfm_shrink")).run();
        assert_eq!(survivors(job.ends(0, &[note]).stdout), ranks - 1);
    }
    let job = bed
        .rlaunch(&format!("-H 'host[1-3]:2' -n 5 {ULFM_LEASE} --with-ft ulfm ulfm_shrink wait"))
        .start();
    job.await_text("waiting");
    bed.lose_power(&[3]);
    assert_eq!(survivors(job.finish().ends(0, &["host3 was lost"]).stdout), 4);
}

#[test]
#[ignore = "needs root, sshd and Debian's Open MPI"]
fn two_hundred_jobs_and_one_that_is_killed_leave_no_growth_and_no_files() {
    let bed = Testbed::new(2);
    bed.compile(OPEN_MPI_4, "allreduce");
    bed.compile(OPEN_MPI_4, "../../examples/heat");
    std::fs::create_dir(bed.path("tmp")).unwrap();
    let dvm = Dvm::start(&bed, "-H host1:2,host2:1");
    // The other transports only take long to find that they have no hardware.
    let job = |line| {
        let mut job =
            dvm.job(&format!("--mca pml ob1 --mca btl self,vader,tcp --mca osc sm {line}"));
        job.env("TMPDIR", bed.path("tmp")).env("HWLOC_PLUGINS_PATH", "/dev/null").start()
    };
    let daemon = dvm.daemon("host1");
    let run = |jobs| {
        (0..jobs).for_each(|_| drop(job("allreduce 3").finish().succeeds()));
        (daemon.kilobytes("RssAnon"), daemon.descriptors())
    };
    let ((memory, descriptors), (later, _)) = (run(50), run(150));
    assert!(later < memory + 500, "from {memory} to {later} kB");
    wait_until("the last job's descriptors are closed", || daemon.descriptors() <= descriptors);

    for victim in ["heat", "rlaunch-pmix", "rlaunch-daemon"] {
        let job = job("heat 1000000000");
        job.await_text("saved");
        bed.on(1, "ls /dev/shm/*/vader* >/dev/null");
        let on_host1 = bed.processes_on(1).into_iter().find(|process| process.name() == victim);
        on_host1.unwrap().signal(Signal::SIGKILL);
        match victim {
            "rlaunch-pmix" => drop(job.finish().ends(125, &["its server was killed by SIGKILL"])),
            _ => assert_ne!(job.finish().code, 0),
        }
        (1..=2).for_each(|host| bed.on(host, "! ls /dev/shm | grep ."));
    }
    assert_eq!(bed.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs root and Debian's openmpi-bin"]
fn placement_is_open_mpis() {
    // In a namespace, where mpirun's look-ups of made-up names go nowhere.
    let bed = Testbed::with_sshd(1, None);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let slots = Vec::from_iter((0..rng.u32(1..5)).map(|_| rng.u32(1..5)));
        let hostfile =
            String::from_iter(('a'..).zip(&slots).map(|(host, n)| format!("{host} slots={n}\n")));
        bed.write("hf", &hostfile);
        let ranks = rng.u32(1..=slots.iter().sum::<u32>() + 5);
        let mapping = ["--map-by slot", "--map-by node", "--npernode 2"][rng.usize(..3)];
        let oversubscribe =
            if rng.bool() && !mapping.ends_with('2') { "--oversubscribe" } else { "" };
        let options = format!("--hostfile hf -n {ranks} {mapping} {oversubscribe} --bind-to none");

        let line = format!(
            "timeout 20 mpirun.openmpi --allow-run-as-root --do-not-launch --display-map {options} true"
        );
        let (mut host, mut theirs) = (String::new(), Vec::new());
        for line in bed.shell(&line).run().stdout.lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                ["Data", "for", "node:", name, ..] => host = name.to_owned(),
                ["Process", .., "rank:", rank, _, _] => {
                    theirs.push((rank.parse::<u32>().unwrap(), host.clone()))
                }
                _ => {}
            }
        }
        theirs.sort();
        let plan = bed.rlaunch(&format!("--dry-run --json {options} true")).run();
        let ours = if plan.code == 2 {
            Vec::new()
        } else {
            plan.json()["ranks"].as_array().unwrap().clone()
        };
        let ours = Vec::from_iter(ours.iter().map(|rank| rank["host"].as_str().unwrap()));
        assert_eq!(
            ours,
            Vec::from_iter(theirs.iter().map(|(_, host)| host)),
            "{options}\n{hostfile}"
        );
    }
}
