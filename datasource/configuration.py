"""Settings, from ini files and `config.set`."""

from __future__ import annotations

import configparser
import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .errors import ConfigError

SECTION = "DATA_ITERATOR"
_FILE_NAME = "datasource.conf"
_NNABLA_SECTIONS = {"LOG", "MISC", "CALLBACK", "CHECKPOINT", "MULTINODE"}
_SECTION_LINE = re.compile(r"\[(?P<header>[^]]+)\]\s*(?:[#;].*)?$")
_QUOTED = re.compile(r"""(["'])(.*?)\1\s*(?:[#;].*)?""")
_UNSET: Any = object()


def parse_size(value: object) -> int:
    """Turn `1048576`, `"512 MiB"` or `"2 GB"` into bytes."""
    match = re.fullmatch(r"(\d+)(\.\d{1,2})?\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match or (match[2] and not match[3]):
        raise ValueError("expected a size such as 1048576, 512 MiB or 1.5 GB")
    unit: int = (1024 if match[4] else 1000) ** (" kmgt".index(match[3] or " "))
    return int(match[1]) * unit + int(float(match[2] or 0) * unit)


def _positive_size(text: str) -> int:
    if not (size := parse_size(text)):
        raise ValueError("expected a size above zero")
    return size


def _count(text: str) -> int | None:
    if text.lower() == "auto":
        return None
    if not text.isdecimal():
        raise ValueError("expected a whole number or 'auto'")
    return int(text) or None


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError("expected a number of seconds")
    return float(text)


def _positive_count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ValueError("expected a whole number above zero")
    return int(text)


def _positive_seconds(text: str) -> float:
    if not (seconds := _seconds(text)):
        raise ValueError("expected a time above zero")
    return seconds


def _flag(text: str) -> bool:
    if text.lower() not in configparser.ConfigParser.BOOLEAN_STATES:
        raise ValueError("expected true or false")
    return configparser.ConfigParser.BOOLEAN_STATES[text.lower()]


def _chunk_format(text: str) -> str:
    suffix = "." + text.lower().removeprefix(".")
    if suffix not in (".npy", ".h5"):
        raise ValueError("expected .npy or .h5")
    return suffix


def _folder(text: str) -> str:
    if text.startswith(tuple("\"'=\u201c\u201e\u2018")):
        raise ValueError("expected a path, bare or within a pair of straight quotes")
    if (path := os.path.expanduser(os.path.expandvars(text))).startswith("$"):
        raise ValueError("this environment variable is not set")
    return path


_PARSERS: dict[str, Callable[[str], Any]] = {
    "cache_file_format": _chunk_format,
    "data_source_file_cache_size": _count,
    "chunk_size": _positive_size,
    "data_source_file_cache_num_of_threads": _count,
    "cache_file_cache_num_of_threads": _count,
    "data_source_file_cache_location": _folder,
    "data_source_buffer_max_size": parse_size,
    "shuffle_window": _positive_size,
    "block_size": _positive_size,
    "build_patience": _seconds,
    "local_dir": _folder,
    "max_local_bytes": lambda text: None if text.lower() == "auto" else _positive_size(text),
    "remote_requests": _positive_count,
    "remote_timeout": _positive_seconds,
    "remote_deadline": _seconds,
    "show_progress": _flag,
}


class Setting(NamedTuple):
    """A value as it was written, and the file or call that set it."""

    text: str
    origin: str


def _parse(key: str, setting: Setting) -> Any:
    try:
        return _PARSERS[key](setting.text)
    except ValueError as error:
        raise ConfigError(f"{setting.origin}: {key} = {setting.text!r}: {error}") from None


def _warn_unknown(origin: str, kind: str, name: str, known: Iterable[str]) -> None:
    import difflib

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)[0]
    message = f"{origin}: unknown {kind} {name!r} has no effect; did you mean {nearest!r}?"
    warnings.warn(message, stacklevel=4)


def _files() -> list[Path]:
    import platformdirs

    package = Path(__file__).parent
    shipped = [package.parent / "config" / _FILE_NAME, package / _FILE_NAME]  # checkout, wheel
    optional = [Path("/etc"), platformdirs.user_config_path("datasource"), Path.cwd()]
    files = [shipped[shipped[1].exists()]]
    files += [folder / _FILE_NAME for folder in optional if os.path.isfile(folder / _FILE_NAME)]
    if named := os.environ.get("DATASOURCE_CONFIG"):
        files.append(Path(named))
    return files


def _read_ini(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, default_section="\n")
    parser.SECTCRE = _SECTION_LINE  # The usual one ignores a setting on the header's line.
    try:
        # An indented key would otherwise count as the rest of the value above it.
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        parser.read_file(lines, source=str(path))
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{path}: the encoding is not UTF-8 ({error}); save it as UTF-8"
        ) from None
    except (OSError, configparser.Error) as error:
        raise ConfigError(f"{path}: {' '.join(str(error).split())}") from None
    return parser


def _name(section: str, option: str) -> tuple[str, str]:
    return section.strip().upper(), option.strip().lower()


def _bare(text: str) -> str:
    """A value without its quotes and its comment. Within quotes, # and ; are text."""
    quoted = _QUOTED.fullmatch(text)
    return quoted[2] if quoted else re.split(r"(?:^|\s)[#;]", text)[0].strip()


def _entries(path: Path) -> dict[tuple[str, str], str]:
    parser, entries = _read_ini(path), {}
    for section in parser.sections():
        for option, text in parser.items(section):
            if option.startswith("["):
                raise ConfigError(f"{path}: {option!r}: a section's name needs a line of its own")
            if (name := _name(section, option)) in entries:
                raise ConfigError(f"{path}: {option} is set twice in [{name[0]}]")
            entries[name] = _bare(text)
    return entries


class Config:
    """The settings, behind ConfigParser's `get` and `set`. Files are read on first use."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Setting] | None = None

    @property
    def _settings(self) -> dict[tuple[str, str], Setting]:
        if self._loaded is None:
            settings = {}
            for path in _files():
                for name, text in _entries(path).items():
                    settings[name] = self._checked(name, Setting(text, str(path)))
            self._loaded = settings
        return self._loaded

    @staticmethod
    def _checked(name: tuple[str, str], setting: Setting) -> Setting:
        section, key = name
        if section == SECTION and key in _PARSERS:
            _parse(key, setting)
        elif section == SECTION:
            _warn_unknown(setting.origin, "key", key, _PARSERS)
        elif key in _PARSERS:
            raise ConfigError(f"{setting.origin}: {key} belongs in [{SECTION}], not [{section}]")
        elif section not in _NNABLA_SECTIONS:
            _warn_unknown(setting.origin, "section", section, [SECTION])
        return setting

    def reload(self) -> None:
        """Forget every `set`, and read the files again on next use."""
        self._loaded = None

    def set(self, section: str, option: str, value: object) -> None:
        """Override the files for this process. A bad value is an error at once."""
        name = _name(section, option)
        self._settings[name] = self._checked(name, Setting(str(value).strip(), "config.set"))

    def has_option(self, section: str, option: str) -> bool:
        return _name(section, option) in self._settings

    def get(self, section: str, option: str, *, fallback: Any = _UNSET) -> Any:
        """A setting as it was written."""
        if self.has_option(section, option):
            return self._settings[_name(section, option)].text
        if fallback is _UNSET:
            raise configparser.NoOptionError(option, section)
        return fallback

    def getint(self, section: str, option: str) -> int:
        """A count, or a size in bytes. "auto" is 0."""
        text = self.get(section, option)
        return 0 if text.lower() == "auto" else parse_size(text)

    def getboolean(self, section: str, option: str) -> bool:
        return _flag(self.get(section, option))

    def value(self, key: str, argument: object = None) -> Any:
        """The parsed value of `key`, or of the argument that overrides it unless that is None."""
        if argument is not None:
            return _parse(key, Setting(str(argument), "argument"))
        return _parse(key, self._settings[SECTION, key])

    def settings(self) -> dict[str, Setting]:
        """Each of the library's keys, with its value and where that came from."""
        return {key: self._settings[SECTION, key] for key in _PARSERS}


config = Config()
