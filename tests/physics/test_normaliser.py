import numpy as np
import pytest

import datasource as ds
from datasource.physics import fitting

from ..contract import SourceContract
from ..helpers import SelfShuffling, arrays, records


@pytest.fixture(autouse=True)
def many_slabs(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_ROWS", 7)


def whole(source):
    return next(iter(ds.Loader(source, 10**6)))


@pytest.fixture
def jagged():
    """Values with padding, each feature's lengths, and where the real values are."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 5, (60, 3))
    lengths[:20, 1] = 0
    real = np.arange(4)[:, None] < lengths[:, None]
    return np.where(real, rng.normal(5, 2, (60, 4, 3)), 0), lengths, real


class TestContract(SourceContract):
    @pytest.fixture
    def make(self):
        normaliser = ds.Normaliser({"x0": [1, 2, 3]}, {"x0": [2, 4, 8]}, {})
        return lambda **options: normaliser.apply(arrays(23, **options))

    @pytest.fixture
    def expected(self):
        return [(((x - [1, 2, 3]) / [2, 4, 8]).astype("f4"), y) for x, y in records(23)]


def test_padding_is_ignored_and_comes_out_as_asked(jagged):
    x, lengths, real = jagged
    source = ds.ArrayDataSource({"x": x, "x_lengths": lengths})
    fitted, masked = ds.Normaliser.fit(source, "x"), np.ma.array(x, mask=~real)
    mean, deviation = masked.mean(axis=(0, 1)).data, masked.std(axis=(0, 1)).data
    np.testing.assert_allclose([fitted.mean["x"], fitted.deviation["x"]], [mean, deviation])
    shifted = (x - mean) / deviation
    np.testing.assert_allclose(whole(fitted.apply(source))[0], shifted * real)
    np.testing.assert_allclose(whole(fitted.apply(source, padded="shifted"))[0], shifted)
    (alone,) = next(iter(ds.Loader(fitted.apply(source), 60, variables=["x"])))
    np.testing.assert_allclose(alone, shifted * real)


@pytest.mark.parametrize("padding", ["n", 0, -999, np.nan])
def test_padding_by_name_or_value_survives_saving(tmp_path, padding):
    fill = [77 if padding == "n" else padding] * 2
    x = np.array([[[0, 0], [2, 4], fill], [[4, 8], fill, fill]], "f4")
    source = ds.ArrayDataSource({"x": x, "n": [2, 1]})
    ds.Normaliser.fit(source, ["x"], padding={"x": padding}).save(tmp_path / "n.json")
    loaded = ds.Normaliser.load(tmp_path / "n.json")
    assert loaded.mean["x"].tolist() == pytest.approx([2, 4])
    found = whole(loaded.apply(source))[0]
    np.testing.assert_allclose(
        found[..., 1], np.array([[-1, 0, 0], [1, 0, 0]]) * 1.5**0.5, atol=1e-6
    )


def test_it_is_stable_and_a_constant_has_deviation_one():
    noise = np.random.default_rng(0).normal(size=500)
    source = ds.ArrayDataSource({"x": np.stack([1e12 + noise, np.full(500, 0.1)], 1)})
    fitted = ds.Normaliser.fit(source, "x")
    assert fitted.deviation["x"].tolist() == [pytest.approx(noise.std(), rel=1e-4), 1]
    assert not whole(fitted.apply(source))[0][:, 1].any()


def test_user_code_is_read_once_and_integers_become_floats():
    source = SelfShuffling(40, shuffle=True)
    fitted = ds.Normaliser.fit(source, ["x0", "x1"], pooled="x0")
    assert (fitted.mean["x0"], fitted.mean["x1"]) == pytest.approx((22, 19.5))
    assert source.calls < 40 + 10
    y = whole(fitted.apply(source))[1]
    assert (y.dtype, y.std()) == (np.float32, pytest.approx(1))


def test_varying_lengths_need_no_padding():
    values = [np.arange(2.0 * n).reshape(n, 2) for n in range(9)]
    source, joined = ds.ArrayDataSource({"x": values}), np.concatenate(values)
    found = ds.Normaliser.fit(source, "x").apply(source)[5][0]
    np.testing.assert_allclose(found, (values[5] - joined.mean(0)) / joined.std(0))
    sequences = [(own.ravel(),) for own in values[1:]]
    with pytest.raises(ds.DataSourceError, match="pooled="):
        ds.Normaliser.fit(sequences, "x0")
    assert ds.Normaliser.fit(sequences, "x0", pooled="x0").mean["x0"] == pytest.approx(
        joined.mean()
    )


def test_a_slice_is_fitted_on_its_own_members():
    part = ds.SlicedDataSource(arrays(50, shuffle=True), slice_end=10)
    assert ds.Normaliser.fit(part, "x1").mean["x1"] == pytest.approx(whole(part)[1].mean())


def test_other_statistics_rebuild_a_cache(tmp_path):
    for mean in 1, 2:
        source = ds.Normaliser({"x1": mean}, {"x1": 1}, {}).apply(arrays(3))
        assert ds.DataSourceWithFileCache(source, tmp_path)[0][1] == -mean


def test_errors(tmp_path):
    x = np.ones((20, 2))
    x[11, 1] = np.nan
    source = ds.ArrayDataSource({"x0": x, "text": ["a"] * 20})
    (tmp_path / "bad.json").write_text("[1]")
    for action, message in [
        (lambda: ds.Normaliser.fit(source, "x0"), "record 11: variable 'x0' holds NaN"),
        (lambda: ds.Normaliser.fit(source, "text"), "only numbers"),
        (lambda: ds.Normaliser.fit(source, "z"), "no variable 'z'"),
        (lambda: ds.Normaliser.fit(source, "x0", padding={"x": 0}), "not among"),
        (lambda: ds.Normaliser.fit(arrays(0), "x0"), "at least one record"),
        (lambda: ds.Normaliser.fit(arrays(3), "x0").apply(source), "fitted with 3 features"),
        (lambda: ds.Normaliser.load(tmp_path / "bad.json"), r"bad\.json cannot be read"),
        (lambda: ds.Normaliser.fit(arrays(3), "x0").save(tmp_path / "no" / "n"), "No such file"),
    ]:
        with pytest.raises(ds.DataSourceError, match=message):
            action()


def test_all_ranks_fit_the_same_numbers():
    source = ds.ArrayDataSource({"x": np.arange(10.0)})
    shares = [ds.SlicedDataSource.for_rank(source, rank, 2) for rank in range(2)]
    assert [ds.Normaliser.fit(share, "x").mean["x"] for share in shares] == [4.5, 4.5]
    with pytest.raises(ds.DataSourceError, match="inside for_rank"):
        ds.Normaliser.fit(ds.DataSourceWithMemoryCache(shares[0]), "x")
