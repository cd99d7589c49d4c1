//! The variables and arguments that torchrun gives its workers.

use std::ffi::OsString;

use rlaunch_core::template;
use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::needs::{Rendezvous, Torch, TorchNode};

use crate::daemon::environment::{RankNumbers, Variables};

/// The user's own value for any of these wins.
pub(super) fn defaults(share: &Share, rendezvous: Option<&Rendezvous>) -> Variables {
    let mut variables = vec![("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1".to_owned())];
    if share.local_size > 1 {
        variables.push(("OMP_NUM_THREADS", "1".to_owned()));
    }
    if let Some(Rendezvous { address, port }) = rendezvous {
        variables.push(("MASTER_ADDR", address.clone()));
        variables.push(("MASTER_PORT", port.to_string()));
    }
    variables
}

/// Puts the local rank in place of each `${local_rank}`.
pub(super) fn fill_arguments(argv: &[OsString], local_rank: u32) -> Vec<OsString> {
    let value_of = |name: &str| (name == "local_rank").then(|| local_rank.to_string());
    let fill = |word: &OsString| match word.to_str() {
        Some(text) => template::fill(text, value_of).into(),
        None => word.clone(),
    };
    argv.iter().map(fill).collect()
}

/// The variables that tell a rank its place in the world.
pub(super) fn of_rank(
    torch: &Torch,
    spec: &JobSpec,
    share: &Share,
    numbers: RankNumbers,
) -> Variables {
    let node = torch.node.unwrap_or(TorchNode { rank: 0, count: 1 });
    // All nodes have the same number of ranks, as torchrun requires too. Each factor is limited, but
    // a product of two may not fit in 32 bits.
    let node_rank = u64::from(node.rank);
    let nodes = u64::from(node.count);
    let rank = node_rank * u64::from(spec.size) + u64::from(numbers.rank);
    let size = nodes * u64::from(spec.size);
    let group_rank = node_rank + u64::from(share.host_index);
    let groups = nodes * u64::from(spec.host_count);

    let default_run_id = || format!("{:016x}-{}", spec.dvm_identity, spec.id.job);
    vec![
        ("RANK", rank.to_string()),
        ("WORLD_SIZE", size.to_string()),
        ("ROLE_NAME", torch.role.clone().unwrap_or("default".into())),
        ("ROLE_RANK", rank.to_string()),
        ("ROLE_WORLD_SIZE", size.to_string()),
        ("LOCAL_RANK", numbers.local_rank.to_string()),
        ("LOCAL_WORLD_SIZE", share.local_size.to_string()),
        ("GROUP_RANK", group_rank.to_string()),
        ("GROUP_WORLD_SIZE", groups.to_string()),
        ("TORCHELASTIC_RESTART_COUNT", spec.attempt.to_string()),
        ("TORCHELASTIC_MAX_RESTARTS", torch.max_restarts.to_string()),
        ("TORCHELASTIC_RUN_ID", torch.run_id.clone().unwrap_or_else(default_run_id)),
        // No agent serves a store, so rank 0 must.
        ("TORCHELASTIC_USE_AGENT_STORE", "False".to_owned()),
    ]
}
