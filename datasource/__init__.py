"""Put any dataset behind a file-backed cache, and feed training from it."""

from .base import DataSource
from .configuration import config
from .decorators.concat import ConcatDataSource
from .decorators.file_cache import DataSourceWithFileCache
from .decorators.memory_cache import DataSourceWithMemoryCache
from .decorators.mixed import MixedDataSource
from .decorators.sliced import SlicedDataSource
from .errors import (
    ConfigError,
    DamagedCacheError,
    DataSourceError,
    DataSourceWithFileCacheError,
    RecordError,
    StateError,
)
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

__version__ = "0.1.0"

__all__ = [
    "ArrayDataSource",
    "CacheDataSource",
    "ConcatDataSource",
    "ConfigError",
    "DamagedCacheError",
    "DataIterator",
    "DataSource",
    "DataSourceError",
    "DataSourceWithFileCache",
    "DataSourceWithFileCacheError",
    "DataSourceWithMemoryCache",
    "Loader",
    "MixedDataSource",
    "Pad",
    "Padded",
    "RecordError",
    "SimpleDataSource",
    "SlicedDataSource",
    "StateError",
    "config",
    "data_iterator",
    "data_iterator_cache",
    "data_iterator_concat_datasets",
    "data_iterator_simple",
]
