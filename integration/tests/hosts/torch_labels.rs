//! torchrun's templates, in labels and in a worker's arguments, beside torchrun itself.

use rlaunch_integration::toolchains::prefix;
use rlaunch_integration::{Launch, Sandbox};

const VARIABLE: &str = "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE";

#[test]
#[ignore = "needs PyTorch"]
fn labels_and_arguments_are_filled_in_as_by_torchrun() {
    let sandbox = Sandbox::default();
    let template = "<${role_name}|$local_rank|${rank}|$ranks|$$|100%r> ";
    let options = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --role trainer --tee 1 \
                   --log-dir logs --no-python echo 'gpu=${local_rank}' '${rank}'";
    let run = |launcher: &str| {
        let mut command = sandbox.shell(&format!("{launcher} {options}"));
        command.env(VARIABLE, template).run().ends(0, &[]).sorted_lines().join("\n")
    };
    let expected =
        "<trainer|0|0|$ranks|$|100%r> gpu=0 ${rank}\n<trainer|1|1|$ranks|$|100%r> gpu=1 ${rank}";
    assert_eq!(run("rlaunch --as torchrun"), expected);
    assert_eq!(run(&format!("{}/bin/torchrun", prefix("torch"))), expected);
}
