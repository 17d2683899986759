"""A source in a named order, filtered by length, or listed by tags."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..columns import TEXT, values_of
from ..errors import ArgumentError, whole_number
from ..memory import Indices
from ..order.index import Explicit, Index
from ..order.named import NamedOrder, Rule
from ..records import Records, Request
from ..schema import Schema
from ..sources.adapting import view_of
from ..sources.library import LibrarySource
from ..sources.measuring import all_lengths, require_whole, sequence_variable
from ..sources.view import Selected, View

_SHARED = -1


def _tag_variable(schema: Schema, name: str | None) -> int:
    if name is not None:
        if schema.variables[number := schema.number(name)].shape:
            raise ArgumentError(f"variable {name!r} is an array, so it cannot hold tags")
        return number
    texts = [v.name for v in schema.variables if v.dtype == TEXT or v.dtype.kind == "U"]
    if len(texts) != 1:
        raise ArgumentError(f"pass tag_variable= to say which of {schema.names} holds the tags")
    return _tag_variable(schema, texts[0])


def _tagged(records: Records, tags: Iterable[Any], name: str | None) -> Indices:
    """The number of the record that has each tag."""
    if isinstance(tags, (str, bytes)) or not isinstance(tags, Iterable):
        raise ArgumentError(f"tags must be a list of tags, not {tags!r:.60}")
    known: dict[Any, int] = {}
    columns = records.scan(Request((_tag_variable(records.schema, name),)))
    for number, tag in enumerate(tag for (column,) in columns for tag in values_of(column)):
        known[tag] = _SHARED if tag in known else number
    tags = list(tags)
    for tag in tags:
        if known.get(tag, _SHARED) == _SHARED:
            who = "several records have" if tag in known else "no record has"
            raise ArgumentError(f"{who} the tag {tag!r:.200}")
    return np.array([known[tag] for tag in tags], np.int64)


class OrderedDataSource(LibrarySource):
    """A source's records in a named `order`, by the length of the variable `by`.

    `tags` lists the records to use, and `min_length` and `max_length` leave some out. With
    `parts`, that many consecutive epochs cover one order. Without `order`, it follows `tags`,
    or else shuffles if the source does. Lengths and tags are read once, here.
    """

    def __init__(
        self,
        source: Any,
        order: str | None = None,
        *,
        by: str | None = None,
        tags: Iterable[Any] | None = None,
        tag_variable: str | None = None,
        min_length: int = 0,
        max_length: int | None = None,
        parts: int = 1,
        seed: int | None = None,
    ) -> None:
        view = view_of(source)
        require_whole(view, "OrderedDataSource")
        inherited = "random" if view.order.shuffles and tags is None else "default"
        rule = Rule.named(inherited if order is None else order)
        parts = whole_number("parts", parts, 1)
        limits = _limits(min_length, max_length)
        records, lengths = view.records, np.empty(0, np.int64)
        if records.size and (rule.needs_lengths or limits):
            lengths = all_lengths(records, sequence_variable(records.schema, by))
        members = view.order.fixed
        if tags is not None:
            members = Explicit(_tagged(records, tags, tag_variable))
        if limits:
            own = lengths.take(numbers := members.span())
            members = Explicit(numbers[(limits[0] <= own) & (own <= limits[1])])
        self._data_source = source
        super().__init__(_arranged(view, members, rule, lengths, parts), rule.is_random, None, seed)


def _limits(least: int, most: int | None) -> tuple[int, int] | None:
    least = whole_number("min_length", least)
    if most is None:
        return (least, np.iinfo(np.int64).max) if least else None
    return least, whole_number("max_length", most, least)


def _arranged(view: View, members: Index, rule: Rule, lengths: Indices, parts: int) -> View:
    if parts > max(1, members.size):
        raise ArgumentError(f"{members.size} records cannot be cut into {parts} parts")
    chosen = view.narrowed(members)
    if rule.kind in ("default", "random") and parts == 1:
        return chosen
    assert isinstance(chosen.records, Selected)
    own = lengths.take(chosen.records.index.span()) if rule.needs_lengths else lengths[:0]
    order = NamedOrder(base=chosen.order, rule=rule, lengths=own, parts=parts, **view.order.seeds)
    return View(chosen.records, order)
