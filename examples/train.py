"""Data-parallel training that goes on from its last checkpoint, on any number of ranks.

    rlaunch --hostfile hf --torch --nproc-per-node 1 --nnodes 2:4 train.py state.pt

Every host must see the checkpoint's directory. SIGUSR1 asks for a checkpoint at once.
It runs under torchrun too.
"""

import argparse
import signal
from pathlib import Path
from threading import Event

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
GLOBAL_BATCH = 1024
CHECKPOINT_EVERY = 50


def share_of_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The batch depends on the step alone, so neither a restart nor a new size changes the result."""
    generator = torch.Generator().manual_seed(step)
    batch = torch.randn(GLOBAL_BATCH, FEATURES, generator=generator)
    inputs = batch.tensor_split(dist.get_world_size())[dist.get_rank()]
    return inputs, inputs[:, :4].sin().sum(dim=1, keepdim=True)


def save(state: dict[str, object], path: Path) -> None:
    """By way of a draft, so that a host's loss leaves the last checkpoint whole."""
    draft = path.with_suffix(".draft")
    torch.save(state, draft)
    draft.replace(path)


def train(checkpoint: Path, steps: int, asked: Event) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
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
        inputs, targets = share_of_batch(step)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets, reduction="sum") / GLOBAL_BATCH
        # DistributedDataParallel averages the gradients, and their sum is wanted.
        (loss * size).backward()
        optimizer.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        if rank == 0 and (step % CHECKPOINT_EVERY == 0 or step == steps or asked.is_set()):
            asked.clear()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            save({**state, "step": step}, checkpoint)
            print(f"step {step} loss {total.item():.9f} on {size} ranks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    asked = Event()
    signal.signal(signal.SIGUSR1, lambda *_: asked.set())
    dist.init_process_group("gloo")
    train(arguments.checkpoint, arguments.steps, asked)
    dist.destroy_process_group()


if __name__ == "__main__":
    # This leaves an exception where the launcher finds it.
    record(main)()
