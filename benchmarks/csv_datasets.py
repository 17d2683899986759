"""CSV datasets and nnabla's own caches, beside nnabla and hand-written loops.

Every contender runs in a fresh process, since nnabla needs its own Python. Imports are not timed.
"""

import argparse
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
from PIL import Image

BATCH = 128
NNABLA_CHUNK = 100
LIBRARIES = ("datasource", "nnabla")


def library(name):
    """`CreateCache` and `data_iterator_cache`."""
    if name == "datasource":
        import datasource

        datasource.config.set("DATA_ITERATOR", "show_progress", "false")
        return datasource.CreateCache, datasource.data_iterator_cache
    from nnabla.utils.create_cache import CreateCache
    from nnabla.utils.data_iterator import data_iterator_cache

    logging.disable(logging.INFO)
    return CreateCache, data_iterator_cache


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def pillow_loop(path):
    names = [line.split(",")[0] for line in path.read_text().splitlines()[1:]]
    images = [np.atleast_3d(Image.open(path.parent / name)).transpose(2, 0, 1) for name in names]
    return np.stack(images)


BY_HAND = {
    "Pillow loop, no cache": pillow_loop,
    "np.loadtxt, no cache": lambda path: np.loadtxt(path, "f4", delimiter=",", skiprows=1)[:, :-1],
}


def peak_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def convert(name, folder):
    """Seconds, and the growth of the peak memory."""
    if name in BY_HAND:
        before = peak_bytes()
        elapsed, x = timed(lambda: BY_HAND[name](folder / "data.csv"))
        grown = peak_bytes() - before
    else:
        create_cache, cache = library(name)[0], folder / "cache"
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        before, path = peak_bytes(), str(folder / "data.csv")
        elapsed, _ = timed(lambda: create_cache(path).create(str(cache), normalize=False))
        grown = peak_bytes() - before
        chunks = [line.split(",")[0] for line in (cache / "cache_index.csv").read_text().split()]
        x = np.concatenate([np.load(cache / chunk) for chunk in chunks])
    assert np.array_equal(x, np.load(folder / "x.npy")), f"{name} gave other values"
    return elapsed, grown


def iterate(name, folder):
    """Seconds to open a cache and take an epoch of shuffled batches, and for a second epoch."""
    open_cache, x = library(name)[1], np.load(folder / "x.npy")
    options = {"normalize": False, "with_memory_cache": False}
    opening, batches = timed(lambda: open_cache(str(folder), BATCH, True, **options))

    def epoch():
        return (batches.next() for _ in range(len(x) // BATCH))

    first, second = (harness.seconds(lambda: harness.drain(epoch())) for _ in range(2))
    found, y = map(np.concatenate, zip(*epoch(), strict=True))
    assert np.array_equal(np.sort(y[:, 0]), np.arange(len(x))), f"{name} repeated a record"
    assert np.array_equal(found, x[y[:, 0]]), f"{name} gave other values"
    return opening + first, second


def measure(options, job, names, folder):
    """Each contender's median seconds and bytes. They take turns."""
    results = {name: [] for name in names if name != "nnabla" or options.nnabla_python}
    for _ in range(options.rounds):
        for name, own in results.items():
            python = options.nnabla_python if name == "nnabla" else sys.executable
            command = [python, __file__, "--worker", job, name, str(folder)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            own.append(json.loads(output.splitlines()[-1]))
    return {n: [*map(statistics.median, zip(*own, strict=True))] for n, own in results.items()}


def report(title, count, results):
    times = {name: elapsed for name, (elapsed, _) in results.items()}
    harness.report(title, count, times, "nnabla" if "nnabla" in times else "datasource")


def make_images(folder, count, shape):
    x = np.random.RandomState(0).randint(0, 256, (count, *shape), np.uint8)
    for number, image in enumerate(x):
        Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(folder / f"{number}.png")
    rows = (f"{number}.png,{number % 10}\n" for number in range(count))
    (folder / "data.csv").write_text("x:image,y:label\n" + "".join(rows))
    np.save(folder / "x.npy", x)


def make_numbers(folder, count, width):
    x = np.random.RandomState(0).standard_normal((count, width)).round(5)
    header = ",".join([*(f"x__{column}" for column in range(width)), "y"])
    rows, formats = np.column_stack([x, np.arange(count) % 10]), ["%.5f"] * width + ["%d"]
    np.savetxt(folder / "data.csv", rows, formats, ",", header=header, comments="")
    np.save(folder / "x.npy", x.astype(np.float32))


def make_nnabla_cache(folder, count, shape, dtype):
    x = np.random.RandomState(0).randint(0, 256, (count, *shape), np.uint8).astype(dtype)
    index = []
    for first in range(0, count, NNABLA_CHUNK):
        y = np.arange(first, min(count, first + NNABLA_CHUNK))
        index.append(f"cache_{first:08d}_{y[-1]:08d}.npy,{len(y)}\n")
        with open(folder / index[-1].split(",")[0], "wb") as file:
            np.save(file, x[y])
            np.save(file, y[:, None])
    (folder / "cache_index.csv").write_text("".join(index))
    (folder / "cache_info.csv").write_text("x\ny\n")
    np.save(folder / "x.npy", x)


def compare(options):
    def scaled(count):
        return BATCH * max(2, int(count * options.scale) // BATCH)

    for shape in [(1, 28, 28), (3, 32, 32)]:
        with harness.workspace(options) as folder:
            make_images(folder, count := scaled(20_000), shape)
            results = measure(options, "convert", [*LIBRARIES, "Pillow loop, no cache"], folder)
            report(f"Converting a CSV of {count:,} PNGs of {shape}", count, results)
    with harness.workspace(options) as folder:
        make_numbers(folder, count := scaled(200_000), 10)
        results = measure(options, "convert", [*LIBRARIES, "np.loadtxt, no cache"], folder)
        report(f"Converting a CSV of {count:,} rows of 11 numbers", count, results)
        rows = [[name, f"{grown / (11 * count):.0f}"] for name, (_, grown) in results.items()]
        harness.table("Peak memory of that", ["", "bytes a number"], rows)
    for name, shape, dtype in [("136 B", (32,), "f4"), ("3 KB", (3, 32, 32), "u1")]:
        with harness.workspace(options) as folder:
            make_nnabla_cache(folder, count := scaled(100_000), shape, dtype)
            title = f"Opening nnabla's cache of {count:,} records of {name}, and a shuffled epoch"
            report(title, count, results := measure(options, "iterate", LIBRARIES, folder))
            report("The epoch after that", count, {n: own[::-1] for n, own in results.items()})


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--nnabla-python", metavar="PATH", help="a Python that has nnabla")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.worker:
        return compare(options)
    job, name, folder = options.worker
    print(json.dumps({"convert": convert, "iterate": iterate}[job](name, Path(folder))), flush=True)
    os._exit(0)  # Iterators' threads may still be reading ahead.


if __name__ == "__main__":
    main()
