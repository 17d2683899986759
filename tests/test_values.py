"""What comes out equals what went in, with any cache or none."""

import enum
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import datasource as ds
from datasource.storage import mapping

from .contract import frozen, loader, stream
from .helpers import configure

WRAPS = {
    "none": ds.SlicedDataSource,
    "npy": ds.DataSourceWithFileCache,
    "h5": lambda source: ds.DataSourceWithFileCache(source, format="h5"),
    "memory": ds.DataSourceWithMemoryCache,
}


@pytest.fixture(params=WRAPS)
def wrap(request):
    configure(data_source_file_cache_size=3)
    return WRAPS[request.param]


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2, np.float16)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2**62 + 1, np.int64(2**62 + 1)),
        (0.1, np.float64(0.1)),
        (True, np.True_),
        (enum.IntEnum("Label", "cat").cat, np.int64(1)),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        (HasArray(), np.ones(2, np.float16)),
        (np.array(3, np.uint8), np.uint8(3)),
        *[(text, text) for text in ("", "a\0\ud800é ", b"", b"\0\0", None)],
        *[
            (array, array)
            for array in (
                np.arange(3, dtype=">i2"),
                np.arange(6.0).reshape(2, 3).T,
                np.empty((0, 4), np.float32),
                np.array([1j], np.complex64),
                np.array(["2020-01-01"], "M8[D]"),
                np.array(["ab", "c"]),
                np.array([b"ab", b"c"]),
                np.array([(1, 2.0)], [("a", "u1"), ("b", "f4")]),
            )
        ],
    ],
)
def test_a_value_comes_back(wrap, value, expected):
    source = wrap([(value, 0)] * 4)
    found = [*stream(loader(source)), frozen(source[3]), frozen(source.next())]
    assert {own[0] for own in found} == {frozen(expected)[0]}


DTYPES = st.one_of(hnp.integer_dtypes(), hnp.floating_dtypes(), hnp.boolean_dtypes())


@st.composite
def datasets(draw):
    size, columns = draw(st.integers(1, 12)), []
    for dtype, rank, varies in draw(
        st.lists(st.tuples(DTYPES, st.integers(0, 3), st.booleans()), min_size=1, max_size=3)
    ):
        shapes = hnp.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=3)
        values = hnp.arrays(dtype, shapes if varies else draw(shapes))
        columns.append([draw(values)[()] for _ in range(size)])
    return list(zip(*columns, strict=True))


@given(
    datasets(), st.integers(1, 5), st.integers(1, 99), st.sampled_from(list(WRAPS)), st.booleans()
)
def test_the_mapped_and_the_general_path_give_any_dataset_back(dataset, chunk, block, wrap, mapped):
    configure(data_source_file_cache_size=chunk, block_size=block)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapping, "_MOST_FILES", mapping._MOST_FILES * mapped)
        source = WRAPS[wrap](dataset)
    expected = list(map(frozen, dataset))
    assert list(map(frozen, source)) == stream(loader(source)) == expected
    assert sorted(stream(loader(source, shuffle=True))) == sorted(expected)


@pytest.mark.parametrize("width", [1, 784, 4097, 20_001, 299 * 299 * 3])
def test_rows_of_awkward_widths(wrap, width):
    x = np.random.default_rng(width).integers(0, 256, (8, width), np.uint8)
    source = wrap(ds.ArrayDataSource([x, np.arange(8, dtype=np.uint8), x[:, ::2]]))
    ((a, order, b),) = ds.Loader(source, 8, shuffle=True)
    assert (a == x[order]).all()
    assert (b == x[order, ::2]).all()


@pytest.mark.parametrize(
    "odd", [0.5, np.int32(1), True, "1", None, [1], 2**70, {1}, np.ma.masked_array(1)], ids=ascii
)
def test_a_changed_dtype_names_record_and_variable(wrap, odd):
    with pytest.raises(ds.RecordError, match="record 7: variable 'n'"):
        list(ds.Loader(wrap([{"n": n} for n in [*range(7), odd]]), 1))


@pytest.mark.parametrize("odd", [(1,), (1, 2, 3), 5, {"a": 1, "b": 2}])
def test_a_changed_structure_names_the_record(wrap, odd):
    with pytest.raises(ds.RecordError, match="record 1: expected a tuple of 2"):
        list(ds.Loader(wrap([(1, 2), odd]), 1))


def test_python_ints_enter_a_float_variable_only_if_they_fit(wrap):
    (batch,) = ds.Loader(wrap([np.float32(0.5), 3]), 2)
    assert (batch.dtype, batch.tolist()) == (np.float32, [0.5, 3])
    with pytest.raises(ds.RecordError, match=r"record 1.*exactly"):
        list(ds.Loader(wrap([np.float32(0.5), 2**24 + 1]), 2))


def test_string_widths_may_vary(wrap):
    words = [["a" * (1 + n % 5), "b"] for n in range(8)]
    loader = ds.Loader(wrap(words), 8)
    assert [next(iter(loader)).tolist() for _ in range(2)] == [words, words]


def test_an_empty_list_takes_the_dtype_of_the_others(wrap):
    assert [value.dtype for value in wrap([[], [1], []])] == [np.int64] * 3
    assert wrap([[]] * 70 + [[0.5]])[0].dtype == np.float64


def test_a_list_of_strings_and_numbers_is_not_turned_into_strings(wrap):
    with pytest.raises(ds.RecordError, match="mixes strings"):
        wrap([{"a": ["a", "b"]}, {"a": ["a", 1]}])[1]


def test_variables_keep_their_order_and_any_name(wrap):
    names = ["z", "a/b", "", ".", "=1,\n", "%2F"]
    source = wrap([dict(zip(names, range(6), strict=True))])
    assert list(source.variables) == names
    assert list(source[0].items()) == list(zip(names, range(6), strict=True))


def test_lists_of_arrays_and_named_tuples_are_structure(wrap):
    pair = namedtuple("pair", "x y")
    ((x, y), z) = next(iter(ds.Loader(wrap([[pair(np.ones(2), 1), "z"]]), 1)))
    assert (x.shape, y.shape, z.tolist()) == ((1, 2), (1,), ["z"])


def test_array_sources_check_their_columns():
    with pytest.raises(ValueError, match="'x': 2, 'y': 3"):
        ds.ArrayDataSource({"x": [1, 2], "y": [1, 2, 3]})
    with pytest.raises(ValueError, match="'x' must be an array"):
        ds.ArrayDataSource({"x": "ab"})
    source = ds.ArrayDataSource({"s": np.array(["a", None], object), "t": [[1], [2, 3]]})
    assert frozen(source[1]) == frozen((None, np.array([2, 3])))
