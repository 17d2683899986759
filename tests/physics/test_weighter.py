import json
import sys

import numpy as np
import pytest

import datasource as ds

from ..contract import SourceContract
from ..helpers import SAMPLES, configure, epoch, run_python

AXES = {"x": "pt", "x_edges": [0, 10, 30], "y": "eta", "y_edges": [0, 1, 2]}
COUNTS = [[[4, 2], [2, 0]], [[1, 2], [6, 3]]]
ROWS = [
    ([5, 20][i], [0.5, 1.5][j], c == 0, c == 1)
    for (c, i, j), count in np.ndenumerate(COUNTS)
    for _ in range(count)
]
ONES = [[1, 1], [1, 1]]


def table(rows, **options):
    columns = dict(zip(["pt", "eta", "A", "B"], np.array(rows, float).T, strict=True))
    return ds.ArrayDataSource(columns | {"id": np.arange(len(rows))}, **options)


def fit(rows=ROWS, **options):
    return ds.Weighter.fit(table(rows), **AXES | {"classes": ["A", "B"]} | options)


class TestWeighted(SourceContract):
    @pytest.fixture
    def make(self):
        return lambda **options: fit(reference="A").weighted(table(ROWS, **options))

    @pytest.fixture
    def expected(self):
        weights = np.array([1] * 9 + [1 / 4] * 2 + [1 / 12] * 6 + [0] * 3, "f4")
        return [(*table(ROWS)[n], weight) for n, weight in enumerate(weights)]


class TestThinned(SourceContract):
    ROWS = [(5, 0.5, 1, 0), (20, 1.5, 0, 1), (5, 0.5, 0, 0)] * 14

    @pytest.fixture(params=["array", "windowed"])
    def make(self, request):
        configure(shuffle_window=200)
        behind = ds.DataSourceWithFileCache if request.param == "windowed" else ds.SlicedDataSource
        return lambda **options: fit(reference="A").thinned(behind(table(self.ROWS), **options))

    @pytest.fixture
    def expected(self):
        return [table(self.ROWS)[n] for n in range(0, 42, 3)]


@pytest.mark.parametrize(
    ("options", "tables"),
    [
        ({"reference": "B"}, [[[1 / 12, 1 / 3], [1, 1]], ONES]),
        ({"reference": 0}, [ONES, [[1, 1 / 4], [1 / 12, 0]]]),
        ({}, [[[1 / 4, 1 / 2], [1, 1]], [[1, 1 / 2], [1 / 3, 2 / 3]]]),
        ({"reference": "lowest"}, [[[1 / 4, 1], [1, 1]], [[1, 1], [1 / 3, 0]]]),
        ({"reference": "lowest", "ignore": "A"}, [[[1 / 4, 1], [3, 1]], ONES]),
    ],
)
def test_tables_and_their_json(tmp_path, options, tables):
    (fitted := fit(**options)).save(tmp_path / "w.json")
    loaded = ds.Weighter.load(tmp_path / "w.json")
    np.testing.assert_allclose(fitted.tables, tables)
    assert epoch(loaded.weighted(table(ROWS))) == epoch(fitted.weighted(table(ROWS)))


@pytest.mark.skipif(not SAMPLES.exists(), reason="no samples")
@pytest.mark.parametrize("number", range(5))
def test_agrees_with_deepjetcore_except_below_the_range(number):
    example = json.loads((SAMPLES / "deepjetcore" / "weighter_example.json").read_text())
    case, probes = example["cases"][number], table(example["probe_rows"])
    options = {"reference": case["reference"], "ignore": case["ignore"], "names": ["isA", "isB"]}
    case["probe_weights"][7] = case["probe_weights"][0]
    for outside, key in ("nearest", "probe_weights"), ("zero", "probe_weights_drop_out_of_range"):
        fitted = fit(example["fit_rows"], outside=outside, **options)
        wanted = np.array(case[key])
        if outside == "zero":
            wanted[9] = case["probe_weights"][9]  # The upper edge is in range.
        np.testing.assert_allclose(epoch(fitted.weighted(probes)), wanted, rtol=1e-6)


@pytest.mark.parametrize("bins", [1, 64, 65])
def test_counts_equal_numpys_for_every_way_to_give_classes(bins):
    rng = np.random.default_rng(0)
    both, labels = rng.integers(-2, 70, (70_000, 2)).astype("f4"), rng.integers(-1, 3, 70_000)
    source = ds.ArrayDataSource({"v": both, "n": labels, "hot": labels[:, None] == range(3)})
    edges = {"x_edges": np.arange(bins + 1), "y_edges": [0, 3, 50]}
    wanted = [np.histogram2d(*both[labels == c].T, list(edges.values()))[0] for c in range(3)]
    for classes in "hot", "n", [("hot", c) for c in range(3)]:
        fitted = ds.Weighter.fit(
            source, x=("v", 0), y=("v", 1), classes=classes, names="abc", **edges
        )
        np.testing.assert_array_equal(fitted.counts, wanted)


def test_the_weight_joins_any_structure():
    dataset = [dict(zip(["pt", "eta", "A", "B"], row, strict=True)) for row in ROWS]
    fitted = ds.Weighter.fit(dataset, classes=["A", "B"], **AXES)
    batch = next(iter(ds.Loader(fitted.weighted(dataset, "w"), 1, variables=["w"])))
    assert batch == {"w": 1 / 4}


def test_a_class_without_records_is_left_alone():
    assert fit(ROWS[:8]).tables[1].tolist() == ONES


@pytest.mark.parametrize("shuffle", [False, True])
def test_thinning_follows_the_weights_and_the_seed_alone(shuffle):
    fitted, source = fit(), table(ROWS * 2000, shuffle=shuffle)
    thinned = fitted.thinned(source, seed=1)
    kept = sorted(epoch(thinned, 10**5))
    counts = ds.Weighter.fit(thinned, classes=["A", "B"], **AXES).counts
    np.testing.assert_allclose(counts, 2000 * fitted.tables * COUNTS, rtol=0.08)
    assert sorted(epoch(fitted.thinned(ds.DataSourceWithFileCache(source), 1), 10**5)) == kept
    assert sorted(epoch(fitted.thinned(source, seed=2), 10**5)) != kept
    assert thinned.shuffle == shuffle


def test_other_weights_rebuild_a_cache(tmp_path):
    for source in [fit(reference=name).weighted(table(ROWS)) for name in "AB"]:
        assert epoch(ds.DataSourceWithFileCache(source, tmp_path)) == epoch(source)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: fit(reference="C"), "no class 'C'"),
        (lambda: fit(ignore="A"), "goes with reference='lowest'"),
        (lambda: fit(x_edges=[0, 0, 1]), "rising"),
        (lambda: fit(x_edges=[100, 200]), "no record has a class and lies within"),
        (lambda: fit(x=("pt", 0)), r"no column \['pt', 0\]"),
        (lambda: fit(classes="A"), "needs names="),
        (lambda: fit(classes="id", names="ab"), "record 2: its class number"),
        (lambda: fit(names="abc"), "2 class columns"),
        (lambda: fit([*ROWS, (1, 1, 1, 1)]), "record 20: it is in several classes"),
        (lambda: fit([*ROWS, (np.nan, 1, 1, 0)]), r"record 20: column \['pt'\] is NaN"),
        (lambda: fit(ROWS[:8], reference="B"), "'A' shares no bin"),
        (lambda: fit(ROWS[:8], reference="lowest"), "'B': 0"),
        (lambda: fit().weighted(table(ROWS), "id"), "already has 'id'"),
        (lambda: fit().thinned(ds.MixedDataSource([table(ROWS)], [1], size=2)), "its sources"),
        (lambda: fit().thinned(ds.SlicedDataSource.for_rank(table(ROWS), 0, 2)), "before for_rank"),
    ],
)
def test_errors(action, message):
    with pytest.raises(ds.DataSourceError, match=message):
        action()


def test_the_plot_shows_alike_distributions_afterwards(tmp_path):
    pytest.importorskip("matplotlib")
    fitted = fit([*ROWS, (20, 1.5, 1, 0)], reference="A", names=["A", "$^$"])
    panels = fitted.plot(tmp_path / "w.png", labels=("pT", "eta")).axes
    lines = [[patch.get_data().values for patch in panel.patches] for panel in panels]
    assert [np.allclose(*pair) for pair in lines] == [False, True, False, True]
    assert panels[0].get_xlabel() == "pT"
    assert (tmp_path / "w.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ds.DataSourceError, match=r"datasource\[plot\]"):
        fit().plot()


def test_nothing_is_imported_before_it_is_needed():
    code = """
        import sys, datasource as ds
        ds.Hdf5DataSource
        print("datasource.physics" in sys.modules)
        ds.Weighter
        print("uproot" in sys.modules, "matplotlib" in sys.modules)
    """
    assert run_python(code).split() == ["False"] * 3
