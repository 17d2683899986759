"""Put any dataset behind a file-backed cache, and feed training from it."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .base import DataSource
from .configuration import config
from .decorators.concat import ConcatDataSource
from .decorators.file_cache import DataSourceWithFileCache
from .decorators.memory_cache import DataSourceWithMemoryCache
from .decorators.mixed import MixedDataSource
from .decorators.sliced import SlicedDataSource
from .errors import (
    ArgumentError,
    ConfigError,
    DamagedCacheError,
    DataSourceError,
    DataSourceWithFileCacheError,
    RecordError,
    StateError,
)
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
from .sources.array import ArrayDataSource
from .sources.cache import CacheDataSource
from .sources.simple import SimpleDataSource

if TYPE_CHECKING:
    from .decorators.frames import ChunkedDataSource, FrameDataSource, WindowedDataSource
    from .decorators.ordered import OrderedDataSource
    from .loading.csv_helpers import CreateCache, data_iterator_csv_dataset
    from .physics import DeepJetDataSource, Normaliser, RootDataSource, Weighter
    from .sources.cell_files import load_image, register_loader
    from .sources.csv import CsvDataSource
    from .sources.hdf5 import Hdf5DataSource
    from .sources.returnn import ReturnnDataSource
    from .storage.downloading import download, get_data_home
    from .storage.uploading import copy_cache

__version__ = "0.1.0"

# Imported on first use, so that programs pay only for what they need.
_LAZY = {
    "decorators.frames": ["ChunkedDataSource", "FrameDataSource", "WindowedDataSource"],
    "decorators.ordered": ["OrderedDataSource"],
    "loading.csv_helpers": ["CreateCache", "data_iterator_csv_dataset"],
    "physics": ["DeepJetDataSource", "Normaliser", "RootDataSource", "Weighter"],
    "sources.cell_files": ["load_image", "register_loader"],
    "sources.csv": ["CsvDataSource"],
    "sources.hdf5": ["Hdf5DataSource"],
    "sources.returnn": ["ReturnnDataSource"],
    "storage.downloading": ["download", "get_data_home"],
    "storage.uploading": ["copy_cache"],
}


def __getattr__(name: str) -> object:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(_import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
