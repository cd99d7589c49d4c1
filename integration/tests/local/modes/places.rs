//! The options that say where processes run, and on which CPUs and GPUs.

use super::rig::Size::{Apart, Together, Unsaid};
use super::rig::{Effect, Rig, Size, Work};

pub const EFFECTS: &[Effect] = &[
    Effect { options: "--np", check: count },
    Effect { options: "--host --gpus-per-rank", check: listed_hosts_and_gpus },
    Effect { options: "--hostfile --cpu-list", check: hostfile_and_cpu_list },
    Effect {
        options: "--hydra-hostfile --bind-to --report-bindings",
        check: hydra_hostfile_and_binding,
    },
    Effect { options: "--ppn", check: ranks_per_host },
    Effect { options: "--map-by --cpus-per-rank --use-hwthread-cpus", check: mapping_and_threads },
    Effect { options: "--rank-by --display-map", check: ranking },
    Effect { options: "--rankfile", check: rankfile },
    Effect { options: "--nnodes --spares", check: fewer_hosts },
    Effect { options: "--nolocal --oversubscribe --nooversubscribe", check: crowding },
    Effect { options: "--dry-run --json", check: dry_run },
];

/// What each process prints, in sorted order, with commas between them.
#[track_caller]
fn seen(rig: &Rig, size: Size, options: &str, words: &str) -> String {
    rig.run(size, options, &format!("echo {words}")).ends(0, &[]).sorted_lines().join(",")
}

/// Asks for one process more. Ranks are refused, and a list runs no more than that many at once.
#[track_caller]
fn assert_room_is_only(rig: &Rig, room: u32, options: &str, refusal: &str) {
    let asked = room + 1;
    if rig.mode.work != Work::List {
        rig.run(Together(asked), options, "true").ends(2, &[refusal]);
        return;
    }
    let script = format!(
        "touch started.$me; until [ $(ls started.* | wc -l) -ge {room} ]; do sleep 0.01; done
         echo $RLAUNCH_HOST$RLAUNCH_LOCAL_RANK"
    );
    let list = rig.run(Apart(asked), &format!("{options} --np {asked}"), &script).ends(0, &[]);
    let mut slots = list.sorted_lines();
    slots.dedup();
    assert_eq!(slots.len(), room as usize, "{slots:?}");
}

fn count(rig: &Rig) {
    if rig.mode.work == Work::Ranks {
        assert_eq!(seen(rig, Unsaid, "--np 3", "$RLAUNCH_SIZE"), "3,3,3");
    } else {
        let slots = seen(rig, Apart(4), "--np 1", "$RLAUNCH_HOST$RLAUNCH_LOCAL_RANK");
        assert_eq!(slots, ["localhost0"; 4].join(","));
    }
}

fn listed_hosts_and_gpus(rig: &Rig) {
    let options = "--host a:2,b:1 --gpus-per-rank 1 -x CUDA_VISIBLE_DEVICES=5,6";
    let places = seen(rig, Together(3), options, "$RLAUNCH_HOST$CUDA_VISIBLE_DEVICES");
    assert_eq!(places, "a5,a6,b5");
}

fn hostfile_and_cpu_list(rig: &Rig) {
    rig.write("hosts", "a slots=1\nb slots=1\n");
    let options = "--hostfile hosts --cpu-list 0 --use-hwthread-cpus";
    assert_eq!(seen(rig, Together(2), options, "$RLAUNCH_HOST $(nproc)"), "a 1,b 1");
}

fn hydra_hostfile_and_binding(rig: &Rig) {
    rig.write("hosts", "a:1\nb:1\n");
    let options = "--hydra-hostfile hosts --bind-to hwthread --report-bindings";
    let job = rig.run(Together(2), options, "echo $RLAUNCH_HOST $(nproc)");
    assert_eq!(job.ends(0, &["is bound to"]).sorted_lines(), ["a 1", "b 1"]);
}

fn ranks_per_host(rig: &Rig) {
    assert_eq!(seen(rig, Together(3), "--ppn 1", "$RLAUNCH_HOST"), "a,b,localhost");
    assert_room_is_only(rig, 3, "--ppn 1", "with room for 3");
}

fn mapping_and_threads(rig: &Rig) {
    let options = "--map-by node --cpus-per-rank 1 --use-hwthread-cpus";
    assert_eq!(seen(rig, Together(3), options, "$RLAUNCH_HOST $(nproc)"), "a 1,b 1,localhost 1");
}

fn ranking(rig: &Rig) {
    let job =
        rig.run(Together(4), "--rank-by node --display-map", "echo $RLAUNCH_RANK$RLAUNCH_HOST");
    let job = job.ends(0, &["a: ranks 1"]);
    assert_eq!(job.sorted_lines(), ["0localhost", "1a", "2localhost", "3a"]);
}

fn rankfile(rig: &Rig) {
    rig.write("ranks", "rank 0=b slot=0\nrank 1=a slot=0\n");
    assert_eq!(seen(rig, Unsaid, "--rankfile ranks", "$RLAUNCH_RANK$RLAUNCH_HOST"), "0b,1a");
}

fn fewer_hosts(rig: &Rig) {
    assert_eq!(seen(rig, Unsaid, "--nnodes 1", "$RLAUNCH_HOST"), "localhost,localhost");
    assert_eq!(seen(rig, Unsaid, "--spares 1", "$RLAUNCH_HOST"), "a,a,localhost,localhost");
}

fn crowding(rig: &Rig) {
    let hosts = seen(rig, Together(6), "--nolocal --oversubscribe", "$RLAUNCH_HOST");
    assert_eq!(hosts, "a,a,a,b,b,b");
    assert_room_is_only(rig, 6, "--oversubscribe --nooversubscribe", "not enough slots");
}

fn dry_run(rig: &Rig) {
    let plan = rig.run(Apart(1), "--dry-run --json", "touch ran").ends(0, &[]).json();
    assert_eq!(plan["hosts"][2]["name"], "b");
    assert!(!rig.path("ran").exists());
}
