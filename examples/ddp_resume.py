"""Train with DistributedDataParallel, get killed, and resume on another number of ranks.

torchrun --nproc-per-node 2 examples/ddp_resume.py run --kill-at-step 30
torchrun --nproc-per-node 3 examples/ddp_resume.py run
"""

import argparse
import gc
import os
import signal
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

import datasource as ds

EPOCHS, GLOBAL_BATCH = 3, 96


def open_loader(folder):
    x, y = load_digits(return_X_y=True)
    digits = ds.ArrayDataSource({"x": (x / 16).astype(np.float32), "y": y, "id": np.arange(len(y))})
    # All ranks build this cache together. After a restart they reuse it.
    cached = ds.DataSourceWithFileCache(digits, folder / "cache", shuffle=True, seed=0)
    share = ds.SlicedDataSource.for_rank(cached, interleave=True)
    return ds.Loader(share, GLOBAL_BATCH // share.world_size, tensors=True)


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def save(path, parts, visits):
    """Rank 0's loader state serves every rank of any later world."""
    if dist.get_rank() == 0:
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states | {"visits": visits}, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def main(folder, kill_at_step):
    loader = open_loader(folder)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    visits = torch.zeros(EPOCHS, 1797)  # Only to show that no record is repeated or lost.

    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        visits = saved["visits"]
        say(f"resuming in epoch {loader.epoch} on {dist.get_world_size()} ranks")

    step = 0
    for epoch in range(loader.epoch, EPOCHS):
        for x, y, ids in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            seen = torch.bincount(ids, minlength=visits.shape[1])
            dist.all_reduce(seen)
            visits[epoch] += seen
            if (step := step + 1) % 4 == 0:
                save(checkpoint, parts, visits)
            if step == kill_at_step:
                os.kill(os.getpid(), signal.SIGKILL)
        counts = f"{visits[epoch].sum():.0f} records, {visits[epoch].count_nonzero()} distinct"
        say(f"epoch {epoch}: loss {loss.item():.3f}, {counts}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cache and the checkpoint")
    parser.add_argument("--kill-at-step", type=int)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    main(options.folder, options.kill_at_step)
    gc.collect()  # The model holds on to the group, whose threads must end before Python does.
    dist.barrier()
    dist.destroy_process_group()
