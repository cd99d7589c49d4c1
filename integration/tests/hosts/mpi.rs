//! Unmodified MPI programs, and Open MPI's own idea of where ranks go.

use rlaunch_integration::{Launch, Sandbox, Testbed};

fn allreduce_and_abort(compiler: &str) {
    let bed = Testbed::new(4);
    bed.compile(compiler, "allreduce");
    bed.write("hf", "host[1-4] slots=2\n");
    let run = |line| bed.rlaunch(&format!("--hostfile hf --set tree.fanout=2 {line}")).run();
    let expected = |appnum: fn(u32) -> u32| {
        Vec::from_iter(
            (0..8).map(|rank| format!("rank={rank} size=8 local=2 sum=28 appnum={}", appnum(rank))),
        )
    };
    assert_eq!(run("allreduce 8").succeeds().sorted_lines(), expected(|_| 0));
    assert_eq!(run("--map-by node allreduce 8").succeeds().sorted_lines(), expected(|_| 0));
    let two_programs = run("-n 3 allreduce 8 : -n 5 allreduce 8").succeeds();
    assert_eq!(two_programs.sorted_lines(), expected(|rank| (rank >= 3).into()));
    run("allreduce 8 abort").ends(7, &["rlaunch: rank 7 on host4 aborted the job with code 7"]);
    assert_eq!(bed.processes_named("allreduce"), []);
    bed.await_nothing_left();
}

#[test]
#[ignore = "needs root, sshd and Debian's MPICH"]
fn mpich_4_runs_on_four_hosts() {
    allreduce_and_abort("mpicc.mpich");
}

#[test]
#[ignore = "needs root, sshd and $RLAUNCH_TEST_MPICH5, the prefix of conda-forge's MPICH 5"]
fn mpich_5_runs_on_four_hosts() {
    let prefix = std::env::var("RLAUNCH_TEST_MPICH5").expect("RLAUNCH_TEST_MPICH5 is set");
    let tools = Sandbox::default();
    tools.script(
        "mpicc",
        &format!(r#"MPICH_CC=cc exec "{prefix}/bin/mpicc" -Wl,-rpath,"{prefix}/lib" "$@""#),
    );
    allreduce_and_abort(tools.path("bin/mpicc").to_str().unwrap());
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
