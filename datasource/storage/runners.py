"""Where a build's chunks are made: in this thread, in a pool of threads, or by an executor."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..columns import Column, concatenate
from ..concurrency import Mutex, StoppedError, cores
from ..errors import ArgumentError, DataSourceError, DataSourceWithFileCacheError, describe
from ..memory import Indices
from ..records import Records, Request, Wrapped
from .jobs import Job
from .naming import token
from .workshop import Receipt

_WRITERS = 3
_MOST_THREADS = 8
_QUEUED_FOR_EXECUTOR = 256
_SMALL_JOB = 1 << 20


@dataclass(frozen=True)
class Workers:
    """What the user asked for. With neither, user code is called from the calling thread only."""

    threads: int | None = None
    executor: Executor | Literal["process"] | None = None

    def __post_init__(self) -> None:
        if self.executor not in (None, "process") and not hasattr(self.executor, "submit"):
            raise ArgumentError(f"executor must be an Executor or 'process', not {self.executor!r}")


class Runner(NamedTuple):
    """`submit(number, insist)` starts a chunk, and `receipt` reads its finished future."""

    submit: Callable[[int, bool], Future[Any]]
    width: int
    receipt: Callable[[Future[Any]], Receipt | None] = lambda future: future.result()


class _Threaded(Wrapped):
    """Spreads each read over a pool, so that few chunks in flight keep many threads busy."""

    def __init__(self, inner: Records, pool: Executor, threads: int) -> None:
        super().__init__(inner)
        self._pool, self._pieces = pool, 4 * threads

    def _read(self, index: Indices, request: Request) -> list[Column]:
        pieces = np.array_split(index, min(len(index), self._pieces))
        futures = [self._pool.submit(self.inner.read, piece, request) for piece in pieces]
        while wait(futures, timeout=0.1).not_done:
            if request.stop.is_set():
                raise StoppedError
        return concatenate([future.result() for future in futures])


class _Failure(NamedTuple):
    """An exception from another process. It travels as text in case it cannot be unpickled."""

    text: str
    pickles: list[bytes]

    @classmethod
    def of(cls, error: BaseException) -> _Failure:
        import cloudpickle

        pickles = []
        with suppress(Exception):
            for part in (error, error.__cause__):
                pickles.append(cloudpickle.dumps(part))
        return cls(str(error) if isinstance(error, DataSourceError) else describe(error), pickles)

    def error(self) -> BaseException:
        error: BaseException = DataSourceWithFileCacheError(self.text)
        with suppress(Exception):
            if isinstance(sent := pickle.loads(self.pickles[0]), (DataSourceError, OSError)):
                error = sent
            error.__cause__ = pickle.loads(self.pickles[1])
        return error


_latest_job: dict[str, Job] = {}
_latest_job_lock = Mutex()


def _work(name: str, pickled: bytes | None, number: int, insist: bool) -> Any:
    """Runs in an executor's worker, which keeps the job between chunks."""
    try:
        with _latest_job_lock:
            if name not in _latest_job:
                if pickled is None:
                    return number
                _latest_job.clear()
                _latest_job[name] = pickle.loads(pickled)
            job = _latest_job[name]
        return job.run(number, insist, Request(concurrent=True))
    except (Exception, SystemExit) as error:
        return _Failure.of(error)


def _remote_runner(job: Job, executor: Executor, width: int) -> Runner:
    import cloudpickle

    try:
        name, pickled = token(), cloudpickle.dumps(job)
    except Exception as error:
        raise DataSourceWithFileCacheError(
            f"the source cannot be sent to other processes ({describe(error)}); use num_of_threads"
        ) from error
    wanted: set[int] = set()

    def submit(number: int, insist: bool) -> Future[Any]:
        # A large source is sent only to workers that turn out not to have it.
        attach = len(pickled) < _SMALL_JOB or number in wanted
        try:
            return executor.submit(_work, name, pickled if attach else None, number, insist)
        except Exception as error:
            raise DataSourceWithFileCacheError(f"a worker failed: {describe(error)}") from error

    def receipt(future: Future[Any]) -> Receipt | None:
        try:
            result: Receipt | _Failure | int | None = future.result()
        except Exception as error:
            raise DataSourceWithFileCacheError(f"a worker failed: {describe(error)}") from error
        if isinstance(result, _Failure):
            raise result.error()
        if isinstance(result, int):
            wanted.add(result)
            return None
        return result

    return Runner(submit, width, receipt)


def _runner(job: Job, workers: Workers, request: Request, cleanup: ExitStack) -> Runner:
    def pool(threads: int, wait: bool = True) -> Executor:
        executor = ThreadPoolExecutor(threads, "datasource-build")
        cleanup.callback(executor.shutdown, wait=wait, cancel_futures=True)
        return executor

    def whole_chunks(job: Job, executor: Executor, width: int) -> Runner:
        return Runner(lambda n, insist: executor.submit(job.run, n, insist, concurrent), width)

    executor, threads = workers.executor, workers.threads
    concurrent = replace(request, concurrent=True)
    if executor == "process":
        import loky

        processes = loky.ProcessPoolExecutor(threads or cores())
        cleanup.push(lambda failure, *_: processes.shutdown(kill_workers=failure is not None))
        return _remote_runner(job, processes, 2 * (threads or cores()))
    if isinstance(executor, ThreadPoolExecutor):
        return whole_chunks(job, executor, _QUEUED_FOR_EXECUTOR)
    if executor is not None:
        return _remote_runner(job, executor, _QUEUED_FOR_EXECUTOR)
    if not job.records.user_code:
        threads = threads or min(cores() + 1, _MOST_THREADS)
        return whole_chunks(job, pool(threads), threads)
    if threads and threads > 1:
        # Nobody waits for these threads at the end: they may be stuck in the user's code.
        spread = _Threaded(job.records, pool(threads, wait=False), threads)
        return whole_chunks(replace(job, records=spread), pool(_WRITERS), _WRITERS)
    writers = pool(_WRITERS)
    return Runner(lambda n, insist: writers.submit(job.begin(n, insist, request)), _WRITERS)


@contextmanager
def running(job: Job, workers: Workers) -> Iterator[Runner]:
    """A runner whose own threads and processes end with the block."""
    request = Request()
    with ExitStack() as cleanup:
        try:
            yield _runner(job, workers, request, cleanup)
        finally:
            request.stop.set()
