"""Caches from released versions, which every later version must open. Never rewrite them.

For a new format version, add its folder with `python -m tests.storage.test_fixtures`.
"""

import shutil

import numpy as np
import pytest

import datasource as ds
from datasource.storage.manifest import FORMAT

from ..contract import frozen, loader, stream
from ..helpers import ROOT, configure

FIXTURES = ROOT / "tests" / "fixtures"
OPTIONS = {
    "npy": {"format": "npy"},
    "h5": {"format": "h5"},
    **{codec: {"compression": codec} for codec in ("zstd", "gzip", "lzf")},
}
RECORDS = [
    {
        "dense": np.full((2, 20), n, "<f4"),
        "nested": (np.arange(2 if n < 3 else n, dtype="<i2"), ["é" * n, b"\0", None][n % 3]),
        "label": np.int64(n),
    }
    for n in range(6)
]


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("*/*")), ids=lambda p: "-".join(p.parts[-2:])
)
def test_it_opens_whole_and_is_reused(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "cache")
    with ds.CacheDataSource(copy) as cache:
        assert stream(loader(cache)) == list(map(frozen, RECORDS))
        assert list(cache[0]) == ["dense", "nested", "label"]
    ds.DataSourceWithFileCache(RECORDS, copy, key="fixture", **OPTIONS[folder.name]).close()
    assert (copy / "cache_index.csv").read_bytes() == (folder / "cache_index.csv").read_bytes()


def test_the_current_version_has_fixtures():
    assert {path.name for path in (FIXTURES / f"format{FORMAT}").iterdir()} == set(OPTIONS)


if __name__ == "__main__":
    configure(data_source_file_cache_size=3, block_size=400)
    for name, options in OPTIONS.items():
        (folder := FIXTURES / f"format{FORMAT}" / name).mkdir(parents=True)
        ds.DataSourceWithFileCache(RECORDS, folder, key="fixture", **options).close()
        shutil.rmtree(folder / ".datasource")
