"""nnabla's CSV datasets."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import ArgumentError, DataSourceError
from ..records import Records
from ..storage.locations import Options, is_url
from . import file_access
from .csv_editing import EditedRecords, WatchedList
from .csv_parsing.table import Dtypes, data_rows
from .csv_records import CsvFile, CsvRecords
from .library import LibrarySource
from .scaling import Normalize, normalized
from .view import View


def _checked_dtypes(dtypes: Mapping[str, Any] | None) -> Dtypes:
    try:
        checked = {name: np.dtype(dtype) for name, dtype in (dtypes or {}).items()}
        if all(dtype.kind in "biuf" for dtype in checked.values()):
            return checked
    except (AttributeError, TypeError):
        pass
    raise ArgumentError(f"dtypes must give numeric types, as in {{'y': 'int32'}}, not {dtypes!r}")


class CsvDataSource(LibrarySource):
    """A record for each row of a CSV file whose cells are numbers or the names of files.

    A header cell is `name[__index][:label]`, or begins with # for a comment.
    `dtypes` picks variables' dtypes, and `decimal` the decimal mark where it is ambiguous.
    The file and its cells may be URLs, whose `storage_options` go to fsspec.
    """

    __rows: WatchedList | None = None
    __edited: EditedRecords | None = None

    def __init__(
        self,
        filename: str | os.PathLike[str],
        shuffle: bool = False,
        rng: Any = None,
        normalize: Normalize = False,
        *,
        seed: int | None = None,
        dtypes: Mapping[str, Any] | None = None,
        decimal: str | None = None,
        storage_options: Options | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ArgumentError(f"decimal must be '.' or ',', not {decimal!r}")
        location = file_access.located(filename, storage_options)
        file = CsvFile.open(location, _checked_dtypes(dtypes), decimal, storage_options)
        self._filename = self._original_source_uri = (
            str(location) if is_url(filename) else os.fspath(filename)
        )
        self._normalize = normalize
        self.__file = file.lightened()
        super().__init__(View.natural(self.__records(file)), shuffle, rng, seed)
        self._variables = tuple(file.header.variables)

    def __records(self, file: CsvFile) -> Records:
        try:
            return normalized(CsvRecords(file), self._normalize)
        except DataSourceError:
            if type(self) is CsvDataSource:
                raise
        # A subclass may be about to mend the cells, or to read them in its own way.
        return EditedRecords(self.__file, self._rows, self._normalize)

    @property
    def _rows(self) -> list[Any]:
        """Each record's cells as strings, without comments. Edits hold from the next read on."""
        if self.__rows is None:
            return self.__watch(data_rows(self.__file.text(), self.__file.header))
        return self.__rows

    @_rows.setter
    def _rows(self, rows: Iterable[Any]) -> None:
        if rows is not self.__rows:
            self.__watch(rows)
        self.__on_edit()

    def __watch(self, rows: Iterable[Any]) -> WatchedList:
        self.__rows = WatchedList(rows, self.__on_edit)
        self.__rows.watch_members()
        return self.__rows

    def __on_edit(self) -> None:
        if not self._closed and not (self.__edited and self.__edited.will_read(self._rows)):
            self.__edited = EditedRecords(self.__file, self._rows, self._normalize)
            self._datasource_replace(self.__edited)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.__rows is not None:
            self.__watch(self.__rows)

    def _datasource_details(self) -> list[str]:
        return [repr(self._filename), *super()._datasource_details()]
