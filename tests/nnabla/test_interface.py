"""The same calls on both libraries."""

import importlib
import inspect

import numpy as np
import pytest

import datasource as ds

from .reference import MODULES, assert_same_batches, record, taken

INTERNAL = {
    "CachePrefetcher",
    "CacheReaderWithPrefetch",
    "initialize_cache_files",
    "initialize_cache_files_with_index",
    "initialize_cache_info",
}


def assert_takes_the_same_calls(ours, theirs):
    positional = [
        parameter
        for parameter in inspect.signature(ours).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    for our, their in zip(positional, inspect.signature(theirs).parameters.values(), strict=True):
        assert our.name == their.name
        if their.default is not their.empty:
            automatic = our.name == "with_memory_cache" and their.default
            assert our.default == (
                None if automatic else () if their.default == [] else their.default
            )


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_nnablas_signature(nn, module):
    module = importlib.import_module(f"nnabla.utils.{module}")
    own = {n: v for n, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__}
    assert own
    for name in {name for name in own if name[0] != "_"} - INTERNAL:
        ours, theirs = getattr(ds, name), own[name]
        if not name.endswith("Error"):
            assert_takes_the_same_calls(ours, theirs)
        for member in {member for member in vars(theirs) if member[0] != "_"} - INTERNAL:
            assert hasattr(ours, member), (name, member)
            if inspect.isfunction(method := getattr(theirs, member)):
                assert_takes_the_same_calls(getattr(ours, member), method)
    assert_takes_the_same_calls(ds.load_image, nn.load_image)


def subclass(library, size):
    class Own(library.DataSource):
        def __init__(self):
            super().__init__(shuffle=False)
            self._size, self._variables = size, ("x", "y")
            self.reset()

        def _get_data(self, position):
            return record(position)

    return Own()


@pytest.mark.parametrize("batch_size", [1, 4, 5, 10])
@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("files", [False, True])
def test_batches_of_a_subclass(nn, batch_size, memory, files):
    ours, theirs = (
        taken(lib.data_iterator(subclass(lib, 10), batch_size, None, True, memory, files), 12)
        for lib in (ds, nn)
    )
    assert_same_batches(ours, theirs)


def test_batches_of_a_function_and_of_joined_sources(nn):
    def batches(library):
        parts = [library.SimpleDataSource(record, size) for size in (3, 6)]
        joined = library.data_iterator_concat_datasets(parts, 4)
        return taken(library.data_iterator_simple(record, 9, 4), 7) + taken(joined, 7)

    assert_same_batches(batches(ds), batches(nn))


@pytest.mark.parametrize("size", [8, 10])
def test_stop_exhausted_drops_the_same_tail(nn, size):
    ours, theirs = (
        list(lib.data_iterator_simple(record, size, 4, stop_exhausted=True)) for lib in (ds, nn)
    )
    assert_same_batches(ours, theirs)


def calls_of(library, size, use_thread):
    """Each callback's call, and the step in which it came."""
    calls, step = [], -1
    callbacks = {
        f"epoch_{name}_callbacks": [lambda epoch, name=name: calls.append((name, epoch, step))]
        for name in ("begin", "end")
    }
    with library.data_iterator_simple(record, size, 4, use_thread=use_thread, **callbacks) as it:
        for step in range(8):  # noqa: B007
            it.next()
    return calls


@pytest.mark.parametrize("size", [8, 10])
@pytest.mark.parametrize("use_thread", [False, True])
def test_callbacks(nn, size, use_thread):
    assert calls_of(ds, size, use_thread) == calls_of(nn, size, use_thread)


SLICES = [
    *({"num_of_slices": n, "slice_pos": pos} for n in (1, 3, 4) for pos in range(n)),
    *({"num_of_slices": 3, "slice_pos": pos, "drop_last": True} for pos in range(3)),
    {"slice_start": 2, "slice_end": 9},
]


@pytest.mark.parametrize("arguments", SLICES, ids=str)
def test_slices(nn, arguments):
    ours, theirs = (
        lib.data_iterator_simple(record, 14, 2).slice(None, **arguments) for lib in (ds, nn)
    )
    assert ours.size == theirs.size
    assert_same_batches(taken(ours, 9), taken(theirs, 9))


def test_private_names_that_programs_use(nn):
    def observed(library):
        source = subclass(library, 10)
        with library.data_iterator(source, 4, False, False, False) as iterator:
            source.apply_order()
            facts = [iterator._data_source is source, iterator._size, iterator.variables]
            return [*facts, iterator.batch_size, np.ravel(source._get_data(3)[0]).tolist()]

    assert observed(ds) == observed(nn)
