"""Parallel builds, reopening a large cache, and what checksums cost."""

import subprocess
import sys
import time
from functools import partial

import harness
from workloads import WORKLOADS, Workload

import datasource as ds
from datasource.storage.files import ChunkFiles

WAITING = """
import sys, tempfile, time, numpy as np
{imports}
source = SimpleDataSource(lambda n: (time.sleep(0.002) or np.zeros(32), n), {count})
with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
    start = time.perf_counter()
    DataSourceWithFileCache(source, folder{threads})
    print(time.perf_counter() - start)
"""
OURS = "from datasource import DataSourceWithFileCache, SimpleDataSource"
NNABLAS = """
from nnabla.utils.data_source import DataSourceWithFileCache
from nnabla.utils.data_source_implements import SimpleDataSource
"""
REOPENING = """
import sys, time, numpy as np
from datasource import DataSourceWithFileCache, SimpleDataSource
def resident():
    return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
before, start = resident(), time.perf_counter()
source = SimpleDataSource(lambda n: (np.zeros(32, np.float32), n), {count})
cache = DataSourceWithFileCache(source, sys.argv[1], shuffle=True, key=1)
print(time.perf_counter() - start, resident() - before)
"""


def numbers_from(python, code, folder):
    result = subprocess.run(
        [python, "-c", code, folder], capture_output=True, check=True, text=True
    )
    return list(map(float, result.stdout.splitlines()[-1].split()))


def median_of(rounds, *arguments):
    return sorted(numbers_from(*arguments) for _ in range(rounds))[rounds // 2]


def bound_by_the_gil(options):
    count = int(10_000 * options.scale)
    source = ds.SimpleDataSource(lambda n: (sum(i * i for i in range(20_000)), n), count)
    builds = {
        name: partial(ds.DataSourceWithFileCache, source, executor=executor)
        for name, executor in [("one thread", None), ("processes", "process")]
    }
    times = harness.race(builds, min(3, options.rounds), warm_up=False)
    harness.report("A loader that holds the GIL", count, times, "one thread")


def waiting(options, folder):
    count, times = int(10_000 * options.scale), {}
    for name, python, imports, threads in [
        ("datasource", sys.executable, OURS, ", num_of_threads=10"),
        ("nnabla", options.nnabla_python, NNABLAS, ""),
    ]:
        if python:
            code = WAITING.format(imports=imports, count=count, threads=threads)
            (times[name],) = median_of(min(3, options.rounds), python, code, folder)
    harness.report("A loader that waits 2 ms, ten threads", count, times, list(times)[-1])


def reopening(options, folder):
    count = int(10_000_000 * options.scale)
    code = REOPENING.format(count=count)
    numbers_from(sys.executable, code, folder)
    elapsed, kibibytes = median_of(options.rounds, sys.executable, code, folder)
    row = [f"{count:,}", f"{elapsed * 1e3:.0f}", f"{kibibytes / 1024:.1f}"]
    harness.table("Reopening in a new process", ["records", "ms", "MiB"], [row])


def checksums(options, workload: Workload, folder):
    """The time spent on checksums is added up as they are checked."""
    ds.DataSourceWithFileCache(ds.SimpleDataSource(workload.load, workload.count), folder).close()
    spent, match = [], ChunkFiles.match

    def timed(*arguments):
        start = time.thread_time()
        match(*arguments)
        spent.append(time.thread_time() - start)

    ChunkFiles.match, rows = timed, []
    loader = ds.Loader(ds.CacheDataSource(folder, shuffle=True), workload.batch_size)
    for epoch in range(3):
        spent.clear()
        elapsed = harness.seconds(lambda: harness.drain(loader))
        rows.append([epoch, f"{elapsed * 1e3:.0f}", len(spent), f"{sum(spent) * 1e3:.0f}"])
    ChunkFiles.match = match
    harness.table("Checksums", ["epoch", "ms", "blocks checked", "ms of CPU for that"], rows)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--nnabla-python", help="a Python 3.10 with nnabla")
    options = parser.parse_args()
    ds.config.set("DATA_ITERATOR", "show_progress", False)
    with harness.workspace(options) as folder:
        bound_by_the_gil(options)
        waiting(options, folder)
        reopening(options, folder / "many")
        checksums(options, WORKLOADS["medium"].scaled(options.scale), folder / "medium")


if __name__ == "__main__":
    main()
