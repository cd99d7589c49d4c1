//! The GPUs that a Slurm job has on each node, which no variable tells.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use super::pattern;

/// Empty if the job has asked for none, or if Slurm does not say. Steps then inherit the job's request.
pub fn slurm_gpus() -> BTreeMap<String, u32> {
    let is_about_gpus = |name: &str| name.starts_with("SLURM_") && name.contains("_GPU");
    if !std::env::vars_os().any(|(name, _)| name.to_str().is_some_and(is_about_gpus)) {
        return BTreeMap::new();
    }
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["--details", "show", "job"]).args(std::env::var_os("SLURM_JOB_ID"));
    let details = scontrol.stdin(Stdio::null()).output().map(|output| output.stdout);
    parse(&String::from_utf8_lossy(&details.unwrap_or_default()))
}

fn parse(details: &str) -> BTreeMap<String, u32> {
    let nodes = details.lines().filter_map(|line| {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        let (nodes, gpus) = (field("Nodes=")?, count_gpus(field("GRES=")?));
        let names = pattern::items(nodes).flat_map(pattern::parse).flat_map(|item| item.names);
        Some(names.map(move |name| (name, gpus)))
    });
    let mut gpus = BTreeMap::from_iter(nodes.flatten());
    if gpus.values().all(|&count| count == 0) {
        gpus.clear();
    }
    gpus
}

/// `gpu:a100:2(IDX:0,3),gpu:1(IDX:4),nic:1(IDX:0)`.
fn count_gpus(resources: &str) -> u32 {
    let each = resources.split(')').filter_map(|resource| {
        let resource = resource.split('(').next()?.rsplit(',').next()?;
        resource.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<u32>().ok()
    });
    each.sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_nodes_gpus_are_added_up_whatever_their_types() {
        let details = "   NumNodes=4 NumCPUs=4\n   JOB_GRES=gpu:7
             Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0,3),gpu:1(IDX:4),nic:1(IDX:0)
             Nodes=n3,m CPU_IDs=0 Mem=0 GRES=";
        let gpus = super::parse(details).into_iter().map(|(node, gpus)| format!("{node}:{gpus}"));
        assert_eq!(Vec::from_iter(gpus), ["m:0", "n1:3", "n2:3", "n3:0"]);
    }
}
