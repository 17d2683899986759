import configparser

import pytest

import datasource as ds

from .helpers import ROOT, configure, run_python

SIZE = "data_source_buffer_max_size"


@pytest.fixture
def ini(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "datasource.conf"


def test_later_layers_win(ini, tmp_path, monkeypatch):
    def layer(path, value):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"[DATA_ITERATOR]\n{SIZE} = {value}\n")
        ds.config.reload()
        return ds.config.value(SIZE), ds.config.settings()[SIZE].origin

    assert ds.config.value(SIZE) == 1 << 30
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    user, named = tmp_path / "datasource" / "datasource.conf", tmp_path / "nnabla.conf"
    assert layer(user, "1 kB") == (1000, str(user))
    assert layer(ini, "1.5KiB") == (1536, str(ini))
    monkeypatch.setenv("DATASOURCE_CONFIG", str(named))
    assert layer(named, "512 MiB") == (512 << 20, str(named))
    configure(**{SIZE: 7})
    assert (ds.config.get("DATA_ITERATOR", SIZE), ds.config.value(SIZE, 8)) == ("7", 8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff[DATA_ITERATOR]\r\ncache_file_format=.h5\r\n",
        "; mine\n\n[ data_iterator ]\n  block_size: 1 MiB\n    Cache_File_Format = 'H5'  # why\n",
        "[DATA_ITERATOR]\ncache_file_format = .h5\ndata_source_file_cache_location =\n"
        "[LOG]\nlog_file_name = %s\n[MISC]\nmisc_show_progress = True\n",
    ],
)
def test_files_as_people_save_them(ini, text):
    ini.write_bytes(text.encode())
    assert ds.config.value("cache_file_format") == ".h5"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"[DATA_ITERATOR]\n{SIZE} = lots".encode(), f"{SIZE} = 'lots'"),
        (f"[DATA_ITERATOR]\n{SIZE} = 1,5 GB".encode(), SIZE),
        (f"[DATA_ITERATOR]\n{SIZE} = 1\n{SIZE} = 2".encode(), r"line +3.*already exists"),
        (f"[DATA_ITERATOR]\n{SIZE} = 1\n[data_iterator]\n{SIZE} = 2".encode(), "twice"),
        (f"[DEFAULT]\n{SIZE} = 1".encode(), r"belongs in \[DATA_ITERATOR\]"),
        (b"[DATA_ITERATOR] local_dir = /a", "line: 1"),
        (b"[LOG]\n[DATA_ITERATOR] local_dir = /a", "a line of its own"),
        ("[DATA_ITERATOR]\nlocal_dir = \u201c/a\u201d".encode(), "straight quotes"),
        (b"[DATA_ITERATOR]\nlocal_dir = $NO_SUCH_VARIABLE/a", "not set"),
        (b"My settings\n[DATA_ITERATOR]", "line: 1"),
        ("[DATA_ITERATOR]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named(ini, content, message):
    ini.write_bytes(content)
    with pytest.raises(ds.ConfigError, match=rf"datasource\.conf.*{message}"):
        ds.config.value(SIZE)


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("DATASOURCE_CONFIG", "nowhere.conf")
    with pytest.raises(ds.ConfigError, match="nowhere"):
        ds.config.value(SIZE)


def test_an_unknown_key_is_kept_with_a_suggestion():
    with pytest.warns(UserWarning, match="did you mean 'cache_file_format'"):
        configure(cache_format=".h5")
    assert ds.config.get("DATA_ITERATOR", "cache_format") == ".h5"
    assert ds.config.get("DATA_ITERATOR", "other", fallback=3) == 3
    with pytest.raises(configparser.NoOptionError):
        ds.config.get("DATA_ITERATOR", "other")


def test_importing_has_no_side_effects(ini):
    ini.write_text("not an ini file")
    code = """
        import logging, sys, threading, datasource
        heavy = {"h5py", "PIL", "tqdm", "torch", "fsspec", "loky", "datasource.physics"}
        print(heavy & set(sys.modules), threading.active_count(), logging.root.handlers)
    """
    assert run_python(code) == "set() 1 []\n"


def test_the_docs_describe_every_key():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [key for key in ds.config.settings() if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "path"),
    [('"/a #1" # why', "/a #1"), ("/a#1 ; why", "/a#1"), ("# none", ""), ("$SCRATCH/a", "/s/a")],
)
def test_paths_as_people_type_them(ini, monkeypatch, text, path):
    monkeypatch.setenv("SCRATCH", "/s")
    ini.write_text(f"[DATA_ITERATOR]  # mine\nlocal_dir = {text}\n")
    assert ds.config.value("local_dir") == path
