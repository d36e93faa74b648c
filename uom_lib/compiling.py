"""How heavy work runs: compiled and cached, on threads, behind a progress bar.

Three rules keep Ctrl-C safe. A kernel that Python calls returns only numbers, and fills arrays that
Python allocated. One that takes a random generator is called ``uninterrupted``. And a long job
calls its kernels in pieces.
Set ``NUMBA_DISABLE_JIT=1`` to run every kernel as plain Python, and step through it.
"""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from hashlib import sha256
from inspect import getfile
from pathlib import Path
from threading import RLock, current_thread, main_thread
from typing import Any, TypeVar

import numba
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _fingerprint(module: str) -> str:
    """A digest of a module's source, and of all that it imports from this library."""
    source = Path(getfile(sys.modules[module])).read_text(encoding="utf-8")
    imported = re.findall(r"^from (uom_lib\.[\w.]+) import", source, re.MULTILINE)
    return sha256("".join([source, *map(_fingerprint, imported)]).encode()).hexdigest()[:8]


def compiled(function: Any = None, /, **options: Any) -> Any:
    """``numba.njit`` that releases the GIL and keeps its machine code on disk.

    Numba's cache misses edits to kernels and constants of other files. It files the code under
    the function's name, so the name carries a digest of those files while the cache is set up.
    """
    if function is None:
        return partial(compiled, **options)
    jit = partial(numba.njit, function, **{"nogil": True, "error_model": "numpy"} | options)
    name = function.__qualname__
    function.__qualname__ = f"{name}_{_fingerprint(function.__module__)}"
    try:
        return jit(cache=True)
    except RuntimeError:  # neither the installation nor the user's cache folder is writable
        return jit()
    finally:
        function.__qualname__ = name


inlined = compiled(inline="always")


@contextmanager
def _interrupts_deferred() -> Iterator[list[BaseException]]:
    """What a signal's handler raises, such as Ctrl-C, waits in a list until the block ends."""
    waiting: list[BaseException] = []
    numbers = signal.Signals if current_thread() is main_thread() else ()  # no other handles any
    handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    deferring = True

    def handle(number: Any, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as interrupt:
            if not deferring:  # as when one signal cuts short the restoring of another's handler
                raise
            waiting.append(interrupt)

    try:
        for number in handlers:
            signal.signal(number, handle)
        yield waiting
    finally:
        deferring = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting:
            raise waiting[0]


def uninterrupted(kernel: Callable[..., Result], *arguments: Any) -> Result:
    """Call a kernel, and let Ctrl-C wait until it returns.

    Numba runs Python code to hand a random generator to a kernel, and crashes if that code raises.
    """
    with _interrupts_deferred():
        return kernel(*arguments)


def n_threads() -> int:
    """``NUMBA_NUM_THREADS``: all cores by default, and a fair share in a joblib worker."""
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined, unused-ignore]


def on_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``work`` applied to each item, in order. An error or Ctrl-C drops the items not yet begun."""
    jobs = list(items)
    if (n_workers := min(n_threads(), len(jobs))) < 2:
        return [work(job) for job in jobs]
    with _interrupts_deferred() as interrupts:  # Ctrl-C would break the locks that a pool waits on
        with ThreadPoolExecutor(n_workers) as pool:
            results: list[Any] = list(pool.map(lambda job: interrupts or work(job), jobs))
        del pool  # its finalisers would swallow Ctrl-C
    return results


class _Bar(tqdm):
    monitor_interval = 0  # no background thread, which would make forking unsafe
    # Python swallows a Ctrl-C that lands in a finaliser's code, so this one is a built-in no-op.
    __del__ = staticmethod(bool)  # type: ignore[assignment, unused-ignore]


# tqdm's own lock is shared between processes, and a worker that is killed never releases it.
_Bar.set_lock(RLock())


def progress(label: str, total: float | None = None, **options: Any) -> tqdm:
    """A bar that appears after two seconds and then clears itself; ``TQDM_DISABLE=1`` hides it.

    Use it in a ``with`` block, or loop over it with ``iterable=``, since nothing else closes it.
    """
    return _Bar(desc=label, total=total, delay=2, leave=False, miniters=1, **options)
