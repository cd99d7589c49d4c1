//! From hosts as users write them to the placement of ranks.

use rlaunch_integration::{Launch, Sandbox};
use serde_json::{Value, json};

fn dry_run(hostfile: impl AsRef<[u8]>, options: &str) -> rlaunch_integration::Finished {
    let sandbox = Sandbox::default();
    sandbox.write("hf", hostfile);
    sandbox.rlaunch(&format!("--dry-run --json {options} app")).run()
}

fn column(plan: &Value, list: &str, field: &str) -> Vec<Value> {
    plan[list].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// The host of each rank.
fn placement(hostfile: &str, options: &str) -> String {
    let hosts = column(&dry_run(hostfile, options).json(), "ranks", "host");
    Vec::from_iter(hosts.iter().map(|host| host.as_str().unwrap())).join(" ")
}

#[test]
fn ipv6_addresses_take_slots_in_both_spellings() {
    for line in ["[::1]:2", "::1 slots=2"] {
        let expected = json!([{ "name": "::1", "user": null, "port": null, "slots": 2 }]);
        assert_eq!(dry_run(line, "--hostfile hf").json()["hosts"], expected);
    }
}

#[test]
fn a_line_gives_user_address_and_port() {
    let expected = json!({
        "hosts": [{ "name": "192.0.2.2", "user": "u.two", "port": 2222, "slots": 1 }],
        "ranks": [{ "rank": 0, "host": "192.0.2.2", "local_rank": 0 }],
    });
    assert_eq!(dry_run("u.two@192.0.2.2 port=2222", "-f hf").succeeds().json(), expected);
}

#[test]
fn a_repeated_host_has_one_daemon_and_a_slot_for_each_line() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    sandbox.write("hf", "a\nb\na\n");
    let ranks = sandbox.rlaunch("-f hf printenv RLAUNCH_HOST").run().succeeds();
    assert_eq!(ranks.sorted_lines(), ["a", "a", "b"]);
    assert_eq!(sandbox.read("ssh.log").lines().count(), 2);
    assert_eq!(dry_run("a\nb\na\n", "--hostfile hf").json()["hosts"][0]["slots"], 2);
}

#[test]
fn oversubscription_stops_at_max_slots() {
    let hostfile = "a slots=1 max_slots=1\nb slots=1 max_slots=3\n";
    assert_eq!(placement(hostfile, "--hostfile hf --oversubscribe -n 4"), "a b b b");
    dry_run(hostfile, "--hostfile hf --oversubscribe -n 5").ends(2, &["5 ranks", "max_slots"]);
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    for hostfile in [
        "a slots=2\nb slots=1",
        "a slots=2\r\nb slots=1\r\n",
        "\u{feff}a slots=2\nb slots=1\n",
        "\ta\tslots=2\t\n\n\nb\tslots=1\n",
        "a SLOTS = 2\nb Slots =1\n",
        "a slots=2 # the big one\nb slots=1// the small one\n",
    ] {
        assert_eq!(placement(hostfile, "--hostfile hf"), "a a b", "{hostfile:?}");
    }
}

#[test]
fn utf_16_is_read_and_a_comment_may_be_in_any_encoding() {
    let units = || "\u{feff}a slots=2\r\nb slots=1\r\n".encode_utf16();
    let little_endian = Vec::from_iter(units().flat_map(u16::to_le_bytes));
    let big_endian = Vec::from_iter(units().flat_map(u16::to_be_bytes));
    let latin_1 = b"a slots=2 # Z\xfcrich\nb slots=1\n".to_vec();
    let clean = dry_run("a slots=2\nb slots=1\n", "--hostfile hf").succeeds().stdout;
    for hostfile in [little_endian, big_endian, latin_1] {
        assert_eq!(dry_run(hostfile, "--hostfile hf").succeeds().stdout, clean);
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_wherever_they_would_be_used() {
    for (bytes, option) in [
        (&b"a\nz\xfcrich\n"[..], "--hostfile hf"),
        (b"#\0\n\0a\0\n\0", "--hostfile hf"),
        (b"[launch]\ncache = '/z\xfcrich'\n", "--config hf"),
        (b"# Z\xfcrich\n-n 1 echo z\xfcrich\n", "--app hf"),
        (b"# Z\xfcrich\nkey = z\xfcrich\n", "--tune hf"),
    ] {
        dry_run(bytes, option).ends(2, &["hf:2: ", "save the file as UTF-8"]);
    }
}

#[test]
fn a_number_after_a_comma_is_not_taken_for_a_host() {
    for hostfile in ["node1,4\n", "node1, 4\r\n", "n[1-2],4,8\n"] {
        dry_run(hostfile, "--hostfile hf").ends(2, &["hf:1: ", "a comma separates", "HOST:4"]);
    }
    dry_run("", "-H node1,4").ends(2, &["a comma separates hosts"]);
}

#[test]
fn ranges_keep_their_padding() {
    assert_eq!(placement("x,r2-[09-10,12]", "-f hf"), "x r2-09 r2-10 r2-12");
    assert_eq!(placement("", "-H 'x,r2-[09-10,12]'"), "x r2-09 r2-10 r2-12");
}

#[test]
fn hostile_and_huge_lists_never_reach_an_agent() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("");
    for (hosts, why) in [
        ("n[1-999999999]", "limit of 100000 hosts"),
        ("-oProxyCommand=x", "expected a host name"),
        ("a;reboot", "expected a host name"),
        ("$(id)@a", "expected a user name"),
    ] {
        sandbox.write("hf", format!("good\n{hosts}\n"));
        sandbox.rlaunch("--hostfile hf true").run().ends(2, &["rlaunch: hf:2: ", hosts, why]);
        sandbox.rlaunch("-H").args([hosts, "true"]).run().ends(2, &[why]);
    }
    sandbox.rlaunch("-H a -n 10000001 true").run().ends(2, &["limit of 10000000 ranks"]);
    sandbox.rlaunch("-H 'n[1-9999]:9999' true").run().ends(2, &["limit of 10000000"]);
    sandbox.rlaunch("-H a:2 -n 3 true").run().ends(2, &["not enough slots", "--oversubscribe"]);
    assert_eq!(sandbox.read("ssh.log"), "");
}

#[test]
fn options_choose_the_mapping() {
    let hostfile = "a slots=2\nb slots=3\n";
    for (options, expected) in [
        ("--map-by node", "a b a b b"),
        ("--map-by ppr:1:node", "a b"),
        ("-N 2 -n 3", "a a b"),
        ("-H b", "b b b"),
        ("-H b:1,a", "a a b"),
        ("--map-by :OVERSUBSCRIBE -n 7", "a a a b b b b"),
        ("-H b -n 1 one : -n 3", "b a a b"),
    ] {
        assert_eq!(placement(hostfile, &format!("--hostfile hf {options}")), expected, "{options}");
    }
    dry_run(hostfile, "--hostfile hf -H bb").ends(2, &["no host bb", "nearest name is b"]);
}

#[test]
fn a_dry_run_says_what_it_assumed() {
    dry_run("n[1-3]", "--hostfile hf").ends(0, &["assuming", "n[1-3]"]);
}

#[test]
fn a_default_hostfile_serves_only_outside_a_job() {
    let sandbox = Sandbox::default();
    sandbox.write("hf", "a\nb\n");
    let run = |line| sandbox.rlaunch(line).env("HYDRA_HOST_FILE", "hf").run().succeeds();
    assert_eq!(run("printenv RLAUNCH_HOST").sorted_lines(), ["a", "b"]);
    assert_eq!(run("-H c printenv RLAUNCH_HOST").stdout, "c\n");
    assert_eq!(run("-n 1 rlaunch -n 2 printenv RLAUNCH_HOST_COUNT").stdout, "1\n1\n");
}
