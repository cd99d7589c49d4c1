//! The variables that torchrun gives its workers.

use rlaunch_wire::Rank;
use rlaunch_wire::job::{JobSpec, Share};
use rlaunch_wire::needs::{Rendezvous, Torch, TorchNode};

type Variables = Vec<(&'static str, String)>;

/// The user's own value for any of these wins.
pub(super) fn defaults(share: &Share, rendezvous: Option<&Rendezvous>) -> Variables {
    let mut variables = vec![("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1".to_owned())];
    variables.extend((share.local_size > 1).then(|| ("OMP_NUM_THREADS", "1".to_owned())));
    if let Some(Rendezvous { address, port }) = rendezvous {
        variables.extend([("MASTER_ADDR", address.clone()), ("MASTER_PORT", port.to_string())]);
    }
    variables
}

pub(super) fn of_rank(
    torch: &Torch,
    spec: &JobSpec,
    share: &Share,
    (rank, local_rank): (Rank, u32),
) -> Variables {
    // torchrun too needs all nodes to have the same number of ranks.
    let TorchNode { rank: node, count } = torch.node.unwrap_or(TorchNode { rank: 0, count: 1 });
    let (rank, size) = (node * spec.size + rank, count * spec.size);
    let run_id = || format!("{:016x}-{}", spec.dvm_identity, spec.id.job);
    let numbers = [
        ("RANK", rank),
        ("ROLE_RANK", rank),
        ("WORLD_SIZE", size),
        ("ROLE_WORLD_SIZE", size),
        ("LOCAL_RANK", local_rank),
        ("LOCAL_WORLD_SIZE", share.local_size),
        ("GROUP_RANK", node + share.host_index),
        ("GROUP_WORLD_SIZE", count * spec.host_count),
        ("TORCHELASTIC_RESTART_COUNT", spec.attempt),
    ];
    let texts = [
        ("ROLE_NAME", torch.role.clone().unwrap_or("default".into())),
        ("TORCHELASTIC_MAX_RESTARTS", torch.max_restarts.to_string()),
        ("TORCHELASTIC_RUN_ID", torch.run_id.clone().unwrap_or_else(run_id)),
        // No agent serves a store, so rank 0 must.
        ("TORCHELASTIC_USE_AGENT_STORE", "False".to_owned()),
    ];
    numbers.into_iter().map(|(name, number)| (name, number.to_string())).chain(texts).collect()
}
