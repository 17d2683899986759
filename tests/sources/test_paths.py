import os

import pytest

import datasource as ds
from datasource.sources.paths import expand_paths


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    paths = [tmp_path / "data" / name for name in ("a 1.h5", "b[0].H5", "c.bin")]
    for path in paths:
        path.write_bytes(b"\0")
    return list(map(str, paths))


def test_lists_keep_their_order_and_globs_are_sorted(files, tmp_path):
    assert expand_paths(reversed(files)) == files[::-1]
    assert expand_paths(tmp_path / "data" / "*") == files
    assert expand_paths([files[2], f"{tmp_path}/**/*.h5"]) == [files[2], files[0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_as_people_save_it(files, tmp_path, encoding):
    text = f"data/c.bin \r\n\r\n# é\r\n {files[1]}\r\ndata/a*"
    (tmp_path / "train").write_bytes(text.encode(encoding))
    assert expand_paths(tmp_path / "train") == files[::-1]


def test_lines_may_be_relative_to_the_working_folder_unless_ambiguous(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "data")
    (tmp_path / "list.txt").write_text("c.bin\n")
    assert expand_paths("../list.txt") == files[2:]
    (tmp_path / "c.bin").write_bytes(b"\0")
    with pytest.raises(ds.DataSourceError, match=r"line 1: 'c.bin' is both"):
        expand_paths("../list.txt")


def test_errors_name_the_cause(files, tmp_path):
    (tmp_path / "list.txt").write_text(f"{files[0]}\n\nlost.h5\n")
    os.symlink(files[0], tmp_path / "link.h5")
    for paths, message in [
        (tmp_path / "list.txt", r"list.txt, line 3: no file matches 'lost.h5'"),
        (tmp_path / "*.root", "no file matches"),
        (tmp_path, "not a file"),
        ([files[0], tmp_path / "link.h5"], "listed twice"),
        ([], "names no files"),
        (None, "expected a path"),
    ]:
        with pytest.raises(ds.DataSourceError, match=message):
            expand_paths(paths)
