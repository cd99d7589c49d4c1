//! The same work under rlaunch, Hydra, PRRTE and Open MPI 4, all with their default settings.

use std::process::Command;
use std::time::Duration;

use rlaunch_integration::toolchains::{mpich_5, open_mpi_5, prefix};
use rlaunch_integration::{Dvm, Launch, Running, Testbed, binary, wait_until};

use crate::baseline;
use crate::chart::{self, Bar};
use crate::measure::{Printout, in_turn, table};

/// By its path, or a shell would use its own.
const ECHO: &str = "/bin/echo";
/// What each of seven hosts prints.
const LOG_BYTES: usize = 31_500_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Launcher {
    Rlaunch,
    Hydra,
    Prrte,
    OpenMpi4,
}
use Launcher::*;

const ALL: [Launcher; 4] = [Rlaunch, Hydra, Prrte, OpenMpi4];

impl Launcher {
    pub fn name(self) -> &'static str {
        ["rlaunch", "Hydra", "PRRTE", "Open MPI 4"][self as usize]
    }

    /// All by their paths: `Command` forks to search a changed `PATH`, which is slower.
    fn program(self) -> String {
        match self {
            Rlaunch => binary().display().to_string(),
            Hydra => format!("{}/bin/mpiexec.hydra", prefix("mpich5")),
            Prrte => format!("{}/bin/mpirun --allow-run-as-root", prefix("openmpi5")),
            OpenMpi4 => "/usr/bin/mpirun.openmpi --allow-run-as-root".into(),
        }
    }

    /// One rank on each of these hosts.
    pub fn on(self, hosts: &str, agent: &str) -> String {
        let agent = match self {
            Rlaunch => format!("--launch-agent {agent} -H"),
            Hydra => {
                format!("-launcher {} -launcher-exec {agent} -hosts", &agent[agent.len() - 3..])
            }
            Prrte => format!("--mca plm_ssh_agent {agent} -H"),
            OpenMpi4 => format!("--mca plm_rsh_agent {agent} -H"),
        };
        format!("{} {agent} {hosts}", self.program())
    }

    fn locally(self, ranks: u32) -> String {
        let crowding = if matches!(self, Prrte | OpenMpi4) { "--oversubscribe" } else { "" };
        format!("{} {crowding} -n {ranks} echo", self.program())
    }
}

pub fn hosts(numbers: impl Iterator<Item = usize>) -> String {
    Vec::from_iter(numbers.map(|n| format!("host{n}"))).join(",")
}

fn echoes(count: usize) -> Printout {
    Printout::of("\n", count)
}

/// Returns the file's path, and what it comes to if so many hosts print it.
fn write_log(bed: &Testbed, bytes: usize, hosts: usize) -> (String, Printout) {
    let log = log_lines(bytes);
    bed.write("lines", &log);
    (bed.path("lines").display().to_string(), Printout::of(&log, hosts))
}

/// Like the launchers, it needs no agent for the host that it is on.
fn echo_on(hosts: usize, agent: &str) -> impl Iterator<Item = String> {
    (2..=hosts).map(move |n| format!("{agent} host{n} exec {ECHO}")).chain([ECHO.into()])
}

/// Returns once it takes jobs.
pub fn start_prte(bed: &Testbed, hosts: &str) -> Running {
    let (bin, rsh) = (prefix("openmpi5") + "/bin", bed.path("bin/rsh"));
    let options =
        format!("--allow-run-as-root --prtemca plm_ssh_agent {} --report-uri uri", rsh.display());
    let prte = bed.shell(&format!("exec {bin}/prte {options} -H {hosts}")).start();
    prte.await_text("DVM ready");
    wait_until("PRRTE says where it is", || !bed.read("uri").is_empty());
    prte
}

struct Race<'a> {
    bed: &'a Testbed,
    bars: &'a mut Vec<Bar>,
    floor: Option<String>,
}

impl Race<'_> {
    /// The next work as a shell does it, with no launcher: all these commands at once.
    fn with_floor(&mut self, commands: impl Iterator<Item = String>) -> &mut Self {
        self.floor = Some(format!("/bin/sh -c '{} & wait'", Vec::from_iter(commands).join(" & ")));
        self
    }

    /// `goal` is the peer that rlaunch is held to, with the ratio that it is to reach.
    fn run(
        &mut self,
        work: &'static str,
        goal: (Launcher, f64),
        runs: usize,
        printout: Printout,
        line: impl Fn(Launcher) -> Option<String>,
    ) {
        let floor = self.floor.take();
        if std::env::var("RLAUNCH_BENCH_ONLY").is_ok_and(|words| !work.contains(&words)) {
            return;
        }
        if baseline::program().is_some() {
            let own_line = line(Rlaunch).expect("rlaunch does all the work");
            let line = |build: &str| with_build(&own_line, build);
            return baseline::compare(self.bed, work, runs, printout, line);
        }
        let is_quick = std::env::var_os("RLAUNCH_BENCH_QUICK").is_some();
        let wanted = ALL.into_iter().filter(|l| !is_quick || [Rlaunch, goal.0].contains(l));
        let (entrants, mut lines): (Vec<_>, Vec<_>) =
            wanted.filter_map(|l| Some((l, line(l)?))).unzip();
        lines.extend(floor);
        let lines = Vec::from_iter(lines.into_iter().map(|line| (line, printout)));
        let samples = in_turn(self.bed, &lines, runs);
        let floor = samples.get(entrants.len()).map(ToString::to_string).unwrap_or_default();
        let of =
            |launcher| Some(&samples[entrants.iter().position(|&entrant| entrant == launcher)?]);
        let cells = ALL.map(|launcher| of(launcher).map(ToString::to_string).unwrap_or_default());
        let (peer, target) = goal;
        let ratio = samples[0].median() / of(goal.0).unwrap().median();
        let cells = cells.join(" | ");
        let name = peer.name();
        println!("| {work} | {cells} | {floor} | {ratio:.2} x {name} | {target} |");
        self.bars.push(Bar { work, peer: peer.name(), ratio, target });
    }
}

/// The same line for this build or the baseline. Each has its own standing DVM, or one would hand
/// over to the other.
fn with_build(own_line: &str, build: &str) -> String {
    let own = Rlaunch.program();
    if build == own {
        return own_line.to_owned();
    }
    own_line.replacen(&own, build, 1).replacen("--dvm default", "--dvm baseline", 1)
}

fn begin_table() {
    if baseline::program().is_some() {
        return baseline::begin_table();
    }
    for (name, program) in [
        ("Hydra", prefix("mpich5") + "/bin/mpichversion"),
        ("PRRTE", prefix("openmpi5") + "/bin/prte"),
        ("Open MPI 4", "mpirun.openmpi".into()),
    ] {
        println!(
            "{name}: {}",
            Command::new(program).arg("--version").run().stdout.lines().next().unwrap_or_default()
        );
    }
    println!();
    table(&["Work", "rlaunch", "Hydra", "PRRTE", "Open MPI 4", "Floor", "Ratio", "Target"]);
}

pub fn run() {
    begin_table();
    let mut bars = Vec::new();
    without_handshakes(&mut Race {
        bed: &Testbed::with_sshd(32, None),
        bars: &mut bars,
        floor: None,
    });
    let mut race = Race { bed: &Testbed::new(8), bars: &mut bars, floor: None };
    race.with_floor(echo_on(8, "ssh")).run(
        "`echo` on 8 hosts over ssh",
        (Hydra, 1.0),
        21,
        echoes(8),
        |l| Some(l.on(&hosts(1..=8), "/usr/bin/ssh") + " echo"),
    );
    // Over ssh, since the other agent's pipes would pass the limit by.
    let from = |host, lines: String| {
        move |l: Launcher| {
            let line = format!("{} cat {lines}", l.on(host, "/usr/bin/ssh"));
            [Rlaunch, Hydra].contains(&l).then_some(line)
        }
    };
    let (lines, log) = write_log(race.bed, LOG_BYTES, 1);
    race.bed.throttle(2, Some("100mbit"));
    race.run("31 MB of log lines through 100 Mbit/s", (Hydra, 0.6), 3, log, from("host2", lines));
    let (lines, log) = write_log(race.bed, 5_000_000, 1);
    race.bed.lengthen_path(3, Duration::from_millis(50), 1);
    race.run("5 MB at 50 ms and 1% loss", (Hydra, 1.0), 11, log, from("host3", lines));
    if baseline::program().is_none() {
        chart::write(&bars);
    }
}

fn without_handshakes(race: &mut Race) {
    let bed = race.bed;
    let rsh = race.bed.rsh().display().to_string();
    let all = hosts(1..=32);
    let eight = hosts(1..=8);
    let seven = hosts(2..=8);
    race.with_floor(echo_on(32, &rsh)).run(
        "`echo` on 32 hosts",
        (Hydra, 0.9),
        21,
        echoes(32),
        |l| Some(l.on(&all, &rsh) + " echo"),
    );
    race.run("One local rank", (Hydra, 0.75), 41, echoes(1), |l| Some(l.locally(1)));
    race.with_floor(std::iter::repeat_n(ECHO.into(), 256)).run(
        "256 ranks on one host",
        (Hydra, 0.75),
        11,
        echoes(256),
        |l| Some(l.locally(256)),
    );
    for (work, compiler, peer) in [
        ("MPICH allreduce on 8 hosts", mpich_5(), Hydra),
        ("Open MPI allreduce on 8 hosts", open_mpi_5(), Prrte),
    ] {
        bed.compile(&compiler, "allreduce");
        let line = |rank| format!("rank={rank} size=8 local=1 sum=28 appnum=0\n");
        race.run(
            work,
            (peer, 1.0),
            11,
            Printout::of(&String::from_iter((0..8).map(line)), 1),
            |l| [Rlaunch, peer].contains(&l).then(|| l.on(&eight, &rsh) + " allreduce 8"),
        );
    }

    let (lines, log) = write_log(bed, LOG_BYTES, 7);
    race.run("220 MB of log lines from 7 hosts", (Hydra, 1.25), 7, log, |l| {
        Some(format!("{} cat {lines}", l.on(&seven, &rsh)))
    });
    race.run("The same, labelled", (OpenMpi4, 0.2), 5, log.labelled(), |l| {
        let option = ["-l", "-l", "--output tag", "--tag-output"][l as usize];
        Some(format!("{} {option} cat {lines}", l.on(&seven, &rsh)))
    });

    (1..=32).for_each(|host| bed.set_mtu(host, 9000));
    race.run("Unlabelled, in jumbo frames", (Hydra, 1.0), 7, log, |l| {
        [Rlaunch, Hydra].contains(&l).then(|| format!("{} cat {lines}", l.on(&seven, &rsh)))
    });
    (1..=32).for_each(|host| bed.set_mtu(host, 1500));

    let _dvm = Dvm::start(bed, &format!("--launch-agent {rsh} -H {all}"));
    if let Some(build) = baseline::program() {
        let start = format!("{build} dvm start --name baseline --launch-agent {rsh} -H {all}");
        bed.shell(&start).run().succeeds();
    }
    race.run("32 ranks in a standing DVM", (Hydra, 0.15), 41, echoes(32), |l| match l {
        Rlaunch => Some(l.program() + " --dvm default -n 32 echo"),
        Hydra => Some(l.on(&all, &rsh) + " echo"),
        Prrte | OpenMpi4 => None,
    });
}

/// As a training job prints them: some words that recur, among times, ids and figures that do not.
fn log_lines(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut log = String::new();
    let mut micros = 0;
    while log.len() < bytes {
        micros += rng.u64(..50_000);
        let second = micros / 1_000_000;
        let step = micros / 200_000;
        let time = format!(
            "{:02}:{:02}:{:02}.{:06}",
            second / 3600,
            second / 60 % 60,
            second % 60,
            micros % 1_000_000
        );
        let message = match rng.u8(..8) {
            0..4 => format!(
                "INFO trainer: step {step} loss={:.6} grad_norm={:.4} tokens/s={}",
                rng.f32(),
                rng.f32() * 9.0,
                rng.u32(40_000..60_000)
            ),
            4 | 5 => format!(
                "DEBUG loader: read shard /data/train/part-{:05}.bin in {} ms",
                rng.u32(..20_000),
                rng.u32(..900)
            ),
            6 => format!(
                "INFO comm: all_reduce of {} bytes done, id {:016x}",
                rng.u32(..),
                rng.u64(..)
            ),
            _ => {
                format!("WARNING memory: {} MiB free on device {}", rng.u32(..80_000), rng.u8(..8))
            }
        };
        log += &format!("2026-01-01 {time} {message}\n");
    }
    log.truncate(bytes - 1);
    log + "\n"
}
