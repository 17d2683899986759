"""Which failures of a server or a mount may pass, and waiting for them to."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..configuration import config
from ..errors import DataSourceError, DataSourceWithFileCacheError, describe
from .extras import optional

_Result = TypeVar("_Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_BUSY = {408, 429, 500, 502, 503, 504, *range(506, 600)}
_LASTING_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENAMETOOLONG, errno.EINVAL}
_LASTING = (
    DataSourceError,
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
# By name, since these libraries are imported only by the file systems that use them.
_BAD_CERTIFICATES = {"SSLCertVerificationError", "ClientConnectorCertificateError"}
_BROKEN_CONNECTIONS = {
    "ClientConnectionError",  # aiohttp
    "ClientPayloadError",
    "ConnectionError",  # botocore
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
}


class RemoteError(DataSourceWithFileCacheError):
    """A file on a server or a mount could not be read or written."""


class MissingError(RemoteError, FileNotFoundError):
    """There is no such file."""


class DeniedError(RemoteError):
    """The server refuses access."""


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _cause(error: BaseException) -> BaseException:
    """What really happened: fsspec reports any failure to size a web file as its absence."""
    if isinstance(error, FileNotFoundError) and (cause := error.__cause__):
        network = _kinds(cause) & {"OSError", "TimeoutError", *_BROKEN_CONNECTIONS}
        return cause if network or _status(cause) else error
    return error


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, or of s3fs, which wraps botocore's."""
    for link in (error, error.__cause__):
        reply = getattr(link, "response", None)
        metadata = reply.get("ResponseMetadata", {}) if isinstance(reply, dict) else {}
        if (
            isinstance(status := metadata.get("HTTPStatusCode", getattr(link, "status", 0)), int)
            and status
        ):
            return status
    return None


def may_pass(error: BaseException) -> bool:
    error = _cause(error)
    kinds = _kinds(error)
    if "TimeoutError" in kinds:  # Python 3.10 has two of that name.
        return True
    if status := _status(error):
        return status in _BUSY
    if isinstance(error, _LASTING) or kinds & _BAD_CERTIFICATES:
        return False
    if kinds & _BROKEN_CONNECTIONS:
        return True
    return isinstance(error, OSError) and error.errno not in _LASTING_ERRNOS


def reported(error: Exception, url: str, scrub: Callable[[str], str]) -> RemoteError:
    """Our error for another library's, which may hold credentials and so must not be chained."""
    from http import HTTPStatus

    cause = _cause(error)
    status = _status(cause)
    if status == 404 or isinstance(cause, FileNotFoundError):
        return MissingError(f"{url}: the file is missing{' (404)' if status else ''}")
    problem = scrub(describe(cause))
    if status:
        phrase = next((own.phrase for own in HTTPStatus if own == status), "")
        detail = f" ({problem})" if isinstance(cause, OSError) else ""
        problem = f"the server answered {status} {phrase}{detail}"
    if status in (401, 403):
        return DeniedError(f"{url}: {problem}; check the credentials in storage_options")
    if may_pass(cause):
        problem += f"; gave up after remote_deadline = {config.value('remote_deadline'):g} s"
    return RemoteError(f"{url}: {problem}")


def retried(action: Callable[[], _Result], stop: threading.Event | None = None) -> _Result:
    """Repeat `action` with growing pauses while its failure may pass, up to the deadline."""
    tenacity, deadline = optional("tenacity", "remote"), config.value("remote_deadline")
    stop = stop or threading.Event()
    pause = tenacity.wait_random_exponential(_FIRST_PAUSE, _LONGEST_PAUSE)
    failures: list[float] = []

    def time_left(state: Any) -> float:
        """It counts from the first failure, which may come late in a long transfer."""
        failures.append(state.seconds_since_start)
        return float(deadline - (failures[-1] - failures[0]))

    retrying = tenacity.Retrying(
        sleep=stop.wait,
        stop=lambda state: stop.is_set() or time_left(state) <= 0,
        wait=lambda state: max(0, min(pause(state), time_left(state))),
        retry=tenacity.retry_if_exception(may_pass),
        reraise=True,
    )
    result: _Result = retrying(action)
    return result
