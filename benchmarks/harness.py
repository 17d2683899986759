"""Timing and reporting, the same for every benchmark."""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def parser(description):
    """The options that every benchmark has."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--scale", type=float, default=1.0, help="multiplies the record counts")
    result.add_argument("--rounds", type=int, default=7, help="timed runs of each contender")
    result.add_argument("--folder", type=Path, help="where the files go (default: a temporary one)")
    return result


@contextmanager
def workspace(options):
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.folder) as folder:
        yield Path(folder)


def drain(batches):
    """Like a training loop, this holds each batch until the next one has come."""
    for _ in batches:
        pass


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def race(contenders, rounds, warm_up=True, before=lambda: None):
    """Each contender's median time. They take turns, so that all meet the same conditions."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, action in contenders.items():
            before()
            times[name].append(seconds(action))
    return {name: statistics.median(own[warm_up:]) for name, own in times.items()}


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def opened(folder):
    for path in files_in(folder):
        with open(path, "rb", buffering=0) as file:
            yield file


def sync(folder):
    for file in opened(folder):
        os.fsync(file.fileno())


def evict(folder):
    """Drop a folder's files from the page cache. Pages that are still mapped stay."""
    sync(folder)
    for file in opened(folder):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(folder):
    """A plain sequential read of a folder's files."""
    buffer = bytearray(4 << 20)
    for file in opened(folder):
        while file.readinto(buffer):
            pass


def table(title, header, rows):
    """Print a Markdown table."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def rate(count, elapsed):
    """Records a second, to three digits."""
    return f"{float(f'{count / elapsed:.3g}'):,.0f}"


def report(title, count, times, baseline):
    """Print the result of a race over `count` records."""
    rows = [
        [name, rate(count, own), f"{times[baseline] / own:.2f}x"] for name, own in times.items()
    ]
    table(title, ["", "records a second", f"against {baseline}"], rows)
