//! What MPI libraries get from their own launchers, and so must get from rlaunch.

use rlaunch_integration::toolchains::{OPEN_MPI_4, intel_mpi, mpich_5, open_mpi_5};
use rlaunch_integration::{Dvm, Launch, Testbed};

#[test]
#[ignore = "needs root, two cores of one socket, and both Open MPIs"]
fn bound_ranks_know_what_they_share() {
    let bed = Testbed::with_sshd(1, None);
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "locality");
        let job = bed.rlaunch("-n 2 --cpu-list 0,1 --bind-to core locality").run();
        assert_eq!(job.succeeds().sorted_lines(), ["socket 2 core 1"; 2], "{compiler}");
    }
}

#[test]
#[ignore = "needs root, strace, MPICH and both Open MPIs"]
fn no_rank_of_several_discovers_the_topology_for_itself() {
    let bed = Testbed::with_sshd(1, None);
    let discovers = |ranks: u32| {
        let rank = format!("strace -e trace=openat -o trace.$RLAUNCH_RANK allreduce {ranks}");
        bed.rlaunch(&format!("-n {ranks} sh -c '{rank}'")).run().ends(0, &[]);
        bed.read("trace.0").contains("/cache/index0/shared_cpu_map")
    };
    for compiler in [OPEN_MPI_4, &open_mpi_5(), &mpich_5()] {
        bed.compile(compiler, "allreduce");
        assert!(!discovers(2), "{compiler}");
    }
    assert!(discovers(1));
}

#[test]
#[ignore = "needs root and both Open MPIs"]
fn the_users_files_beat_rlaunchs_defaults() {
    let bed = Testbed::with_sshd(1, None);
    bed.write(
        ".openmpi/mca-params.conf",
        "btl_tcp_if_exclude = docker0\nmpi_yield_when_idle = 0\n",
    );
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        bed.rlaunch("-n 2 --mca pml ob1 --mca btl tcp,self allreduce 2").run().succeeds();
    }
    let crowd = bed.rlaunch("-n 200 sh -c 'printf \"$OMPI_MCA_mpi_yield_when_idle\"'").run();
    assert_eq!(crowd.succeeds().stdout, "");
}

#[test]
#[ignore = "needs root, sshd and both Open MPIs"]
fn a_host_with_no_shared_memory_to_write_to_runs_open_mpi() {
    let bed = Testbed::new(2);
    bed.on(2, "mount -t tmpfs -o ro none /dev/shm");
    for compiler in [OPEN_MPI_4, &open_mpi_5()] {
        bed.compile(compiler, "allreduce");
        assert_eq!(
            bed.rlaunch("-H host1:1,host2:2 allreduce 3").run().ends(0, &[]).sorted_lines().len(),
            3
        );
    }
}

fn spawns_and_finds_names(compiler: &str, variables: &str) {
    let bed = Testbed::new(2);
    bed.compile(compiler, "dynamic");
    let dvm = Dvm::start(&bed, "-H host1:3,host2:3");
    let job = |line| dvm.job(&format!("{variables} {line}"));
    let expected = [
        "child 0/3 on host1 met 5",
        "child 1/3 on host2 met 5",
        "child 2/3 on host2 met 5",
        "parent 0/2 on host1 met 5",
        "parent 1/2 on host1 met 5",
    ];
    assert_eq!(job("-n 2 dynamic spawn 3").run().succeeds().sorted_lines(), expected);
    let server = job("-H host1 -n 1 dynamic serve ocean").start();
    let client = job("-H host2 -n 1 dynamic join ocean").run().succeeds();
    assert_eq!(client.stdout, "client 0/1 on host2 met 2\n");
    assert_eq!(server.finish().succeeds().stdout, "server 0/1 on host1 met 2\n");
    dvm.stop();
}

/// With UCX, its default, the test hosts' addresses are too long for a port's name under Hydra too.
/// libfabric's `sockets` provider now and then hangs in a collective of `MPI_Init`, so `tcp` is chosen.
#[test]
#[ignore = "needs root, sshd and conda-forge's MPICH"]
fn mpich_spawns_and_finds_names() {
    spawns_and_finds_names(&mpich_5(), "-x MPIR_CVAR_CH4_NETMOD=ofi -x FI_PROVIDER=tcp");
}

#[test]
#[ignore = "needs root, sshd and Intel MPI"]
fn intel_mpi_spawns_and_finds_names() {
    spawns_and_finds_names(&intel_mpi(), "-x I_MPI_SPAWN=1 -x FI_PROVIDER=tcp");
}

#[test]
#[ignore = "needs root, sshd and conda-forge's MPICH"]
fn spawned_ranks_go_on_round_the_hosts_as_under_hydra() {
    let bed = Testbed::new(3);
    bed.compile(&mpich_5(), "dynamic");
    let job = bed
        .rlaunch(
            "--as hydra -hosts host2,host3 -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER tcp -n 1 dynamic spawn 3",
        )
        .run()
        .ends(0, &[]);
    for place in ["0/3 on host3", "1/3 on host2", "2/3 on host3"] {
        assert!(job.stdout.contains(place), "{}", job.stdout);
    }
}
