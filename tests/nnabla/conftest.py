import importlib
from types import SimpleNamespace

import pytest

from .reference import MODULES


@pytest.fixture
def nn():
    """nnabla's data layer, under the names that `datasource` gives its own."""
    pytest.importorskip("nnabla")
    names = {}
    for module in ("data_source_loader", *MODULES):
        names |= vars(importlib.import_module(f"nnabla.utils.{module}"))
    config = importlib.import_module("nnabla.config").nnabla_config
    before = dict(config["DATA_ITERATOR"])
    yield SimpleNamespace(**names | {"config": config})
    config["DATA_ITERATOR"].update(before)
