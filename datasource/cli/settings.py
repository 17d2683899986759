"""List each setting's value and where it came from."""

from __future__ import annotations

import argparse
import json

from ..configuration import config
from .output import say_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> int:
    settings = config.settings().items()
    if options.json:
        facts = {key: {"value": own.text, "origin": own.origin} for key, own in settings}
        print(json.dumps(facts, indent=2))
    else:
        say_table([("setting", "value", "from"), *((key, *own) for key, own in settings)])
    return 0
