//! Hosts made of namespaces, each with its own network, name and sshd. This needs root.
//!
//! They hang off a bridge in a namespace of its own, so no packet leaves them. A namespace lives
//! only as long as the process that holds it, and that ends when its test does.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sched::{CloneFlags, setns, unshare};

use crate::{Dvm, Launch, Process, Sandbox, Signal, wait_until};

/// As a [`Sandbox`], it runs commands on `host1` and reaches the others with ssh.
pub struct Testbed {
    sandbox: Sandbox,
    switch: Namespace,
    hosts: Vec<Namespace>,
}

struct Namespace(Child);

impl Namespace {
    fn new(sandbox: &Sandbox, setup: &str) -> Self {
        let script = format!("ip link set lo up\n{setup}\necho\nread _ || kill 0");
        let mut holder = Command::new("setsid");
        holder.args(["unshare", "--net", "--uts", "--mount", "sh", "-ec", &script]);
        holder.env_clear().env("PATH", sandbox.search_path()).current_dir(sandbox.path("bed"));
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(ready.is_some(), "cannot make a test host; this needs root");
        Self(holder)
    }

    fn enter(&self) -> Vec<String> {
        format!("nsenter -t {} -n -u -m -w.", self.0.id()).split(' ').map(String::from).collect()
    }

    fn processes(&self) -> Vec<Process> {
        let network = |pid: i32| std::fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let own = network(self.0.id().cast_signed());
        Process::all().filter(|process| own.is_some() && network(process.0) == own).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|process| process.signal(Signal::SIGKILL));
        let _ = self.0.wait();
    }
}

/// What gets through between hosts. The rest is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Firewall {
    Open,
    NoUdp,
    SshOnly,
}

impl Firewall {
    /// The one that `RLAUNCH_TEST_FIREWALL` puts round the hosts of a test that chooses none.
    pub fn of_this_run() -> Self {
        match std::env::var("RLAUNCH_TEST_FIREWALL").as_deref() {
            Err(_) => Self::Open,
            Ok("no-udp") => Self::NoUdp,
            Ok("ssh-only") => Self::SshOnly,
            Ok(other) => panic!("RLAUNCH_TEST_FIREWALL={other}: expected no-udp or ssh-only"),
        }
    }
}

impl Testbed {
    pub fn new(hosts: usize) -> Self {
        Self::behind(Firewall::of_this_run(), hosts)
    }

    /// `sshd` holds more lines for its configuration. Without it, only [`Self::rsh`] reaches hosts.
    pub fn with_sshd(count: usize, sshd: Option<&str>) -> Self {
        let mut sandbox = Sandbox::default();
        write_system_files(&sandbox, count, sshd.unwrap_or_default());
        let switch = Namespace::new(&sandbox, "ip link add br0 up type bridge");
        let hosts = Vec::from_iter(
            (1..=count)
                .map(|n| Namespace::new(&sandbox, &host_setup(n, switch.0.id(), sshd.is_some()))),
        );
        (sandbox.prefix, sandbox.pretend) = (hosts[0].enter(), false);
        let bed = Self { sandbox, switch, hosts };
        bed.on_switch(&String::from_iter(
            (1..=count).map(|n| format!("link set host{n} master br0 up\n")),
        ));
        bed
    }

    pub fn behind(firewall: Firewall, hosts: usize) -> Self {
        let bed = Self::with_sshd(hosts, Some(""));
        if firewall != Firewall::Open {
            (1..=hosts).for_each(|host| bed.set_firewall(host, firewall));
        }
        bed
    }

    pub fn set_firewall(&self, host: usize, firewall: Firewall) {
        let rules = match firewall {
            Firewall::Open => "",
            Firewall::NoUdp => "iif eth0 meta l4proto udp drop;",
            Firewall::SshOnly => "tcp dport 22 accept; tcp sport 22 accept; iif eth0 drop;",
        };
        let table = format!(
            "table inet site {{ chain input {{ type filter hook input priority -1; {rules} }}; }}"
        );
        self.on(host, &format!("nft 'table inet site; flush table inet site; {table}'"));
    }

    pub fn address(host: usize) -> String {
        format!("10.77.{}.{}", host / 200, host % 200 + 1)
    }

    /// An agent that behaves as ssh does, without the cost of its handshake.
    pub fn rsh(&self) -> PathBuf {
        for (n, host) in (1..).zip(&self.hosts) {
            self.write(&format!("bed/host{n}.pid"), format!("{}\n", host.0.id()));
        }
        let home = self.home().display();
        let path = self.search_path();
        self.script(
            "rsh",
            &format!(
                r#"while [ "${{1#-}}" != "$1" ]; do shift; done
            read -r holder <"{home}/bed/$1.pid"; shift
            exec nsenter -t "$holder" -n -u -m -w"{home}" setsid -fw \
                env -i HOME="{home}" PATH="{path}" /bin/sh -c "$*""#
            ),
        );
        self.path("bin/rsh")
    }

    /// `work` makes commands that need no `nsenter`, whose time would count as theirs.
    pub fn on_first_host<T: Send>(
        &self,
        work: impl FnOnce(&dyn Fn(&str) -> Command) -> T + Send,
    ) -> T {
        let enter = || {
            unshare(CloneFlags::CLONE_FS).unwrap();
            for kind in ["net", "uts", "mnt"] {
                let namespace =
                    File::open(format!("/proc/{}/ns/{kind}", self.hosts[0].0.id())).unwrap();
                setns(namespace, CloneFlags::empty()).unwrap();
            }
            work(&|program| self.command_after(&[], program.as_ref()))
        };
        std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }

    /// As [`Sandbox::shell`], on any host.
    pub fn shell_on(&self, host: usize, line: &str) -> Command {
        let mut shell = self.command_after(&self.hosts[host - 1].enter(), OsStr::new("bash"));
        shell.args(["-c", line]);
        shell
    }

    /// The DVM, as a user on this host has it.
    pub fn dvm_from(&self, host: usize) -> Dvm<'_> {
        Dvm { sandbox: &self.sandbox, prefix: self.hosts[host - 1].enter() }
    }

    /// Runs a shell command on a host, to set it up.
    #[track_caller]
    pub fn on(&self, host: usize, line: &str) {
        self.run_in(&self.hosts[host - 1], line);
    }

    #[track_caller]
    fn run_in(&self, namespace: &Namespace, line: &str) {
        self.command_after(&namespace.enter(), OsStr::new("sh"))
            .args(["-ec", line])
            .run()
            .succeeds();
    }

    fn on_switch(&self, ip_commands: &str) {
        self.run_in(&self.switch, &format!("ip -batch - <<END\n{ip_commands}\nEND"));
    }

    /// Gives the host a `/dev` of its own, with empty files of these names in it.
    pub fn fake_devices(&self, host: usize, names: &str) {
        let real = "cp -a /dev/null /dev/urandom /dev/fd .; mkdir shm";
        self.on(
            host,
            &format!("mkdir /run/dev; cd /run/dev; {real}; touch {names}; mount --bind . /dev"),
        );
    }

    pub fn uninstall_rlaunch(&self, host: usize) {
        let binary = crate::binary().canonicalize().unwrap();
        self.on(host, &format!("mount -t tmpfs none {}", binary.parent().unwrap().display()));
    }

    /// How many bytes the host has sent.
    pub fn bytes_sent(&self, host: usize) -> u64 {
        let table = Process(self.hosts[host - 1].0.id().cast_signed()).read("net/dev");
        let table = String::from_utf8_lossy(&table);
        let counters = table.lines().find_map(|line| line.trim().strip_prefix("eth0:")).unwrap();
        counters.split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    /// Drops the incoming packets that match an nftables expression.
    pub fn drop_packets(&self, host: usize, matching: &str) {
        let chain = format!("type filter hook input priority 0; iif eth0 {matching} drop;");
        self.on(host, &format!("nft 'table inet test {{ chain input {{ {chain} }}; }}'"));
    }

    /// Answers the incoming UDP packets that match with "port unreachable", until [`Self::allow`].
    pub fn reject(&self, host: usize, matching: &str) {
        let rule = format!("iif eth0 meta l4proto udp {matching} counter reject;");
        let chain = format!("type filter hook input priority 0; {rule}");
        self.on(host, &format!("nft 'table inet firewall {{ chain input {{ {chain} }}; }}'"));
    }

    pub fn allow(&self, host: usize) {
        self.on(host, "nft delete table inet firewall");
    }

    /// Limits what the host sends, to a rate such as `100mbit`. `None` lifts the limit.
    pub fn throttle(&self, host: usize, rate: Option<&str>) {
        match rate {
            Some(rate) => self.throttle_with_queue(host, rate, "140k"),
            None => self.on(host, "tc qdisc delete dev eth0 root"),
        }
    }

    /// The queue holds this many bytes, and 100 ms more.
    pub fn throttle_with_queue(&self, host: usize, rate: &str, bytes: &str) {
        let limit = format!("tbf rate {rate} burst {bytes} latency 100ms");
        self.on(host, &format!("tc qdisc replace dev eth0 root {limit}"));
    }

    /// Gives the host's link this round trip, and this loss in each direction. It does without netem,
    /// which many kernels lack.
    pub fn lengthen_path(&self, host: usize, round_trip: Duration, loss_percent: u32) {
        let near = format!("near{host}");
        let far = format!("far{host}");
        let bridge = format!("br{host}");
        self.on_switch(&format!(
            "tuntap add {near} mode tap\ntuntap add {far} mode tap\nlink add {bridge} up type bridge
            link set host{host} master {bridge}
            link set {near} up master {bridge}\nlink set {far} up master br0"
        ));
        let hub = self.path(&format!("bed/hub{host}"));
        let delay = round_trip.as_millis() / 2;
        let filter =
            format!("wirefilter -v {}:tap://{far} -d {delay} -l {loss_percent}", hub.display());
        self.run_in(
            &self.switch,
            &format!(
                "exec </dev/null >/dev/null 2>&1
            vde_switch --daemon --hub --tap {near} --sock {}
            setsid -f sh -c 'sleep infinity | {filter}'",
                hub.display()
            ),
        );
        wait_until("the delay line runs", || {
            self.shell(&format!("ssh -o ConnectTimeout=2 host{host} true")).run().code == 0
        });
    }

    /// For the host and its port of the switch.
    pub fn set_mtu(&self, host: usize, bytes: u32) {
        self.on(host, &format!("ip link set eth0 mtu {bytes}"));
        self.on_switch(&format!("link set host{host} mtu {bytes}"));
    }

    /// Its packets vanish, as with a dead switch port.
    pub fn cut(&self, host: usize) {
        self.on_switch(&format!("link set host{host} nomaster"));
    }

    pub fn heal(&self, host: usize) {
        self.on_switch(&format!("link set host{host} master br0"));
    }

    /// All that runs on the host, but for its sshd and what holds it up.
    pub fn processes_on(&self, host: usize) -> Vec<Process> {
        let namespace = &self.hosts[host - 1];
        let is_listener = |process: &Process| {
            String::from_utf8_lossy(&process.read("cmdline")).contains("[listener]")
        };
        let is_plumbing = |process: &Process| {
            process.0.cast_unsigned() == namespace.0.id() || is_listener(process)
        };
        namespace.processes().into_iter().filter(|process| !is_plumbing(process)).collect()
    }

    /// All at one moment, so that none of them can act on the death of another.
    pub fn kill_everything_on(&self, hosts: &[usize]) {
        let doomed = || Vec::from_iter(hosts.iter().flat_map(|&host| self.processes_on(host)));
        while let doomed @ [_, ..] = &doomed()[..] {
            for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
                doomed.iter().for_each(|process| process.signal(signal));
            }
        }
    }

    /// They come back with [`Self::heal`].
    pub fn lose_power(&self, hosts: &[usize]) {
        hosts.iter().for_each(|&host| self.cut(host));
        self.kill_everything_on(hosts);
    }
}

impl Deref for Testbed {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn write_system_files(sandbox: &Sandbox, count: usize, sshd: &str) {
    let names = (1..=count).map(|n| format!("{} host{n} host{n}.mgmt.test\n", Testbed::address(n)));
    sandbox.write("bed/hosts", format!("127.0.0.1 localhost\n{}", String::from_iter(names)));
    sandbox.write("bed/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n");
    sandbox.shell("ssh-keygen -q -t ed25519 -N '' -f bed/key").run().succeeds();
    sandbox.write("bed/known_hosts", format!("* {}", sandbox.read("bed/key.pub")));
    let home = sandbox.home().display();
    let path = sandbox.search_path();
    sandbox.write("bed/ssh_config", format!(
        "IdentityFile {home}/bed/key\nIdentitiesOnly yes\nUserKnownHostsFile {home}/bed/known_hosts\n\
         KexAlgorithms curve25519-sha256\n"
    ));
    sandbox.write("bed/sshd_config", format!(
        "{sshd}\nHostKey {home}/bed/key\nAuthorizedKeysFile {home}/bed/key.pub\nStrictModes no\n\
         UsePAM no\nPasswordAuthentication no\nPidFile none\nSetEnv HOME={home} PATH={path}\n"
    ));
}

fn host_setup(n: usize, switch_pid: u32, sshd: bool) -> String {
    let address = Testbed::address(n);
    let start_sshd = r#"mount --bind ssh_config /etc/ssh/ssh_config
        mkdir /run/sshd
        /usr/sbin/sshd -D -f "$PWD/sshd_config" &
        until grep -q listener /proc/$!/cmdline; do kill -0 $!; sleep 0.005; done"#;
    format!(
        "hostname host{n}
        ip link add eth0 type veth peer name host{n} netns {switch_pid}
        ip address add {address}/16 dev eth0
        ip link set eth0 up
        mount --bind hosts /etc/hosts
        mount --bind nsswitch.conf /etc/nsswitch.conf
        mount -t tmpfs none /run
        mount -t tmpfs none /dev/shm
        {}",
        if sshd { start_sshd } else { "" }
    )
}
