import gc
import pickle
import traceback

import h5py
import numpy as np
import pytest

import datasource as ds

from ..contract import loader, stream
from ..helpers import configure
from ..sources import test_returnn
from .data import BYTES, SIZE, checked_epoch, noise

ALL = list(range(SIZE))


def write(folder, seed=0, **options):
    """Two files of the same name."""
    for number, rows in enumerate(np.array_split(np.arange(SIZE), 2)):
        (folder / f"run{number}").mkdir(exist_ok=True, parents=True)
        with h5py.File(folder / f"run{number}" / "data.h5", "w") as file:
            file.create_dataset("x", data=noise(seed=seed)[rows], **options)
            file["y"] = rows


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("options", [{}, {"chunks": (25, 1000), "compression": "gzip"}])
def test_files_on_a_web_server(web, options, ranges):
    write(web.root, **options)
    configure(block_size=25_000)
    web.ranges = ranges
    web.faults += [503, "hang up"]
    source = ds.Hdf5DataSource([f"{web.url}/run{n}/data.h5" for n in range(2)], shuffle=True)
    assert sorted(checked_epoch(source)) == ALL
    assert not ranges or web.chunk_bytes() < 2 * BYTES  # Headers come in pages.
    assert sorted(checked_epoch(pickle.loads(pickle.dumps(source)))) == ALL
    assert gc.isenabled()
    write(web.root, seed=1, **options)
    with pytest.raises(ds.DataSourceError, match=f"{web.url}/run0/data.h5: it has changed"):
        checked_epoch(source)


def test_a_glob_in_a_bucket(bucket, tmp_path):
    write(tmp_path)
    for path in tmp_path.glob("*/*.h5"):
        bucket.system.put_file(str(path), f"{bucket.url}/{path.relative_to(tmp_path)}")
    source = ds.Hdf5DataSource(f"{bucket.url}/run*/*.h5", storage_options=bucket.options)
    assert checked_epoch(source) == ALL
    with pytest.raises(ds.DataSourceError, match="no file matches"):
        ds.Hdf5DataSource(f"{bucket.url}/*.hdf", storage_options=bucket.options)


def test_a_remote_list_names_remote_files_only(web):
    write(web.root)
    listing = web.root / "run0" / "files.txt"
    listing.write_text("data.h5\n../run1/data.h5\n")
    assert checked_epoch(ds.Hdf5DataSource(f"{web.url}/run0/files.txt")) == ALL
    for line in (web.root / "run0/data.h5", f"file://{web.root}/run0/data.h5", "../../data.h5"):
        listing.write_text(str(line))
        with pytest.raises(ds.DataSourceError, match="line 1: a remote file may"):
            ds.Hdf5DataSource(f"{web.url}/run0/files.txt")


def test_errors_and_manifests_have_no_credentials(web, tmp_path):
    write(web.root)
    url = web.url.replace("//", "//alice:hunter2@") + "/run0/data.h5?token=hunter3"
    ds.DataSourceWithFileCache(ds.Hdf5DataSource(url), tmp_path).close()
    assert b"hunter" not in next(tmp_path.glob("*.json")).read_bytes()
    with pytest.raises(ds.DataSourceError, match="has no dataset") as caught:
        ds.Hdf5DataSource(url, ["z"])
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_root_file(web):
    uproot = pytest.importorskip("uproot")
    with uproot.recreate(web.root / "jets.root") as file:
        file.mktree("tree", {"pt": np.float32}).extend({"pt": np.arange(9, dtype=np.float32)})
    source = ds.RootDataSource(f"{web.url}/jets.root", groups={"x": ["pt"]})
    assert next(iter(ds.Loader(source, 9)))["x"].ravel().tolist() == list(range(9))


def test_a_returnn_file(web):
    test_returnn.write(web.root / "speech.hdf", [test_returnn.sequence(n) for n in range(20)])
    local, remote = (ds.ReturnnDataSource(f"{at}/speech.hdf") for at in (web.root, web.url))
    assert stream(loader(remote)) == stream(loader(local))
    assert remote.size == 20
