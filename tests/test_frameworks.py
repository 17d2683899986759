"""PyTorch and JAX, and ranks under their real launchers."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import datasource as ds

from .helpers import ROOT, SelfShuffling, arrays, environment, labels, records, run_python

torch = pytest.importorskip("torch")


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    if isinstance(batch, (tuple, list)):
        return list(map(plain, batch))
    return (batch.dtype, batch.tolist()) if torch.is_tensor(batch) else batch


@pytest.mark.parametrize(
    "dataset",
    [records(9), [{"s": str(n), "n": (np.int8(n), np.ones(2))} for n in range(9)], list(np.eye(9))],
)
def test_dataloader_gives_what_it_would_without_us(dataset):
    ours, theirs = (
        torch.utils.data.DataLoader(own, 4)
        for own in (ds.DataSourceWithFileCache(dataset), dataset)
    )
    assert plain(list(ours)) == plain(list(theirs))


def test_a_collate_function_may_edit_the_records():
    def backwards(batch):
        batch[1:] = batch[:0:-1]
        return torch.utils.data.default_collate(batch)

    def doubled(batch):
        batch[1]["n"] *= 2
        return torch.utils.data.default_collate(batch)

    assert labels(torch.utils.data.DataLoader(arrays(3), 3, collate_fn=backwards)) == [0, 2, 1]
    source = ds.SlicedDataSource([{"n": 1}, {"n": 2}])
    assert next(iter(torch.utils.data.DataLoader(source, 2, collate_fn=doubled)))["n"].tolist() == [
        1,
        4,
    ]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_dataloader_workers_after_the_parent_has_read(method):
    parts = [
        ds.DataSourceWithFileCache(arrays(20, first=10)),
        ds.DataSourceWithMemoryCache(ds.DataSourceWithFileCache(arrays(20, first=30), format="h5")),
        SelfShuffling(10, shuffle=True),
    ]
    source = ds.ConcatDataSource(parts)
    running = iter(ds.Loader(source, 4))
    next(running)
    workers = {"num_workers": 2, "multiprocessing_context": method}
    assert sorted(labels(torch.utils.data.DataLoader(source, 8, True, **workers))) == list(
        range(50)
    )
    assert len(labels(running)) == 46


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_workers_private_memory_stays_flat():
    def private_bytes(_):
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10

    cache = ds.DataSourceWithFileCache(np.zeros((20_000, 4096), np.uint8))
    options = {"num_workers": 1, "collate_fn": private_bytes, "multiprocessing_context": "fork"}
    used = list(torch.utils.data.DataLoader(cache, 100, True, **options))
    assert used[-1] - used[2] < 8 << 20


def test_tensors_share_the_arrays_memory():
    addresses = []

    def transform(batch, rng):
        addresses.append(batch[0].ctypes.data)
        return batch

    batches = list(ds.Loader(arrays(4), 2, transform=transform, tensors=True))
    assert [x.data_ptr() for x, _ in batches] == addresses


def test_a_torch_dataset_can_be_cached():
    dataset = torch.utils.data.TensorDataset(torch.eye(3).half(), torch.arange(3))
    (batch,) = ds.Loader(ds.DataSourceWithFileCache(dataset), 3, tensors=True)
    assert plain(batch) == plain(dataset.tensors)


@pytest.mark.parametrize("convert", ["jax.numpy.asarray", "torch.from_numpy"])
def test_converted_batches_outlive_recycling(convert):
    pytest.importorskip(module := convert.split(".")[0])
    code = f"""
        import {module}, numpy as np, datasource as ds
        y = np.arange(6000, dtype=np.int32)
        loader = ds.Loader(ds.ArrayDataSource([y.repeat(1024).reshape(-1, 1024), y], True), 500)
        kept = [({convert}(x), y.copy()) for _ in range(4) for x, y in loader]
        print(all((np.asarray(x).T == y).all() for x, y in kept))
    """
    assert run_python(code, JAX_PLATFORMS="cpu") == "True\n"


def launch(launcher, ranks, *arguments, check=True):
    if launcher == "torchrun":
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            place = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={ranks}",
            *place,
        ]
    else:
        pytest.importorskip("mpi4py")
        mpiexec = shutil.which(
            "mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        )
        command = [mpiexec, "-hosts", "127.0.0.1", "-n", str(ranks), sys.executable]
    local = environment(GLOO_SOCKET_IFNAME="lo", UCX_TLS="self,sm", FI_PROVIDER="shm")
    result = subprocess.run(
        [*command, *map(str, arguments)], env=local, capture_output=True, text=True, timeout=110
    )
    assert not (check and result.returncode), result.stderr
    return result


@pytest.mark.parametrize("launcher", ["torchrun", "mpi"])
def test_real_ranks_build_together_and_stay_in_step(tmp_path, launcher):
    report = json.loads(launch(launcher, 3, ROOT / "tests" / "ranks.py", launcher, tmp_path).stdout)
    assert [sorted(epoch) for epoch in report["epochs"]] == 2 * [list(range(601))]
    assert report["epochs"][0] != report["epochs"][1]
    assert sum(report["calls"]) < 601 + 3 * 40
    assert min(report["calls"]) > 40


def test_an_mpi_pool_builds_a_cache(tmp_path):
    output = launch("mpi", 3, "-m", "mpi4py.futures", ROOT / "tests" / "ranks.py", "pool", tmp_path)
    assert json.loads(output.stdout) == {"labels": list(range(601)), "builders": [1, 2]}


def test_the_ddp_example_is_killed_and_resumes_on_more_ranks(tmp_path):
    example = [ROOT / "examples" / "ddp_resume.py", tmp_path]
    assert launch("torchrun", 2, *example, "--kill-at-step=30", check=False).returncode
    output = launch("torchrun", 3, *example).stdout
    assert "resuming in epoch 1 on 3 ranks" in output
    assert output.count("1797 records, 1797 distinct") == 2
