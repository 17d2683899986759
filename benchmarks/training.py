"""Data larger than the window, torch's DataLoader, and waiting beside a training step."""

import resource
import time
import tracemalloc
from itertools import islice

import harness
import numpy as np
from workloads import WORKLOADS

import datasource as ds
from datasource.layout import Bounds, Layout, even_runs
from datasource.order.windows import block_shuffle

STEP = 0.002


def cache_of(workload, folder):
    source = ds.SimpleDataSource(workload.load, workload.count)
    ds.DataSourceWithFileCache(source, folder).close()
    return folder


def larger_than_the_window(options, folder):
    window = int(ds.config.value("shuffle_window") * options.scale)
    ds.config.set("DATA_ITERATOR", "shuffle_window", window)
    workload = WORKLOADS["medium"].scaled(4 * window / WORKLOADS["medium"].nbytes)
    cache_of(workload, folder)
    read = []

    def shuffled_epoch():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        with ds.CacheDataSource(folder, shuffle=True) as cache:
            harness.drain(ds.Loader(cache, workload.batch_size))
        read.append(512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before))

    contenders = {
        "shuffled epoch": shuffled_epoch,
        "sequential read": lambda: harness.read_through(folder),
    }
    times = harness.race(contenders, min(3, options.rounds), False, lambda: harness.evict(folder))
    title = f"Four windows ({workload.nbytes / 2**30:.1f} GiB), cold"
    harness.report(title, workload.count, times, "sequential read")
    print(f"\nBytes read for each byte delivered: {max(read) / workload.nbytes:.3f}")
    ds.config.reload()


def a_billion_records():
    def in_blocks():
        layout = Layout(Bounds(even_runs(10**9, 7710)), 136 * 10**9, 2 << 30)
        return block_shuffle(layout, 0, 1).span(0, 256)

    def from_a_dataset():
        return next(iter(ds.Loader(range(10**9), 256, shuffle=True)))

    rows = []
    for name, first in [
        ("a dataset, true shuffle", from_a_dataset),
        ("the order alone, by blocks", in_blocks),
    ]:
        elapsed = harness.seconds(first)
        tracemalloc.start()
        assert len(np.unique(first())) == 256
        rows.append(
            [name, f"{elapsed * 1e3:.0f}", f"{tracemalloc.get_traced_memory()[1] / 2**20:.0f}"]
        )
        tracemalloc.stop()
    harness.table("The first batch of a billion records", ["", "ms", "peak MiB"], rows)


def through_torch(options, folder):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    workload = WORKLOADS["small"].scaled(options.scale / 4)
    cache = ds.CacheDataSource(cache_of(workload, folder), shuffle=True)
    tensors = TensorDataset(*map(torch.from_numpy, workload.stacked()))
    loaders = {
        "DataLoader(TensorDataset)": DataLoader(tensors, 256, shuffle=True),
        "DataLoader(cache)": DataLoader(cache, 256, shuffle=True),
        "Loader(cache, tensors=True)": ds.Loader(cache, 256, tensors=True),
    }
    assert all(workload.check(loader) == workload.count for loader in loaders.values())
    epochs = {name: lambda own=own: harness.drain(own) for name, own in loaders.items()}
    times = harness.race(epochs, options.rounds)
    harness.report("Small records as tensors", workload.count, times, "DataLoader(TensorDataset)")


def hold_the_gil():
    end = time.perf_counter() + STEP
    while time.perf_counter() < end:
        pass


def share_spent_waiting(batches, step):
    start = time.perf_counter()
    working = sum(harness.seconds(step) for _ in batches)
    return 1 - working / (time.perf_counter() - start)


def beside_a_step(options, folder):
    workload = WORKLOADS["medium"].scaled(options.scale)
    cache = ds.CacheDataSource(cache_of(workload, folder), shuffle=True)
    loader, iterator = (
        ds.Loader(cache, workload.batch_size),
        ds.DataIterator(cache, workload.batch_size),
    )
    harness.drain(loader)
    steps, rows = [hold_the_gil, lambda: time.sleep(STEP)], []
    for name, epoch in [
        ("Loader", lambda: loader),
        ("DataIterator", lambda: islice(iterator, len(loader))),
    ]:
        rows.append([name, *(f"{share_spent_waiting(epoch(), step):.1%}" for step in steps)])
    harness.table(
        "Waiting beside a step of 2 ms", ["", "it holds the GIL", "it releases the GIL"], rows
    )


def main():
    options = harness.parser(__doc__).parse_args()
    with harness.workspace(options) as folder:
        a_billion_records()
        beside_a_step(options, folder / "medium")
        through_torch(options, folder / "small")
        larger_than_the_window(options, folder / "large")


if __name__ == "__main__":
    main()
