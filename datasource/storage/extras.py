"""Libraries that come with an extra."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..errors import DataSourceError


def optional(module: str, extra: str) -> Any:
    """Import a module, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DataSourceError(
            f"this needs {module}, which comes with the extra datasource[{extra}]: "
            f"in a checkout of datasource, run pip install '.[{extra}]'"
        ) from error
