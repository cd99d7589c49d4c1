//! `--torch`.

use rlaunch_integration::{Launch, Sandbox, wait_until};

fn values(sandbox: &Sandbox, options: &str, variables: &str) -> Vec<String> {
    let job = sandbox.rlaunch(&format!("--torch {options} sh -c 'echo {variables}'")).run();
    job.succeeds().sorted_lines().into_iter().map(String::from).collect()
}

#[test]
fn ranks_have_torchruns_variables() {
    let sandbox = Sandbox::default();
    let numbers = "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $OMP_NUM_THREADS";
    assert_eq!(
        values(&sandbox, "-H a:2,b:1", numbers),
        ["0/3 0/2 0 1", "1/3 1/2 0 1", "2/3 0/1 1"]
    );
    let own = "-H a --nproc_per_node=2 -x OMP_NUM_THREADS=8 -x MASTER_ADDR=there --master-port 77";
    assert_eq!(
        values(&sandbox, own, "$OMP_NUM_THREADS $MASTER_ADDR:$MASTER_PORT"),
        ["8 there:77"; 2]
    );
    let shared = values(&sandbox, "-H a,b", "$MASTER_ADDR:$MASTER_PORT $TORCHELASTIC_RUN_ID");
    assert!(shared[0] == shared[1] && shared[0].starts_with("127.0.0.1:"), "{shared:?}");
    let gpus = "-n 2 --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=5,6,7";
    assert_eq!(values(&sandbox, gpus, "$CUDA_VISIBLE_DEVICES"), ["5,6"; 2]);
}

#[test]
fn a_restart_is_the_same_run_with_the_next_count() {
    let sandbox = Sandbox::default();
    let variables =
        "$TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $TORCHELASTIC_RUN_ID $MASTER_PORT";
    sandbox.script("rank", &format!("echo {variables}; [ $RLAUNCH_ATTEMPT = 1 ]"));
    let job =
        sandbox.rlaunch("--torch --max-restarts 5 rank").run().ends(0, &["restarting the job"]);
    let words = Vec::from_iter(job.stdout.split_whitespace());
    assert_eq!([words[0], words[3], words[1]], ["0/5", "1/5", words[4]]);
    assert!(words[5].parse::<u16>().is_ok());
}

#[test]
fn scripts_and_modules_are_run_by_python() {
    let sandbox = Sandbox::default();
    sandbox.script("python3", r#"echo "$@""#);
    for (line, expected) in
        [("train.py -m x", "-u train.py -m x\n"), ("-m pkg.train 1", "-u -m pkg.train 1\n")]
    {
        assert_eq!(sandbox.rlaunch(&format!("--torch {line}")).run().succeeds().stdout, expected);
    }
    sandbox.rlaunch("--torch a.py").env("PYTHON_EXEC", "other").run().ends(127, &["other"]);
    sandbox.rlaunch("-m pkg").run().ends(2, &["go with --torch"]);
    sandbox.rlaunch("--torch --on-failure restart-rank a.py").run().ends(2, &["restart-job"]);
}

#[test]
fn a_line_that_is_run_once_on_each_node_gives_global_ranks() {
    let sandbox = Sandbox::default();
    sandbox.script("python3", "echo $RANK/$WORLD_SIZE $LOCAL_RANK $GROUP_RANK/$GROUP_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT");
    for (variables, options, master) in [
        ("", "--nnodes=3 --node_rank=2 --master_addr n1", "n1:29500"),
        ("PET_NNODES=3 PET_NODE_RANK=2 MASTER_PORT=1", "--rdzv-endpoint [::1]:7", "::1:7"),
    ] {
        let line =
            format!("{variables} rlaunch --as torchrun --nproc-per-node 2 {options} train : x");
        let expected = [format!("4/6 0 2/3 {master}"), format!("5/6 1 2/3 {master}")];
        assert_eq!(sandbox.shell(&line).run().succeeds().sorted_lines(), expected, "{options}");
    }
    for (options, words) in [
        ("--nnodes 1:2", "run it once with --hostfile"),
        ("--nnodes 2 --node-rank 2", "must be below --nnodes"),
        ("--nnodes 2 --node-rank 1 -H a,b", "this machine alone"),
    ] {
        sandbox.rlaunch(&format!("--as torchrun {options} train")).run().ends(2, &[words]);
    }
}

#[test]
fn the_count_of_workers_can_follow_the_gpus_or_the_cpus() {
    let sandbox = Sandbox::default();
    let run = |kind: &str, gpus: &str| {
        let line = format!("--as torchrun --standalone --nproc-per-node {kind} --no-python echo");
        sandbox.rlaunch(&line).env("CUDA_VISIBLE_DEVICES", gpus).run()
    };
    let cpus: usize = sandbox.shell("nproc").run().stdout.trim().parse().unwrap();
    for (kind, gpus, ranks) in
        [("gpu", "0,1,5", 3), ("auto", "4", 1), ("auto", "", cpus), ("cpu", "1", cpus)]
    {
        assert_eq!(run(kind, gpus).succeeds().stdout.len(), ranks, "{kind} {gpus}");
    }
    run("gpu", "").ends(2, &["lists none"]);
}

#[test]
fn nodes_with_no_numbers_of_their_own_meet_at_the_endpoint() {
    let sandbox = Sandbox::default();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let node = |id: u32| {
        let options = format!(
            "--nnode 3 --rdzv_backend c10d --rdzv_endpoint 127.0.0.1:{port} --rdzv_id {id}"
        );
        let rank = "--no-python sh -c 'echo $RANK/$WORLD_SIZE $MASTER_PORT'";
        sandbox.rlaunch(&format!("--as torchrun {options} {rank}")).start()
    };
    let first = node(5);
    wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    node(6).finish().ends(125, &["has another --rdzv-id"]);
    let mut seen = [first, node(5), node(5)].map(|node| node.finish().succeeds().stdout);
    seen.sort();
    assert_eq!(seen, [0, 1, 2].map(|rank| format!("{rank}/3 {port}\n")));
}
