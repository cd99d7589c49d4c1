//! The variables and arguments that torchrun gives its workers.

use std::ffi::OsString;

use rlaunch_core::template;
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

/// Puts the local rank in place of each `${local_rank}`.
pub(super) fn fill_arguments(argv: &[OsString], local_rank: u32) -> Vec<OsString> {
    let value_of = |name: &str| (name == "local_rank").then(|| local_rank.to_string());
    let fill = |word: &OsString| match word.to_str() {
        Some(text) => template::fill(text, value_of).into(),
        None => word.clone(),
    };
    argv.iter().map(fill).collect()
}

pub(super) fn of_rank(
    torch: &Torch,
    spec: &JobSpec,
    share: &Share,
    (rank, local_rank): (Rank, u32),
) -> Variables {
    // torchrun too needs all nodes to have the same number of ranks.
    let TorchNode { rank: node, count } = torch.node.unwrap_or(TorchNode { rank: 0, count: 1 });
    // Each factor is limited, but a product of two may not fit in 32 bits.
    let node = u64::from(node);
    let nodes = u64::from(count);
    let rank = node * u64::from(spec.size) + u64::from(rank);
    let size = nodes * u64::from(spec.size);
    let run_id = || format!("{:016x}-{}", spec.dvm_identity, spec.id.job);
    let numbers = [
        ("RANK", rank),
        ("ROLE_RANK", rank),
        ("WORLD_SIZE", size),
        ("ROLE_WORLD_SIZE", size),
        ("LOCAL_RANK", local_rank.into()),
        ("LOCAL_WORLD_SIZE", share.local_size.into()),
        ("GROUP_RANK", node + u64::from(share.host_index)),
        ("GROUP_WORLD_SIZE", nodes * u64::from(spec.host_count)),
        ("TORCHELASTIC_RESTART_COUNT", spec.attempt.into()),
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
