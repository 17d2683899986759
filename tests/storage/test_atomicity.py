"""A build is interrupted at each step. What is left is the old cache, the new, or an error."""

import errno
import itertools
import json
import os
import shutil
import signal
import traceback
from pathlib import Path

import pytest

import datasource as ds

from ..helpers import epoch, run_python
from .builder import SIZE, build, on_each_change

OLD, NEW = 1000, 2000


def interrupt(fault, path):
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise OSError(getattr(errno, fault), os.strerror(getattr(errno, fault)), path)


def build_until(step, fault, folder, format):
    """Runs in a forked child. From `step` on, nothing can be changed. The result is its status."""
    steps = itertools.count()
    on_each_change(folder, lambda path: next(steps) >= step and interrupt(fault, path))
    try:
        build(folder, NEW, format=format)
    except ds.DataSourceWithFileCacheError as error:
        return 3 if str(folder) in str(error) else 4
    return 0 if next(steps) <= step else 5


def first_label(folder):
    try:
        with ds.CacheDataSource(folder) as cache:
            found = epoch(cache)
    except ds.DataSourceWithFileCacheError:
        return None
    assert found == list(range(found[0], found[0] + SIZE))
    return found[0]


def interrupt_everywhere(root, fault, format, rebuild):
    """Print what each interruption leaves. It forks, so it runs in a process without threads."""
    import h5py  # noqa: F401
    import portalocker  # noqa: F401

    outcomes = []
    for step in itertools.count():
        folder = Path(root, str(step))
        folder.mkdir()
        if rebuild:
            build(folder, OLD).close()
        if not (child := os.fork()):
            try:
                os._exit(build_until(step, fault, folder, format))
            finally:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcomes.append((status, first_label(folder)))
        assert (
            format == "npy" or (folder / "cache_index.csv").exists() or not any(folder.glob("*.h5"))
        )
        build(folder, NEW, format=format).close()
        assert first_label(folder) == NEW
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert len(files) == 3 + 3 + (format == "npy"), (step, files)
        shutil.rmtree(folder)
        if status == 0:
            return print(json.dumps(outcomes))


@pytest.mark.parametrize(
    ("fault", "format", "rebuild"),
    [
        ("kill", "npy", True),
        ("kill", "h5", True),
        ("kill", "h5", False),
        ("ENOSPC", "npy", True),
        ("EACCES", "h5", False),
    ],
)
def test_every_interruption_leaves_one_whole_cache_or_an_error(tmp_path, fault, format, rebuild):
    call = f"interrupt_everywhere({str(tmp_path)!r}, {fault!r}, {format!r}, {rebuild})"
    outcomes = json.loads(run_python(f"from {__name__} import *; {call}"))
    statuses, firsts = zip(*outcomes, strict=True)
    assert len(outcomes) > 25
    assert set(statuses[:-1]) <= ({-signal.SIGKILL} if fault == "kill" else {3, 5})
    assert [first for first, _ in itertools.groupby(firsts)] == [OLD if rebuild else None, NEW]


@pytest.mark.parametrize("format", ["npy", "h5"])
def test_a_write_that_fails_half_way_spares_the_old_cache(tmp_path, format):
    build(tmp_path, OLD).close()
    code = """
        import resource, signal, sys, numpy as np, datasource as ds
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            ds.DataSourceWithFileCache(np.zeros((200, 999)), sys.argv[1], format=sys.argv[2])
        except ds.DataSourceWithFileCacheError as error:
            print(error)
    """
    message = run_python(code, tmp_path, format)
    assert str(tmp_path) in message
    assert "too large" in message
    assert first_label(tmp_path) == OLD


def test_everything_is_synced_before_the_index_is_renamed(tmp_path, monkeypatch):
    synced, unsynced_at_commit = set(), []
    fsync, replace = os.fsync, os.replace

    def recording_fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def checking_replace(source, target):
        if Path(target).name == "cache_index.csv":
            needed = [tmp_path, Path(source), *tmp_path.glob("*.npy"), *tmp_path.glob("*.json")]
            unsynced_at_commit.append([path for path in needed if path.stat().st_ino not in synced])
        synced.discard(tmp_path.stat().st_ino)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", recording_fsync)
    monkeypatch.setattr(os, "replace", checking_replace)
    build(tmp_path, NEW).close()
    assert unsynced_at_commit == [[]]
    assert tmp_path.stat().st_ino in synced


def test_a_rebuild_spares_a_reader_whose_build_goes_when_it_closes(tmp_path):
    build(tmp_path, OLD).close()
    (tmp_path / "cache_00000000_00000019.npy").write_text("the user's")
    with ds.CacheDataSource(tmp_path) as reader:
        build(tmp_path, NEW, format="h5").close()
        assert first_label(tmp_path) == NEW
        assert epoch(reader)[::59] == [OLD, OLD + 59]
    assert [path.name for path in tmp_path.glob("*.npy")] == ["cache_00000000_00000019.npy"]
    assert not (tmp_path / "cache_info.csv").exists()
