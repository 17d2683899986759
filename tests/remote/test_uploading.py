import pytest

import datasource as ds
from datasource.storage.locations import Location
from datasource.storage.published import read_published
from datasource.storage.uploading import _Upload

from ..helpers import SelfShuffling, configure, epoch
from .data import build, checked_epoch, nnabla_cache, source

ALL = list(range(200))


def opened(bucket, folder="cache"):
    return ds.CacheDataSource(f"{bucket.url}/{folder}", storage_options=bucket.options)


@pytest.fixture(autouse=True)
def few_chunks():
    configure(data_source_file_cache_size=100)


def test_a_cache_is_built_to_a_store_reused_and_replaced(bucket, isolated):
    def cached(user_code, key):
        url, options = f"{bucket.url}/cache", bucket.options
        return ds.DataSourceWithFileCache(user_code, url, key=key, storage_options=options)

    assert epoch(cached(SelfShuffling(200), 1)) == ALL
    assert not list(isolated.iterdir())
    names, again = bucket.names("cache"), SelfShuffling(200)
    assert epoch(cached(again, 1)) == ALL
    assert again.calls < 50
    assert bucket.names("cache") == names
    assert not any(b"dummy" in bucket.system.cat(f"{bucket.url}/cache/{n}") for n in names)
    bucket.system.rm(f"{bucket.url}/cache/{names[0]}")
    assert epoch(cached(again, 1)) == ALL
    assert epoch(cached(SelfShuffling(150), 2)) == epoch(opened(bucket)) == ALL[:150]
    assert set(names) & set(bucket.names("cache")) == {"cache_index.csv", "cache_info.csv"}


def test_without_a_key_each_builder_reads_its_own_records(bucket):
    url, options = f"{bucket.url}/cache", bucket.options
    caches = [
        ds.DataSourceWithFileCache(SelfShuffling(n), url, storage_options=options) for n in (5, 9)
    ]
    assert list(map(epoch, [*caches, opened(bucket)])) == [ALL[:5], ALL[:9], ALL[:9]]


def test_an_upload_that_fails_at_any_step_shows_no_part_of_itself(bucket, tmp_path, monkeypatch):
    write, outcomes = Location.write_bytes, []

    def copy_failing_at(step):
        left = iter(range(step))

        def failing(self, data):
            if next(left, None) is None:
                raise KeyboardInterrupt
            write(self, data)

        monkeypatch.setattr(Location, "write_bytes", failing)
        try:
            ds.copy_cache(tmp_path, f"{bucket.url}/cache", storage_options=bucket.options)
        except KeyboardInterrupt:
            return True

    for size in (200, 150):
        build(tmp_path, size=size)
        for step in range(20):
            failed = copy_failing_at(step)
            try:
                outcomes.append(len(checked_epoch(opened(bucket), 200)))
            except ds.DataSourceError:
                outcomes.append(0)
            if not failed:
                break
    assert outcomes == [0] * 5 + [200] * 5 + [150] * 2


def test_a_copy_there_and_back_is_the_same_cache(bucket, tmp_path):
    build(tmp_path / "a", size=200, compression="lzf")
    build(tmp_path / "b", size=100, seed=1)
    ds.copy_cache(tmp_path / "a", f"{bucket.url}/cache", storage_options=bucket.options)
    reader = ds.CacheDataSource(tmp_path / "b")
    ds.copy_cache(f"{bucket.url}/cache", tmp_path / "b", storage_options=bucket.options)
    assert checked_epoch(reader, 100, seed=1) == ALL[:100]
    reader.close()
    with ds.DataSourceWithFileCache(source(200), tmp_path / "b", compression="lzf") as reused:
        assert checked_epoch(reused, 200) == ALL
    assert sorted(path.name for path in (tmp_path / "b").glob("cache*")) == bucket.names("cache")


def test_nnablas_cache_is_copied_with_its_csv(bucket, tmp_path):
    nnabla_cache(tmp_path, ".npy")
    (tmp_path / "original.csv").write_text("x,y\n")
    ds.copy_cache(tmp_path, f"{bucket.url}/cache", storage_options=bucket.options)
    assert checked_epoch(opened(bucket), 200) == ALL
    assert "original.csv" in bucket.names("cache")


def test_damage_is_not_copied(web, tmp_path):
    build(tmp_path / "a", size=200)
    chunk = next((tmp_path / "a").glob("*.npy"))
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"\xff")
    with pytest.raises(ds.DamagedCacheError, match=chunk.name):
        ds.copy_cache(tmp_path / "a", f"file://{tmp_path}/b")
    with pytest.raises(ds.DataSourceError, match="has not finished"):
        ds.CacheDataSource(tmp_path / "b")


def test_a_web_server_is_reused_but_never_written_to(web):
    build(web.root, size=200)
    assert checked_epoch(ds.DataSourceWithFileCache(source(200), web.url), 200) == ALL
    with pytest.raises(ds.DataSourceError, match="cannot be written to"):
        ds.DataSourceWithFileCache(source(100), web.url)


@pytest.mark.parametrize("remote", [True, False])
def test_the_next_upload_deletes_what_a_failed_one_left(bucket, tmp_path, monkeypatch, remote):
    target = f"{bucket.url}/cache" if remote else tmp_path / "target"
    build(tmp_path / "bad", size=200, seed=1)
    build(tmp_path / "good", size=200)

    def chunks():
        names = bucket.names("cache") if remote else [path.name for path in target.iterdir()]
        return {name for name in names if name.endswith(".npy")}

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(_Upload, "publish", lambda _: 1 / 0)
        ds.copy_cache(tmp_path / "bad", target, storage_options=bucket.options)
    left = chunks()
    ds.copy_cache(tmp_path / "good", target, storage_options=bucket.options)
    assert len(left) == len(chunks()) == 2
    assert not left & chunks()


def test_an_upload_that_was_taken_for_abandoned_is_not_published(bucket, tmp_path):
    build(tmp_path / "slow", size=200, seed=1)
    build(tmp_path / "quick", size=200)
    published = read_published(Location.of(tmp_path / "slow"))
    target = Location.of(f"{bucket.url}/cache", bucket.options)
    slow = _Upload(published.folder, published.manifest, target)
    slow.send()
    ds.copy_cache(tmp_path / "quick", target.url, storage_options=bucket.options)
    with pytest.raises(ds.DataSourceError, match="nothing was published"):
        slow.publish()
    assert checked_epoch(opened(bucket), 200) == ALL


def test_a_missing_bucket_is_named_as_the_cause(bucket):
    with pytest.raises(ds.DataSourceError, match=r"-typo/cache.*does its bucket exist"):
        build(f"{bucket.url}-typo/cache", size=200, storage_options=bucket.options)
