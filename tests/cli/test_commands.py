import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import datasource as ds

from ..csv_files import image_csv, labels_of, picture, write
from ..helpers import environment


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    image_csv(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def nnabla_cache(folder, indexed=True):
    folder.mkdir()
    with open(folder / "cache_00000000_00000001.npy", "wb") as file:
        np.save(file, np.zeros((2, 3)))
        np.save(file, np.array([[7], [8]]))
    for name, text in {"cache_info.csv": "x\ny\n", "original.csv": "", "order.csv": ""}.items():
        write(folder, text, name)
    if indexed:
        write(folder, "cache_00000000_00000001.npy,2\n", "cache_index.csv")
    return folder


def test_convert_takes_nnablas_flags(run, folder):
    assert "14 records" in run("convert data.csv plain")
    assert np.array_equal(ds.CacheDataSource("plain")[3][0], picture(3))
    run("convert -S -N -t 2 --format .H5 plain mixed")
    labels = labels_of(cache := ds.CacheDataSource("mixed"))
    assert labels != sorted(labels) == list(range(14))
    assert np.array_equal(cache[0][0], picture(labels[0]) / np.float32(255))
    assert list(folder.glob("mixed/*.h5"))
    run("convert -F -S --seed 1 --dtype y=int8 data.csv mixed")
    assert labels_of(cache := ds.CacheDataSource("mixed")) != labels
    assert cache[0][1].dtype == np.int8


def test_convert_calls_a_function(run, folder):
    write(folder, "def make():\n    return [(0, [n]) for n in range(3)]\n", "my_records.py")
    run("convert my_records:make cache --key 1")
    assert labels_of(ds.CacheDataSource("cache")) == [0, 1, 2]
    assert "up to date" in run("convert -F my_records:make cache --key 1")
    assert json.loads(run("info --json my_records:make"))["identity"] is None
    assert "my_records:other: AttributeError" in run("info my_records:other", 1)


@pytest.mark.parametrize("old", ["ours", "nnabla's", "unindexed"])
def test_force_replaces_a_cache_only_by_a_whole_one_and_spares_other_files(run, folder, old):
    if old == "ours":
        run("convert -N data.csv cache")
    else:
        nnabla_cache(folder / "cache", old == "nnabla's")
    cache = folder / "cache"
    chunks = list(cache.glob("*.npy"))
    mine = [write(cache, "mine", name) for name in ("notes.txt", "weights.h5")]
    before = contents(cache)
    assert "-F" in run("convert data.csv cache", 1)
    (folder / "images/9.png").rename(folder / "9.png")
    assert "line 11, column 1" in run("convert -F data.csv cache", 1)
    assert contents(cache) == before
    (folder / "9.png").rename(folder / "images/9.png")
    run("convert -F data.csv cache")
    assert labels_of(ds.CacheDataSource(cache)) == list(range(14))
    assert [path.read_text() for path in mine] == ["mine"] * 2
    assert not any(chunk.exists() for chunk in chunks)


def test_force_never_overwrites_a_file_that_is_no_caches(run, folder):
    write(folder / "images", "mine", "order.csv")
    assert "order.csv does not belong" in run("convert -F data.csv images", 1)
    assert "is a file" in run("convert -F data.csv data.csv", 1)
    assert (folder / "images/order.csv").read_text() == "mine"


def test_a_cache_converts_in_place(run, folder):
    nnabla_cache(folder / "cache")
    assert "no checksums" in run("verify cache")
    run("convert -F cache cache")
    assert "checksums match" in run("verify cache/cache_index.csv")
    assert labels_of(ds.CacheDataSource("cache")) == [7, 8]
    assert len(list(folder.glob("cache/*.npy"))) == 1


def test_a_failed_convert_can_be_repeated_without_force(run, folder):
    (folder / "images/9.png").rename(folder / "9.png")
    run("convert data.csv cache", 1)
    (folder / "9.png").rename(folder / "images/9.png")
    assert "14 records" in run("convert data.csv cache")


def test_verify_names_damage_and_force_mends_it(run, folder):
    run("convert data.csv cache")
    (chunk,) = folder.glob("cache/*.npy")
    chunk.write_bytes(chunk.read_bytes().replace(picture(5).tobytes(), picture(6).tobytes()))
    report = run("verify cache", 1)
    assert chunk.name in report and "1 bad chunk" in report
    run("convert -F data.csv cache")
    run("verify cache")


def test_verify_lists_every_bad_record_of_a_csv(run, folder):
    assert "all readable" in run("verify data.csv")
    for number in (0, 13):
        (folder / f"images/{number}.png").unlink()
    report = run("verify data.csv", 1).splitlines()
    assert "line 2," in report[0] and "line 15," in report[1] and "2 bad records" in report[2]


def test_info(run, folder):
    run("convert data.csv cache")
    facts = json.loads(run("info cache --json"))
    assert facts["variables"][0] == {"name": "x", "dtype": "uint8", "shape": [3, 4, 6]}
    assert (facts["records"], facts["record_bytes"], facts["format"]) == (14, 88, "npy")
    assert facts["bytes"] == sum(path.stat().st_size for path in folder.glob("cache/*.npy"))
    text = run("info cache")
    assert facts["identity"] in text and "w         float32  (2,)" in text
    run("convert -FS data.csv cache")
    assert facts["identity"] not in run("info cache")


def test_show_prints_a_table_whose_text_cannot_act_on_the_terminal(run, folder):
    rows = [line.split() for line in run("show data.csv --start 12").splitlines()]
    assert [row[0] for row in rows] == ["record", "12", "13"]
    assert rows[1][-3:] == ["12", "[3.0", "-12.0]"]
    ds.DataSourceWithFileCache([{"a\x1b": "\x1b[2J\n"}], "texts").close()
    assert run("show texts").split() == ["record", r"a\x1b", "0", r"\x1b[2J\n"]


@pytest.mark.parametrize("flags", ["", "-N"])
def test_the_contact_sheet_has_each_image_above_its_label(run, flags):
    run(f"convert {flags} data.csv cache")
    run("show cache --png sheet.png -n 2 --start 1")
    sheet = np.asarray(Image.open("sheet.png"))
    colours = set(map(tuple, sheet.reshape(-1, 3).tolist()))
    shown = [set(map(tuple, picture(n).reshape(3, -1).T.tolist())) <= colours for n in range(4)]
    assert shown == [False, True, True, False]
    assert sheet[-40:].min() < 100  # The captions' ink.


def test_config_says_where_values_came_from(run, folder):
    path = write(folder, "[DATA_ITERATOR]\nchunk_size = 5 MB\n", "datasource.conf")
    ds.config.reload()
    settings = json.loads(run("config --json"))
    assert settings["chunk_size"] == {"value": "5 MB", "origin": str(path)}
    assert settings["block_size"]["origin"] != str(path)
    assert f"chunk_size 5 MB {path}" in " ".join(run("config").split())


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("convert data.csv out -t -1", 2, "whole number"),
        ("convert data.csv out --format zip", 2, "invalid choice"),
        ("info nowhere", 1, "nowhere: it does not exist"),
        ("info nowhere.csv", 1, "No such file"),
        ("info images", 1, "is not a cache"),
        ("info images/0.png", 1, "expected a cache directory"),
        ("info images --dtype x=f4", 1, "--dtype does not apply"),
        ("show data.csv --start 14", 1, "no record 14"),
        ("show data.csv --png data.csv", 1, "ends in .png"),
        ("show data.csv --png a.png --image y", 1, "'y' holds no images"),
        ("show data.csv --png nowhere/a.png", 1, "No such file"),
    ],
)
def test_errors_take_one_line(run, command, status, message):
    assert message in run(command, status)


def test_it_runs_as_a_module():
    command = [sys.executable, "-m", "datasource", "info", "nowhere"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "datasource: error: nowhere: it does not exist\n")


@pytest.mark.parametrize("source", ["cache", "./cache/cache_index.csv"])
def test_converting_in_place_keeps_the_csv_and_a_true_order(run, folder, source):
    run("convert -S --seed 1 data.csv cache")
    before = labels_of(ds.CacheDataSource("cache"))
    run(f"convert -F -S --seed 2 {source} cache")
    order = np.loadtxt("cache/order.csv", int, delimiter=",")
    assert order[:, 1].tolist() == labels_of(ds.CacheDataSource("cache")) != before
    assert (folder / "cache/original.csv").read_bytes() == (folder / "data.csv").read_bytes()


def test_nnablas_csvs_still_belong_to_a_cache_converted_in_place(run, folder):
    write(nnabla_cache(folder / "cache"), "0,1\r\n1,0\r\n", "order.csv")
    run("convert -F cache cache")
    assert (folder / "cache/order.csv").read_text() == "0,1\n1,0\n"
    assert "14 records" in run("convert -F data.csv cache")


def test_a_module_that_exits_is_no_success(run, folder):
    write(folder, "raise SystemExit(0)", "my_script.py")
    assert "my_script:make: SystemExit" in run("convert my_script:make cache", 1)
