"""The one runner of starts and replicates."""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from contirt.errors import ModelError, shown

Result = TypeVar("Result")

# Held while warning filters or Matplotlib's settings are changed. They belong to the whole process, so two threads
# that overlapped would each restore the other's changes.
SETTINGS_LOCK = threading.RLock()


class _Shared:
    """A change to the whole process that the first thread to enter makes, and the last to leave undoes."""

    def __init__(self, change: Callable[[], Any]) -> None:
        self._change, self._lock, self._undo, self._users = change, threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@contextmanager
def _stand_in_streams() -> Iterator[None]:
    """joblib flushes both streams to start a worker, and a program without a console has None for them."""
    with ExitStack() as stack:
        if sys.stderr is None and "PYTHONFAULTHANDLER" not in os.environ:
            os.environ["PYTHONFAULTHANDLER"] = ""  # or each worker dies of pointing that handler at its own None
            stack.callback(os.environ.pop, "PYTHONFAULTHANDLER", None)
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:
                stack.enter_context(redirect(io.StringIO()))
        yield


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


ONE_BLAS_THREAD = _Shared(lambda: _blas().limit(limits=1))
_STREAMS = _Shared(_stand_in_streams)


def require_jobs(n_jobs: object) -> None:
    """Refuse a value of `n_jobs` that is no number of workers."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs):
        raise ModelError(f"n_jobs={shown(n_jobs)} cannot be used. Give a number of workers, or -1 for one per core.")


def run_tasks(
    function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], count: int, *, n_jobs: int | None, label: str
) -> list[Result]:
    """`function` of each of `count` tuples of arguments, in order, on joblib's current backend.

    Tasks carry their own seeds and use one BLAS thread, so the results do not depend on `n_jobs`. With `n_jobs=1`
    they stay in this process whatever the backend, as a task's own tasks should. A terminal or notebook shows a bar
    once the run has taken a few seconds.
    """
    require_jobs(n_jobs)
    with ONE_BLAS_THREAD, _STREAMS:
        results = (function(*arguments) for arguments in tasks) if n_jobs == 1 else _spread(function, tasks, n_jobs)
        return list(progress_bar(results, count, label))


def progress_bar(steps: Iterable[Any] | None, count: int, label: str) -> Any:
    """A tqdm bar over `steps`, or one to update, that shows only on a terminal or in a notebook, and after a while."""
    from tqdm import tqdm

    return tqdm(steps, total=count, desc=label, delay=3, leave=False, disable=not _is_watched())


def _is_watched() -> bool:
    try:
        return sys.stderr.isatty() or "ipykernel" in sys.modules
    except (AttributeError, ValueError):  # it is None, a bare writer such as a logger's, or closed
        return False


def _spread(function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None) -> Iterable[Result]:
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    streams = get_active_backend()[0].supports_return_generator
    run = Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    return run(delayed(_on_one_thread)(function, *arguments) for arguments in tasks)


def _on_one_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    with ONE_BLAS_THREAD:
        return function(*arguments)
