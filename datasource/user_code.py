"""Records that come from the user's code, one call each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from .columns import Column
from .concurrency import StoppedError, mutex_of
from .errors import DataSourceError, RecordError, describe
from .memory import Indices
from .records import Records, Request, spread
from .schema import Schema, Structure
from .stacking import Stack, find_structure, is_untyped, own_value, variable_for

ATTEMPTS = 10
"""How often a record of None is asked for."""

_TYPING_RECORDS = 4096  # How far to look for a value, if a variable begins with empty lists.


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

    def _split(self, schema: Schema, record: Any) -> Sequence[Any]:
        """A record's value for each variable."""
        return schema.leaves(record)

    @property
    def user_code(self) -> bool:
        return True

    def identity(self) -> Any:
        return "user code"

    @property
    def schema(self) -> Schema:
        if self._schema is None:
            with self.lock:
                self._schema = self._schema or self._schema_from(range(self.size), self._fetch)
        return self._schema

    def _schema_from(self, numbers: Sequence[int], fetch: Callable[[int], Any]) -> Schema:
        """An unreadable record is passed over here, and reported when somebody asks for it."""
        failures: list[RecordError] = []
        for place in sorted({*range(min(len(numbers), 4)), *spread(len(numbers), 12).tolist()}):
            try:
                schema, untyped = self._schema_of(fetch(numbers[place]), numbers[place])
            except RecordError as error:
                failures.append(error)
                continue
            for number in numbers[place + 1 : place + _TYPING_RECORDS]:
                if not untyped:
                    break
                with suppress(RecordError):
                    later, still = self._schema_of(fetch(number), number, schema)
                    pairs = enumerate(zip(schema.variables, later.variables, strict=True))
                    schema = schema.with_variables([pair[n in untyped] for n, pair in pairs])
                    untyped &= still
            return schema
        if failures:
            raise failures[0]
        return self._empty_schema()

    def _empty_schema(self) -> Schema:
        return Schema.flat([])

    def _schema_of(
        self, record: Any, number: int, outline: Schema | None = None
    ) -> tuple[Schema, set[int]]:
        """One record's schema, and the variables whose dtype it leaves open."""
        try:
            if not outline:
                structure, names = self._structure(record)
                outline = Schema(tuple(variable_for(name, None) for name in names), structure)
            if not (values := self._split(outline, record)):
                raise ValueError("it has no values")
        except Exception as error:
            raise RecordError(number, describe(error)) from error
        variables = _each_variable(number, outline.names, variable_for, outline.names, values)
        return outline.with_variables(variables), {n for n, v in enumerate(values) if is_untyped(v)}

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
        split, stopped = self._split, request.stop.is_set
        stacks = [Stack(schema.variables[n]) for n in request.numbers(schema)]
        slots = list(zip(request.numbers(schema), stacks, strict=True))
        for number in numbers:
            if stopped():
                raise StoppedError
            record, stack = fetch(number), None
            try:
                values = split(schema, record)
                for place, stack in slots:
                    stack.add(values[place])
            except Exception as error:
                where = f"variable {stack.variable.name!r}: " if stack else ""
                raise RecordError(number, where + _explain(error)) from error
        return [stack.column() for stack in stacks]

    def record(self, number: int) -> tuple[Any, ...]:
        self.check_open()
        schema = self._schema or self.schema
        with self.lock:
            record = self._fetch(number)
            try:
                values = self._split(schema, record)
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
            f"this {type(source).__name__} had {size} records when wrapped, and now has {now}; "
            "a source whose size changes can have no cache or slice (with_memory_cache=False)"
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
        if hasattr(dataset, "iloc") and hasattr(dataset, "columns"):
            raise DataSourceError("a DataFrame's [i] is a column; pass it to ArrayDataSource")
        shared = dataset
        while type(shared).__name__ == "Subset" and hasattr(shared, "dataset"):
            shared = shared.dataset  # The halves of torch's random_split call the same code.
        super().__init__(shared, len(dataset))
        self._dataset = dataset

    def begin_epoch(self, epoch: int) -> None:
        check_same_size(self._dataset, self.size, len(self._dataset))

    def _call(self, number: int) -> Any:
        return self._dataset[number]


class FieldRecords(UserRecords):
    """nnabla's kind of record: its first fields are the variables, whatever its type."""

    def _split(self, schema: Schema, record: Any) -> Sequence[Any]:
        names = schema.names
        if not schema.is_flat:
            return schema.leaves(record)
        if type(record) is tuple and len(record) == len(names):
            return record
        if isinstance(record, Mapping) and 0 not in record:
            return [record[name] for name in names]
        if not hasattr(record, "__len__") or len(record) < len(names):
            raise ValueError(f"expected a field for each of {names}, found {record!r:.80}")
        return [record[place] for place in range(len(names))]
