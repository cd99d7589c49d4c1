//! torchrun's template for the label of `--tee`, where the local rank is not the global one.

use rlaunch_integration::{Launch, Sandbox};

const TEMPLATE: &str = "${role_name}/${local_rank}/${rank}:";

#[test]
fn a_label_has_the_role_and_both_ranks_that_the_worker_has() {
    let sandbox = Sandbox::default();
    sandbox.script("worker", "echo $ROLE_NAME/$LOCAL_RANK/$RANK");
    let variable = format!("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE='{TEMPLATE}'");
    let option = format!("--log-line-prefix-template '{TEMPLATE}'");
    for (line, last) in [
        (format!("{variable} rlaunch --as torchrun -H a,b"), "default/1/3"),
        (format!("{variable} rlaunch --as torchrun --nnodes 3 --node-rank 2"), "default/1/5"),
        (format!("{variable} rlaunch --torch -H a,b --map-by node"), "default/1/3"),
        (format!("{variable}x rlaunch --as torchrun {option} --role r%h -H a,b"), "r%h/1/3"),
    ] {
        let line = format!("{line} --nproc-per-node 2 --tee 1 --log-dir logs --no-python worker");
        let job = sandbox.shell(&line).run().succeeds();
        let lines = job.sorted_lines();
        for (label, own) in lines.iter().map(|line| line.split_once(':').unwrap()) {
            assert_eq!(label, own, "{line}");
        }
        assert_eq!(*lines.last().unwrap(), format!("{last}:{last}"), "{line}");
    }
}
