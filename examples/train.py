"""Data-parallel training that goes on from its last checkpoint. It runs under torchrun too.

    rlaunch --hostfile hf --torch --nproc-per-node 1 --max-restarts 3 --spares 1 train.py state.pt

Every host must see the checkpoint's directory.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
BATCH = 256
CHECKPOINT_EVERY = 50


def batch_for(step: int, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """It depends on nothing else, so a step that is done again has the same result."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + rank)
    inputs = torch.randn(BATCH, FEATURES, generator=generator)
    return inputs, inputs[:, :4].sin().sum(dim=1, keepdim=True)


def save(state: dict[str, object], path: Path) -> None:
    """By way of a draft, so that a host's loss leaves the last checkpoint whole."""
    draft = path.with_suffix(".draft")
    torch.save(state, draft)
    draft.replace(path)


def train(checkpoint: Path, steps: int) -> None:
    rank = dist.get_rank()
    torch.manual_seed(0)
    # A restart changes the order in which gradients are summed, which float32 would show.
    torch.set_default_dtype(torch.float64)
    layers = nn.Sequential(nn.Linear(FEATURES, 128), nn.Tanh(), nn.Linear(128, 1))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]

    for step in range(done + 1, steps + 1):
        inputs, targets = batch_for(step, rank)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % CHECKPOINT_EVERY == 0 or step == steps):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            save({**state, "step": step}, checkpoint)
            print(f"step {step} loss {loss.item():.9f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments.checkpoint, arguments.steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
