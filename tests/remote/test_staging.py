import pickle

import pytest

import datasource as ds
from datasource import records
from datasource.storage import remote

from ..helpers import configure, output_of, start_python
from .data import BYTES, SIZE, build, checked_epoch, disk_use, source

ALL = list(range(SIZE))


@pytest.fixture
def little_memory(monkeypatch):
    """Scale the reader's own buffers down with the data, so that blocks are really dropped."""
    monkeypatch.setattr(records, "SLAB_BYTES", 20_000)
    monkeypatch.setattr(remote, "_READERS_BYTES", 200_000)


def copies(folder):
    return sorted(folder.glob("*.staged"))


@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}])
def test_a_copy_that_fits_is_downloaded_once_and_mapped(web, tmp_path, options):
    build(web.root, **options)
    expected = checked_epoch(ds.CacheDataSource(web.root, shuffle=True))
    for downloads in (True, False):
        with ds.CacheDataSource(web.url, True, local_dir=tmp_path, max_local_bytes="3 MB") as own:
            assert checked_epoch(own) == expected
            assert own._datasource_view().records.resident
        assert (BYTES / 3 < web.chunk_bytes() < 1.01 * BYTES) == downloads
    checked_epoch(ds.CacheDataSource(web.url, local_dir=tmp_path))
    assert web.chunk_bytes() <= 1


def test_a_compressed_cache_that_fits_only_as_it_is_stays_whole(web, tmp_path):
    build(web.root, compression="zstd")
    for _ in range(2):
        web.chunk_bytes()
        with ds.CacheDataSource(web.url, local_dir=tmp_path, max_local_bytes="1.5 MB") as own:
            assert checked_epoch(own) == ALL
    assert web.chunk_bytes() <= 1
    assert disk_use(tmp_path) <= 1_500_000


@pytest.mark.parametrize("ranges", [True, False])
def test_a_small_budget_bounds_disk_and_downloads(web, tmp_path, little_memory, ranges):
    build(web.root)
    web.ranges, budget, peaks = ranges, BYTES // 10, []

    def watch(batch, _):
        peaks.append(disk_use(tmp_path))
        return batch

    cache = ds.CacheDataSource(web.url, True, local_dir=tmp_path, max_local_bytes=budget)
    batches = ds.Loader(cache, 20, transform=watch)
    orders = [checked_epoch(batches) for _ in range(2)]
    assert sorted(orders[0]) == sorted(orders[1]) == ALL != orders[0] != orders[1]
    assert budget / 2 < max(peaks) <= budget
    assert 1.5 * BYTES < web.chunk_bytes() <= 1.1 * 2 * BYTES


def test_the_budget_is_a_setting_of_the_order(web, tmp_path):
    build(web.root)

    def opened(folder, budget):
        cache = ds.CacheDataSource(web.url, True, local_dir=folder, max_local_bytes=budget)
        return ds.Loader(cache, 50)

    narrow = opened(tmp_path / "a", 300_000)
    with pytest.raises(ds.StateError, match="order"):
        opened(tmp_path / "b", "1 GB").load_state_dict(narrow.state_dict())
    configure(shuffle_window=100_000)
    assert checked_epoch(narrow) == checked_epoch(ds.CacheDataSource(web.root, shuffle=True))


RANK = """
    import sys
    import datasource as ds
    from tests.remote.data import checked_epoch

    url, folder, budget = sys.argv[1:]
    cache = ds.CacheDataSource(url, True, local_dir=folder, max_local_bytes=budget)
    print("ready", flush=True)
    input()
    print(*checked_epoch(ds.SlicedDataSource.for_rank(cache)))
"""


@pytest.mark.parametrize("budget", ["1 GB", BYTES // 5])
def test_ranks_on_a_node_share_the_copy(web, tmp_path, budget):
    build(web.root)
    ranks = [start_python(RANK, web.url, tmp_path, budget, RANK=n, WORLD_SIZE=3) for n in range(3)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert sorted(int(word) for rank in ranks for word in output_of(rank).split()) == ALL
    assert web.chunk_bytes() <= 1.1 * BYTES
    assert len(copies(tmp_path)) == 1


def test_a_changed_remote_is_never_served_from_the_copy(web, tmp_path):
    build(web.root)
    with ds.CacheDataSource(web.url, local_dir=tmp_path) as old:
        checked_epoch(old)
        build(web.root, seed=1)
        with pytest.raises(ds.DataSourceError, match=f"{web.url}.*replaced.*open it again"):
            checked_epoch(old)
    assert checked_epoch(ds.CacheDataSource(web.url, local_dir=tmp_path), seed=1) == ALL
    assert len(copies(tmp_path)) == 1


@pytest.mark.parametrize(
    ("budget", "codec"), [("1 GB", None), ("1 GB", "zstd"), ("1.5 MB", "zstd")]
)
def test_a_damaged_copy_is_fetched_again(web, tmp_path, budget, codec):
    build(web.root, compression=codec)
    with ds.CacheDataSource(web.url, local_dir=tmp_path, max_local_bytes=budget) as cache:
        checked_epoch(cache)
    with copies(tmp_path)[0].open("r+b") as file:
        file.seek(500_000)
        file.write(b"garbage")
    web.chunk_bytes()
    cache = ds.CacheDataSource(web.url, local_dir=tmp_path, max_local_bytes=budget)
    assert checked_epoch(cache) == ALL
    assert 1000 < web.chunk_bytes() < BYTES / 5


def test_caches_share_the_budget_and_only_idle_ones_are_evicted(web, tmp_path):
    configure(local_dir=tmp_path, max_local_bytes="4.5 MB")
    (tmp_path / "notes.txt").write_text("mine")
    for seed in range(3):
        build(web.root / str(seed), seed=seed, local_dir="")
    held = ds.CacheDataSource(f"{web.url}/0")
    for seed in (0, 1, 2, 1):
        with ds.CacheDataSource(f"{web.url}/{seed}") as cache:
            assert checked_epoch(cache, seed=seed) == ALL
            assert disk_use(tmp_path) <= 4_500_000
    assert web.chunk_bytes() == pytest.approx(4 * BYTES, rel=0.01)
    assert checked_epoch(held) == ALL
    assert web.chunk_bytes() == 0
    assert (tmp_path / "notes.txt").exists()


def test_without_room_it_streams(web, tmp_path, caplog):
    build(web.root)
    assert checked_epoch(ds.CacheDataSource(web.url, local_dir=tmp_path, max_local_bytes=9)) == ALL
    assert "no room" in caplog.text
    assert not copies(tmp_path)


def test_a_slow_folder_is_staged_and_a_rebuild_does_not_disturb_it(web, tmp_path):
    slow, fast = tmp_path / "slow", tmp_path / "fast"
    cache = ds.DataSourceWithFileCache(source(), slow, local_dir=fast)
    build(slow, seed=1)
    assert checked_epoch(cache) == ALL
    assert copies(fast)[0].stat().st_blocks * 512 >= BYTES
    assert checked_epoch(ds.CacheDataSource(slow, local_dir=fast), seed=1) == ALL


@pytest.mark.parametrize("budget", ["1 GB", BYTES // 5])
@pytest.mark.parametrize("damage", ["garbled", "deleted"])
def test_a_staged_folder_is_repaired_from_its_source(web, tmp_path, budget, damage):
    slow, fast = tmp_path / "slow", tmp_path / "fast"
    build(slow)
    cache = ds.DataSourceWithFileCache(source(), slow, local_dir=fast, max_local_bytes=budget)
    chunk = sorted(slow.glob("*.npy"))[3]
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:5000] + b"garbage" + whole[5007:])
    if damage == "deleted":
        chunk.unlink()
    assert checked_epoch(cache) == checked_epoch(pickle.loads(pickle.dumps(cache))) == ALL
    assert chunk.read_bytes() == whole
    assert len(copies(fast)) == 1
