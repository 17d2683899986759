"""What a CSV file's text becomes, and what is refused."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import datasource as ds
from datasource.sources.csv_parsing import numbers, table

from ..csv_files import write


def read(folder, content, **options):
    source = ds.CsvDataSource(write(folder, content), **options)
    return dict(zip(source.variables, next(iter(ds.Loader(source, 10**6))), strict=True))


def described(columns):
    return {name: (str(column.dtype), column.tolist()) for name, column in columns.items()}


@pytest.fixture(params=[1, 1 << 18], ids=["line by line", "at once"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_CHARACTERS", request.param)


UNTIDY = {
    "clean": "x__0,x__1,y\n1.5,2,3\n4,-5,6\n",
    "BOM and CRLF": "\ufeffx__0,x__1,y\r\n1.5,2,3\r\n4,-5,6",
    "CR": "x__0,x__1,y\r1.5,2,3\r4,-5,6\r",
    "doubled CR": "x__0,x__1,y\r\r\n1.5,2,3\r\r\n4,-5,6\r\r\n",
    "spaces": " x__0 , x__1 : b,\ty \n 1.5 , 2,\t3 \n4\xa0, -5, 6\n",
    "blank rows": "\n,,\nx__0,x__1,y\n\n1.5,2,3\n , ,\n4,-5,6\n\n\n",
    "trailing commas": "x__0,x__1,y,\n1.5,2,3,,\n4,-5,6\n",
    "empty columns": ",x__0,x__1,,y\n,1.5,2,,3\n,4,-5,,6\n",
    "semicolons": "x__0:a,b;x__1;y\n1.5;2;3\n4;-5;6\n",
    "decimal commas": "sep=;\nx__0;x__1;y\n1,5;2;3\n4;-5;6\n",
    "quoted decimal commas": 'x__0,x__1,y\n"1,5",2,3\n4,-5,6\n',
    "tabs": "x__0\tx__1\ty:a;b\n1.5\t2\t3\t\n4\t-5\t6\n",
    "quotes": '"x__0","x__1","y"\n"1.5","2","3"\n4, "-5",6\n',
    "class names": "x__0,x__1,y:label;a;b;c;d\n1.5,2,3\n4,-5,6\n",
    "indexes out of order": "x__10,y,x__9\n2,3,1.5\n-5,6,4\n",
    "comments": '# by me\n#id,x__0,x__1,y,#\né,1.5,2,3,\n#2,4,-5,6,"a,\n1,2,3,4,""b"""\n',
    "prose": '# made by me, "today; v2\n\n# a, b, c, d\nx__0,x__1,y\n1.5,2,3\n4,-5,6\n',
    "prose and a comment column": "# by me, today\n# id,x__0,x__1,y\na,1.5,2,3\nb,4,-5,6\n",
    "exponents": "x__0,x__1,y\n15E-1,+2.,+3\n.4e1,-5,06\n",
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_files_give_the_clean_result(tmp_path, blocks, name):
    expected = {"x": ("float32", [[1.5, 2], [4, -5]]), "y": ("int64", [[3], [6]])}
    assert described(read(tmp_path, UNTIDY[name])) == expected


def test_one_column_may_list_class_names(tmp_path):
    assert described(read(tmp_path, "y:label;a;b\n1\n0\n")) == {"y": ("int64", [[1], [0]])}


REFUSED = [
    ("x,y\n1,2\n\n3\n", r"line 4, column 2 \('y'\): the row ends"),
    ("x;y\n1\n", r"line 2, column 2 \('y'\): the row ends"),
    ("x,y,#c\n1,2\n", "line 2, column 3 .*the row ends"),
    ("x,y\n1\n2,3,4\n", "line 2, column 2 .*the row ends"),
    ("x,y\n1,2\n3,\n", "line 3, column 2 .*empty"),
    ("x,y\n1,2\n,3\n", "line 3, column 1 .*empty"),
    ("x,y\n1,2\n1,5,2\n", "line 3, column 3: the row has 3 cells"),
    ("Title,\nx,y\n1,2\n", "line 2, column 2: .*title"),
    ("1,2\n3,4\n", "line 1, column 1: expected a header"),
    ("a.PNG,2\n", "line 1, column 1: expected a header"),
    (",x\n0,1\n", "line 2, column 1: the column has no name"),
    ("x,x\n1,2\n", "line 1, column 2 .*twice"),
    ("x__0,x__00\n1,2\n", "line 1, column 2 .*twice"),
    ("x__0,x\n1,2\n", "line 1, column 2 .*twice"),
    ("x,y__a\n1,2\n", "line 1, column 2: expected name"),
    ("x,y\n1,2\nx,y\n", "line 3, column 1 .*'x' is not a number"),
    ("x,y\n1,cat\n", "line 2, column 2 .*comment column"),
    ("x,y\n1,1_000\n", "line 2, column 2 .*not a number"),
    ("x,y\n1,2 3\n", "line 2, column 2 .*not a number"),
    ("x\na.png\n3\n", "line 3, column 1 .*not the name of a file"),
    ("x\n3\na.png\n", "line 3, column 1 .*not a number"),
    ("x\n1,2\n3,4\n", "line 2, column 1 .*ambiguous"),
    ("# a, b\nx,y\n1,\n", "line 3, column 2 .*empty"),
    ("# id,y\na,cat\nb,dog\n", "line 2, column 2 .*'cat' is not a number"),
    ("x y\n1 2\n", "line 2, column 1 .*separate cells with"),
    ("x;y\n1,234;2\n", "line 2, column 1 .*ambiguous"),
    ("x;y\n1,5;2\n1.234;2\n", "line 3, column 1 .*decimal commas"),
    ('x,y\n"1,000.5",2\n', "line 2, column 1 .*thousands"),
    ('x,#c\n1,"open\n2,b\n', "line 2, column 2: a quote is never closed"),
    ("x\n1\n99999999999999999999\n", "line 3, column 1 .*exact"),
    ("x\n0.5\n9007199254740993\n", "line 3, column 1 .*exact"),
    ("x\n1e999\n", "line 2, column 1 .*too large"),
    ("x,#c\n1,a\n2,é\n".encode("latin-1"), "line 3, column 2: the encoding"),
    (b"x,#c\n" + b"1,a\n" * 9000 + b"2,\xe9\n", "line 9002, column 2: the encoding"),
    ("x,y\n1,2\n".encode("utf-16"), "line 1, column 1: the encoding"),
    ("x,y\n1,2\n".encode("utf-16-le"), "line 1.*UTF-8"),
    ("", "line 1: there is no header"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=range(len(REFUSED)))
def test_errors_name_file_line_and_column(tmp_path, blocks, content, message):
    with pytest.raises(ds.DataSourceError, match=r"data\.csv, " + message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([1, 2**63 - 1, -(2**63), 2**53 + 1], "int64"),
        ([1, 0.5, float("inf"), 2**30], "float32"),
        ([1.0, 2.0], "float32"),
        ([0.5, 2**24 + 1], "float64"),
        ([1700000000.5], "float64"),
        ([1e-60], "float64"),
        ([1e300], "float64"),
    ],
)
def test_the_dtype_keeps_the_values(tmp_path, blocks, cells, dtype):
    found = read(tmp_path, "\n".join(["x", *map(str, cells)]))
    assert described(found) == {"x": (dtype, [[cell] for cell in cells])}


def test_options_pick_dtypes_and_the_decimal_mark(tmp_path):
    content = f"a;b;c;d\n1,250;2,0;{2**64 - 1};1\n"
    dtypes = {"a": float, "b": "uint8", "c": "uint64", "d": np.float16}
    assert described(read(tmp_path, content, dtypes=dtypes, decimal=",")) == {
        "a": ("float64", [[1.25]]),
        "b": ("uint8", [[2]]),
        "c": ("uint64", [[2**64 - 1]]),
        "d": ("float16", [[1]]),
    }


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [(256, "uint8"), (-1, "uint8"), (1.5, "int32"), ("nan", "int64"), (1e6, "f2"), (2, "bool")],
)
def test_a_chosen_dtype_never_changes_a_value(tmp_path, cell, dtype):
    with pytest.raises(ds.DataSourceError, match=r"line 3, column 2 .*does not fit"):
        read(tmp_path, f"x__1,x__0\n1,1\n1,{cell}\n", dtypes={"x": dtype})


@pytest.mark.parametrize(
    "options", [{"dtypes": {"z": int}}, {"dtypes": {"x": str}}, {"dtypes": "i4"}, {"decimal": ";"}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(ds.DataSourceError, match=next(iter(options))):
        read(tmp_path, "x\n1\n", **options)


CELLS = st.one_of(
    st.integers(-(2**64), 2**64).map(str),
    st.integers(-9, 9).map(str),
    st.floats().map(repr),
    st.text("01.e+- _x\t\0", max_size=3),
)


@given(st.lists(st.lists(CELLS, min_size=2, max_size=3), min_size=1, max_size=3))
def test_the_vectorised_parse_equals_the_general_one(tmp_path, rows):
    def outcome():
        try:
            found = read(tmp_path, "\n".join(["x,y", *map(",".join, rows)]))
        except (ds.DataSourceError, StopIteration) as error:
            return str(error)
        return [(column.dtype, (column + 0).tobytes()) for column in found.values()]

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbers, "parse_lines", lambda *_: None)
        assert outcome() == quick


def test_plain_numbers_never_become_python_strings(tmp_path, monkeypatch):
    monkeypatch.delattr(numbers, "parse_cells")
    values = np.random.RandomState(0).randint(0, 999, (60_000, 10)) / 8
    path = tmp_path / "data.csv"
    np.savetxt(path, values, "%g", ",", "\r\n", ",".join(f"x__{n}" for n in range(10)), comments="")
    opened = ds.CsvDataSource
    tracemalloc.start()
    source = opened(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * values.size  # A string in a list takes over 60 bytes.
    assert np.array_equal(next(iter(ds.Loader(source, len(values))))[0], values)
