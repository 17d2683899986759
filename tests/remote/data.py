"""Caches that are large enough to count bytes with."""

import numpy as np

import datasource as ds

from ..helpers import configure

SIZE, ROW = 2000, 1000
BYTES = SIZE * (ROW + 8)


def noise(size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(0, 16, (size, ROW), np.uint8)


def source(size=SIZE, seed=0):
    return ds.ArrayDataSource({"x": noise(size, seed), "y": np.arange(size)})


def build(folder, size=SIZE, seed=0, **options):
    configure(data_source_file_cache_size=100, block_size=20 * (ROW + 8))
    ds.DataSourceWithFileCache(source(size, seed), folder, **options).close()


def checked_epoch(batches, size=SIZE, seed=0):
    """The order of an epoch, each of whose records must have its right values."""
    expected, order = noise(size, seed), []
    for x, y in batches if isinstance(batches, ds.Loader) else ds.Loader(batches, 50):
        np.testing.assert_array_equal(x, expected[y])
        order += y.tolist()
    return order


def disk_use(folder):
    return sum(
        max(s.st_size, s.st_blocks * 512) for s in map(_status, [folder, *folder.iterdir()]) if s
    )


def _status(path):
    try:
        return path.stat()
    except FileNotFoundError:  # Lock files come and go.
        return None


def nnabla_cache(folder, suffix, seed=0):
    """A cache of 200 records as nnabla lays it out."""
    import h5py

    folder.mkdir(exist_ok=True)
    rows = []
    for first in range(0, 200, 50):
        arrays = {"x": noise(200, seed)[first : first + 50], "y": np.arange(first, first + 50)}
        name = f"cache_{first:08d}_{first + 49:08d}{suffix}"
        rows.append(f"{name},50\n")
        if suffix == ".h5":
            with h5py.File(folder / name, "w") as file:
                file.update(arrays)
        else:
            (folder / "cache_info.csv").write_text("x\ny\n")
            with open(folder / name, "wb") as file:
                for array in arrays.values():
                    np.save(file, array)
    (folder / "cache_index.csv").write_text("".join(rows))
