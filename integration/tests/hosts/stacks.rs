//! Finding the stuck rank of a real MPI or Python program, with the real tools.

use rlaunch_integration::toolchains::{MPICH_4, OPEN_MPI_4, mpich_5, open_mpi_5, prefix};
use rlaunch_integration::{Launch, Sandbox, Testbed, wait_until};
use serde_json::json;

const HOSTS: &str = "-H host2:2,host3:2";

#[test]
#[ignore = "needs root, sshd, eu-stack, both MPICHs and both Open MPIs"]
fn stacks_single_out_the_stuck_rank_and_the_job_goes_on() {
    for compiler in [MPICH_4, &mpich_5(), OPEN_MPI_4, &open_mpi_5()] {
        let bed = Testbed::new(3);
        bed.compile(compiler, "stuck");
        bed.script("wrapper", "stuck 2; exit $?");
        let job = bed.rlaunch(&format!("{HOSTS} wrapper")).start();
        job.await_lines(4);
        let expected = "rank 2 on host3 in solve; ranks 0-1,3 in MPI_Barrier\n";
        wait_until(expected, || {
            bed.rlaunch("ctl stacks").run().succeeds().stdout.starts_with(expected)
        });
        let groups = bed.rlaunch("ctl stacks --json").run().succeeds().json();
        assert_eq!(groups[1]["frames"], json!(["MPI_Barrier", "main"]), "{compiler}");
        bed.write("go", "");
        job.finish().ends(0, &[]);
    }
}

#[test]
#[ignore = "needs root, gdb and Debian's Open MPI"]
fn gdb_serves_where_there_is_no_eu_stack() {
    let sandbox = Sandbox::default();
    sandbox.compile(OPEN_MPI_4, "stuck");
    sandbox.shell("ln -s $(which gdb) bin/").run().succeeds();
    let job = sandbox.rlaunch("-n 4 stuck 2").env("PATH", sandbox.path("bin")).start();
    job.await_lines(4);
    let expected = " in solve; ranks 0-1,3 in MPI_Barrier\n";
    wait_until(expected, || {
        sandbox.rlaunch("ctl stacks").run().succeeds().stdout.contains(expected)
    });
    sandbox.write("go", "");
    job.finish().ends(0, &[]);
}

#[test]
#[ignore = "needs root, sshd, eu-stack, MPICH and Open MPI"]
fn a_hang_is_blamed_on_the_rank_that_the_others_wait_for() {
    for compiler in [MPICH_4, &open_mpi_5()] {
        let bed = Testbed::new(3);
        bed.compile(compiler, "stuck");
        let run =
            |arguments| bed.rlaunch(&format!("{HOSTS} --hang-timeout 5 stuck {arguments}")).run();
        run("2").ends(
            124,
            &[
                "all of ranks 0-3 showed no sign of life",
                "rank 2 on host3 stands out, being in solve",
            ],
        );
        let line =
            format!("{HOSTS} --on-failure continue --result-file result --hang-timeout 5 stuck 2");
        bed.rlaunch(&line).run().ends(124, &[]);
        let result: serde_json::Value = serde_json::from_str(&bed.read("result")).unwrap();
        assert_eq!(result["cause"]["rank"], 2, "{result}");
        run("3 early")
            .ends(124, &["ranks 0-2 wait for rank 3 on host3, which has not called MPI_Init"]);
    }
}

#[test]
#[ignore = "needs root and conda-forge's Python and py-spy"]
fn python_ranks_show_their_own_frames_if_py_spy_is_in_their_path() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "app.py",
        "import time\ndef solve():\n    print(flush=True); time.sleep(600)\nsolve()\n",
    );
    let python = format!("{}/bin/python", prefix("openmpi5"));
    let path = format!("{}/bin", prefix("py-spy"));
    let job = sandbox
        .rlaunch(&format!("-n 1 -x PATH={path} {python} app.py : -n 2 {python} app.py"))
        .start();
    job.await_lines(3);
    let stacks = sandbox.rlaunch("ctl stacks --json").run().ends(0, &["install py-spy"]).json();
    assert_eq!(stacks[0]["frames"], json!(["solve (app.py:3)", "<module> (app.py:4)"]));
}

#[test]
#[ignore = "needs root and strace"]
fn a_rank_names_its_daemon_as_the_tracer_that_yama_is_to_allow() {
    let sandbox = Sandbox::default();
    let daemon = sandbox
        .shell("strace -fo calls -e prctl rlaunch sh -c 'echo $PPID'")
        .run()
        .succeeds()
        .stdout;
    assert!(sandbox.read("calls").contains(&format!("prctl(PR_SET_PTRACER, {}", daemon.trim())));
}
