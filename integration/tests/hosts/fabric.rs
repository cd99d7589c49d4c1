//! Devices and credentials, against stand-ins. Each host has a `/run` of its own.

use rlaunch_integration::{Dvm, Launch, Signal, Testbed};

const CONFIGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs");

/// With a device on these hosts.
fn bed(hosts: usize, fitted: &[usize], more_keys: &str) -> Testbed {
    let bed = Testbed::new(hosts);
    bed.write(
        ".config/rlaunch/config.toml",
        format!("[[device]]\npath = '/run/hfi1_?'\n{more_keys}"),
    );
    fitted.iter().for_each(|&host| bed.on(host, "touch /run/hfi1_0"));
    bed.script("rank", "echo $RLAUNCH_RANK $RLAUNCH_HOST $RLAUNCH_ATTEMPT $(cat)");
    bed
}

#[test]
#[ignore = "needs root and sshd"]
fn a_missing_device_fails_the_job_before_any_rank_starts() {
    let bed = bed(3, &[1, 2], "");
    let job = bed.rlaunch("-H host[1-3] rank").run();
    assert_eq!(job.ends(125, &["host3: the device /run/hfi1_? is missing"]).stdout, "");
    let job = bed.rlaunch("-H host[1-3] --on-failure continue rank").run().ends(125, &["host3"]);
    assert_eq!(job.sorted_lines(), ["0 host1 0", "1 host2 0"]);
    let job = bed.rlaunch("-H host2:1,host3:1 --on-failure restart-job rank").run();
    job.ends(125, &["host3: the device", "no other host has room for 1 rank"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_wait_for_a_device_is_announced_bounded_and_ends_with_its_coming() {
    let bed = bed(3, &[], "wait = '1h'");
    let dvm = Dvm::start(&bed, "-H host[2-3]:1");
    let job = dvm.job("rank").start();
    job.await_stderr("waiting up to 1h for the device /run/hfi1_?");
    bed.on(2, "touch /run/hfi1_0");
    dvm.kill_head();
    bed.on(3, "touch /run/hfi1_1");
    assert_eq!(job.finish().ends(0, &[]).sorted_lines(), ["0 host2 0", "1 host3 0"]);
    let job = dvm.job("--set \"device=[{path='/run/never', wait='50ms'}]\" rank").run();
    job.ends(125, &["/run/never is still missing after 0.05s"]);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_job_leaves_hosts_without_the_device_at_no_cost() {
    let bed = bed(5, &[3, 5], "");
    bed.write("input", "hello");
    let dvm = Dvm::start(&bed, "-H host[2-5]:1");
    for options in ["--spares 2", "--on-failure restart-rank --max-restarts 0"] {
        let job = bed.shell(&format!("rlaunch --dvm default -n 2 {options} rank <input")).run();
        let job = job.ends(0, &["host2: cordoned, since the device /run/hfi1_? is missing"]);
        assert_eq!(job.sorted_lines(), ["0 host5 0 hello", "1 host3 0"]);
        assert_eq!(dvm.host("host4")["state"], "cordoned");
        assert_eq!(dvm.host("host4")["reason"], "the device /run/hfi1_? is missing");
        dvm.ctl("uncordon host2 host4").succeeds();
    }
    assert!(dvm.events("cordon")[0]["message"].as_str().unwrap().contains("/run/hfi1_?"));
}

#[test]
#[ignore = "needs root and sshd"]
fn a_restarted_rank_is_prepared_for_again_where_it_lands() {
    let credentials = "[[credentials]]\ncommand = ['fetch']\nenv = { KEY = 'key' }";
    for policy in ["restart-job", "restart-rank"] {
        let bed = bed(5, &[2, 3, 5], credentials);
        bed.script("fetch", r#"echo "[{\"key\": \"$(hostname)\"}]""#);
        bed.script("rank", "echo $KEY $(cat data) $CUDA_VISIBLE_DEVICES; await ~/go");
        bed.write("data", "data");
        let dvm = Dvm::start(&bed, "-H host[2-5]:1 --set respawn.max_attempts=0");
        let needs = "--preload data --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=4,5";
        let job = dvm
            .job(&format!("--spares 2 --on-failure {policy} --max-restarts 1 {needs} rank"))
            .start();
        job.await_lines(2);
        dvm.daemon("host3").signal(Signal::SIGKILL);
        job.await_text("host5 data 4\n");
        bed.write("go", "");
        job.finish().ends(0, &["host4: cordoned"]);
    }
}

#[test]
#[ignore = "needs root and sshd"]
fn on_aries_two_jobs_share_one_fetch_for_each_daemon_of_200_nics() {
    let bed = Testbed::new(3);
    let nic = |n| {
        format!(r#"{{"ptag":{n},"cookie":"c{n}","local_address":{},"device_id":{n}}}"#, n + 1000)
    };
    bed.write("nics", format!("[{}]", Vec::from_iter((0..200).map(nic)).join(",")));
    bed.script("aries-rdma-credentials", "hostname >>fetches; await go; cat nics");
    [2, 3].into_iter().for_each(|host| bed.fake_devices(host, "kgni0"));
    let dvm = Dvm::start(&bed, &format!("-H host[2-3]:2 --config {CONFIGS}/aries.toml"));
    let jobs =
        [(); 2].map(|()| dvm.job("--ppn 1 printenv PMI_GNI_COOKIE PMI_GNI_LOC_ADDR").start());
    dvm.await_job(2, "state", "running");
    bed.await_lines("fetches", 2);
    bed.write("go", "");
    let list = |entry: fn(u32) -> String| Vec::from_iter((0..200).map(entry)).join(":");
    let (cookies, addresses) = (list(|n| format!("c{n}")), list(|n| (n + 1000).to_string()));
    for job in jobs {
        assert_eq!(
            job.finish().succeeds().sorted_lines(),
            [&addresses, &addresses, &cookies, &cookies]
        );
    }
    dvm.job("printenv PMI_GNI_PTAG PMI_GNI_DEV_ID").run().succeeds();
    assert_eq!(bed.shell("sort fetches").run().stdout, "host2\nhost3\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn on_slingshot_a_job_has_its_services_from_its_first_attempt_to_its_end() {
    let bed = Testbed::new(2);
    bed.fake_devices(2, "cxi0 cxi1");
    bed.script(
        "slingshot-services",
        r#"echo $1 $RLAUNCH_JOB $SLINGSHOT_VNIS >>log
        printf '[{"device":"cxi0","service":5,"vni":%s},{"device":"cxi1","service":7,"vni":%s}]' $RLAUNCH_JOB $RLAUNCH_JOB"#,
    );
    bed.script("rank", "[ $RLAUNCH_ATTEMPT = 1 ] && echo $SLINGSHOT_DEVICES $SLINGSHOT_SVC_IDS");
    let dvm = Dvm::start(&bed, "-H host2:2");
    for policy in ["restart-job", "restart-rank"] {
        let job =
            dvm.job(&format!("--config {CONFIGS}/slingshot.toml --on-failure {policy} rank")).run();
        assert_eq!(job.ends(0, &[]).stdout, "cxi0,cxi1 5,7\n".repeat(2));
    }
    assert_eq!(bed.read("log"), "create 1\ndestroy 1 1,1\ncreate 2\ndestroy 2 2,2\n");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_daemons_credentials_are_released_when_it_leaves() {
    let keys = "command = ['echo', '[{\"key\": 7}]']\nrelease = ['release']\nenv = { KEY = 'key' }";
    let bed = bed(3, &[2, 3], &format!("[[credentials]]\n{keys}"));
    bed.script("release", "echo $RLAUNCH_HOST $KEY >>log");
    let dvm = Dvm::start(&bed, "-H host[2-3]");
    dvm.job("true").run().succeeds();
    dvm.ctl("drain host3").succeeds();
    assert_eq!(bed.read("log"), "host3 7\n");
    dvm.stop();
    assert_eq!(bed.read("log"), "host3 7\nhost2 7\n");
}

#[test]
#[ignore = "needs root, sshd and libpmix"]
fn on_omni_path_a_host_without_the_device_does_not_stall() {
    let bed = Testbed::new(3);
    bed.fake_devices(2, "hfi1_0");
    let run =
        |hosts| bed.rlaunch(&format!("--config {CONFIGS}/omni-path.toml -H {hosts} true")).run();
    run("host2").succeeds();
    run("host[2-3]").ends(125, &["host3: the device /dev/hfi1_[0-9]* is missing"]);
}
