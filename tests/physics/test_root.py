import os
import sys
import tracemalloc

import numpy as np
import pytest

import datasource as ds
from datasource.sources.adapting import view_of

from ..contract import SourceContract
from ..helpers import ROOT, SAMPLES, configure, run_python

uproot = pytest.importorskip("uproot")
ak = pytest.importorskip("awkward")

GROUPS = {"id": "id", "jet": ["pt", "id"], "tracks": (["a", "b", "pt"], 3)}
TRUTH = {"heavy": ["isB", "isC"], "light": "isL"}


def entry(n):
    values = {"id": n, "pt": np.nan if n == 2 else n / 2, "a": [n + k / 4 for k in range(n % 6)]}
    flags = {"isB": n % 3 == 0, "isC": n % 6 < 2, "isL": n % 6 in (2, 4, 5), "bad": n % 7 == 3}
    return values | {"b": [np.nan, n][: n % 3]} | flags


def write(path, numbers, basket=4):
    types = {"id": "i8", "pt": "f8", "a": "var * float32", "b": "var * float64"}
    with uproot.recreate(path) as file:
        tree = file.mktree("dir/t", types | dict.fromkeys(["isB", "isC", "isL", "bad"], "bool"))
        for start in range(0, len(numbers), basket):
            entries = [entry(n) for n in numbers[start : start + basket]]
            columns = {name: ak.Array([own[name] for own in entries]) for name in entries[0]}
            tree.extend(
                {
                    k: ak.enforce_type(v, "var * float64") if k in "ab" else v
                    for k, v in columns.items()
                }
            )
    return path


def padded(lists, cutoff):
    rows = [[*own[:cutoff], *[0] * (cutoff - len(own))] for own in lists]
    return np.nan_to_num(np.array(rows, "f4").T)


def record(n):
    own = entry(n)
    lists = [own["a"], own["b"], [own["pt"]]]
    lengths = np.array([min(3, len(values)) for values in lists], "i4")
    truth = np.array([own["isB"] or own["isC"], own["isL"]], "f4")
    return np.int64(n), padded([[own["pt"]], [n]], 1)[0], padded(lists, 3), lengths, truth


def whole(source):
    return next(iter(ds.Loader(source, 10**6)))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("root"), [range(9), [], [10], range(11, 22)]
    return [write(folder / f"a:{n}.root", numbers) for n, numbers in enumerate(parts)]


class TestContract(SourceContract):
    @pytest.fixture(params=["1 GiB", 500])
    def make(self, request, paths):
        configure(shuffle_window=request.param)
        return lambda **o: ds.RootDataSource(
            paths, "dir/t", GROUPS, truth=TRUTH, undefined="bad", **o
        )

    @pytest.fixture
    def expected(self):
        return [record(n) for n in range(22) if n != 9 and n % 7 != 3]


@pytest.mark.parametrize("limit", [0, 5, 9, 12, 1000])
def test_the_limit_counts_entries_over_all_files(paths, limit):
    source = ds.RootDataSource(paths, groups={"id": "id"}, undefined=["bad"], limit=limit)
    entries = [n for n in range(22) if n != 9][:limit]
    found = [source[n]["id"] for n in range(len(source))]
    assert found == [n for n in entries if n % 7 != 3]


def test_names_of_classes_and_columns(paths):
    source = ds.RootDataSource(paths, groups=GROUPS, truth=["isL", "isB"])
    assert list(source[0]) == ["id", "jet", "tracks", "tracks_lengths", "truth"]
    assert (source.classes, source[0]["truth"].tolist()) == (["isL", "isB"], [0, 1])
    assert list(map(source.column, ["id", "pt", "b"])) == [("id",), ("jet", 0), ("tracks", 0, 1)]


def test_without_groups_it_reads_scalars_and_says_so(paths, caplog):
    batch = whole(ds.RootDataSource(paths))
    assert (batch["pt"].dtype, batch["isB"].dtype, "a" in batch) == (np.float64, bool, False)
    assert "['a', 'b']" in caplog.text


def test_integers_stay_exact_and_missing_values_are_an_option(tmp_path):
    with uproot.recreate(path := tmp_path / "a.root") as file:
        file.mktree("t", {"n": np.array([2**24 + 1, -999]), "v": np.full((2, 3), -999.0)})
    groups = {"n": (["n"], None, "i8"), "v": ("v", 2)}
    assert whole(ds.RootDataSource(path, "t", groups))["n"].tolist() == [[2**24 + 1], [-999]]
    batch = whole(ds.RootDataSource(path, "t", groups, missing=-999))
    assert (batch["n"][1], batch["v"].tolist()) == (0, [[-999, -999]] * 2)
    with pytest.raises(ds.DataSourceError, match=r"a\.root.*'n' holds 16777217, which float32"):
        ds.RootDataSource(path, "t", {"n": ["n"]})[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tree": "t"}, r"a:0\.root does not have a TTree 't'.*dir/t"),
        ({"groups": {"x": ["isb"]}}, r"a:0\.root has no branch 'isb'.*isB"),
        ({"groups": {"x": ["a"]}}, "branch 'a' is .* needs a group with a cutoff"),
        ({"groups": {"x": (["a"], 0)}}, "cutoff of group 'x'"),
        ({"groups": {"x": (["a"], 1, "U3")}}, "numeric dtype"),
        ({"groups": ["pt"]}, "must be a dict"),
        ({"groups": {}}, "no branch to read"),
        ({"truth": []}, "truth must be"),
        ({"limit": -1}, "limit"),
    ],
)
def test_bad_arguments(paths, options, message):
    with pytest.raises(ds.DataSourceError, match=message):
        ds.RootDataSource(paths, **options)


def test_changed_and_damaged_files(tmp_path):
    def cached(**options):
        source = ds.RootDataSource(path, groups={"id": "id"}, **options)
        return whole(ds.DataSourceWithFileCache(source, tmp_path / "cache"))["id"].tolist()

    path = write(tmp_path / "a.root", [1, 2, 3])
    source = ds.RootDataSource(path, groups=GROUPS)
    assert [cached(), cached(undefined="isB"), cached(undefined="isL")] == [
        [1, 2, 3],
        [1, 2],
        [1, 3],
    ]
    write(path, [4, 5, 6])
    assert cached() == [4, 5, 6]
    with pytest.raises(ds.DataSourceError, match=r"a\.root: it has changed"):
        source[0]
    for size in 600, 10, 0:
        os.truncate(path, size)
        with pytest.raises(ds.DataSourceError, match=r"a\.root: it cannot be read as a ROOT file"):
            cached()


def test_a_stream_holds_a_few_blocks(tmp_path):
    configure(chunk_size="256 KiB")
    with uproot.recreate(path := tmp_path / "a.root") as file:
        tree = file.mktree("t", {"n": "i4"})
        for start in range(0, 50_000, 500):
            tree.extend({"n": np.arange(start, start + 500, dtype="i4")})
    records, total = view_of(ds.RootDataSource(path, "t", {"x": ("n", 128)})).records, 0
    tracemalloc.start()
    try:
        for index in np.arange(50_000).reshape(-1, 250):
            total += int(records.read(index)[0].sum())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == sum(range(50_000))
    assert peak < 50_000 * 128 * 4 / 5


def test_no_file_stays_open_and_a_fork_can_read(paths):
    code = """
        import os, sys, datasource as ds, uproot, awkward
        before = len(os.listdir("/dev/fd"))
        source = ds.RootDataSource(sys.argv[1:], groups={"id": "id"})
        source[0]
        assert len(os.listdir("/dev/fd")) == before
        if not os.fork():
            print(source[-1]["id"], flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, *paths) == "21\n"


def test_a_missing_extra_says_what_to_install(paths, monkeypatch):
    monkeypatch.setitem(sys.modules, "uproot", None)
    with pytest.raises(ds.DataSourceError, match=r"datasource\[root\]"):
        ds.RootDataSource(paths)


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
@pytest.mark.parametrize(
    ("name", "tree", "branches"),
    [
        ("nanoAOD_2015_CMS_Open_Data_ttbar", "Events", ["Jet_pt", "Jet_jetId", "Muon_eta"]),
        ("uproot-HZZ", "events", ["Muon_Px", "Muon_Charge", "Jet_ID"]),
        ("uproot-small-flat-tree", "tree", ["ArrayInt32", "SliceFloat64"]),
        ("uproot-small-evnt-tree-fullsplit", "tree", ["StlVecF32", "evt/SliceI16", "ArrayF64[10]"]),
    ],
)
def test_real_files_agree_with_uproot(name, tree, branches):
    configure(chunk_size=2000)
    path = SAMPLES / "root" / f"{name}.root"
    batch = whole(ds.RootDataSource(path, tree, {"x": (branches, 4)}))
    with uproot.open(path) as file:
        entries = zip(*(file[tree][branch].array().tolist() for branch in branches), strict=True)
        np.testing.assert_array_equal(batch["x"], [padded(lists, 4) for lists in entries])
    assert len(whole(ds.RootDataSource(path, tree, limit=3))) > 5


def test_the_example_runs(tmp_path):
    pytest.importorskip("matplotlib")
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    lines = run_python(code, ROOT / "examples" / "root_to_batches.py").splitlines()
    assert lines[0].endswith("training jets, with tracks of shape (10, 2)")
    assert float(lines[-1].split()[-1]) == pytest.approx(1, abs=0.1)
