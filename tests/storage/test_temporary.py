import gc
import os

import pytest

import datasource as ds

from ..helpers import arrays, epoch, records, run_python, start_python

OPEN = "import os, sys, datasource as ds; cache = ds.DataSourceWithFileCache([1, 2, 3]);"


def test_it_goes_on_close_and_on_an_exception(isolated):
    with pytest.raises(KeyError), ds.DataSourceWithFileCache(records(5)) as cache:
        assert os.listdir(isolated) == [os.path.basename(cache.cache_dir)]
        raise KeyError
    assert not os.listdir(isolated)


def test_it_goes_when_the_build_fails(isolated):
    with pytest.raises(ds.RecordError):
        ds.DataSourceWithFileCache([*range(200), "text"])
    assert not os.listdir(isolated)


def test_it_goes_when_its_last_user_is_collected(isolated):
    sliced = ds.SlicedDataSource(ds.DataSourceWithFileCache(arrays(5)), slice_end=2)
    gc.collect()
    assert epoch(sliced) == [0, 1]
    del sliced
    gc.collect()
    assert not os.listdir(isolated)


def test_it_goes_at_exit_but_not_at_a_forked_childs(isolated):
    assert run_python(OPEN + "os.fork() or sys.exit(); os.wait(); print(cache[2])") == "3\n"
    assert not os.listdir(isolated)


def test_a_killed_processs_is_swept_but_not_a_living_ones(isolated):
    living, killed = (
        start_python(OPEN + "print(cache.cache_dir, flush=True); input()") for _ in "ab"
    )
    folders = [process.stdout.readline().strip() for process in (living, killed)]
    killed.kill()
    killed.communicate()
    (isolated / "datasource-of-the-user").mkdir()
    ds.DataSourceWithFileCache([1]).close()
    assert sorted(map(str, isolated.iterdir())) == [
        folders[0],
        f"{isolated}/datasource-of-the-user",
    ]
    living.communicate("\n")


def test_the_location_is_a_setting(tmp_path):
    ds.config.set("DATA_ITERATOR", "data_source_file_cache_location", tmp_path / "new")
    assert ds.DataSourceWithFileCache([1]).cache_dir.startswith(str(tmp_path / "new"))
