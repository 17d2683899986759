import json

import pytest

import datasource as ds

from ..cli.conftest import run
from ..helpers import configure
from . import test_csv, test_hdf5
from .data import checked_epoch, nnabla_cache

__all__ = ["run"]


@pytest.fixture(autouse=True)
def quiet():
    configure(show_progress=False)


def test_convert_to_a_bucket_and_inspect_it(run, bucket, tmp_path):
    test_csv.write(tmp_path)
    flags = " ".join(f"--storage-option {key}={value}" for key, value in bucket.options.items())
    url = f"{bucket.url}/cache"
    convert = f"convert {tmp_path}/data.csv {url} --compression zstd {flags}"
    assert run(convert) == f"{url}: 12 records\n"
    assert "is not empty" in run(convert, 1)
    assert "already up to date" in run(f"{convert} -F")
    facts = json.loads(run(f"info {url}/cache_index.csv --json {flags}"))
    assert facts["built_from"]["format"] == ".npy with zstd"
    assert "all checksums match" in run(f"verify {url} {flags}")
    chunk = f"{url}/{bucket.names('cache')[0]}"
    bucket.system.pipe(chunk, bucket.system.cat(chunk)[:-1] + b"\xff")
    assert f"{chunk}: bytes" in run(f"verify {url} {flags}", 1)
    bucket.system.pipe(f"{bucket.url}/mine/original.csv", b"mine")
    assert "would be overwritten" in run(f"{convert.replace('/cache ', '/mine ')} -F", 1)


def test_each_kind_of_source_on_a_web_server(run, web, tmp_path):
    test_csv.write(web.root)
    test_hdf5.write(web.root)
    nnabla_cache(web.root / "old", ".npy")
    (web.root / "files.txt").write_text("run0/data.h5\nrun1/data.h5\n")
    web.authorization = "hunter1"
    flags = '--storage-option headers={"Authorization":"hunter1"}'
    for name, size in {
        "data.csv": "12",
        "run0/data.h5": "1,000",
        "files.txt": "2,000",
        "old": "200",
    }.items():
        shown = run(f"verify {web.url}/{name}?token=hunter2 {flags}")
        assert shown.startswith(f"{web.url}/{name}: {size} records")
    run(f"convert {web.url}/old {tmp_path}/new --compression gzip {flags}")
    assert checked_epoch(ds.CacheDataSource(tmp_path / "new"), 200) == list(range(200))
    assert "403" in run(f"info {web.url}/old", 1)
    assert "hunter" not in run(f"info {web.url} {web.url}?token=hunter2 {flags}", 2)
    assert "hunter" not in run(f"info {web.url} --storage-option hunter3", 2)
