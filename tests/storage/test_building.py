"""Builds that are resumed, shared between processes, or spread over workers."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import portalocker
import pytest

import datasource as ds
from datasource import progress

from ..helpers import (
    arrays,
    configure,
    environment,
    epoch,
    eventually,
    output_of,
    record,
    run_python,
)
from .builder import CHUNK, build


def start(folder, *options_of_each):
    """Builders that all begin at the same moment."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    commands = [
        [sys.executable, "-m", "tests.storage.builder", folder, *o.split()] for o in options_of_each
    ]
    builders = [subprocess.Popen(c, env=environment(), text=True, **pipes) for c in commands]
    for builder in builders:
        assert builder.stdout.readline() == "ready\n"
    for builder in builders:
        builder.stdin.write("\n")
        builder.stdin.flush()
    return builders


def calls(folder, builder):
    lines = Path(f"{folder}.calls").read_text().splitlines()
    return [int(line.split()[1]) for line in lines if int(line.split()[0]) == builder.pid]


def chunks_read(folder, builder):
    """The chunks of which a builder read more than a sample."""
    counts = Counter(number // CHUNK for number in set(calls(folder, builder)))
    return {chunk for chunk, count in counts.items() if count > CHUNK // 4}


def test_a_restarted_build_redoes_only_what_was_in_flight(tmp_path):
    folder = tmp_path / "cache"
    (killed,) = start(folder, "0 --size 400 --at 250")
    assert killed.wait() == -signal.SIGKILL
    (second,) = start(folder, "0 --size 400 --threads 3")
    output_of(second)
    assert set(range(12, 20)) <= chunks_read(folder, second) <= set(range(9, 20))


def test_a_build_that_failed_resumes_once_the_record_is_mended(tmp_path):
    seen = []
    with pytest.raises(ds.RecordError, match="record 300"):
        build(tmp_path, 0, 400, lambda number: 1 / (number < 300))
    assert epoch(build(tmp_path, 0, 400, seen.append)) == list(range(400))
    assert len(seen) < 200


def test_unfinished_work_from_other_data_is_not_taken_up(tmp_path):
    with pytest.raises(ds.RecordError):
        build(tmp_path, 0, 400, lambda number: 1 / (number != 300))
    changed = ds.SimpleDataSource(lambda number: record(-number), 400)
    assert epoch(ds.DataSourceWithFileCache(changed, tmp_path, key=0)) == list(range(0, -400, -1))


def test_ranks_split_one_build(tmp_path):
    folder = tmp_path / "cache"
    builders = start(folder, *3 * ["0 --size 600 --delay 0.003"])
    list(map(output_of, builders))
    shares = [chunks_read(folder, builder) for builder in builders]
    assert all(shares)
    assert sorted(chunk for share in shares for chunk in share) == list(range(30))


def test_a_dead_ranks_chunk_is_taken_over(tmp_path):
    folder = tmp_path / "cache"
    (stopped,) = start(folder, "0 --at 30 --signal SIGSTOP")
    os.waitpid(stopped.pid, os.WUNTRACED)
    (survivor,) = start(folder, "0")
    assert eventually(lambda: 2 in chunks_read(folder, survivor))
    assert survivor.poll() is None
    stopped.kill()
    output_of(survivor)
    assert 1 in chunks_read(folder, survivor)


def test_a_paused_rank_harms_nothing(tmp_path):
    folder = tmp_path / "cache"
    (paused,) = start(folder, "0 --at 30 --signal SIGSTOP")
    os.waitpid(paused.pid, os.WUNTRACED)
    output_of(*start(folder, "0 --patience 0.2"))
    before = {path: path.stat().st_ino for path in folder.glob("*.npy")}
    paused.send_signal(signal.SIGCONT)
    output_of(paused)
    assert {path: path.stat().st_ino for path in folder.glob("*.npy")} == before
    assert len(os.listdir(folder / ".datasource")) == 1


def test_processes_with_different_sources_each_read_their_own(tmp_path):
    for builder in start(tmp_path / "cache", *[f"{key} --delay 0.002" for key in (0, 100, 200)]):
        output_of(builder)
    assert len(list((tmp_path / "cache").glob("*.json"))) == 1
    assert epoch(ds.CacheDataSource(tmp_path / "cache"))[0] in (0, 100, 200)


def test_a_file_system_without_locks_gives_right_results(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(portalocker.portalocker, "LOCKER", no_locks)
    old = build(tmp_path, 100)
    with ThreadPoolExecutor(3) as ranks:
        caches = list(ranks.map(lambda _: build(tmp_path, 0), range(3)))
    assert [epoch(cache) for cache in caches] == 3 * [list(range(60))]
    assert epoch(old)[0] == 100
    assert len(list(tmp_path.glob("*.json"))) == 2


def test_user_code_stays_in_the_calling_thread_unless_threads_are_asked_for(tmp_path):
    callers = set()
    build(tmp_path / "one", 0, before_call=lambda _: callers.add(threading.current_thread()))
    assert callers == {threading.current_thread()}
    together = threading.Barrier(4, timeout=20)
    configure(data_source_file_cache_num_of_threads=4)
    build(tmp_path / "four", 0, before_call=lambda n: n in (1, 3, 5, 7) and together.wait())


@pytest.fixture(params=["process", "threads", "spawn", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with distributed.LocalCluster(2, **local) as cluster, cluster.get_client() as client:
            yield client.get_executor(pure=False)
    elif request.param == "process":
        yield "process"
    elif request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
    else:
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            yield pool


def test_executors_build_from_closures_and_report_errors(executor):
    class UnpicklableError(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def load(number):
        if number == 333:
            raise UnpicklableError("this", threading.Lock())
        return table[number], os.getpid(), number

    table = np.random.default_rng(0).random((400, 500))  # Too large to send with every chunk.
    cache = ds.DataSourceWithFileCache(ds.SimpleDataSource(load, 300), executor=executor)
    ((x, pids, y),) = ds.Loader(cache, 300)
    assert (x == table[y]).all()
    assert (os.getpid() in pids) == isinstance(executor, ThreadPoolExecutor)
    with pytest.raises(ds.RecordError, match="record 333: UnpicklableError: this and"):
        ds.DataSourceWithFileCache(ds.SimpleDataSource(load, 400), executor=executor)


def test_a_dead_worker_is_an_error():
    dying = ds.SimpleDataSource(lambda n: (os._exit(1) if n == 77 else n,), 300)
    with pytest.raises(ds.DataSourceWithFileCacheError, match="a worker failed"):
        ds.DataSourceWithFileCache(dying, executor="process")


def test_a_source_that_cannot_be_sent_says_so():
    lock = threading.Lock()
    with pytest.raises(ds.DataSourceWithFileCacheError, match="num_of_threads"):
        ds.DataSourceWithFileCache(
            ds.SimpleDataSource(lambda n: (lock.locked(),), 9), executor="process"
        )


@pytest.mark.parametrize("options", ["", "num_of_threads=3", "executor='process'"])
def test_ctrl_c_stops_a_build_and_leaves_nothing(isolated, tmp_path, options):
    code = f"""
        import contextlib, os, signal, time, datasource as ds
        main = os.getpid()
        def load(number):
            if number % 10 == 3:
                with contextlib.suppress(FileExistsError):
                    os.mkdir({str(tmp_path / "once")!r})
                    os.kill(main, signal.SIGINT)
            time.sleep(0.01)
            return (number,)
        try:
            ds.DataSourceWithFileCache(ds.SimpleDataSource(load, 10**6), {options})
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(code) == "interrupted\n"
    assert not list(isolated.glob("datasource-*"))


def test_memory_is_bounded_by_a_few_chunks():
    configure(chunk_size="256 KiB")
    ds.DataSourceWithFileCache(arrays(1))
    tracemalloc.start()
    ds.DataSourceWithFileCache(ds.SimpleDataSource(lambda _: (np.zeros(4096),), 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 256 * 1024


def test_thousands_of_chunks_need_few_descriptors():
    code = """
        import resource, numpy as np, datasource as ds
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        ds.config.set("DATA_ITERATOR", "data_source_file_cache_size", 2)
        cache = ds.DataSourceWithFileCache(np.arange(10_000), shuffle=True)
        print(sum(int(batch.sum()) for batch in ds.Loader(cache, 64)))
    """
    assert int(run_python(code)) == sum(range(10_000))


@pytest.mark.parametrize(
    ("rank", "setting", "shown"), [(0, True, True), (1, True, False), (0, False, False)]
)
def test_a_long_build_shows_progress_on_rank_zero(monkeypatch, capsys, rank, setting, shown):
    ds.DataSourceWithFileCache(arrays(9))
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_DELAY", 0.01)
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", "2")
    configure(show_progress=setting)
    ds.DataSourceWithFileCache(ds.SimpleDataSource(lambda n: (time.sleep(0.005), n), 9))
    assert ("100%" in capsys.readouterr().err) == shown
