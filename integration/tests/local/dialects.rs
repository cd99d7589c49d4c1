//! Other launchers' command lines, settings and shims.

use rlaunch_integration::{Launch, Sandbox};

/// The host of each rank. `line` may begin with variables.
fn placement(sandbox: &Sandbox, line: &str) -> String {
    let line = line.replacen("rlaunch", "rlaunch $as --dry-run --json", 1);
    let plan = sandbox.shell(&line).run().json();
    let hosts = plan["ranks"].as_array().unwrap().iter().map(|rank| rank["host"].as_str().unwrap());
    Vec::from_iter(hosts).join(" ")
}

fn placement_as(sandbox: &Sandbox, dialect: &str, options: &str) -> String {
    placement(sandbox, &format!("as='--as {dialect}'; rlaunch {options}"))
}

#[test]
fn hydra_and_intel_go_round_the_hosts_as_they_are_listed() {
    let sandbox = Sandbox::default();
    sandbox.write("twice", "a\nb\na\nb\n");
    sandbox.write("bare", "a\nb\n");
    sandbox.write("programs", "# for all\r\n-hosts a:2,b\r\n\r\n-n 1 'x y'\r\n-n 3 z\r\n");
    for (dialect, options, expected) in [
        ("hydra", "-f twice x", "a b a b"),
        ("hydra", "-hosts a,b -ppn 1 -n 4 x", "a b a b"),
        ("hydra", "-machinefile bare -n 5 x", "a b a b a"),
        ("hydra", "-hosts a:2,b -n 1 x : -n 4 y", "a a b a a"),
        ("hydra", "-configfile programs", "a a b a"),
        ("hydra", "-hosts a,b,c --spares 1 -n 3 x", "a b a"),
        ("intel", "-f bare -perhost 2 -n 5 x", "a a b b a"),
        ("intel", "-host b -n 1 x : -host a -n 2 y", "b a a"),
    ] {
        assert_eq!(placement_as(&sandbox, dialect, options), expected, "{options}");
    }
    assert_eq!(placement(&sandbox, "rlaunch -f twice x"), "a a b b");
}

#[test]
fn mpiruns_ways_to_place_ranks_work_under_any_name() {
    let sandbox = Sandbox::default();
    sandbox.write("hf", "a slots=2\nb slots=2\n");
    sandbox.write("sequence", "b\na\na\nb\n");
    sandbox.write("rf", "rank 1=a slot=0\nrank 0=+n1 slot=0:*\nrank 2=b slot=0\n");
    sandbox.write("af", "-np 1 -H b x\n-np 2 -H a y\n");
    for (options, expected) in [
        ("--hostfile hf --rank-by node x", "a b a b"),
        ("--hostfile hf --map-by node --rank-by slot -n 3 x", "a a b"),
        ("--hostfile hf -bynode -n 3 x", "a b a"),
        ("--hostfile hf -pernode x", "a b"),
        ("--hostfile sequence --map-by seq x", "b a a b"),
        ("--hostfile hf --mca rmaps seq x", "a b"),
        ("--hostfile hf -rf rf x", "b a b"),
        ("--hostfile hf --map-by rankfile:FILE=rf -n 2 x", "b a"),
        ("--hostfile hf --app af", "b a a"),
        ("-H localhost,b:2 --nolocal x", "b b"),
        ("-H a,b,c --nnodes 2 x", "a b"),
    ] {
        assert_eq!(placement(&sandbox, &format!("rlaunch {options}")), expected, "{options}");
        assert_eq!(placement_as(&sandbox, "openmpi", options), expected, "{options}");
    }
    sandbox.rlaunch("--hostfile hf -rf rf -n 4 x").run().ends(2, &["rf has no line for rank 3"]);
    sandbox.rlaunch("-H a,b --nnodes 3 x").run().ends(2, &["asks for 3 hosts, but only 2"]);
    assert_eq!(placement_as(&sandbox, "openmpi4", "-H a,localhost x"), "localhost a");
}

#[test]
fn mpirun_fills_this_machine_and_never_goes_past_its_cores() {
    let sandbox = Sandbox::default();
    let cores =
        sandbox.rlaunch("--dry-run --json x").run().json()["hosts"][0]["slots"].as_u64().unwrap();
    let ranks = |options: &str| sandbox.rlaunch(&format!("{options} echo")).run();
    assert_eq!(ranks("--as openmpi").succeeds().stdout.len() as u64, cores);
    for refusing in ["--as openmpi4", "--nooversubscribe"] {
        ranks(&format!("{refusing} -n {}", cores + 1)).ends(2, &["not enough slots"]);
    }
    ranks(&format!("--as openmpi -n {} --map-by :OVERSUBSCRIBE", cores + 1)).succeeds();
}

#[test]
fn variables_and_files_count_as_the_same_options_and_the_nearer_wins() {
    let sandbox = Sandbox::default();
    sandbox.write(
        ".openmpi/mca-params.conf",
        "\u{feff}# mine\r\n\trmaps_base_mapping_policy = node\r\n",
    );
    sandbox.write("tuning", "--mca rmaps_base_mapping_policy slot -x A=1\n");
    for (line, expected) in [
        ("rlaunch -H a:2,b:2 x", "a b a b"),
        ("OMPI_MCA_rmaps_base_mapping_policy=slot rlaunch -H a:2,b:2 x", "a a b b"),
        (
            "PRTE_MCA_rmaps_default_mapping_policy=slot rlaunch -H a:2,b:2 --map-by node x",
            "a b a b",
        ),
        ("rlaunch -H a:2,b:2 --tune tuning x", "a a b b"),
        ("OMPI_MCA_rmaps_base_oversubscribe=1 rlaunch -H a:1 -n 2 x", "a a"),
        (
            "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe rlaunch -H a:1 -n 2 --map-by slot x",
            "a a",
        ),
        ("I_MPI_PERHOST=1 rlaunch -H a:2,b:2 x", "a b"),
        ("as='--as hydra'; rlaunch -hosts a:2,b:2 x", "a a b b"),
    ] {
        assert_eq!(placement(&sandbox, line), expected, "{line}");
    }
}

#[test]
fn a_kubeflow_launchers_variables_reach_ssh_and_choose_the_hosts() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    sandbox.write("hf", "w0.job\nw1.job\n");
    let variables = "OMPI_MCA_plm_rsh_args='-p 2222' OMPI_MCA_orte_default_hostfile=hf \
        OMPI_MCA_orte_keep_fqdn_hostnames=true OMPI_MCA_orte_set_default_slots=3";
    let job =
        sandbox.shell(&format!("{variables} rlaunch --as openmpi4 printenv RLAUNCH_HOST")).run();
    assert_eq!(job.succeeds().sorted_lines(), [["w0.job"; 3], ["w1.job"; 3]].concat());
    assert_eq!(sandbox.read("ssh.log").matches("-p 2222").count(), 2);
}

#[test]
fn what_cannot_be_honoured_is_never_passed_over_in_silence() {
    let sandbox = Sandbox::default();
    for (line, code, words) in [
        ("rlaunch --as openmpi --xterm 0 true", 2, "`--xterm` is not supported; put `xterm -e`"),
        ("rlaunch --as hydra -membind bind:0 true", 2, "put numactl before"),
        ("rlaunch --as hydra -bynode true", 2, "`-bynode` is not supported"),
        ("HYDRA_BINDING=gpu0 rlaunch --as hydra true", 2, "HYDRA_BINDING is not supported"),
        ("HYDRA_BINDING=gpu0 rlaunch true", 0, "HYDRA_BINDING is ignored"),
        ("rlaunch --as intel -genv I_MPI_PIN_CELL unit true", 2, "I_MPI_PIN_CELL is not supported"),
        ("OMPI_MCA_rmaps_dist_device=x rlaunch --as openmpi4 true", 2, "use --map-by"),
        ("rlaunch --mca orte_whatever 1 true", 0, "changes nothing here"),
        ("rlaunch -n 1 --as hydra true", 2, "--as must come first"),
        ("rlaunch --as srun true", 2, "expected openmpi, openmpi4"),
        ("rlaunch --bind-to user:1000 true", 2, "cannot bind a rank to CPU 1000"),
        ("echo '--app af' >af; rlaunch --app af", 2, "over the limit"),
        ("rlaunch status", 127, "did you mean `rlaunch ctl status`?"),
    ] {
        sandbox.shell(line).run().ends(code, &[words]);
    }
}

#[test]
fn shims_stand_in_for_the_mpi_in_the_path_and_replace_nothing_else() {
    let sandbox = Sandbox::default();
    for (mpicc, library) in [
        ("echo 'mpicc: Open MPI 4.1.4 (Language: C)' >&2", "Open MPI"),
        ("# MPICH_CC", "MPICH"),
        ("# I_MPI_CC MPICH_CC", "Intel(R) MPI"),
    ] {
        sandbox.script("mpicc", mpicc);
        sandbox.rlaunch("--make-shims 'my shims'").run().ends(0, &["first in PATH"]);
        let version = sandbox.shell("'my shims'/mpirun --version").run().succeeds().stdout;
        assert!(
            version.starts_with("rlaunch ") && version.ends_with(&format!(" (for {library})\n"))
        );
    }
    sandbox.rlaunch("--as openmpi4 --make-shims shims").run().ends(0, &[]);
    let horovod = "shims/mpirun --allow-run-as-root --tag-output -np 1 -H a:1 -bind-to none -map-by slot \
        -mca pml ob1 -mca btl ^openib -x PATH echo 'a  b'";
    assert_eq!(sandbox.shell(horovod).run().succeeds().stdout, "[1,0]<stdout>:a  b\n");
    sandbox.write("bin/mpiexec", "the real one");
    sandbox.rlaunch("--as hydra --make-shims bin").run().ends(2, &["mpiexec is no shim"]);
    assert!(sandbox.read("bin/mpiexec") == "the real one" && !sandbox.path("bin/mpirun").exists());
}

#[test]
fn ranks_get_the_variables_that_each_launchers_options_choose() {
    let sandbox = Sandbox::default();
    for (options, expected) in [
        ("--as hydra -genvlist A", "1 -"),
        ("--as intel -n 1 -genvexcl A", "- 2"),
        ("--prepend-env A x --append-env 'B[;]' y", "x:1 2;y"),
    ] {
        let line = format!("A=1 B=2 rlaunch {options} /bin/sh -c 'echo ${{A--}} ${{B--}}'");
        assert_eq!(sandbox.shell(&line).run().succeeds().stdout.trim(), expected, "{options}");
    }
}

#[test]
fn what_cannot_hold_for_a_rank_is_not_forwarded() {
    let sandbox = Sandbox::default();
    let variables = "PMIX_INSTALL_PREFIX=/p OMPI_MCA_ess=singleton PALS_RANKID=3 TMPDIR=/no/such";
    let shown = "$PMIX_INSTALL_PREFIX ${OMPI_MCA_ess--} ${PALS_RANKID--} ${TMPDIR--} $(ulimit -Sl)";
    let line = format!("ulimit -Hl; ulimit -Sl 4; {variables} rlaunch sh -c 'echo {shown}'");
    let output = sandbox.shell(&line).run().succeeds().stdout;
    let (hard_limit, seen) = output.trim().split_once('\n').unwrap();
    assert_eq!(seen, format!("/p - - - {hard_limit}"));
}

#[test]
fn each_attempt_has_a_key_of_its_own_for_omni_path() {
    let sandbox = Sandbox::default();
    sandbox.script("rank", "echo $OMPI_MCA_orte_precondition_transports; [ $RLAUNCH_ATTEMPT = 1 ]");
    let keys = sandbox.rlaunch("--on-failure restart-job rank").run().ends(0, &[]).stdout;
    let keys = Vec::from_iter(keys.lines());
    assert!(keys[0] != keys[1] && keys.iter().all(|key| key.len() == 33), "{keys:?}");
}

#[test]
fn intels_gtool_runs_only_the_listed_ranks_under_the_tool() {
    let sandbox = Sandbox::default();
    let job = sandbox.rlaunch("--as intel -n 4 -gtool 'echo $x:1-2' echo '$y'").run();
    assert_eq!(job.succeeds().sorted_lines(), ["$x echo $y", "$x echo $y", "$y", "$y"]);
}

#[test]
fn without_hydras_auto_cleanup_a_failed_rank_shows_only_in_the_exit_code() {
    let sandbox = Sandbox::default();
    let run = |line| sandbox.rlaunch(&format!("--as hydra -disable-auto-cleanup {line}")).run();
    let job = run("-n 1 sh -c 'exit 8' : -n 1 sh -c 'sleep 0.2; echo on'").ends(8, &[]);
    assert_eq!((&*job.stdout, &*job.stderr), ("on\n", ""));
    run("-n 2 ./missing").ends(127, &["missing"]);
}
