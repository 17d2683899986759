import json
import os

import h5py
import numpy as np
import pytest

import datasource as ds

from ..contract import SourceContract, leaves
from ..helpers import SAMPLES
from .test_quicklz import literal_file


def lists(first, count, dtype="f4"):
    n = np.arange(first, first + count).astype(dtype)
    return {"x": [n[:, None] * [k, 1] for k in np.arange(11, dtype=dtype)], "y": [n], "w": []}


def write(path, arrays):
    with h5py.File(path, "w") as root:
        root["n"] = [len(arrays["x"][0])]
        for letter, members in arrays.items():
            root[f"{letter}_listlength"] = [len(members) or 1]
            for n, array in enumerate(members or [np.empty(0, "f4")]):
                root[f"{letter}{n}_shape"] = array.shape
                if path.suffix == ".meta":
                    data = literal_file(array.astype("<f4").tobytes()) if array.size else b"\1"
                    path.with_suffix(f".{letter}.{n}").write_bytes(data)
                else:
                    root.create_dataset(f"{letter}{n}", data=array.astype(arrays["y"][0].dtype))
    return path


class TestContract(SourceContract):
    @pytest.fixture
    def make(self, tmp_path):
        parts = {"a.meta": (0, 6), "b.meta": (6, 0), "c.z": (6, 8)}
        paths = [write(tmp_path / name, lists(*rows)) for name, rows in parts.items()]
        return lambda **options: ds.DeepJetDataSource(paths, **options)

    @pytest.fixture
    def expected(self):
        columns = [array.astype("f4").reshape(14, -1) for array in leaves(lists(0, 14))]
        return list(zip(*columns, strict=True))


def test_four_lists_in_numeric_order_with_the_stored_dtype(tmp_path):
    source = ds.DeepJetDataSource(write(tmp_path / "a.z", lists(0, 5, "i2")))
    for reader in source, ds.DataSourceWithFileCache(source):
        x, [y], w, z = next(iter(ds.Loader(reader, 5)))
        assert [array[1, 0] for array in x] == list(range(11))
        assert (y.dtype, y.shape, w, z) == (np.int16, (5, 1), [], [])


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
@pytest.mark.parametrize("name", ["sample.z", "sample.meta"])
def test_agrees_with_deepjetcore(name):
    recorded = json.loads((SAMPLES / "deepjetcore" / f"{name}.json").read_text())
    (batch,) = ds.Loader(ds.DeepJetDataSource(SAMPLES / "deepjetcore" / name), 12)
    for letter, arrays in zip("xywz", batch, strict=True):
        assert [a.astype("f4").tolist() for a in arrays] == [a["values"] for a in recorded[letter]]


def test_siblings_are_guarded(tmp_path):
    path, sibling = write(tmp_path / "a.meta", lists(0, 5)), tmp_path / "a.y.0"
    source = ds.DeepJetDataSource(path)
    ds.DataSourceWithFileCache(ds.DeepJetDataSource(path), tmp_path / "cache").close()
    os.truncate(sibling, 30)
    with pytest.raises(ds.DataSourceError, match=r"a\.y\.0: it has changed"):
        source[0]
    with pytest.raises(ds.DataSourceError, match=r"a\.y\.0 cannot be read: it has 30 bytes"):
        ds.DataSourceWithFileCache(ds.DeepJetDataSource(path), tmp_path / "cache")
    sibling.unlink()
    with pytest.raises(ds.DataSourceError, match=r"a\.y\.0: No such file"):
        ds.DeepJetDataSource(path)


@pytest.mark.parametrize(
    ("suffix", "name", "value", "message"),
    [
        (".z", "n", [4], "'x0' has 5 rows, but 'n' is 4"),
        (".z", "y0", None, "'y0' is not a numeric dataset"),
        (".z", "x_listlength", [10**12], "no usable 'x11_shape'"),
        (".z", "n", None, "not a DeepJetCore 1.x file"),
        (".meta", "x3_shape", [5, 10**12], r"a\.x\.3 is too short"),
        (".meta", "x3_shape", [5, -2], "whole numbers"),
    ],
)
def test_bad_metadata(tmp_path, suffix, name, value, message):
    with h5py.File(path := write(tmp_path / f"a{suffix}", lists(0, 5)), "r+") as root:
        del root[name]
        if value:
            root[name] = value
    with pytest.raises(ds.DataSourceError, match=message):
        ds.DeepJetDataSource(path)
