//! Each rank gets the host, the local rank and the CPUs that its own launcher would give it.
//!
//! Both launchers really run. All hosts have the same made-up CPUs, and a binding is only recorded.

use fastrand::Rng;
use rlaunch_integration::{Launch, Testbed, toolchains};

/// Two sockets of two NUMA nodes of two cores. CPU n + 8 is the second thread of CPU n.
const SYNTHETIC: &str =
    "pack:2 l3:2 [numa] l2:2 l1:1 core:1 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
const HOSTS: usize = 4;

fn large_hosts() -> Testbed {
    let bed = Testbed::with_sshd(HOSTS, None);
    let home = bed.home().display().to_string();
    bed.compile(&format!(r#"cc -shared -fPIC -DHOME='"{home}"'"#), "many_cpus");
    for cpu in 0..16 {
        let with = |cores: usize| {
            let first = cpu % 8 / cores * cores;
            format!("{first}-{},{}-{}", first + cores - 1, first + 8, first + cores + 7)
        };
        bed.write(&format!("system/cpu/cpu{cpu}/topology/thread_siblings_list"), with(1));
        bed.write(&format!("system/cpu/cpu{cpu}/cache/index3/shared_cpu_list"), with(2));
        bed.write(&format!("system/node/node{}/cpulist", cpu % 8 / 2), with(2));
        bed.write(&format!("system/cpu/cpu{cpu}/topology/core_siblings_list"), with(4));
    }
    bed.write("etc/ld.so.preload", format!("{home}/bin/many_cpus\n"));
    let mounts = format!(
        "cp /etc/hosts /etc/resolv.conf {home}/etc; mount -t overlay -o lowerdir={home}/etc:/etc overlay /etc
        mount --bind {home}/system /sys/devices/system"
    );
    (1..=HOSTS).for_each(|host| bed.on(host, &mounts));
    bed.write("variables", format!("export HWLOC_THISSYSTEM=1 HWLOC_SYNTHETIC='{SYNTHETIC}'\n"));
    bed.rsh();
    bed.script("agent", r#"while [ "${1#-}" != "$1" ]; do shift; done; host=$1; shift; exec rsh "$host" ". ./variables; $*""#);
    bed.script(
        "where",
        r#"rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} local=${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID} cpus=ffff
        read -r host </proc/sys/kernel/hostname
        [ ! -e bound/$$ ] || read -r cpus <bound/$$
        printf '%03d %s %s %s\n' "$rank" "$host" "$local" "$cpus""#,
    );
    bed
}

struct Case {
    hostfile: String,
    options: String,
}

/// A line that the peer refuses is not compared, so enough must be left.
fn compare(peer: &str, dialect: &str, make: impl Fn(&mut Rng) -> Case) {
    let cases: u64 = std::env::var("RLAUNCH_PEER_CASES").map_or(40, |cases| cases.parse().unwrap());
    let (bed, mut compared, mut differences) = (large_hosts(), 0, Vec::new());
    let run = |line: String, seconds: u32| {
        let job = bed
            .shell(&format!(
                "rm -rf bound; mkdir bound; . ./variables; timeout {seconds} {line} where"
            ))
            .run();
        (job.code == 0).then(|| job.sorted_lines().join("; ")).ok_or(job.stderr)
    };
    for seed in 0..cases {
        let Case { hostfile, options } = make(&mut Rng::with_seed(seed));
        bed.write("hf", &hostfile);
        let Ok(theirs) = run(format!("{peer} {options}"), 5) else { continue };
        let ours = run(format!("rlaunch --as {dialect} --launch-agent agent {options}"), 60);
        compared += 1;
        if ours.as_ref() != Ok(&theirs) {
            differences.push(format!(
                "seed {seed}: {options} with {hostfile:?}\n  theirs {theirs}\n  ours   {}",
                ours.unwrap_or_else(|error| error)
            ));
        }
    }
    println!("{compared} of {cases} compared");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(compared * 2 >= cases, "the peer ran only {compared} of {cases}");
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Nothing, half of the time.
fn maybe(rng: &mut Rng, option: &str, values: &[&str]) -> String {
    if rng.bool() { format!(" {option} {}", pick(rng, values)) } else { String::new() }
}

fn some_hosts(rng: &mut Rng) -> Vec<String> {
    let mut hosts = Vec::from_iter((1..=HOSTS).map(|host| format!("host{host}")));
    rng.shuffle(&mut hosts);
    hosts.truncate(rng.usize(1..HOSTS));
    hosts
}

fn for_mpirun(rng: &mut Rng, rankings: &[&str], crowds_objects: bool) -> Case {
    let hosts = Vec::from_iter(some_hosts(rng).into_iter().map(|host| (host, rng.u32(..=8))));
    let line = |(host, slots): &(String, u32)| match slots {
        0 => format!("{host}\n"),
        _ => format!("{host} slots={slots}\n"),
    };
    let slots = hosts.iter().map(|&(_, slots)| if slots == 0 { 8 } else { slots }).sum::<u32>();
    let mappings = [
        "slot",
        "node",
        "core",
        "socket",
        "numa",
        "l3cache",
        "hwthread",
        "socket:span",
        "slot:PE=2",
        "socket:PE=2",
        "ppr:2:node",
        "ppr:1:socket",
        "ppr:2:socket",
        "ppr:1:numa:PE=2",
    ];
    let mut mapping = maybe(rng, "--map-by", &mappings);
    // docs/migrating.md has the two ways in which mpirun goes past slots, and rlaunch does not.
    if hosts.iter().any(|&(_, slots)| slots % 8 > 0) {
        mapping = mapping.replace(":span", "");
    }
    let is_by_host = ["slot", "node", "ppr"].iter().any(|word| mapping.contains(word));
    let oversubscribes = rng.u8(..4) == 0 && (crowds_objects || is_by_host);
    let ranks = rng.u32(1..=slots + if oversubscribes { 4 } else { 0 });
    let options = [
        format!("--hostfile hf -n {ranks}{}", if oversubscribes { " --oversubscribe" } else { "" }),
        mapping,
        maybe(rng, "--bind-to", &["none", "core", "socket", "numa", "hwthread"]),
        if rng.bool() { maybe(rng, "--rank-by", rankings) } else { String::new() },
        pick(rng, &["", "", "", "", " --use-hwthread-cpus"]).into(),
    ];
    Case { hostfile: hosts.iter().map(line).collect(), options: options.concat() }
}

#[test]
#[ignore = "needs root and Debian's openmpi-bin"]
fn as_open_mpi_4() {
    let peer = "mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent agent --mca plm_rsh_no_tree_spawn 1";
    compare(peer, "openmpi4", |rng| {
        for_mpirun(rng, &["slot", "node", "core", "socket", "socket:fill"], true)
    });
}

#[test]
#[ignore = "needs root and conda-forge's Open MPI"]
fn as_open_mpi_5() {
    let options =
        "--allow-run-as-root --prtemca plm_ssh_agent agent --prtemca plm_ssh_no_tree_spawn 1";
    let peer = format!("{}/bin/mpirun {options}", toolchains::prefix("openmpi5"));
    compare(&peer, "openmpi", |rng| for_mpirun(rng, &["slot", "node", "fill", "span"], false));
}

#[test]
#[ignore = "needs root and conda-forge's MPICH"]
fn as_hydra() {
    let peer = format!(
        "{}/bin/mpiexec -launcher rsh -launcher-exec $HOME/bin/agent",
        toolchains::prefix("mpich5")
    );
    compare(&peer, "hydra", |rng| {
        let hosts = some_hosts(rng).into_iter();
        let entries =
            Vec::from_iter(hosts.map(|host| host + pick(rng, &["", ":1", ":2", ":3", ":5"])));
        let hosts =
            if rng.bool() { "-f hf".into() } else { format!("-hosts {}", entries.join(",")) };
        let objects =
            ["core", "core:2", "core:3", "hwthread", "hwthread:4", "numa", "socket", "l3cache"];
        let options = [
            hosts,
            maybe(rng, "-n", &["1", "2", "5", "11", "19"]),
            maybe(rng, "-ppn", &["1", "2", "3"]),
            format!(
                " -bind-to {}",
                pick(rng, &[&objects[..], &["none", "rr", "user:0+2,4-6,9x2"]].concat())
            ),
            maybe(rng, "-map-by", &objects),
        ];
        Case { hostfile: entries.join("\n") + "\n", options: options.concat() }
    });
}

/// Its other orders, and its lists of CPUs, do not always match: see docs/migrating.md.
#[test]
#[ignore = "needs root and Intel MPI"]
fn as_intel() {
    let peer = format!(
        "{}/bin/mpiexec -launcher rsh -launcher-exec $HOME/bin/agent",
        toolchains::prefix("intel")
    );
    compare(&peer, "intel", |rng| {
        let hosts = some_hosts(rng);
        let counted =
            Vec::from_iter(hosts.iter().map(|host| host.clone() + pick(rng, &["", ":2", ":3"])));
        // Without -ppn it counts this machine's real cores.
        let per_host = format!(" -ppn {}", rng.u8(1..5));
        let (hostfile, listed) = match rng.u8(..3) {
            0 => (counted.join("\n"), "-machinefile hf".into()),
            1 => (hosts.join("\n"), format!("-f hf{per_host}")),
            _ => (String::new(), format!("-hosts {}{per_host}", hosts.join(","))),
        };
        let domains = ["core", "socket", "numa", "auto", "omp", "2", "4", "node"];
        let options = [
            listed,
            maybe(rng, "-n", &["1", "2", "3", "4", "6", "8", "11"]),
            maybe(rng, "-genv I_MPI_PIN_DOMAIN", &domains),
            maybe(rng, "-genv OMP_NUM_THREADS", &["2", "4"]),
        ];
        Case { hostfile: hostfile + "\n", options: options.concat() }
    });
}
