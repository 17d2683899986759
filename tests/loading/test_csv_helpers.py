import numpy as np
import pytest

import datasource as ds

from ..csv_files import image_csv, labels_of, picture


@pytest.fixture
def path(tmp_path):
    return image_csv(tmp_path)


def test_create_cache_stores_the_csv_and_the_order_beside_the_records(path):
    ds.CreateCache(path, shuffle=True, num_of_threads=0).create(folder := path.parent / "cache")
    cache = ds.CacheDataSource(folder)
    labels = labels_of(cache)
    assert labels != sorted(labels) == list(range(14))
    assert np.array_equal(cache[0][0], picture(labels[0]) / np.float32(255))
    assert (folder / "original.csv").read_bytes() == path.read_bytes()
    assert (folder / "order.csv").read_text().split() == [f"{n},{r}" for n, r in enumerate(labels)]


def test_one_creator_makes_many_caches_whose_order_follows_rng(path):
    def stored(seed):
        creator = ds.CreateCache(path, np.random.RandomState(seed), True)
        creator.create(path.parent / "scaled")
        creator.create(path.parent / "raw", False, "part", format="h5")
        assert list(path.parent.glob("raw/part_*.h5"))
        assert ds.CacheDataSource(path.parent / "raw")[0][0].dtype == np.uint8
        return labels_of(ds.CacheDataSource(path.parent / "raw"))

    assert stored(1) == stored(1) != stored(2)


@pytest.mark.parametrize("with_file_cache", [False, True])
def test_the_iterator_normalizes_images_only_and_cleans_up(path, isolated, with_file_cache):
    with ds.data_iterator_csv_dataset(path, 14, True, with_file_cache=with_file_cache) as iterator:
        (x, y, _), (_, later, _) = iterator.next(), iterator.next()
    assert sorted(y.ravel()) == sorted(later.ravel()) == list(range(14))
    assert y.tolist() != later.tolist()
    assert np.array_equal(x, np.stack([picture(n) for n in y.ravel()]) / np.float32(255))
    assert not list(isolated.rglob("*.npy"))
