"""Running a sweep's tasks on a Dask cluster.

The checked study goes to the scheduler once, with its machines, points and algorithms inside it. A task is
then a function and a range of blocks. It depends on nothing else, so Dask may run it again anywhere.
"""

from __future__ import annotations

import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from costmodel.programs.caveats import Caveat
from costmodel.sweeps.checking import Check
from costmodel.sweeps.fingerprint import release
from costmodel.sweeps.sweeper import Sweeper
from costmodel.timing.threads import thread_count, using_threads
from costmodel.workloads.structures import Key
from schedules.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

CONNECT_SECONDS = 10.0
NO_WORKER_SECONDS = 120.0  # Long enough for a worker to be started, or started again.
_STUDIES_KEPT = 4  # By each worker, with what it has compiled for them.

_sweepers: dict[str, Sweeper] = {}
_lock = threading.Lock()


@contextmanager
def on_cluster(sweeper: Sweeper, scheduler: Any) -> Iterator[Cluster]:
    """`scheduler` is an address, "local", or a `distributed.Client`, which is left open."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. Install it with: pip install "collective-costmodel[cluster]"'
        ) from None
    with ExitStack() as stack:
        if isinstance(scheduler, distributed.Client):
            client = scheduler
        elif not isinstance(scheduler, str):
            raise InputError(
                f'the scheduler is {scheduler!r:.60}. Give an address, "local" or a Dask client.'
            )
        elif scheduler.strip().lower() == "local":
            client = stack.enter_context(_connect(stack.enter_context(local_cluster(thread_count()))))
        else:
            client = stack.enter_context(_connect(scheduler.strip()))
        yield Cluster(client, sweeper)


def local_cluster(n_workers: int) -> Any:
    """Worker processes that listen on loopback only, with no dashboard."""
    import distributed

    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        # Even with no dashboard there is a status server, which would take port 8787 on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
        # Ctrl-C reaches the workers too, and each would print a traceback. This process stops them instead.
        preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"],
    )


def _connect(address: Any) -> Any:
    import distributed

    advice = "Give its address, such as tcp://HOST:8786, or local."
    if not address:
        raise InputError(f"--scheduler is empty. {advice}")
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise InputError(
            f"no Dask scheduler answered at {address} within {CONNECT_SECONDS:g} s. Check that it is running."
        ) from None
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f'"{address}" is not a scheduler that can be used: {error}. {advice}') from None


class Cluster:
    """The `Runner` that submits to a client."""

    def __init__(self, client: Any, sweeper: Sweeper) -> None:
        import cloudpickle  # type: ignore[import-untyped]

        self._client, self._token = client, f"costmodel-study-{uuid.uuid4().hex}"
        self._caveats: dict[Caveat, None] = {}
        self.checks: dict[Key, Check] = {}
        try:
            payload = cloudpickle.dumps(sweeper)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"the study cannot be sent to the workers: {error}.") from None
        with self._reported():
            self._await_workers()
            self._check_releases()
            # Unlike scattered data, the result of a task comes back when the workers that held it are lost.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._payload = client.submit(bytes, payload, key=self._token)
            self._threads = self._await_workers()

    @property
    def slots(self) -> int:
        return self._threads

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        return tuple(self._caveats)

    def map(self, task: Callable[[Sweeper, T], R], items: Iterable[T]) -> Iterator[R]:
        running: deque[Any] = deque()
        with self._reported():
            for item in items:
                # The prefix keeps Dask from reading the token as the payload's key.
                arguments = ("." + self._token, self._payload, pickle.dumps((task, item)))
                running.append(self._client.submit(_run, *arguments, pure=False))
                if len(running) > 3 * self._threads:
                    yield self._result(running.popleft())
            while running:
                yield self._result(running.popleft())

    def _result(self, future: Any) -> Any:
        while True:
            try:
                result, caveats, checks = future.result(timeout=2)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._threads = self._await_workers()
                continue
            if isinstance(result, InputError):
                raise result
            self._caveats |= dict.fromkeys(caveats)
            self.checks |= checks
            return result

    def _await_workers(self) -> int:
        """Wait until there is a worker, and return the total number of threads."""
        deadline = time.monotonic() + NO_WORKER_SECONDS
        while True:
            if self._client.status != "running":
                raise ConnectionError
            if threads := sum(self._client.nthreads().values()):
                return int(threads)
            if time.monotonic() > deadline:
                raise InputError(
                    f"the scheduler has had no workers for {NO_WORKER_SECONDS:g} s. "
                    "Start some with: dask worker ADDRESS"
                )
            time.sleep(0.2)

    def _check_releases(self) -> None:
        # Nested, so that it is pickled by value and runs where costmodel is missing.
        def installed() -> str | None:
            try:
                return version("collective-costmodel")
            except PackageNotFoundError:
                return None

        for worker, theirs in self._client.run(installed, on_error="ignore").items():
            if theirs != release():
                has = f"costmodel {theirs}" if theirs else "no costmodel"
                raise InputError(
                    f"the worker {worker} has {has}, and this is {release()}. "
                    "Install the same release on every worker."
                )

    @contextmanager
    def _reported(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise InputError(
                "several workers died on the same block. Give them more memory, or fewer threads."
            ) from None
        except Exception as error:
            lost = isinstance(error, CancelledError | OSError) or self._client.status != "running"
            if isinstance(error, InputError) or not lost:
                raise
            raise InputError("the connection to the scheduler was lost. Check it, and run again.") from error


def _run(token: str, payload: bytes, work: bytes) -> tuple[Any, tuple[Caveat, ...], dict[Key, Check]]:
    """On a worker. A mistake in the study is returned, since Dask would log a traceback for it."""
    with _lock:
        sweeper = _sweepers.pop(token, None) or pickle.loads(payload)
        _sweepers[token] = sweeper
        for stale in list(_sweepers)[:-_STUDIES_KEPT]:
            del _sweepers[stale]
    task, item = pickle.loads(work)
    try:
        with using_threads(1):  # Dask's threads already fill the cores.
            return task(sweeper, item), sweeper.caveats, dict(sweeper.checks)
    except InputError as error:
        return InputError(str(error)), (), {}
