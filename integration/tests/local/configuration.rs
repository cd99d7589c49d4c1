//! The layers of configuration, and `rlaunch config`.

use rlaunch_integration::{Launch, Sandbox};
use serde_json::json;

const CONFIGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs");

#[test]
fn the_later_layer_wins_and_is_named() {
    let sandbox = Sandbox::default();
    let fanout = |options: &str, variable: Option<&str>| {
        let mut command = sandbox.rlaunch(&format!("config -json {options}"));
        command.envs(variable.map(|value| ("RLAUNCH_CONFIG_TREE_FANOUT", value)));
        command.run().succeeds().json()["tree.fanout"].clone()
    };
    sandbox.write("config.toml", "tree.fanout = 9");
    assert_eq!(fanout("", None), json!({ "value": 32, "source": "default" }));
    sandbox.write(".config/rlaunch/config.toml", "[tree]\nfanout = 2");
    assert_eq!(fanout("", None)["value"], 2);
    sandbox.write("mine.toml", "\u{feff}[Tree]\r\n\r\n\tFANOUT = 3 # few\r\n");
    assert_eq!(fanout("--config mine.toml", None), json!({ "value": 3, "source": "mine.toml:3" }));
    assert_eq!(fanout("--config mine.toml", Some("4"))["source"], "RLAUNCH_CONFIG_TREE_FANOUT");
    assert_eq!(fanout("--set tree.fanout=5", Some("4")), json!({ "value": 5, "source": "--set" }));
}

#[test]
fn a_mistake_is_placed_and_explained() {
    let sandbox = Sandbox::default();
    for (text, words) in [
        ("[tree]\nfanuot = 2", &["c.toml:2", "`tree.fanuot`", "nearest is tree.fanout"][..]),
        ("[link]\ntimeout = 'soon'", &["c.toml:2", "link.timeout", "soon", "a duration"]),
        ("[link]\ntimeout = 2s", &["c.toml:2", "`timeout = 2s`"]),
        ("fanout = 2", &["c.toml:1", "[section]"]),
        ("link.timeout = '11s'", &["reconnect.lease", "3 times", "c.toml:1"]),
        ("network.ports = '9-1'", &["40000-40100"]),
        (
            "[[device]]\npath = '/a'\n[[device]]\npath = '/b'\nwiat = 1",
            &["c.toml:3", "nearest is wait"],
        ),
        ("[[device]]\npath = '/a'\nwait = 'never'", &["c.toml:1", "for its wait"]),
        ("[[device]]\npath = 'dev/[a'", &["an absolute path"]),
        ("[device]\npath = '/a'", &["double brackets"]),
        ("[[devices]]\npath = '/a'", &["c.toml:1", "nearest is device"]),
        ("[[credentials]]\ncommand = 'a b'", &["a program and its arguments"]),
        ("[[credentials]]\ncommand = ['a']", &["it has no env"]),
    ] {
        sandbox.write("c.toml", text);
        sandbox.rlaunch("--config c.toml true").run().ends(2, words);
    }
    sandbox.rlaunch("--config missing.toml true").run().ends(2, &["cannot read missing.toml"]);
}

#[test]
fn every_count_and_timeout_can_be_endless() {
    let counts = ["launch", "reconnect", "respawn"]
        .map(|section| format!("--set {section}.max_attempts=-1 "));
    let timeouts =
        ["launch.timeout", "link.timeout", "reconnect.lease", "respawn.window", "job.kill_grace"];
    let options = counts.concat() + &timeouts.map(|key| format!("--set {key}=never ")).concat();
    Sandbox::default()
        .rlaunch(&format!("{options} --timeout never -H a,b false"))
        .run()
        .ends(1, &["code 1"]);
}

#[test]
fn what_config_prints_loads_again() {
    let sandbox = Sandbox::default();
    let options = format!("--set 'env.exclude=[\"A*\"]' --config {CONFIGS}/aries.toml");
    let printed = sandbox.rlaunch(&format!("config {options}")).run().succeeds().stdout;
    sandbox.write("again.toml", printed);
    let again = sandbox.rlaunch("config --json --config again.toml").run().succeeds().json();
    assert_eq!(again["env.exclude"]["value"], json!(["A*"]));
    assert_eq!(again["credentials"]["value"][0]["env"]["PMI_GNI_PTAG"], "ptag");
}

#[test]
fn every_example_loads() {
    let examples = Vec::from_iter(std::fs::read_dir(CONFIGS).unwrap().flatten());
    assert!(examples.len() > 1);
    for example in examples {
        Sandbox::default().rlaunch("config --config").arg(example.path()).run().succeeds();
    }
}

#[test]
fn the_defaults_in_the_examples_and_the_manual_are_the_real_ones() {
    let sandbox = Sandbox::default();
    let show = |options: &[&str]| {
        let mut command = sandbox.rlaunch("config --json");
        command.args(options).env_remove("RLAUNCH_CONFIG_LAUNCH_AGENT").run().succeeds().json()
    };
    let example = show(&["--config", &format!("{CONFIGS}/defaults.toml")]);
    for (key, default) in show(&[]).as_object().unwrap() {
        assert_eq!(example[key]["value"], default["value"], "{key}");
        assert_ne!(example[key]["source"], "default", "{key}");
        let row = format!("| `{key}` | `{}` |", default["value"]);
        assert!(include_str!("../../../docs/configuration.md").contains(&row), "{row}");
    }
}

#[test]
fn transports_and_advertised_addresses_are_checked() {
    let sandbox = Sandbox::default();
    let set =
        |setting: &str| sandbox.rlaunch(&format!("-H a --set 'network.{setting}' true")).run();
    for wrong in ["[]", r#"["udp"]"#, r#"["local"]"#, r#"["tcp", "tcp"]"#] {
        set(&format!("transports={wrong}")).ends(2, &["network.transports", "best first"]);
    }
    for right in ["quic", "TCP", "agent"] {
        set(&format!(r#"transports=["{right}"]"#)).succeeds();
    }
    set(r#"advertise=["gateway:http"]"#).ends(2, &["network.advertise", "names or addresses"]);
    set(r#"advertise=["::1", "[::1]:40000", "127.0.0.1:40000"]"#).succeeds();
}
