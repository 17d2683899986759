import multiprocessing
import pickle
import shutil

import pytest

import datasource as ds

from ..contract import SourceContract
from ..helpers import configure, records
from ..test_contract import varied
from .data import BYTES, SIZE, build, checked_epoch, nnabla_cache

WAYS = {
    "streamed": {},
    "mirror": {"max_local_bytes": "1 MB"},
    "ring": {"max_local_bytes": 12_300, "format": "h5"},
    "no ranges": {"ranges": False, "window": 400, "compression": "zstd", "max_local_bytes": "1 MB"},
}


def opener(name, web, folder, expected):
    way = dict(WAYS[name])
    budget, web.ranges = way.pop("max_local_bytes", None), way.pop("ranges", True)
    configure(data_source_file_cache_size=10, block_size=2000)
    window = way.pop("window", "2 GiB")
    ds.DataSourceWithFileCache(expected, web.root, **way).close()
    configure(shuffle_window=window)
    staging = {"local_dir": folder, "max_local_bytes": budget} if budget else {}
    return lambda **options: ds.CacheDataSource(web.url, **staging, **options)


class TestFixedShapes(SourceContract):
    @pytest.fixture(params=["streamed", "mirror"])
    def make(self, request, web, tmp_path, expected):
        return opener(request.param, web, tmp_path, expected)

    @pytest.fixture
    def expected(self):
        return records(23)


class TestVaryingShapes(SourceContract):
    same_shapes = False

    @pytest.fixture(params=["ring", "no ranges"])
    def make(self, request, web, tmp_path, expected):
        return opener(request.param, web, tmp_path, expected)

    @pytest.fixture
    def expected(self):
        return [varied(n) | {"long": "ab" * 150 + str(n)} for n in range(23)]


@pytest.mark.parametrize("window", ["2 GiB", BYTES // 7])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"compression": "gzip"}])
def test_a_url_gives_the_epochs_of_its_folder(web, window, options):
    build(web.root / "a b", **options)
    configure(shuffle_window=window)
    local = ds.Loader(ds.CacheDataSource(web.root / "a b", shuffle=True), 50)
    remote = ds.Loader(ds.CacheDataSource(f"{web.url}/a%20b/", shuffle=True), 50)
    assert [checked_epoch(remote) for _ in range(2)] == [checked_epoch(local) for _ in range(2)]


def test_training_starts_before_the_download_ends(web, tmp_path):
    build(web.root, size=20_000)
    configure(shuffle_window=BYTES // 2)
    web.latency = 0.01
    with ds.CacheDataSource(web.url, shuffle=True, local_dir=tmp_path) as source:
        next(iter(ds.Loader(source, 50, transform=lambda batch, _: batch)))
        assert 0 < web.chunk_bytes() < 10 * BYTES / 4


def test_only_the_chosen_variables_are_fetched(web):
    build(web.root)
    batches = ds.Loader(ds.CacheDataSource(web.url), 50, variables=["y"])
    assert sum(len(batch[0]) for batch in batches) == SIZE
    assert web.chunk_bytes() < BYTES / 100


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_nnablas_caches_are_read_and_never_served_once_changed(web, tmp_path, suffix, ranges):
    nnabla_cache(web.root, suffix)
    web.ranges = ranges
    old = ds.CacheDataSource(web.url, local_dir=tmp_path)
    assert checked_epoch(old, 200) == list(range(200))
    nnabla_cache(web.root, suffix, seed=1)
    with pytest.raises(ds.DataSourceError, match="changed since it was opened"):
        checked_epoch(old, 200)
    assert len(checked_epoch(ds.CacheDataSource(web.url, local_dir=tmp_path), 200, seed=1)) == 200


def test_other_fsspec_urls(web, tmp_path):
    build(tmp_path / "cache", size=200)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "cache")
    for url in (f"file://{tmp_path}/cache", f"zip://cache::file://{archive}"):
        assert checked_epoch(ds.CacheDataSource(url), 200) == list(range(200))


def test_a_url_without_a_cache_says_so(web):
    with pytest.raises(ds.DataSourceError, match=f"{web.url}/none is not a cache"):
        ds.CacheDataSource(f"{web.url}/none")
    with pytest.raises(ds.DataSourceError, match=r"nowhere://x.*not known"):
        ds.CacheDataSource("nowhere://x")


def test_a_pickle_of_a_replaced_cache_is_refused(web):
    build(web.root, size=200)
    pickled = pickle.dumps(ds.CacheDataSource(web.url))
    build(web.root, size=200, seed=1)
    with pytest.raises(ds.DataSourceError, match="has changed since"):
        pickle.loads(pickled)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_on(web, tmp_path):
    build(web.root)
    source = ds.CacheDataSource(web.url, local_dir=tmp_path)
    source[0]
    child = multiprocessing.get_context("fork").Process(target=checked_epoch, args=[source])
    child.start()
    child.join(60)
    assert child.exitcode == 0
