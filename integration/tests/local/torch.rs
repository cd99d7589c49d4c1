//! `--torch`.

use rlaunch_integration::{Launch, Sandbox};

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
