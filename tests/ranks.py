"""What test_frameworks.py has torchrun and mpiexec run."""

import json
import sys
import time

import datasource as ds

SIZE = 601


def train(gather, folder):
    calls = []

    def load(number):
        calls.append(number)
        time.sleep(0.003)
        return (number,)

    gather(None)
    cache = ds.DataSourceWithFileCache(ds.SimpleDataSource(load, SIZE), folder, key=1, shuffle=True)
    own = ds.SlicedDataSource.for_rank(cache)
    loader = ds.Loader(own, 20)
    if own.rank == 1:
        next(iter(loader))
    epochs = [[n for (y,) in loader for part in gather(y.tolist()) for n in part] for _ in range(2)]
    report = {"epochs": epochs, "calls": gather(len(calls))}
    if own.rank == 0:
        print(json.dumps(report))


def with_torchrun(folder):
    import torch.distributed as dist

    def gather(value):
        values = [None] * dist.get_world_size()
        dist.all_gather_object(values, value)
        return values

    dist.init_process_group("gloo")
    train(gather, folder)
    dist.destroy_process_group()


def with_mpi(folder):
    from mpi4py import MPI

    train(MPI.COMM_WORLD.allgather, folder)


def with_pool(folder):
    from mpi4py.futures import MPIPoolExecutor

    def load(number):
        from mpi4py import MPI

        time.sleep(0.001)
        return MPI.COMM_WORLD.rank, number

    with MPIPoolExecutor() as pool:
        cache = ds.DataSourceWithFileCache(ds.SimpleDataSource(load, SIZE), folder, executor=pool)
    ((builders, labels),) = ds.Loader(cache, SIZE)
    print(json.dumps({"labels": labels.tolist(), "builders": sorted(set(builders.tolist()))}))


if __name__ == "__main__":
    {"torchrun": with_torchrun, "mpi": with_mpi, "pool": with_pool}[sys.argv[1]](sys.argv[2])
