"""One system in a process of its own. It answers each command on stdin with a rate."""

import gc
import importlib
import os
import shutil
import sys
import time
from pathlib import Path

from harness import evict, seconds, sync
from systems import SYSTEMS
from workloads import WORKLOADS

OUR_MODULES = ["datasource.loading.helpers", "datasource.loading.loader"]


def within(limit, batches):
    deadline = time.perf_counter() + limit
    for batch in batches:
        yield batch
        if time.perf_counter() > deadline:
            return


class Worker:
    def __init__(self, system, workload, scale, folder):
        kind, module = SYSTEMS[system]
        for name in (module, *OUR_MODULES * system.startswith("datasource")):
            importlib.import_module(name)
        self.system, self.folder, self.epoch = kind(), Path(folder), None
        self.workload = WORKLOADS[workload].scaled(float(scale))
        self.workload.load(0)
        self.folder.mkdir()

    def build(self):
        def synced_build():
            self.system.build(self.workload, self.folder)
            sync(self.folder)

        shutil.rmtree(self.folder)
        self.folder.mkdir()
        os.sync()
        return self.workload.count / seconds(synced_build)

    def cold(self):
        """Open and read with nothing in the page cache."""
        self.epoch = None
        gc.collect()
        evict(self.folder)
        start = time.perf_counter()
        self.epoch = self.system.open(self.workload, self.folder)
        return self.read(limit=10) / (time.perf_counter() - start)

    def warm(self):
        """Enough epochs that batches fetched ahead during the others' turns hardly count."""
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.5:
            count += self.read(limit=1.5)
        return count / elapsed

    def read(self, limit):
        return sum(len(y) for _, y in within(limit, self.epoch()))

    def check(self):
        self.epoch = None
        gc.collect()
        self.epoch = self.system.open(self.workload, self.folder)
        return self.workload.check(within(5, self.epoch()))


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some systems print as they work.
    worker = Worker(*sys.argv[1:])
    for command in sys.stdin:
        print(getattr(worker, command.strip())(), file=answers, flush=True)
    os._exit(0)  # Some systems leave threads behind.
