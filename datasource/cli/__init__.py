"""The `datasource` command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..errors import DataSourceError, describe
from . import convert, info, settings, show, verify
from .inputs import locate_urls
from .output import complain

_COMMANDS = {"convert": convert, "info": info, "verify": verify, "show": show, "config": settings}
_FAILED, _BAD_USAGE, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see {self.prog} --help)")
        sys.exit(_BAD_USAGE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="datasource", description="Build, inspect and check dataset caches.")
    parser.add_argument("--version", action="version", version=f"datasource {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(run=module.run)
    return parser


def _run(options: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: complain(str(message), "warning")
        locate_urls(options)
        status: int = options.run(options)
    sys.stdout.flush()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    options = _parser().parse_args(arguments)
    try:
        return _run(options)
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if options.traceback:
            raise
        complain(str(error) if isinstance(error, (DataSourceError, OSError)) else describe(error))
        return _FAILED
