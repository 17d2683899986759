"""Keeping credentials out of anything that we show or save."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(?i)(https?://[^?\s]*)\?([^\s'\"]*)")
# After a colon that begins no port, drive or chained URL, a slash belongs to the password.
_WHOLE_USER = re.compile(r"(?<=://)(?:[^/:@\[]*:(?!:|\d*(?:[/?]|$))[^@]*)?[^/]*@")
_WHOLE_QUERY = re.compile(r"(?is)(https?://[^?]*)\?.*")
_SHORTEST_SECRET = 4


def redacted(text: str) -> str:
    """The text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def redacted_url(url: str) -> str:
    """Like `redacted` for a single URL, which may have spaces and quotes in it."""
    return _WHOLE_QUERY.sub(r"\1", _WHOLE_USER.sub("", url))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *value.split())  # A server may echo a token without its "Bearer".
    elif isinstance(value, (Mapping, list, tuple)):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(member)


def scrubbed(text: str, url: str, options: Mapping[str, Any]) -> str:
    """Another library's message, without any value that the URL or the options keep secret."""
    secrets = [part for user in _WHOLE_USER.findall(url) for part in re.split("[:/]", user[:-1])]
    for _, query in _QUERY.findall(url):
        secrets += [pair.partition("=")[2] or pair for pair in query.split("&")]
    secrets += [*map(unquote, secrets), *_strings(options)]
    text = redacted(text.replace(url, redacted_url(url)))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter for fsspec, which logs whole URLs, and errors with their headers."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            type(own) if isinstance(own, BaseException) else own for own in record.args
        )
    record.msg, record.args, record.exc_info = redacted(record.getMessage()), None, None
    return True
