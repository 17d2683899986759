"""Sources and decorators crossed with interfaces, batch sizes and odd shapes.

A stack's figure is its speed against the bare cache's. The others are records a second.
"""

import shutil
import subprocess
import sys
import time
from functools import partial

import harness
import numpy as np
from workloads import WORKLOADS

import datasource as ds

SECONDS, WARM_UP = 0.1, 2
BATCH_SIZES = [1, 32, 256, 4096]
ODD_SHAPES = {
    "784 uint8": (300_000, [((784,), "u1"), ((), "i8")], 128),
    "299x299x3 uint8": (2_000, [((299, 299, 3), "u1"), ((), "i8")], 64),
    "a one-byte label": (100_000, [((3, 32, 32), "u1"), ((), "u1")], 128),
    "ten variables": (300_000, [((3 + 7 * n,), "f4") for n in range(10)], 256),
}
NNABLA = """
import sys, time
from nnabla.utils.data_iterator import data_iterator_cache
from nnabla.utils.data_source_implements import CacheDataSource
def rate(step):
    start, count = time.perf_counter(), 0
    while time.perf_counter() < start + 1:
        count += step()
    return count / (time.perf_counter() - start)
def one():
    if source.position == source.size:
        source.reset()
    source.next()
    return 1
source = CacheDataSource(sys.argv[1], shuffle=True)
rates = [rate(one)]
for size in map(int, sys.argv[2:]):
    options = {"normalize": False, "with_memory_cache": False}
    with data_iterator_cache(sys.argv[1], size, True, **options) as it:
        rates.append(rate(lambda: len(it.next()[1])))
print(*rates)
"""


def rate_of(counts):
    """Records a second, from an endless iterator over the sizes of what is read."""
    start, total = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        total += next(counts)
    return total / elapsed


def by_next(source):
    while True:
        source.reset()
        for start in range(0, source.size, 100):
            yield len([source.next() for _ in range(min(100, source.size - start))])


def by_epochs(loader):
    while True:
        yield from (len(y) for _, y in loader)


def by_iterator(iterator):
    return (len(y) for _, y in iterator)


def by_torch(source):
    from torch.utils.data import DataLoader

    return by_epochs(DataLoader(source, 256, sampler=np.random.permutation(source.size).data))


INTERFACES = {
    "next()": by_next,
    **{f"Loader {n}": lambda own, n=n: by_epochs(ds.Loader(own, n)) for n in BATCH_SIZES},
    **{f"Iterator {n}": lambda own, n=n: by_iterator(ds.DataIterator(own, n)) for n in BATCH_SIZES},
    "torch 256": by_torch,
}


def turns(sources, rounds):
    """For each interface, each source's rates. They take turns, after a warm-up."""
    for source in sources:
        harness.drain(ds.Loader(source, 4096))
    for interface in INTERFACES.values():
        readers = list(map(interface, sources))
        rates = [list(map(rate_of, readers)) for _ in range(WARM_UP + rounds)]
        for reader in readers:
            reader.close()
        yield np.transpose(rates[WARM_UP:])


def stacks(workload, folder, options):
    x, y = workload.stacked()
    arrays, half = ds.ArrayDataSource([x, y], shuffle=True), len(y) // 2
    cache = ds.DataSourceWithFileCache(ds.ArrayDataSource([x, y]), folder, shuffle=True)
    halves = [
        ds.DataSourceWithFileCache(ds.ArrayDataSource([x[own], y[own]]))
        for own in (np.s_[:half], np.s_[half:])
    ]
    plain = ds.CacheDataSource(folder)
    makers = {
        "cache of a shuffling source": lambda: ds.DataSourceWithFileCache(arrays, shuffle=True),
        "data_iterator_cache, defaults": lambda: (
            ds.data_iterator_cache(folder, 1, True)._data_source
        ),
        "range slice of the cache": lambda: ds.SlicedDataSource(cache, slice_start=half // 5),
        "rank slice of memory of the cache": lambda: ds.SlicedDataSource.for_rank(
            ds.DataSourceWithMemoryCache(cache, True, max_bytes="8 GiB"), 0, 1
        ),
        "half in memory": lambda: ds.DataSourceWithMemoryCache(
            cache, True, max_bytes=workload.nbytes // 2
        ),
        "two caches concatenated": lambda: ds.ConcatDataSource(halves),
        "twenty slices concatenated": lambda: ds.ConcatDataSource(
            [
                ds.SlicedDataSource(plain, False, None, n * len(y) // 20, (n + 1) * len(y) // 20)
                for n in range(20)
            ]
        ),
        "two caches mixed": lambda: ds.MixedDataSource(halves, [2, 1]),
        "arrays": lambda: arrays,
        "a function, uncached": lambda: ds.SimpleDataSource(
            workload.load, min(len(y), 100_000), True
        ),
    }
    bare, rounds = ds.CacheDataSource(folder, shuffle=True), min(3, options.rounds)
    rates = [harness.rate(np.median(own), 1) for own in turns([bare], options.rounds)]
    rows = [["bare cache", *rates]]
    if options.nnabla_python:
        ds.config.set("DATA_ITERATOR", "data_source_file_cache_size", 100)  # Its own default.
        ds.DataSourceWithFileCache(
            ds.ArrayDataSource([x[:100_000], y[:100_000]]), folder / "nnabla"
        )
        ds.config.set("DATA_ITERATOR", "data_source_file_cache_size", "auto")
        command = [options.nnabla_python, "-c", NNABLA, folder / "nnabla", *map(str, BATCH_SIZES)]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
        one, *batches = (harness.rate(float(own), 1) for own in output.splitlines()[-1].split())
        rows.append(["nnabla's cache", one, *[""] * len(BATCH_SIZES), *batches, ""])
    for name, make in makers.items():
        ratios = [np.median(own / base) for own, base in turns([make(), bare], rounds)]
        rows.append([name, *(f"{ratio:.2f}x" for ratio in ratios)])
    harness.table(f"{workload.count:,} records of {x[0].nbytes:,} bytes", ["", *INTERFACES], rows)


def loop(columns, batch_size):
    order = np.random.default_rng().permutation(len(columns[0]))
    for start in range(0, len(order), batch_size):
        index = order[start : start + batch_size]
        yield [column[index] for column in columns]


def odd_shapes(options, folder):
    rng, rows = np.random.default_rng(0), []
    for name, (count, variables, batch_size) in ODD_SHAPES.items():
        count, columns = max(1, int(count * options.scale)), []
        for number, (shape, dtype) in enumerate(variables):
            np.save(
                path := folder / f"{name}{number}.npy",
                rng.integers(0, 99, (count, *shape), "u1").astype(dtype),
            )
            columns.append(np.load(path, mmap_mode="r"))
        with ds.DataSourceWithFileCache(ds.ArrayDataSource(columns), shuffle=True) as cache:
            assert all(
                (own == column[-1]).all() for own, column in zip(cache[-1], columns, strict=True)
            )
            ours = partial(harness.drain, ds.Loader(cache, batch_size))
            theirs = partial(
                lambda *arguments: harness.drain(loop(*arguments)), columns, batch_size
            )
            times = harness.race({"ours": ours, "loop": theirs}, options.rounds)
        rows.append(
            [name, harness.rate(count, times["ours"]), f"{times['loop'] / times['ours']:.2f}x"]
        )
    harness.table("Other shapes", ["", "records a second", "against the memmap loop"], rows)


def importing(options):
    rows = []
    for line in ["import datasource", "from datasource import DataSourceWithFileCache, Loader"]:
        code = f"import numpy, time; t = time.time(); {line}; print(time.time() - t)"
        command = [sys.executable, "-c", code]
        times = [float(subprocess.check_output(command)) for _ in range(options.rounds)]
        rows.append([f"`{line}`", f"{np.median(times) * 1e3:.0f}"])
    harness.table("Importing", ["", "ms beyond NumPy's import"], rows)


def command_line(options, folder):
    workload = WORKLOADS["medium"].scaled(options.scale)
    source = ds.SimpleDataSource(workload.load, workload.count)
    ds.DataSourceWithFileCache(source, cache := folder / "cache").close()

    def run(*arguments):
        command = [sys.executable, "-m", "datasource", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    commands = {name: partial(run, name, cache) for name in ("info", "verify")}
    commands["convert"] = partial(run, "convert", cache, folder / "copy")
    remove = partial(shutil.rmtree, folder / "copy", ignore_errors=True)
    times = harness.race(commands, options.rounds, before=remove)
    rows = [[f"`{name}`", f"{own:.2f}"] for name, own in times.items()]
    harness.table("The command line on medium records", ["", "seconds"], rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--nnabla-python", help="a Python 3.10 with nnabla")
    options = parser.parse_args()
    small, medium = WORKLOADS["small"], WORKLOADS["medium"]
    hundred = type(small)("", 100, small.shape, small.dtype, 1)
    sizes = [own.scaled(factor * options.scale) for factor in (1, 10) for own in (small, medium)]
    ds.config.set("DATA_ITERATOR", "show_progress", False)
    importing(options)
    for workload in [hundred, *sizes]:
        with harness.workspace(options) as folder:
            stacks(workload, folder, options)
    with harness.workspace(options) as folder:
        odd_shapes(options, folder)
        command_line(options, folder)


if __name__ == "__main__":
    main()
