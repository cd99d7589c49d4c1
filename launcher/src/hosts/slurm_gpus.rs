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
    match scontrol.stdin(Stdio::null()).output() {
        Ok(output) => parse(&String::from_utf8_lossy(&output.stdout)),
        Err(_) => BTreeMap::new(),
    }
}

fn parse(details: &str) -> BTreeMap<String, u32> {
    let mut gpus = BTreeMap::new();
    for line in details.lines() {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        let (Some(nodes), Some(resources)) = (field("Nodes="), field("GRES=")) else { continue };

        let count = count_gpus(resources);
        for item in pattern::items(nodes) {
            let Ok(pattern) = pattern::parse(item) else { continue };
            gpus.extend(pattern.names.into_iter().map(|name| (name, count)));
        }
    }

    if gpus.values().all(|&count| count == 0) {
        gpus.clear();
    }
    gpus
}

/// `resources` is as in `gpu:a100:2(IDX:0,3),gpu:1(IDX:4),nic:1(IDX:0)`.
fn count_gpus(resources: &str) -> u32 {
    resources.split(')').filter_map(gpus_of_resource).sum()
}

/// `text` is as in `,gpu:a100:2(IDX:0,3`.
fn gpus_of_resource(text: &str) -> Option<u32> {
    let before_indexes = text.split('(').next()?;
    let resource = before_indexes.rsplit(',').next()?;
    let type_and_count = resource.strip_prefix("gpu:")?;
    type_and_count.rsplit(':').next()?.parse().ok()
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
