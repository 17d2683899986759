import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import datasource as ds
from datasource import progress
from datasource.storage import downloading
from datasource.storage.locations import Location

from ..helpers import configure
from ..servers import WebServer

DATA = bytes(range(256)) * 400


@pytest.fixture
def url(web, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (web.root / "data.bin").write_bytes(DATA)
    return f"{web.url}/data.bin"


def read(*arguments, **options):
    with ds.download(*arguments, **options) as file:
        return file.read()


def test_it_downloads_once_into_the_data_home(web, url, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, [url] * 4)) == [DATA] * 4
    assert len(web.requests) == 1
    assert ds.get_data_home() == str(tmp_path / "nnabla_data")
    assert Path(ds.get_data_home(), "data.bin").read_bytes() == DATA
    (web.root / "data.bin").write_bytes(b"new")
    assert (read(url), read(url, None, True, True)) == (DATA, b"new")


def test_urls_with_one_base_name_do_not_collide(web, url):
    (web.root / "other").mkdir()
    (web.root / "other" / "data.bin").write_bytes(b"other")
    assert [read(own) for own in (url, f"{web.url}/other/data.bin", url)] == [DATA, b"other", DATA]


def test_a_failed_download_does_not_take_the_name(web, url):
    with pytest.raises(ds.DataSourceError, match=f"^{web.url}/typo/data.bin: the file is missing"):
        ds.download(f"{web.url}/typo/data.bin")
    ds.download(url, open_file=False)
    assert Path(ds.get_data_home(), "data.bin").read_bytes() == DATA


def test_faults_are_retried_and_leave_no_half_file(web, url, tmp_path):
    target = tmp_path / "new" / "out.bin"
    web.faults += ["cut", 503]
    assert ds.download(url, target, open_file=False) is None
    configure(remote_deadline=0)
    web.faults += ["cut"]
    with pytest.raises(ds.DataSourceError, match=url):
        ds.download(url, target, allow_overwrite=True)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [DATA]


def test_checksums(url, tmp_path):
    with pytest.raises(ds.DataSourceError, match=f"{url}: its md5 is .*nothing was saved"):
        ds.download(url, tmp_path / "out", checksum="0" * 32)
    assert not list(tmp_path.iterdir())
    assert read(url, checksum="SHA256:" + hashlib.sha256(DATA).hexdigest().upper()) == DATA
    with pytest.raises(ds.DataSourceError, match="allow_overwrite"):
        ds.download(url, checksum="0" * 40)
    with pytest.raises(ds.DataSourceError, match="hex digits"):
        ds.download(url, checksum="md5:" + "0" * 40)


def test_a_name_cannot_leave_the_data_home(web, url):
    for name in ("", "..%2Fescape"):
        with pytest.raises(ds.DataSourceError, match="give output_file"):
            ds.download(f"{web.url}/{name}")


def test_the_progress_bar_names_the_file(url, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY", 0)
    read(f"{url}?token=hunter2")
    bar = capsys.readouterr().err
    assert "data.bin: 100%" in bar
    assert "hunter2" not in bar


def test_it_deletes_what_a_killed_download_left(url, tmp_path):
    target, other = tmp_path / "data.bin", tmp_path / "other.bin"
    parts = [downloading._beside(path, "0123.part") for path in (target, other)]
    for part in parts:
        part.write_bytes(b"half")
    assert read(url, target) == DATA
    assert [part.exists() for part in parts] == [False, True]


@pytest.mark.parametrize("module", ["aiohttp", "fsspec", "tenacity"])
def test_only_fetching_needs_the_extra(url, tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ds.DataSourceError, match=r"pip install '\.\[remote\]'"):
        read(url, tmp_path / "data.bin")
    (tmp_path / "data.bin").write_bytes(DATA)
    assert read(url, tmp_path / "data.bin") == DATA


def test_it_goes_through_the_users_proxy(web, url, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    with WebServer(tmp_path) as origin:
        assert read(f"{origin.url}/data.bin") == DATA
    assert (origin.requests, web.requests) == ([], [f"{origin.url}/data.bin"])


def test_quotes_do_not_end_a_secret(url):
    with pytest.raises(ds.DataSourceError, match="missing") as caught:
        read(f"{url}.gone?token=a'hidden\"hidden")
    assert "hidden" not in str(caught.value)


def test_a_slash_does_not_end_a_password(url):
    with pytest.raises(ds.DataSourceError, match=r"data\.bin") as caught:
        read(url.replace("//", "//127.0.0.1:hidden/hidden@"))
    assert "hidden" not in str(caught.value)
    for plain in ("http://[::1]:80/a@b", "http://h:80/a@b", "zip://a::s3://b/c@d", "file://C:/a@b"):
        assert str(Location.of(plain)) == plain
