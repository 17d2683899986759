"""Records that come from the user's code, one call each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from .columns import Column
from .concurrency import StoppedError, mutex_of
from .errors import DataSourceError, RecordError, describe
from .memory import Indices
from .records import Records, Request
from .schema import Schema, Structure
from .stacking import Stack, find_structure, first_typed, is_untyped, own_value, variable_for

ATTEMPTS = 10
"""How often a record of None is asked for."""

_SCHEMA_RECORDS = 64


class UserRecords(Records):
    """The first readable record fixes the variables and their dtypes."""

    def __init__(self, code: object, size: int) -> None:
        self.size = size
        self.lock = mutex_of(code)
        self._schema: Schema | None = None

    @abstractmethod
    def _call(self, number: int) -> Any:
        """Ask the user's code for a record."""

    def _structure(self, record: Any) -> tuple[Structure, Sequence[str]]:
        return find_structure(record)

    def _splitter(self, schema: Schema) -> Callable[[Any], Sequence[Any]]:
        """A function from a record to its value for each variable."""
        return schema.leaves

    @property
    def user_code(self) -> bool:
        return True

    def identity(self) -> Any:
        return "user code"

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            with self.lock:
                first = range(min(self.size, _SCHEMA_RECORDS))
                self._schema = self._schema or self._schema_from(first, self._fetch)
        return self._schema

    def _schema_from(self, numbers: Iterable[int], fetch: Callable[[int], Any]) -> Schema:
        samples: list[Any] = []
        failures: list[RecordError] = []
        for number in numbers:
            try:
                schema, typed = self._schema_of([*samples, record := fetch(number)], number)
            except RecordError as error:  # It is reported when somebody asks for that record.
                failures.append(error)
                continue
            samples.append(record)
            if typed:
                break
        if failures and not samples:
            raise failures[0]
        return schema if samples else self._empty_schema()

    def _empty_schema(self) -> Schema:
        return Schema.flat([])

    def _schema_of(self, records: Sequence[Any], number: int) -> tuple[Schema, bool]:
        """The schema that some records share, and whether they settle every dtype."""
        try:
            structure, names = self._structure(records[0])
            if not names:
                raise ValueError("it has no values")
            outline = Schema(tuple(variable_for(name, None) for name in names), structure)
            rows = map(self._splitter(outline), records)
            values = [first_typed(column) for column in zip(*rows, strict=True)]
        except Exception as error:
            raise RecordError(number, describe(error)) from error
        variables = _each_variable(number, names, variable_for, names, values)
        return outline.with_variables(variables), not any(map(is_untyped, values))

    def _fetch(self, number: int) -> Any:
        try:
            for _ in range(ATTEMPTS):
                if (record := self._call(number)) is not None:
                    return record
        except StoppedError:
            raise
        except Exception as error:
            raise RecordError(number, describe(error)) from error
        raise RecordError(number, f"the source returned None {ATTEMPTS} times")

    def _read(self, index: Indices, request: Request) -> list[Column]:
        with nullcontext() if request.concurrent else self.lock:
            return self._stack(index.tolist(), self._fetch, request)

    def _stack(
        self, numbers: list[int], fetch: Callable[[int], Any], request: Request
    ) -> list[Column]:
        schema = self.schema
        split, stopped = self._splitter(schema), request.stop.is_set
        stacks = [Stack(schema.variables[n]) for n in request.numbers(schema)]
        slots = list(zip(request.numbers(schema), stacks, strict=True))
        for number in numbers:
            if stopped():
                raise StoppedError
            record, stack = fetch(number), None
            try:
                values = split(record)
                for place, stack in slots:
                    stack.add(values[place])
            except Exception as error:
                where = f"variable {stack.variable.name!r}: " if stack else ""
                raise RecordError(number, where + _explain(error)) from error
        return [stack.column() for stack in stacks]

    def record(self, number: int) -> tuple[Any, ...]:
        self.check_open()
        schema = self.schema
        with self.lock:
            record = self._fetch(number)
            try:
                values = self._splitter(schema)(record)
            except Exception as error:
                raise RecordError(number, _explain(error)) from error
            return tuple(_each_variable(number, schema.names, own_value, schema.variables, values))


def _explain(error: Exception) -> str:
    return str(error) if type(error) in (ValueError, TypeError) else describe(error)


def _each_variable(
    number: int,
    names: Sequence[str],
    convert: Callable[[Any, Any], Any],
    firsts: Sequence[Any],
    values: Sequence[Any],
) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(map(convert, firsts, values))
    except Exception as error:
        problem = f"variable {names[len(results)]!r}: {_explain(error)}"
        raise RecordError(number, problem) from error
    return results


def check_same_size(source: object, size: int, now: int) -> None:
    if now != size:
        raise DataSourceError(
            f"this {type(source).__name__} had {size} records when wrapped, and now has {now}"
        )


class DatasetRecords(UserRecords):
    """Anything with `len()` and `[i]`."""

    def __init__(self, dataset: Any) -> None:
        usable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not usable or isinstance(dataset, (str, bytes)):
            raise DataSourceError(
                f"a source must be a DataSource or have len() and [i], unlike this "
                f"{type(dataset).__name__}"
            )
        if isinstance(dataset, Mapping) and dataset and 0 not in dataset:
            raise DataSourceError(
                f"this {type(dataset).__name__} has no record 0: pick one of its keys, "
                "or pass a dict of columns to ArrayDataSource"
            )
        super().__init__(dataset, len(dataset))
        self._dataset = dataset

    def begin_epoch(self, epoch: int) -> None:
        check_same_size(self._dataset, self.size, len(self._dataset))

    def _call(self, number: int) -> Any:
        return self._dataset[number]


class FieldRecords(UserRecords):
    """nnabla's kind of record: its first fields are the variables, whatever its type."""

    def _splitter(self, schema: Schema) -> Callable[[Any], Sequence[Any]]:
        names, count = schema.names, len(schema.names)

        def split(record: Any) -> Sequence[Any]:
            if type(record) is tuple and len(record) == count:
                return record
            if isinstance(record, Mapping) and 0 not in record:
                return [record[name] for name in names]
            if not hasattr(record, "__len__") or len(record) < count:
                raise ValueError(f"expected a field for each of {names}, found {record!r:.80}")
            return [record[place] for place in range(count)]

        return split if schema.is_flat else schema.leaves
