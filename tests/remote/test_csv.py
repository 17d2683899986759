import numpy as np
import pytest

import datasource as ds

from ..helpers import configure, epoch
from ..servers import WebServer

ALL = list(range(12))


def write(folder, cell=lambda n: f"files\\a b#{n}.npy"):
    (folder / "files").mkdir(parents=True, exist_ok=True)
    for n in ALL:
        np.save(folder / "files" / f"a b#{n}.npy", np.int64(n))
    (folder / "data.csv").write_text("".join(["y,x\n", *(f"{n},{cell(n)}\n" for n in ALL)]))


def test_a_csv_and_its_files_on_a_web_server(web, tmp_path):
    write(web.root / "set")
    web.faults += [503, "cut"]

    def cached():
        source = ds.CsvDataSource(f"{web.url}/set/data.csv?token=hunter2")
        assert "hunter2" not in repr(source)
        return epoch(ds.DataSourceWithFileCache(source, tmp_path))

    assert cached() == ALL
    np.save(web.root / "set/files/a b#0.npy", np.int64(99))
    assert cached() == [99, *ALL[1:]]


def test_nnablas_helpers_take_buckets(bucket, tmp_path):
    write(tmp_path)
    for path in [tmp_path / "data.csv", *tmp_path.glob("files/*")]:
        bucket.system.put_file(str(path), f"{bucket.url}/{path.relative_to(tmp_path)}")
    csv, options = f"{bucket.url}/data.csv", {"storage_options": bucket.options}
    ds.CreateCache(csv, **options).create(f"{bucket.url}/cache")
    with ds.data_iterator_cache(f"{bucket.url}/cache", 12, **options) as iterator:
        assert iterator.next()[1].tolist() == ALL
    with ds.data_iterator_csv_dataset(csv, 12, **options) as iterator:
        assert iterator.next()[1].tolist() == ALL
    write(tmp_path, lambda n: f"{bucket.url}/files/a b#{n}.npy")
    assert epoch(ds.CsvDataSource(tmp_path / "data.csv", **options)) == ALL


@pytest.mark.parametrize(
    "form", ["{}", "file://{}", "local://{}", "simplecache::file://{}", "../..{}"]
)
def test_cells_of_a_remote_csv_never_reach_local_files(web, tmp_path, form):
    np.save(tmp_path / "private.npy", np.int64(1))
    write(web.root, lambda _: form.format(tmp_path / "private.npy"))
    with pytest.raises(ds.RecordError, match=r"line 2.*a remote file may"):
        epoch(ds.CsvDataSource(f"{web.url}/data.csv"))


def test_credentials_stay_with_their_server(web):
    with WebServer(web.root) as other:
        write(web.root, lambda n: f"{other.url}/files/a%20b%23{n}.npy")
        web.authorization = "Bearer hunter2"
        options = {"headers": {"Authorization": web.authorization}}
        source = ds.CsvDataSource(f"{web.url}/data.csv", storage_options=options)
        assert epoch(source) == ALL
        other.authorization = web.authorization
        with pytest.raises(ds.DataSourceError, match=f"{other.url}.*403"):
            epoch(source)


def test_a_missing_file_is_skipped_but_an_outage_is_not(web):
    write(web.root)
    (web.root / "files" / "a b#5.npy").unlink()
    source = ds.CsvDataSource(f"{web.url}/data.csv")
    assert list(ds.DataSourceWithFileCache(source, on_error="skip").skipped) == [5]
    configure(remote_deadline=0)
    web.spoiled = "#7"
    web.faults += [503] * 100
    with pytest.raises(ds.DataSourceError, match="503"):
        ds.DataSourceWithFileCache(source, on_error="skip")
