"""Put any dataset behind a file-backed cache, and feed training from it."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .base import DataSource
from .configuration import config
from .errors import (
    ArgumentError,
    ConfigError,
    DamagedCacheError,
    DataSourceError,
    DataSourceWithFileCacheError,
    RecordError,
    StateError,
)
from .sources import adapting as _adapting  # noqa: F401  It gives every DataSource its `[i]`.

if TYPE_CHECKING:
    from .decorators.concat import ConcatDataSource
    from .decorators.file_cache import DataSourceWithFileCache
    from .decorators.frames import ChunkedDataSource, FrameDataSource, WindowedDataSource
    from .decorators.memory_cache import DataSourceWithMemoryCache
    from .decorators.mixed import MixedDataSource
    from .decorators.ordered import OrderedDataSource
    from .decorators.sliced import SlicedDataSource
    from .loading.csv_helpers import CreateCache, data_iterator_csv_dataset
    from .loading.grouping import Buckets
    from .loading.helpers import (
        data_iterator,
        data_iterator_cache,
        data_iterator_concat_datasets,
        data_iterator_simple,
    )
    from .loading.iterator import DataIterator
    from .loading.loader import Loader
    from .loading.padding import Pad, Padded
    from .physics import DeepJetDataSource, Normaliser, RootDataSource, Weighter
    from .sources.array import ArrayDataSource
    from .sources.cache import CacheDataSource
    from .sources.cell_files import load_image, register_loader
    from .sources.csv import CsvDataSource
    from .sources.hdf5 import Hdf5DataSource
    from .sources.returnn import ReturnnDataSource
    from .sources.simple import SimpleDataSource
    from .storage.downloading import download, get_data_home
    from .storage.uploading import copy_cache

__version__ = "0.1.0"

# Imported on first use, so that programs pay only for what they need.
_LAZY = {
    "decorators.concat": ["ConcatDataSource"],
    "decorators.file_cache": ["DataSourceWithFileCache"],
    "decorators.frames": ["ChunkedDataSource", "FrameDataSource", "WindowedDataSource"],
    "decorators.memory_cache": ["DataSourceWithMemoryCache"],
    "decorators.mixed": ["MixedDataSource"],
    "decorators.ordered": ["OrderedDataSource"],
    "decorators.sliced": ["SlicedDataSource"],
    "loading.csv_helpers": ["CreateCache", "data_iterator_csv_dataset"],
    "loading.grouping": ["Buckets"],
    "loading.helpers": [
        "data_iterator",
        "data_iterator_cache",
        "data_iterator_concat_datasets",
        "data_iterator_simple",
    ],
    "loading.iterator": ["DataIterator"],
    "loading.loader": ["Loader"],
    "loading.padding": ["Pad", "Padded"],
    "physics": ["DeepJetDataSource", "Normaliser", "RootDataSource", "Weighter"],
    "sources.array": ["ArrayDataSource"],
    "sources.cache": ["CacheDataSource"],
    "sources.cell_files": ["load_image", "register_loader"],
    "sources.csv": ["CsvDataSource"],
    "sources.hdf5": ["Hdf5DataSource"],
    "sources.returnn": ["ReturnnDataSource"],
    "sources.simple": ["SimpleDataSource"],
    "storage.downloading": ["download", "get_data_home"],
    "storage.uploading": ["copy_cache"],
}


def __getattr__(name: str) -> object:
    for module, names in _LAZY.items():
        if name in names:
            globals()[name] = value = getattr(_import_module(f".{module}", __name__), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "ArgumentError",
    "ArrayDataSource",
    "Buckets",
    "CacheDataSource",
    "ChunkedDataSource",
    "ConcatDataSource",
    "ConfigError",
    "CreateCache",
    "CsvDataSource",
    "DamagedCacheError",
    "DataIterator",
    "DataSource",
    "DataSourceError",
    "DataSourceWithFileCache",
    "DataSourceWithFileCacheError",
    "DataSourceWithMemoryCache",
    "DeepJetDataSource",
    "FrameDataSource",
    "Hdf5DataSource",
    "Loader",
    "MixedDataSource",
    "Normaliser",
    "OrderedDataSource",
    "Pad",
    "Padded",
    "RecordError",
    "ReturnnDataSource",
    "RootDataSource",
    "SimpleDataSource",
    "SlicedDataSource",
    "StateError",
    "Weighter",
    "WindowedDataSource",
    "config",
    "copy_cache",
    "data_iterator",
    "data_iterator_cache",
    "data_iterator_concat_datasets",
    "data_iterator_csv_dataset",
    "data_iterator_simple",
    "download",
    "get_data_home",
    "load_image",
    "register_loader",
]
