"""`CsvDataSource` as a source: the contract, its files, its identity, and `_rows`."""

import copy
import os
import pickle
import random

import numpy as np
import pytest

import datasource as ds
from datasource.sources import csv_records

from ..contract import SourceContract, frozen
from ..csv_files import image_csv, image_record, labels_of, picture, save_picture, write
from ..helpers import configure

SIZE = 14


class TestImages(SourceContract):
    @pytest.fixture(params=["as saved", "edited"])
    def make(self, request, tmp_path):
        def make(**options):
            source = ds.CsvDataSource(path, **options)
            del source._rows[SIZE:]
            return source

        path = image_csv(tmp_path, SIZE + (request.param == "edited"))
        return make if request.param == "edited" else lambda **o: ds.CsvDataSource(path, **o)

    @pytest.fixture
    def expected(self):
        return [image_record(number) for number in range(SIZE)]


class TestNumbers(SourceContract):
    @pytest.fixture
    def make(self, tmp_path):
        path = write(tmp_path, "x,y\n" + "".join(f"{n}.5,{n}\n" for n in range(SIZE)))
        return lambda **options: ds.CsvDataSource(path, **options)

    @pytest.fixture
    def expected(self):
        return [(np.array([n + 0.5], np.float32), np.array([n])) for n in range(SIZE)]


class TestImagesOfManySizes(SourceContract):
    same_shapes = False

    @pytest.fixture
    def make(self, tmp_path):
        configure(data_source_file_cache_size=5)
        for n in range(SIZE):
            save_picture(tmp_path / f"{n}.png", picture(n, size=(2, 1 + n // 6)))
        path = write(tmp_path, "x\n" + "".join(f"{n}.png\n" for n in range(SIZE)))
        return lambda **options: ds.CsvDataSource(path, normalize=True, **options)

    @pytest.fixture
    def expected(self):
        return [(picture(n, size=(2, 1 + n // 6)) / np.float32(255),) for n in range(SIZE)]


@pytest.fixture
def path(tmp_path):
    return image_csv(tmp_path, 5)


def test_paths_take_either_slash_and_outlast_a_change_of_directory(path, monkeypatch):
    write(path.parent, f"x__1,x__0\n.\\images\\1.png,{path.parent}/images/0.png\n")
    monkeypatch.chdir(path.parent)
    source = ds.CsvDataSource("data.csv")
    monkeypatch.chdir(path.parent / "images")
    assert np.array_equal(source[0][0], [picture(0), picture(1)])


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (os.remove, "No such file"),
        (lambda image: image.write_bytes(b"text"), "not an image"),
        (lambda image: image.write_bytes(image.read_bytes()[:60]), "cut short"),
        (lambda image: save_picture(image, picture(0, 1, np.uint16)), "it is uint16"),
    ],
)
def test_a_bad_image_is_an_error_of_its_record_alone(path, spoil, problem):
    spoil(path.parent / "images" / "4.png")
    source = ds.CsvDataSource(path)
    assert [source.next()[1][0] for _ in range(4)] == [0, 1, 2, 3]
    where = r"data.csv, line 6, column 1 \('x:image'\): 'images/4.png': .*"
    with pytest.raises(ds.RecordError, match=where + problem):
        source.next()
    with ds.DataSourceWithFileCache(source, on_error="skip") as cache:
        assert (labels_of(cache), list(cache.skipped)) == ([0, 1, 2, 3], [4])


def test_normalize_spares_single_values_unless_they_are_named(tmp_path):
    path = write(tmp_path, "x__0,x__1,y,z__0,z__1\n255,0,255,255,0\n")

    def values(normalize):
        source = ds.CsvDataSource(path, normalize=normalize, dtypes={"x": "u1", "y": "u1"})
        return [value.tolist() for value in source[0]]

    assert values(True) == [[1, 0], [255], [255, 0]]
    assert values(["y"]) == values("y") == [[255, 0], [1], [255, 0]]
    with pytest.raises(ds.DataSourceError, match="'z' is int64"):
        values("z")


def build_of(source, folder):
    ds.DataSourceWithFileCache(source, folder).close()
    return (folder / "cache_index.csv").read_text()


def test_a_cache_is_reused_until_the_csv_a_file_or_an_option_changes(path):
    def build(**options):
        return build_of(ds.CsvDataSource(path, **options), path.parent / "cache")

    builds = [build()]
    assert build() == builds[0]
    os.utime(path.parent / "images" / "3.png", ns=(1, 1))
    builds.append(build())
    path.write_text(path.read_text().replace(",-4", ",-5"))
    builds += [build(), build(normalize=True), build(dtypes={"y": "i4"})]
    assert len(set(builds)) == len(builds)


def test_folders_that_agree_in_sizes_and_times_do_not_share_a_cache(tmp_path):
    for value, name in enumerate(["clean", "noisy"]):
        (folder := tmp_path / name).mkdir()
        (folder / "data.csv").write_text("x\na.npy\n")
        np.save(folder / "a.npy", [value])
        os.utime(folder / "a.npy", ns=(0, 0))
        source = ds.CsvDataSource(folder / "data.csv")
        assert ds.DataSourceWithFileCache(source, tmp_path / "cache")[0][0] == [value]


def test_other_processes_can_build_its_cache(path):
    source = ds.CsvDataSource(path)
    source._rows.reverse()
    with ds.DataSourceWithFileCache(source, executor="process", num_of_threads=1) as cache:
        assert frozen(cache[0]) == frozen(image_record(4))


def test_a_large_file_is_read_again_but_never_mixed_with_a_newer_one(path, monkeypatch):
    monkeypatch.setattr(csv_records, "_HELD_BYTES", 0)
    first, second = ds.CsvDataSource(path), ds.CsvDataSource(path)
    assert len(first._rows) == 5
    path.write_text("x\n1\n")
    with pytest.raises(ds.DataSourceError, match="has changed"):
        len(second._rows)


def test_rows_are_strings_without_comments(tmp_path):
    source = ds.CsvDataSource(write(tmp_path, "x;#c;y\n\n1,5; a ; 2;\n"))
    assert source._rows == [["1.5", "2"]]
    assert source._variables == ("x", "y")


EDITS = {
    "cell": (lambda s: s._rows[1].__setitem__(1, "70"), [0, 70, 2, 3, 4]),
    "pop": (lambda s: s._rows.pop(0), [1, 2, 3, 4]),
    "append": (lambda s: s._rows.append(["images/0.png", 9, 0.5, 0]), [0, 1, 2, 3, 4, 9]),
    "assign": (lambda s: setattr(s, "_rows", s._rows[::2]), [0, 2, 4]),
    "sort": (lambda s: s._rows.sort(reverse=True), [4, 3, 2, 1, 0]),
    "clear": (lambda s: s._rows.clear(), []),
}


@pytest.mark.parametrize("name", EDITS)
def test_edits_reach_records_identity_and_the_copy(path, name):
    (edit, labels), folder = EDITS[name], path.parent / "cache"
    source = ds.CsvDataSource(path)
    before = build_of(source, folder)
    assert len(source._rows) == 5
    assert build_of(source, folder) == before
    edit(source)
    assert (source.size, labels_of(source)) == (len(labels), labels)
    assert build_of(source, folder) != before
    assert labels_of(ds.CacheDataSource(folder)) == labels
    copied = (folder / "original.csv").read_text().splitlines()
    assert [int(line.split(",")[1]) for line in copied[1:]] == labels


def test_edits_between_reads_keep_the_position_and_reach_added_rows(path):
    source = ds.CsvDataSource(path)
    source.next()
    source._rows[1] = ["images/0.png", "7", "0.5", "0"]
    assert source.next()[1] == 7
    source._rows[1][1] = "8"
    assert (source._get_data(1)[1], source.position) == (8, 2)
    source._rows[1][1] = "cat"
    with pytest.raises(ds.DataSourceError, match="as edited in _rows, line 3, column 2"):
        source.next()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_has_rows_of_its_own(path, clone):
    source = ds.CsvDataSource(path)
    source._rows.pop()
    twin = clone(source)
    twin._rows[0][1] = "9"
    assert (labels_of(source), labels_of(twin)) == ([0, 1, 2, 3], [9, 1, 2, 3])


def test_assigning_order_fixes_it_even_across_edits(path):
    source = ds.CsvDataSource(path, shuffle=True)
    source._order = [3, 0, 4]
    source._rows[0][1] = "9"
    assert ds.DataIterator(source, 6).next()[1].ravel().tolist() == [3, 9, 4] * 2


def test_a_subclass_may_mend_cells_that_are_not_data(tmp_path):
    class Pets(ds.CsvDataSource):
        def __init__(self, path):
            super().__init__(path)
            self._rows = [row for row in self._rows if row[1]]
            for row in self._rows:
                row[1] = str(["cat", "dog"].index(row[1]))
            self._size = len(self._rows)
            self.reset()

    source = Pets(write(tmp_path, "x,y\n1,dog\n2,\n3,cat\n"))
    assert ds.data_iterator(source, 2).next()[1].tolist() == [[1], [0]]


def test_a_subclass_may_read_rows_in_its_own_way(tmp_path):
    class Words(ds.CsvDataSource):
        def _get_data(self, position):
            return (len(self._rows[self._order[position]][0]),)

        def reset(self):
            random.Random(0).shuffle(self._rows)
            super().reset()

    source = Words(write(tmp_path, "word\na\nbb\nccc\n"), shuffle=True)
    assert sorted(ds.data_iterator(source, 3).next()[0]) == [1, 2, 3]
