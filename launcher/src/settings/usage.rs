//! The synopsis and the examples, which the help, the man page and some errors show.

pub const USAGE: &str = "\
rlaunch [OPTIONS] PROGRAM [ARGS...] [: [OPTIONS] PROGRAM [ARGS...]]...
       rlaunch [OPTIONS] --tasks FILE
       rlaunch [OPTIONS] --each FILE PROGRAM [ARGS...]
       rlaunch dvm start|stop|list
       rlaunch ctl status|jobs|events|cordon|uncordon|drain|add|metrics
       rlaunch ctl kill|signal|set|wait|attach|logs|ps|stacks|release|exec
       rlaunch doctor|top|config|completions";

pub const EXAMPLES: &str = "  rlaunch -n 4 ./app                     four ranks on this machine
  rlaunch --hostfile hf ./app            one rank per slot, over ssh
  rlaunch -H 'n[01-16]' --ppn 8 ./app    eight ranks on each of 16 hosts
  rlaunch -n 1 ./boss : -n 7 ./worker    two programs in one job
  rlaunch --hostfile hf --on-failure restart-job --spares 1 ./app
                                         start again if a rank or a host fails
  rlaunch --hostfile hf --torch --nproc-per-node 8 train.py
                                         in place of torchrun
  rlaunch --hostfile hf --tasks list     each line of the list, as slots fall free
  rlaunch -j 8 gzip ::: *.log            in place of GNU parallel
  rlaunch --as hydra -f hf -n 8 ./app    read the rest as MPICH's mpiexec does
  rlaunch doctor --hostfile hf           find out why hosts do not work";

/// An error with the synopsis under it, as clap gives for a subcommand.
pub fn with_usage(problem: &str) -> String {
    let lines: Vec<_> = USAGE.lines().map(str::trim).collect();
    format!("{problem}\nUsage: {}", lines.join("\n"))
}
