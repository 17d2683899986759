"""What many tests need."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import datasource as ds

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT.parent / "shared" / "samples"


def configure(**settings):
    for key, value in settings.items():
        ds.config.set("DATA_ITERATOR", key, value)


def record(number):
    return np.arange(6, dtype=np.float32).reshape(2, 3) + int(number), np.int64(number)


def records(size):
    return [record(number) for number in range(size)]


def arrays(size, first=0, **options):
    """A source of `record(first)`, `record(first + 1)` and so on."""
    numbers = np.arange(first, first + size)
    x = (np.arange(6).reshape(2, 3) + numbers[:, None, None]).astype(np.float32)
    return ds.ArrayDataSource({"x0": x, "x1": numbers}, **options)


def labels(batches):
    """The last variable of all batches, as one list."""
    return [label for batch in batches for label in batch[-1].tolist()]


def epoch(source, batch_size=7):
    return labels(ds.Loader(source, batch_size))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def environment(**more):
    return os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in more.items()}


def start_python(code, *arguments, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(**variables), text=True, **pipes)


def output_of(process):
    out, err = process.communicate(timeout=100)
    assert process.returncode == 0, err
    return out


def run_python(code, *arguments, **variables):
    return output_of(start_python(code, *arguments, **variables))


class SelfShuffling(ds.DataSource):
    """The usual nnabla subclass: `position` is not a record number."""

    def __init__(self, size, shuffle=False, rng=None, **options):
        super().__init__(shuffle=shuffle, rng=rng, **options)
        self._size, self._variables = size, ("x0", "x1")
        self.rng = np.random.RandomState(1)
        self.calls = self.resets = 0
        self.reset()

    def reset(self):
        self.resets += 1
        self._indexes = self.rng.permutation(self._size) if self._shuffle else np.arange(self._size)
        super().reset()

    def _get_data(self, position):
        self.calls += 1
        return record(self._indexes[position])
