//! The guides that need MPI or machines of their own.

use rlaunch_integration::{Testbed, guide};

fn follow(name: &str, hosts: usize) {
    let bed = Testbed::new(hosts);
    bed.script("mpicc", r#"exec mpicc.openmpi "$@""#);
    guide::follow(&format!("docs/guides/{name}.md"), &bed, Some(&bed));
}

#[test]
#[ignore = "needs root, sshd and Debian's Open MPI"]
fn a_first_mpi_job() {
    follow("first-job", 3);
}

#[test]
#[ignore = "needs root, sshd and Debian's Open MPI"]
fn a_job_that_survives_a_host() {
    follow("surviving-a-host", 4);
}

#[test]
#[ignore = "needs root, sshd, eu-stack and Debian's Open MPI"]
fn finding_a_hang() {
    follow("finding-a-hang", 3);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_dvm_that_outlives_its_login_node() {
    follow("standing-dvm", 5);
}

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn setting_up_a_site() {
    follow("administrators", 3);
}
