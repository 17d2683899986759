import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import datasource as ds

from ..contract import SourceContract, loader, stream
from ..helpers import arrays, configure, epoch
from ..test_contract import varied

CODECS = ["zstd", "lzf", "gzip"]


def images(size=50):
    """Blocks that compress well, blocks that do not, and dtypes that HDF5 lacks."""
    noise = np.random.default_rng(0).integers(0, 256, (size, 20, 5), np.uint8)
    return ds.ArrayDataSource(
        {
            "flat": np.arange(size, dtype=np.float32)[:, None].repeat(300, 1),
            "noise": noise,
            "word": np.array([f"word {n}" for n in range(size)]),
            "nothing": np.empty((size, 0), np.int16),
            "label": np.arange(size),
        }
    )


def chunks_in(folder):
    return sorted(path for path in Path(folder).iterdir() if path.suffix in (".npy", ".h5"))


@pytest.fixture(autouse=True)
def small_chunks():
    configure(data_source_file_cache_size=21, block_size=10_000)


class TestVaryingShapes(SourceContract):
    same_shapes = False

    @pytest.fixture(params=CODECS)
    def make(self, request, expected):
        configure(data_source_file_cache_size=10, block_size=3000)
        return lambda **o: ds.DataSourceWithFileCache(expected, compression=request.param, **o)

    @pytest.fixture
    def expected(self):
        return [varied(n) | {"long": np.full(90 + n // 12 * n, n)} for n in range(23)]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("window", ["2 GiB", 20_000])
def test_files_are_smaller_and_epochs_are_the_same(codec, window):
    caches = [ds.DataSourceWithFileCache(images(), compression=own) for own in (None, codec)]
    configure(shuffle_window=window)
    folders = [cache.cache_dir for cache in caches]
    before, after = (sum(path.stat().st_size for path in chunks_in(own)) for own in folders)
    first, second = (stream(loader(ds.CacheDataSource(own, shuffle=True))) for own in folders)
    assert after < before
    assert first == second
    assert sorted(second) == sorted(stream(loader(images())))


@pytest.mark.parametrize("codec", ["lzf", "gzip"])
def test_any_hdf5_reader_reads_h5_chunks(codec, tmp_path):
    ds.DataSourceWithFileCache(images(), tmp_path, compression=codec).close()
    with h5py.File(chunks_in(tmp_path)[-1]) as file:
        assert file["flat"].compression == codec
        np.testing.assert_array_equal(file["flat"][:, -1], np.arange(42, 50))
        np.testing.assert_array_equal(file["noise"][-1], images()[49][1])


def test_numpy_refuses_zstd_chunks(tmp_path):
    ds.DataSourceWithFileCache(arrays(30), tmp_path, compression="zstd").close()
    with pytest.raises(ValueError, match="compressed data: open this cache with datasource"):
        np.load(chunks_in(tmp_path)[0], allow_pickle=True)


@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_frame_is_an_error_and_is_repaired_from_the_source(codec, tmp_path):
    with ds.DataSourceWithFileCache(images(), tmp_path, compression=codec) as cache:
        chunk = cache._datasource_view().records.manifest.chunks[1]
    path, whole = tmp_path / chunk.name, (tmp_path / chunk.name).read_bytes()
    damaged = bytearray(whole)
    damaged[chunk.variables[0].values.compressed.starts[1] + 9] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ds.DamagedCacheError, match=f"{chunk.name}.*checksum"):
        epoch(ds.CacheDataSource(tmp_path))
    assert epoch(ds.DataSourceWithFileCache(images(), tmp_path, compression=codec)) == [*range(50)]
    assert path.read_bytes() == whole


def test_another_compression_is_another_cache(tmp_path):
    names = []
    for codec in (None, "zstd", "zstd"):
        ds.DataSourceWithFileCache(arrays(30), tmp_path, compression=codec).close()
        names.append(chunks_in(tmp_path))
    assert names[0] != names[1] == names[2]


@pytest.mark.parametrize("codec", CODECS)
def test_an_empty_source(codec):
    assert epoch(ds.DataSourceWithFileCache(arrays(0), compression=codec)) == []


def test_bad_choices_are_refused(monkeypatch):
    with pytest.raises(ds.DataSourceError, match="'zstd', 'lzf' or 'gzip', not 'xz'"):
        ds.DataSourceWithFileCache(arrays(3), compression="xz")
    with pytest.raises(ds.DataSourceError, match=r"goes with the format \.h5"):
        ds.DataSourceWithFileCache(arrays(3), format="npy", compression="lzf")
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(ds.DataSourceError, match=r"checkout.*'\.\[compress\]'"):
        ds.DataSourceWithFileCache(arrays(3), compression="zstd")
