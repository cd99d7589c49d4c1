//! Files that go down the tree. Each host has a `/run` of its own.

mod fetch;

use rlaunch_integration::toolchains::open_mpi_5;
use rlaunch_integration::{Dvm, Launch, Terminal, Testbed, wait_until};

const FILE_BYTES: u64 = 12_000_000;

/// Also returns what `cksum big` prints.
fn bed(hosts: usize) -> (Testbed, String) {
    let bed = Testbed::new(hosts);
    bed.write(".config/rlaunch/config.toml", "preload.directory = '/run/files'\ntree.fanout = 2");
    let made = bed.shell(&format!("head -c {FILE_BYTES} /dev/urandom >big; cksum big")).run();
    (bed, made.succeeds().stdout)
}

/// So that the transfer takes minutes.
const SLOW_LINK: &str = "tc qdisc add dev eth0 root tbf rate 2mbit burst 64k latency 100ms";
const FAST_LINK: &str = "tc qdisc del dev eth0 root";

#[test]
#[ignore = "needs root and sshd"]
fn a_program_that_only_the_first_host_has_runs_on_all() {
    let (bed, _) = bed(4);
    bed.on(1, "mkdir /run/build; cp /usr/bin/printenv /run/build/app");
    let run = |option| {
        bed.shell(&format!("cd /run/build; rlaunch -H 'host[1-4]' {option} ./app RLAUNCH_HOST"))
            .run()
    };
    run("").ends(125, &["/run/build"]);
    assert_eq!(
        run("--preload-binary").succeeds().sorted_lines(),
        ["host1", "host2", "host3", "host4"]
    );
    (1..=4).for_each(|host| bed.on(host, "rmdir /run/files"));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_file_crosses_each_link_once() {
    let (bed, checksum) = bed(7);
    let job = bed.rlaunch("-H host[1-7] --preload big cksum big").run();
    assert_eq!(job.succeeds().stdout, checksum.repeat(7));
    let copies = Vec::from_iter((1..=7).map(|host| bed.bytes_sent(host) / FILE_BYTES));
    assert_eq!(copies, [2, 2, 2, 0, 0, 0, 0]);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_transfer_outlives_its_relay_and_its_head() {
    let faults: [fn(&Testbed, &Dvm); 3] = [
        |bed, _| bed.kill_everything_on(&[2]),
        |bed, _| bed.lose_power(&[2]),
        |_, dvm| dvm.kill_head(),
    ];
    for fault in faults {
        let (bed, checksum) = bed(5);
        let dvm = Dvm::start(&bed, "-H host[1-5]");
        bed.on(1, SLOW_LINK);
        let job = dvm.job("-H host[3-5] --preload big cksum big").start();
        wait_until("host2 is relaying", || bed.bytes_sent(2) > 600_000);
        fault(&bed, &dvm);
        bed.on(1, FAST_LINK);
        assert_eq!(job.finish().succeeds().stdout, checksum.repeat(3));
        (3..=5).for_each(|host| bed.on(host, "rmdir /run/files"));
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn a_full_or_noexec_disk_is_named_and_nothing_stays_on_it() {
    let (bed, _) = bed(3);
    bed.on(3, "mkdir /run/files; mount -t tmpfs -o size=1m,noexec none /run/files");
    let dvm = Dvm::start(&bed, "-H host[2-3]");
    let words =
        ["host3: cannot store 12.0 MB", "in /run/files: No space left", "preload.directory"];
    assert_eq!(dvm.job("--preload big echo started").run().ends(125, &words).stdout, "");
    dvm.job("--preload-binary true").run().ends(126, &["host3: cannot run true", "noexec"]);
    [2, 3].into_iter().for_each(|host| bed.on(host, r#"[ -z "$(ls /run/files)" ]"#));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_terminal_shows_the_progress_and_ctrl_c_leaves_nothing() {
    let (bed, _) = bed(2);
    bed.on(1, SLOW_LINK);
    let mut terminal = Terminal::open(&bed);
    terminal.press("rlaunch -H host2 --preload big true; echo code $?\n");
    terminal.await_text("of 12.0 MB to 1 host");
    terminal.press("\x03");

    terminal.await_text("code 130");
    bed.on(2, "rmdir /run/files");
}

#[test]
#[ignore = "needs root, sshd and Open MPI 5"]
fn a_preloaded_program_can_spawn_itself_on_another_host() {
    let (bed, _) = bed(3);
    bed.compile(&open_mpi_5(), "dynamic");
    bed.on(1, "mv bin/dynamic /run");
    let job = bed
        .rlaunch("-H host[2-3]:1 -n 1 --preload big --preload-binary /run/dynamic spawn 1")
        .run();
    assert!(job.succeeds().stdout.contains("on host3 met 2"));
}
