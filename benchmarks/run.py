"""Build, cold epoch and warm epoch for four kinds of record, beside peers and the limits."""

import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
from systems import SYSTEMS
from workloads import WORKLOADS

PHASES = ["build", "cold epoch", "warm epoch"]
LIMIT = "limit (disk write, disk read, memory copy)"
COLD_ROUNDS = 3
QUICK_BUILD = 4  # Seconds. Slower builds run once.


class Worker:
    def __init__(self, system, workload, folder, options):
        python = options.nnabla_python if system == "nnabla" else sys.executable
        script, self.log = Path(__file__).with_name("worker.py"), Path(f"{folder}.log")
        offline = {"HF_HUB_OFFLINE": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, script, system, workload, str(options.scale), folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | offline,
            )

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(self.log.read_text()[-3000:])
        return float(answer)


def limits(workload, folder, rounds):
    """Records a second if only the bytes had to move."""
    source = np.random.default_rng(0).integers(0, 256, workload.nbytes, np.uint8)
    folder.mkdir()

    def copy(half):
        target = np.empty(4 << 20, np.uint8)
        for start in range(0, len(half), len(target)):
            piece = half[start : start + len(target)]
            target[: len(piece)] = piece

    def remove():
        (folder / "bytes").unlink(missing_ok=True)
        os.sync()

    writing = {"write": lambda: (source.tofile(folder / "bytes"), harness.sync(folder))}
    write = harness.race(writing, min(5, rounds), False, remove)["write"]
    reading = {"read": lambda: harness.read_through(folder)}
    read = harness.race(reading, COLD_ROUNDS, False, lambda: harness.evict(folder))["read"]
    with ThreadPoolExecutor(2) as pool:
        copying = {"copy": lambda: list(pool.map(copy, np.array_split(source, 2)))}
        times = write, read, harness.race(copying, rounds)["copy"]
    return [workload.count / elapsed for elapsed in times]


def measure(name, folder, options):
    """Each system's rate in each phase."""
    workload = WORKLOADS[name].scaled(options.scale)
    workers, builds = {}, {}
    for number, system in enumerate(options.systems):
        if workload.shape or SYSTEMS[system][0].sequences:
            workers[system] = Worker(system, name, folder / str(number), options)
            rates = [workers[system].ask("build")]
            if workload.count / rates[0] < QUICK_BUILD:
                rates += [workers[system].ask("build") for _ in range(min(4, options.rounds - 1))]
            builds[system] = statistics.median(rates)

    def medians(command, rounds):
        rates = [[worker.ask(command) for worker in workers.values()] for _ in range(rounds)]
        return map(statistics.median, zip(*rates, strict=True))

    cold = medians("cold", min(COLD_ROUNDS, options.rounds))
    for worker in workers.values():
        worker.ask("check")
        harness.read_through(worker.log.with_suffix(""))
    warm = medians("warm", options.rounds)
    for worker in workers.values():
        worker.process.communicate()
    rates = dict(zip(workers, zip(builds.values(), cold, warm, strict=True), strict=True))
    return rates | {LIMIT: limits(workload, folder / "limits", options.rounds)}


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.1 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), len(PHASES), sharey="row", squeeze=False)
    for row, (name, rates) in zip(grid, results.items(), strict=True):
        systems = [system for system in rates if system != LIMIT][::-1]
        colours = ["#1565c0" if "datasource" in system else "#999" for system in systems]
        for phase, axes in enumerate(row):
            values = [rates[system][phase] for system in systems]
            bars = axes.barh(systems, values, color=colours)
            axes.bar_label(
                bars, [harness.rate(value, 1) for value in values], padding=2, fontsize=8
            )
            limit = harness.rate(rates[LIMIT][phase], 1)
            axes.set_title(f"{name}: {PHASES[phase]} (limit {limit})", loc="left", fontsize=10)
            axes.set(xticks=[], xlim=(0, 1.25 * max(values)))
            axes.tick_params(labelsize=8, length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Records a second (more is better)")
    figure.savefig(path, dpi=90)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--nnabla-python", help="a Python 3.10 with nnabla; without it, no nnabla")
    parser.add_argument("--chart", default="benchmark.png")
    options = parser.parse_args()
    options.systems = [own for own in options.systems if own != "nnabla" or options.nnabla_python]
    results = {}
    with harness.workspace(options) as root:
        for name in options.workloads:
            (root / name).mkdir()
            results[name] = rates = measure(name, root / name, options)
            shutil.rmtree(root / name)
            rows = [[system, *(harness.rate(own, 1) for own in rates[system])] for system in rates]
            harness.table(f"{name}: {WORKLOADS[name].title}", ["records a second", *PHASES], rows)
    draw(results, options.chart)


if __name__ == "__main__":
    main()
