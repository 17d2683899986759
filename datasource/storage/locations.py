"""A file or folder anywhere that fsspec reaches. Every request is retried, and names its URL."""

from __future__ import annotations

import errno
import io
import logging
import os
import posixpath
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from ..configuration import config
from ..errors import ArgumentError, DataSourceError
from ..hashing import checksum, digest
from .extras import optional
from .faults import MissingError, RemoteError, reported, retried
from .naming import token
from .redaction import redact_record, redacted_url, scrubbed

_Result = TypeVar("_Result")
Options = Mapping[str, Any]

_URL = re.compile(r"(?:[a-z][\w+.-]+::)*([a-z][\w+.-]+)://", re.IGNORECASE)
_NETWORK_SCHEMES = ("http", "https", "s3", "gs")
_SIGNED = re.compile(r"[?&][\w-]*(?:signature|sig|token)=", re.IGNORECASE)
_LOGGERS = ("fsspec", "fsspec.http", "fsspec.cached")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_READ_BUFFER = 4 << 20  # aiohttp pauses the socket whenever it holds twice this.
_VERSION_FACTS = ("etag", "generation", "last-modified", "lastmodified", "last_modified", "mtime")


def is_url(path: object) -> bool:
    return isinstance(path, str) and bool(_URL.match(path))


def _web_defaults(options: Options) -> Options:
    timeout = config.value("remote_timeout")
    client = {
        # aiohttp's own limit is on the whole transfer, which a large file would pass.
        "timeout": optional("aiohttp", "remote").ClientTimeout(
            sock_connect=timeout, sock_read=timeout
        ),
        "headers": {"Accept-Encoding": "identity"},
        "read_bufsize": _READ_BUFFER,
        # aiohttp would look for a proxy on every request, in a thread, even if none is set.
        "trust_env": any(name in os.environ for name in _PROXY_VARIABLES),
    }
    return {**options, "client_kwargs": client | dict(options.get("client_kwargs") or {})}


def _s3_defaults(options: Options) -> Options:
    optional("s3fs", "remote")
    timeout = config.value("remote_timeout")
    client = {
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "max_pool_connections": config.value("remote_requests"),
        "retries": {"total_max_attempts": 1},  # Retries inside ours would overrun the deadline.
    }
    client |= options.get("config_kwargs") or {}
    return {"use_listings_cache": False, **options, "config_kwargs": client}


_DEFAULTS = {"http": _web_defaults, "https": _web_defaults, "s3": _s3_defaults, "s3a": _s3_defaults}


class _TooMuchError(Exception):
    pass


class _OneByte(io.BytesIO):
    """Breaks off a download that turns out to be the whole file."""

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > 1:
            raise _TooMuchError
        return super().write(data)


class Stamp(NamedTuple):
    """`version` changes when the file does, as far as its server tells."""

    size: int | None
    version: int


@dataclass(frozen=True, repr=False)
class Location:
    """It prints without credentials.

    `landmark` is a local file that was seen earlier. While that is gone too, a missing file
    counts as a mount that will come back.
    """

    url: str
    options: Options = field(default_factory=dict)
    landmark: str | None = None
    stop: threading.Event | None = None

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: Options | None = None) -> Location:
        """A URL, or a local path, for which the options do not count."""
        if not isinstance(options, (Mapping, type(None))):
            raise ArgumentError(f"storage_options must be a dict, not {type(options).__name__}")
        if isinstance(path, Url):
            return path.location
        if not is_url(path):
            return cls(str(Path(path).expanduser().absolute()))
        scheme, _, rest = str(path).partition("://")
        return cls(f"{scheme.lower()}://{rest}", dict(options or {}))

    def __str__(self) -> str:
        return redacted_url(self.url) if is_url(self.url) else self.url

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def identity(self) -> str:
        """What tells this file from others: a query does, unless it is a signature that expires."""
        query = self._parts()[1] if self.is_web else ""
        return digest(str(self), "" if _SIGNED.search(query) else query)

    @property
    def is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def _parts(self) -> tuple[str, str]:
        """The URL up to the end of its path, and what follows: a query, or an outer URL."""
        path, mark, rest = self.url.partition("?" if self.is_web else "::")
        if is_url(path):
            return path, mark + rest
        return self.url, ""

    def __truediv__(self, name: str) -> Location:
        path, rest = self._parts()
        name = quote(name) if self.is_web else name
        return replace(self, url=f"{path.removesuffix('/')}/{name}{rest}")

    @property
    def parent(self) -> Location:
        path, rest = self._parts()
        return replace(self, url=path[: path.rfind("/") + 1] + rest)

    def resolve(self, reference: str) -> Location:
        """What a relative path or a URL in a file of this remote folder means.

        It is never a local file, and our credentials go to no other server.
        """
        if is_url(reference):
            other = Location.of(reference)
            ours, theirs = (own.url.partition("://")[0] for own in (self, other))
            if "::" in reference or theirs not in (ours, *_NETWORK_SCHEMES):
                raise ArgumentError(f"a remote file may not refer to {other}")
            depth = 3 if self.is_web else 1  # Other buckets are behind the same endpoint.
            near = str(self).split("/")[:depth] == str(other).split("/")[:depth]
            return replace(other, options=self.options) if near else other
        scheme, mark, path = (parts := self._parts())[0].partition("://")
        folders, names = path.rstrip("/").split("/"), posixpath.normpath(reference).split("/")
        ups = names.count("..")
        if re.match(r"/|[a-zA-Z]:/", reference) or "::" in reference or ups >= len(folders):
            raise ArgumentError("a remote file may only refer to relative paths and to URLs")
        folder = scheme + mark + "/".join(folders[: len(folders) - ups])
        return replace(self, url=f"{folder}/{parts[1]}") / "/".join(names[ups:])

    def glob(self) -> list[Location]:
        """The files that this pattern matches, sorted. A web server's files cannot be listed."""
        path, rest = self._parts()
        if self.is_web or not (magic := re.search(r"[*?[]", path)) or self.exists():
            return [self]
        fixed = path[: path.rfind("/", 0, magic.start()) + 1]

        def matches(system: Any, pattern: str) -> list[str]:
            skip = len(pattern) - (len(path) - len(fixed))
            return sorted(name[skip:] for name in system.glob(pattern))

        return [replace(self, url=fixed + name + rest) for name in self.request(matches)]

    def with_suffix(self, suffix: str) -> Location:
        path, rest = self._parts()
        return replace(self, url=posixpath.splitext(path)[0] + suffix + rest)

    @property
    def name(self) -> str:
        return posixpath.basename(self._parts()[0])

    def _connect(self) -> tuple[Any, str]:
        """fsspec keeps one file system for each set of options, and for each process."""
        fsspec, scheme = optional("fsspec", "remote"), self.url.partition("://")[0]
        if not is_url(self.url):
            return fsspec.filesystem("file"), self.url
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(redact_record)
        options = _DEFAULTS.get(scheme, dict)(self.options)
        system, path = fsspec.core.url_to_fs(self.url, **options)
        if scheme in _DEFAULTS:  # One attempt: s3fs counts attempts, and HTTP counts repeats.
            system.retries = 0 if self.is_web else 1
        return system, path

    def _attempt(self, action: Callable[[Any, str], _Result]) -> _Result:
        try:
            return action(*self._connect())
        except FileNotFoundError:
            if not self.landmark:
                raise
            if os.path.exists(self.landmark):  # It may have come back just now.
                return action(*self._connect())
        raise OSError(errno.ESTALE, "its folder has vanished")

    def request(self, action: Callable[[Any, str], _Result]) -> _Result:
        """`action(file system, path)`, repeated while its failure may pass."""
        try:
            return retried(partial(self._attempt, action), self.stop)
        except DataSourceError:
            raise
        except Exception as error:
            failure = reported(
                error, str(self), lambda text: scrubbed(text, self.url, self.options)
            )
        raise failure

    def read_bytes(self) -> bytes:
        return self.request(lambda system, path: bytes(system.cat_file(path)))

    def read_range(self, start: int, end: int) -> bytes:
        """These bytes, or from a server that ignores ranges, perhaps the whole file."""
        return self.request(lambda system, path: bytes(system.cat_file(path, start=start, end=end)))

    def serves_ranges(self) -> bool:
        """Whether part of this file, which has two bytes or more, can be had without the rest."""
        if not self.is_web:
            return True
        headers = {**self.options.get("headers", {}), "Range": "bytes=0-0"}

        def probe(system: Any, path: str) -> bool:
            with suppress(_TooMuchError):
                system.get_file(path, _OneByte(), headers=headers)
                return True
            return False

        return self.request(probe)

    def stamp(self) -> Stamp:
        info = self.request(lambda system, path: system.info(path))
        if info["type"] == "directory":
            raise MissingError(f"{self}: it is a folder, not a file")
        facts = {key.lower(): value for key, value in info.items()}
        versions = [facts.get(key) for key in _VERSION_FACTS]
        # An object that is uploaded again keeps its ETag if its bytes are the same.
        version = next(filter(None, versions), facts.get("created"))
        return Stamp(info["size"], checksum(f"{info['size']} {version}".encode()))

    def exists(self) -> bool:
        try:
            return bool(self.stamp())
        except MissingError:
            return False

    def sizes(self) -> dict[str, int]:
        """The name and size of each file in this folder."""
        entries = self.request(lambda system, path: system.ls(path, detail=True))
        return {posixpath.basename(entry["name"]): entry["size"] for entry in entries}

    def save(self, target: Path, callback: Any = None) -> None:
        """Copy the file to a local path, as a stream."""

        def copy(system: Any, path: str) -> None:
            system.get_file(path, str(target), **({"callback": callback} if callback else {}))

        self.request(copy)

    def write_bytes(self, data: bytes) -> None:
        """The file appears whole or not at all."""

        def write(system: Any, path: str) -> None:
            if system.async_impl:  # Object stores, where an upload is a single step.
                system.pipe_file(path, data)
                return
            system.makedirs(posixpath.dirname(path), exist_ok=True)
            scratch = f"{path}.{token()}.tmp"
            try:
                system.pipe_file(scratch, data)
                system.mv(scratch, path)
            except BaseException:
                with suppress(OSError):
                    system.rm_file(scratch)
                raise

        self.check_writable()
        try:
            self.request(write)
        except MissingError:
            raise RemoteError(f"{self}: cannot be written; does its bucket exist?") from None

    def check_writable(self) -> None:
        if self.is_web:
            raise RemoteError(f"{self}: a web server cannot be written to; use its store's own URL")

    def unlink(self) -> None:
        with suppress(MissingError):
            self.request(lambda system, path: system.rm_file(path))


class Url(str):
    """A URL without its credentials, fit to show and to save. `location` has them."""

    location: Location

    @classmethod
    def of(cls, location: Location) -> Url:
        url = cls(location)
        url.location = location
        return url
