import json
from pathlib import Path

import pytest

import datasource as ds

from ..contract import loader, stream
from ..helpers import SAMPLES
from ..physics import test_deepjet as deepjet
from ..sources import test_hdf5 as hdf5
from ..sources import test_returnn as returnn


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hdf5.several(tmp_path, [3, 4])


def assert_handles(run, arguments, source):
    facts = json.loads(run(f"info {arguments} --json"))
    assert facts["records"] == len(source)
    assert tuple(variable["name"] for variable in facts["variables"]) == source.variables
    header, *rows = run(f"show {arguments} -n 2").splitlines()
    assert (header.split(), len(rows)) == (["record", *source.variables], 2)
    assert "all readable" in run(f"verify {arguments}")
    run(f"convert {arguments} cache")
    assert stream(loader(ds.CacheDataSource("cache"))) == stream(loader(source))
    assert "up to date" in run(f"convert {arguments} cache -F")


@pytest.mark.parametrize("source", ["*.h5", "files.txt", "files"])
def test_hdf5(run, source):
    for name in "files.txt", "files":
        Path(name).write_text("# Two parts\n\n0000.h5\n0001.h5\n", "utf-16")
    assert_handles(
        run, f"{source} --variable y --variable x", ds.Hdf5DataSource("*.h5", ["y", "x"])
    )


def test_a_file_is_known_by_its_content(run):
    Path("0000.h5").rename("data.bin")
    assert_handles(run, "data.bin", ds.Hdf5DataSource("data.bin"))


@pytest.mark.parametrize("name", ["a.z", "a.meta", "a.h5"])
def test_deepjetcore(run, name):
    assert_handles(run, name, ds.DeepJetDataSource(deepjet.write(Path(name), deepjet.lists(0, 4))))


@pytest.mark.parametrize("variables", [None, ["classes"]])
def test_returnn(run, variables):
    returnn.write("a.hdf", [returnn.sequence(n) for n in range(5)])
    flags = "--variable classes" if variables else ""
    assert_handles(run, f"a.hdf {flags}", ds.ReturnnDataSource("a.hdf", variables))


def test_root(run):
    pytest.importorskip("uproot")
    from ..physics.test_root import write

    write("a.root.1", range(12))
    groups = {"id": "id", "jet": (["pt"], None, "f8"), "tracks": (["a", "b"], 3)}
    truth = {"heavy": ["isB", "isC"], "isL": "isL", "isB": "isB"}
    source = ds.RootDataSource(
        "a.root.1", None, groups, truth=truth, undefined="bad", limit=9, missing=2
    )
    flags = "--tree dir/t --group id --group jet=pt::f8 --group tracks=a,b:3 --limit 9 --missing 2"
    assert_handles(
        run, f"a.root.1 {flags} --truth heavy=isB,isC --truth isL,isB --undefined bad", source
    )
    assert "a name of its own" in run("info a.root.1 --group x=pt --group x=id", 1)


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
def test_returnns_own_file(run):
    Path("a.hdf").symlink_to(SAMPLES / "returnn" / "simple_writer.hdf")
    assert_handles(run, "a.hdf", ds.ReturnnDataSource("a.hdf"))


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("info *.root", 1, "no file matches '*.root'"),
        ("info broken.h5", 1, "broken.h5: it cannot be read as HDF5"),
        ("info files.txt", 1, "files.txt, line 2: no file matches 'lost.h5'"),
        ("info 0000.h5 --variable z", 1, "no dataset or group 'z'"),
        ("info 0000.h5 --limit 0", 1, "--limit does not apply to HDF5 files"),
        ("info a.root --group a,b", 2, "expected NAME=BRANCH"),
        ("info a.h5 memory://me:secret@store/a.h5", 2, "arguments: memory://store/a.h5"),
    ],
)
def test_errors(run, command, status, message):
    Path("broken.h5").write_text("<html>")
    Path("files.txt").write_text("0000.h5\nlost.h5\n")
    assert message in run(command, status)


def test_urls(run, tmp_path):
    fsspec = pytest.importorskip("fsspec")
    store = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put_file("0001.h5", f"{store}/a.h5")
    assert_handles(run, f"{store}/a.h5", ds.Hdf5DataSource("0001.h5"))
    ds.copy_cache("cache", f"{store}/cache")
    assert json.loads(run(f"info {store}/cache --json"))["records"] == 4
    assert run(f"show {store}/cache") == run("show cache")
    assert "4 records" in run(f"verify {store}/cache")
