import base64
import json
import logging
import threading
import traceback
import zipfile

import pytest

import datasource as ds

from ..helpers import configure, eventually
from ..servers import s3_options
from .data import build, checked_epoch

ALL = list(range(200))


@pytest.fixture(params=["http", "s3"])
def place(request, web):
    """The same faulty server, asked by either client."""
    build(web.root / "bucket" / "cache", size=200)
    if request.param == "http":
        return f"{web.url}/bucket/cache", {}
    pytest.importorskip("s3fs")
    return "s3://bucket/cache", s3_options(web.url)


@pytest.mark.parametrize("fault", [500, 503, 429, "hang up", "cut", "silence"])
@pytest.mark.parametrize("spoiled", ["index", "npy"])
def test_passing_faults_are_waited_out(web, place, fault, spoiled):
    configure(remote_timeout=0.2 if fault == "silence" else 30)
    web.spoiled = spoiled
    web.faults += [fault] * 2
    assert checked_epoch(ds.CacheDataSource(place[0], storage_options=place[1]), 200) == ALL
    assert not web.faults


@pytest.mark.parametrize("fault", [503, "hang up", "cut"])
def test_a_lasting_fault_names_the_url_at_the_deadline(web, place, fault):
    source = ds.CacheDataSource(place[0], storage_options=place[1])
    configure(remote_deadline=0.2)
    web.spoiled = "npy"
    web.faults += [fault] * 1000
    with pytest.raises(ds.DataSourceError, match=f"{place[0]}/cache_.*npy.*remote_deadline = 0.2"):
        checked_epoch(source, 200)
    web.faults.clear()
    assert eventually(lambda: "datasource-fetch" not in {t.name for t in threading.enumerate()})
    assert checked_epoch(source, 200) == ALL


@pytest.mark.parametrize(("status", "text"), [(403, "403 Forbidden"), (404, "file is missing")])
def test_refusals_fail_at_once(web, place, status, text):
    source = ds.CacheDataSource(place[0], storage_options=place[1])
    web.spoiled = "npy"
    web.faults += [status] * 10
    with pytest.raises(ds.DataSourceError, match=f"{place[0]}/cache_.*{text}"):
        source[0]
    assert len(web.faults) == 9


def test_garbled_bytes_are_fetched_again_and_damaged_ones_are_an_error(web, place, tmp_path):
    source = ds.CacheDataSource(place[0], storage_options=place[1], local_dir=tmp_path)
    web.spoiled = "npy"
    web.faults += ["garble"]
    assert source[0][1] == 0
    chunk = sorted(web.root.rglob("*.npy"))[1]
    chunk.write_bytes(chunk.read_bytes()[:9000] + b"\xff" + chunk.read_bytes()[9001:])
    with pytest.raises(ds.DamagedCacheError, match=f"{place[0]}/{chunk.name}.*checksum"):
        checked_epoch(source, 200)


def test_a_mount_that_vanishes_is_waited_for(web, tmp_path):
    mount, away = tmp_path / "mount", tmp_path / "away"
    build(mount, size=200)
    source = ds.CacheDataSource(mount, local_dir=tmp_path / "fast")
    mount.rename(away)
    configure(remote_deadline=0.1)
    with pytest.raises(ds.DataSourceError, match=f"{mount}.*vanished.*gave up"):
        source[0]
    configure(remote_deadline=60)
    threading.Timer(0.2, away.rename, [mount]).start()
    assert source[0][1] == 0
    sorted(mount.glob("*.npy"))[1].unlink()
    with pytest.raises(ds.DamagedCacheError, match="missing"):
        source[199]


@pytest.mark.parametrize("fault", [403, 404, 503, "hang up"])
def test_credentials_are_used_and_never_shown(web, tmp_path, caplog, fault):
    build(web.root, size=200)
    caplog.set_level(logging.DEBUG)
    web.authorization = "Basic " + base64.b64encode(b"alice:hunter2").decode()
    url = web.url.replace("//", "//alice:hunter2@") + "?token=hunter3"
    options = {"headers": {"X-Key": "hunter4"}}
    source = ds.CacheDataSource(url, storage_options=options, local_dir=tmp_path)
    source[0]
    assert all(path.endswith("?token=hunter3") for path in web.requests)
    shown = [
        repr(source),
        json.dumps(ds.Loader(source, 1).state_dict()),
        str([*tmp_path.iterdir()]),
    ]
    configure(remote_deadline=0)
    web.faults += [fault] * 10
    with pytest.raises(ds.DataSourceError, match=web.url) as caught:
        source[199]
    shown += [caplog.text, *traceback.format_exception(caught.value)]
    assert "hunter" not in "".join(shown)


def test_credentials_of_a_chained_url_stay_out_of_the_log(web, caplog):
    with zipfile.ZipFile(web.root / "data.zip", "w") as archive:
        archive.writestr("data.csv", "x\n7\n")
    caplog.set_level(logging.DEBUG)
    web.faults += [503] * 2
    url = f"zip://data.csv::{web.url}/data.zip?token=hunter3"
    options = {"http": {"headers": {"X-Key": "hunter4"}}}
    assert ds.CsvDataSource(url, storage_options=options)[0][0] == 7
    assert not web.faults
    assert "data.zip" in caplog.text and "hunter" not in caplog.text


def test_the_client_adds_no_attempts_past_the_deadline(web, place):
    source = ds.CacheDataSource(place[0], storage_options=place[1])
    configure(remote_deadline=0)
    web.spoiled = "npy"
    web.faults += [503] * 10
    with pytest.raises(ds.DataSourceError, match="503"):
        source[0]
    assert len(web.faults) == 9
